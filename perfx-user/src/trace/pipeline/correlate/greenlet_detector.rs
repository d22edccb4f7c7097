//! Detects the processes that have loaded greenlet. A thread of such a process can switch to another greenlet
//! in the middle of a call without hitting a probe, so the call's telemetry may include other greenlets'
//! work.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use perfx_common::process::MAX_PROCESSES;

use crate::process::{Pid, Process};

/// How long the answer "not loaded" is cached. A process may import greenlet late, but listing its
/// libraries is slow.
const RECHECK_AFTER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct GreenletDetector {
    /// Whether each process had loaded greenlet, and when that was checked.
    cache: HashMap<Pid, (bool, Instant)>,
}

impl GreenletDetector {
    pub fn is_loaded_in(&mut self, pid: Pid) -> bool {
        if let Some(&(is_loaded, checked_at)) = self.cache.get(&pid)
            && (is_loaded || checked_at.elapsed() < RECHECK_AFTER)
        {
            return is_loaded;
        }
        if self.cache.len() >= MAX_PROCESSES as usize {
            self.cache.clear();
        }
        let mappings = Process::open(pid).and_then(|process| process.mappings()).unwrap_or_default();
        let is_loaded = mappings.iter().any(|mapping| mapping.file_name().starts_with("_greenlet."));
        self.cache.insert(pid, (is_loaded, Instant::now()));
        is_loaded
    }
}
