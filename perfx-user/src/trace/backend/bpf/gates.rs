//! Implements [`Gates`] for the guard's thread, which gets its own handles on the eBPF maps.

use std::collections::BTreeSet;

use perfx_common::process::ProcessStats;
use perfx_results::error::Result;

use super::loader::BpfObject;
use super::maps::Table;
use super::probe_table::{Claim, ProbeKind, ProbeTable};
use crate::trace::backend::Gates;
use crate::trace::ids::ProcessKey;

pub struct BpfGates {
    processes: Table<u64, ProcessStats>,
    gates: Table<u64, u32>,
    probes: ProbeTable,
}

impl BpfGates {
    pub fn new(kernel: &BpfObject) -> Result<Self> {
        Ok(Self {
            processes: kernel.processes.try_clone()?,
            gates: kernel.gates.try_clone()?,
            probes: kernel.probes,
        })
    }
}

impl Gates for BpfGates {
    fn usage(&self, process: ProcessKey) -> Option<ProcessStats> {
        self.processes.get(process.0)
    }

    fn window(&self, process: ProcessKey) -> Option<u32> {
        self.gates.get(process.0)
    }

    fn set_window(&self, process: ProcessKey, window: u32) -> Result<()> {
        self.gates.set(process.0, window)
    }

    fn disarm(&self, processes: &BTreeSet<ProcessKey>) {
        let is_chosen = |key| processes.contains(&ProcessKey(key));
        self.probes.claim(ProbeKind::Watchpoint, is_chosen).for_each(Claim::disarm);
        let uprobes: Vec<Claim> = self.probes.claim(ProbeKind::Uprobe, is_chosen).collect();
        if !uprobes.is_empty() {
            // Closing a uprobe is slow. If no thread can be started for that, the session closes them.
            let _ = std::thread::Builder::new().spawn(|| uprobes.into_iter().for_each(Claim::disarm));
        }
    }

    fn send_heartbeat(&self) {
        self.probes.beat();
    }
}
