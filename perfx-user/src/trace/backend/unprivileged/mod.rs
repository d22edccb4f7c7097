//! The backend for a user who may not use eBPF. It serves only the hook engine, whose helper records the
//! calls itself.
//!
//! Processes are followed through `/proc`. Context switches come from perf events, where an ordinary user may
//! open those.

mod processes;
mod switches;

use std::collections::HashMap;
use std::fs::File;

use perfx_common::calls::tree::PathNode;
use perfx_common::calls::{InFlightCall, TracedThread};
use perfx_common::process::LOSS_CAUSES;
use perfx_results::error::{Error, Result};
use rustix::process::{Resource, Rlimit};

use self::processes::PolledProcesses;
use self::switches::SwitchBuffers;
use super::{
    Availability, Backend, CallTable, CounterName, EventStream, Gates, Point, ProbeCosts, ProcessTable,
    RecordStream, UprobeHandler, UprobeSet,
};
use crate::process::Pid;
use crate::trace::ids::ProcessKey;

const NEEDS_ROOT: &str = "perfx ran without eBPF, which needs root";

pub struct UnprivilegedBackend {
    processes: PolledProcesses,
    switches: SwitchBuffers,
    availability: Availability,
}

impl UnprivilegedBackend {
    /// Creates the backend. The `counters` that the user has asked for are reported as unavailable.
    pub fn start(counters: &[CounterName]) -> Result<Self> {
        // Each thread takes a descriptor for each CPU. If this fails, fewer threads can be followed.
        let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
        let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
        let switches = SwitchBuffers::open();
        Ok(Self {
            processes: PolledProcesses::new(switches.clone())?,
            switches,
            availability: Availability::none(NEEDS_ROOT, counters),
        })
    }

    /// Tells the user what a trace with this backend lacks.
    pub fn what_root_adds(&self) -> String {
        let waiting = if self.switches.are_available() {
            "the waits for a CPU after a wake-up, which now count as blocked"
        } else {
            "the split of waiting time into blocked and runqueue"
        };
        format!(
            "root would add every wait of each call where perfx now samples, its memory and I/O, and {waiting}"
        )
    }
}

impl Backend for UnprivilegedBackend {
    fn processes(&self) -> &dyn ProcessTable {
        &self.processes
    }

    fn calls(&self) -> &dyn CallTable {
        &NoKernelPrograms
    }

    fn gates(&self) -> Result<Box<dyn Gates>> {
        Ok(Box::new(self.processes.clone()))
    }

    fn take_events(&self) -> Result<Box<dyn EventStream>> {
        Ok(Box::new(self.processes.events()))
    }

    fn take_records(&self) -> Result<Box<dyn RecordStream>> {
        Ok(Box::new(self.switches.reader()))
    }

    fn uprobes(&self, _: Pid, _: Option<ProcessKey>) -> Box<dyn UprobeSet + '_> {
        Box::new(NoKernelPrograms)
    }

    fn costs(&self) -> ProbeCosts {
        ProbeCosts::default()
    }

    fn availability(&self) -> &Availability {
        &self.availability
    }
}

/// Stands for what only kernel programs have: calls that they track, and uprobes.
struct NoKernelPrograms;

impl CallTable for NoKernelPrograms {
    fn in_flight(&self, _: ProcessKey, _: u64) -> Option<InFlightCall> {
        None
    }

    fn take_in_flight(&self, _: ProcessKey) -> Vec<(u64, InFlightCall)> {
        Vec::new()
    }

    fn tasks(&self, _: ProcessKey) -> HashMap<u32, u64> {
        HashMap::new()
    }

    fn thread(&self, _: u64) -> Option<TracedThread> {
        None
    }

    fn losses(&self) -> Result<[u64; LOSS_CAUSES]> {
        Ok([0; LOSS_CAUSES])
    }

    fn paths(&self) -> HashMap<u64, PathNode> {
        HashMap::new()
    }
}

impl UprobeSet for NoKernelPrograms {
    fn add(&mut self, _: UprobeHandler, _: &File, _: &[Point]) -> Result<()> {
        Err(Error::refusal("missing privilege: uprobes need eBPF", "run perfx with sudo"))
    }

    fn clear(&mut self) {}

    fn is_closing(&self) -> bool {
        false
    }
}
