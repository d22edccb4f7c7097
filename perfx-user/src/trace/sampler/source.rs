//! Defines what the sampling loop needs from a source of samples.

use std::collections::BTreeMap;

use perfx_common::telemetry::InterpreterAddresses;
use perfx_results::error::Result;

use crate::cpython::Runtime;
use crate::process::{Pid, Process};
use crate::trace::ids::ProcessKey;
use crate::trace::pipeline::aggregate::Profiler;
use crate::trace::pipeline::symbolize::Interpreter;
use crate::trace::scope::Scope;

/// A Python process that is being sampled.
pub struct SampledProcess {
    pub process: Process,
    pub key: ProcessKey,
    pub runtime: Runtime,
    pub addresses: InterpreterAddresses,
}

impl SampledProcess {
    /// Returns `None` if the interpreter is not running yet.
    pub fn new(process: Process, key: ProcessKey, runtime: Runtime) -> Option<Self> {
        Some(Self { process, key, addresses: runtime.addresses()?, runtime })
    }

    pub fn interpreter(&self) -> Interpreter {
        Interpreter { process: self.key, version: self.addresses.version }
    }
}

pub type SampledProcesses = BTreeMap<Pid, SampledProcess>;

/// What has happened to the target's processes since the last round.
pub struct ProcessChanges {
    /// The processes that have executed another program.
    pub executed: Vec<ProcessKey>,
    /// Whether any process has started, ended or executed a program.
    pub has_any: bool,
}

/// A way to sample the target's threads, and to notice its forks and execs.
///
/// Each scan calls [`Self::list`], and then [`Self::add`] for each new Python process. Each round calls
/// [`Self::sweep`], [`Self::collect`] and [`Self::changes`], in that order.
pub trait SampleSource {
    /// Returns the processes in `scope`, whether or not they run Python.
    fn list(&mut self, scope: &Scope) -> Result<Vec<(Process, ProcessKey)>>;

    fn add(&mut self, sampled: &SampledProcess) -> Result<()>;

    /// Forgets a process, after giving the profiler any of its samples that were held back.
    fn remove(&mut self, sampled: &SampledProcess, profiler: &mut Profiler);

    /// Starts or resumes sampling. The time before this call is charged to no function.
    fn start(&mut self, processes: &SampledProcesses) -> Result<()>;

    /// Stops sampling, and gives the profiler every sample that it lacks.
    fn stop(&mut self, profiler: &mut Profiler) -> Result<()>;

    /// Looks at the threads from user space. The loop runs less often if this is slow.
    fn sweep(&mut self, processes: &SampledProcesses, profiler: &mut Profiler);

    /// Gives the profiler the CPU samples that are ready.
    fn collect(&mut self, profiler: &mut Profiler);

    fn changes(&mut self, scope: &Scope, profiler: &mut Profiler) -> Result<ProcessChanges>;

    /// Returns the CPU time that has been measured, and that the profiler has not been given yet.
    fn pending_cpu_ns(&self) -> u64;

    /// Returns how many sweeps began so late that their CPU samples may be biased.
    fn late_sweeps(&self) -> u64;

    fn lost_samples(&self) -> Result<u64>;
}
