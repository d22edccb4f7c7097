//! Lists the processes of a cgroup. The backend reports only the descendants of processes that are
//! tracked, so one that is started from outside, as at a restart, is found only in this way.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use crate::process::{Cgroup, Pid};
use crate::sys::clock::monotonic_ns;
use crate::trace::backend::ProcessTable;
use crate::trace::ids::ProcessKey;

const MIN_INTERVAL: Duration = Duration::from_millis(50);
const MAX_INTERVAL: Duration = Duration::from_secs(2);
/// Scanning takes at most one part in this many of perfx's time.
const DUTY_CYCLE_DIVISOR: u32 = 50;

pub struct CgroupScanner {
    pub group: Cgroup,
    /// When the group was last listed. A process that was not in that list must have joined the group later.
    listed_ns: u64,
    next_scan: Instant,
    /// The processes that the last scan could not add, each with when it joined the group.
    pub rejected: HashMap<Pid, u64>,
    /// The keys in the backend's table that belonged to no tracee at the last check.
    stray_keys: HashSet<ProcessKey>,
}

/// The processes in a cgroup at one moment.
pub struct Listing {
    pub pids: Vec<Pid>,
    /// When the listing before this one was made.
    pub previous_ns: u64,
    /// The processes that were rejected then, each with when it joined the group.
    pub previously_rejected: HashMap<Pid, u64>,
}

impl CgroupScanner {
    pub fn new(group: Cgroup) -> Self {
        Self {
            group,
            listed_ns: 0,
            next_scan: Instant::now(),
            rejected: HashMap::new(),
            stray_keys: HashSet::new(),
        }
    }

    pub fn is_due(&self) -> bool {
        Instant::now() >= self.next_scan
    }

    pub fn list(&mut self) -> Listing {
        Listing {
            previous_ns: std::mem::replace(&mut self.listed_ns, monotonic_ns()),
            previously_rejected: std::mem::take(&mut self.rejected),
            pids: self.group.pids().into_iter().collect(),
        }
    }

    /// Schedules the next scan, after one that took this long.
    pub fn schedule(&mut self, last_took: Duration) {
        self.next_scan = Instant::now() + (last_took * DUTY_CYCLE_DIVISOR).clamp(MIN_INTERVAL, MAX_INTERVAL);
    }

    /// Removes each entry in the backend's table of processes that belonged to no tracee both now and at the
    /// last check.
    ///
    /// A kernel program adds a `vfork`'s child without an event, and the entry stays if the child's exec
    /// fails. Over weeks those entries would fill the table, and keep their pid namespaces in use.
    pub fn remove_stray_keys(&mut self, table: &dyn ProcessTable, is_tracee: impl Fn(&ProcessKey) -> bool) {
        let strays: HashSet<ProcessKey> = table.keys().into_iter().filter(|key| !is_tracee(key)).collect();
        for &key in strays.intersection(&self.stray_keys) {
            table.untrack(key);
        }
        self.stray_keys = strays;
    }
}
