//! Knows which processes have loaded greenlet, and so can leave a call without a probe's hit.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use perfx_common::process::MAX_PROCESSES;

use crate::process::{Pid, Process};

/// A process may import greenlet late, but listing its libraries is slow.
const RECHECK_AFTER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct GreenletUsers {
    /// Whether each process had it, and when that was read.
    known: HashMap<Pid, (bool, Instant)>,
}

impl GreenletUsers {
    pub fn contains(&mut self, pid: Pid) -> bool {
        if let Some(&(is_loaded, read_at)) = self.known.get(&pid)
            && (is_loaded || read_at.elapsed() < RECHECK_AFTER)
        {
            return is_loaded;
        }
        if self.known.len() >= MAX_PROCESSES as usize {
            self.known.clear();
        }
        let mappings = Process::open(pid).and_then(|process| process.mappings()).unwrap_or_default();
        let is_loaded = mappings.iter().any(|mapping| mapping.file_name().starts_with("_greenlet."));
        self.known.insert(pid, (is_loaded, Instant::now()));
        is_loaded
    }
}
