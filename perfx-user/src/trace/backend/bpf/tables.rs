//! Implements the tables of processes and calls with the eBPF maps.

use std::collections::HashMap;

use perfx_common::calls::tree::PathNode;
use perfx_common::calls::{InFlightCall, TracedThread};
use perfx_common::process::{LOSS_CAUSES, ProcessStats};
use perfx_common::telemetry::InterpreterAddresses;
use perfx_results::error::Result;

use super::loader::BpfObject;
use crate::process::Process;
use crate::trace::backend::{CallTable, ProcessTable, SchedulerEvents};
use crate::trace::ids::ProcessKey;

impl ProcessTable for BpfObject {
    fn track(&self, process: &Process) -> Result<ProcessKey> {
        self.add_process(process).map(ProcessKey)
    }

    fn track_again(&self, key: ProcessKey) {
        self.processes.add(key.0, ProcessStats::default());
    }

    fn untrack(&self, key: ProcessKey) {
        self.processes.remove(key.0);
        self.gates.remove(key.0);
        self.helper_threads.remove(key.0);
        self.interpreter_addresses.remove(key.0);
    }

    fn keys(&self) -> Vec<ProcessKey> {
        self.processes.entries(|&key| key != self.own).into_iter().map(|(key, _)| ProcessKey(key)).collect()
    }

    fn usage(&self, key: ProcessKey) -> Option<ProcessStats> {
        if key.0 == self.own { None } else { self.processes.get(key.0) }
    }

    fn add_helper(&self, _: &Process, key: ProcessKey, threads: u64) -> Option<SchedulerEvents> {
        self.helper_threads.set(key.0, threads).ok()?;
        Some(Box::new(()))
    }

    fn add_interpreter(&self, key: ProcessKey, addresses: &InterpreterAddresses) -> bool {
        self.interpreter_addresses.add(key.0, *addresses)
    }

    fn remove_interpreter(&self, key: ProcessKey) {
        self.interpreter_addresses.remove(key.0);
    }
}

impl CallTable for BpfObject {
    fn in_flight(&self, process: ProcessKey, token: u64) -> Option<InFlightCall> {
        self.in_flight.get([process.0, token])
    }

    fn take_in_flight(&self, process: ProcessKey) -> Vec<(u64, InFlightCall)> {
        let is_its_own = |&[owner, _]: &[u64; 2]| owner == process.0;
        let calls = self.in_flight.entries(is_its_own);
        for &(key, _) in &calls {
            self.in_flight.remove(key);
        }
        calls.into_iter().map(|([_, token], call)| (token, call)).collect()
    }

    fn tasks(&self, process: ProcessKey) -> HashMap<u32, u64> {
        let threads =
            self.threads.entries(|_| true).into_iter().filter(|(_, thread)| thread.process == process.0);
        threads.map(|(task, thread)| (thread.clock.thread(), task)).collect()
    }

    fn thread(&self, task: u64) -> Option<TracedThread> {
        self.threads.get(task)
    }

    fn losses(&self) -> Result<[u64; LOSS_CAUSES]> {
        self.lost.get()
    }

    fn paths(&self) -> HashMap<u64, PathNode> {
        self.paths.entries(|_| true).into_iter().collect()
    }
}
