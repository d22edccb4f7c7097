//! Turns the keys in the kernel programs' records into the pids by which perfx and its user know the
//! processes.

use std::collections::{BTreeMap, BTreeSet};

use crate::process::Pid;
use crate::trace::ids::ProcessKey;

const MAX_PIDS: usize = 8_192;

/// The table holds only processes of other pid namespaces. A process in perfx's own namespace needs no entry,
/// since its key contains its pid.
#[derive(Default)]
pub struct PidTable(BTreeMap<ProcessKey, Pid>);

impl PidTable {
    /// Adds a process. If the table is full, a process that is not among the `pids_with_functions` ones is
    /// evicted first.
    pub(super) fn add(&mut self, key: ProcessKey, pid: Pid, pids_with_functions: &BTreeSet<Pid>) {
        if key == ProcessKey::in_own_namespace(pid) {
            return;
        }
        // The lowest key is often a container's first process, which outlives all its children, so evicting
        // simply the lowest key would be wrong.
        if self.0.len() >= MAX_PIDS
            && let Some((&idle, _)) = self.0.iter().find(|(_, pid)| !pids_with_functions.contains(pid))
        {
            self.0.remove(&idle);
        }
        self.0.insert(key, pid);
    }

    pub fn get(&self, key: ProcessKey) -> Pid {
        self.0.get(&key).copied().unwrap_or(key.inner_pid())
    }
}
