//! Records when each process's GPU driver was probed. A call has GPU figures only if the driver was probed
//! from the call's start to its end.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::trace::ids::ProcessKey;

const MAX_PROCESSES: usize = 8_192;
const STILL_OPEN: u64 = u64::MAX;

#[derive(Default)]
pub struct DriverWindows {
    latest: BTreeMap<ProcessKey, Range<u64>>,
    /// Why some driver was not probed.
    pub obstacle: Option<String>,
}

impl DriverWindows {
    pub fn open(&mut self, process: ProcessKey, at_ns: u64) {
        if self.latest.len() >= MAX_PROCESSES {
            self.latest.retain(|_, window| window.end == STILL_OPEN);
        }
        self.latest.insert(process, at_ns..STILL_OPEN);
    }

    pub fn close(&mut self, process: ProcessKey, at_ns: u64) {
        self.latest.entry(process).and_modify(|window| window.end = at_ns);
    }

    /// Returns the latest span of time in which the process's driver was probed.
    pub fn latest(&self, process: ProcessKey) -> Option<Range<u64>> {
        self.latest.get(&process).cloned()
    }

    pub fn is_empty(&self) -> bool {
        self.latest.is_empty()
    }
}
