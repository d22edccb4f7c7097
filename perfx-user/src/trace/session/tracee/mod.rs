//! One traced process, from its birth or the start of the trace to its exit or its next exec.
//!
//! This file defines the state of a [`Tracee`]. Each submodule adds the methods for one job.

mod copies;
mod copy_risk;
mod finalize;
mod libraries;
mod preexisting_calls;
mod refresh;
mod requests;
mod throttling;
mod windows;

use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use perfx_common::process::window;
use perfx_results::error::{Error, Result};

pub use self::copy_risk::CopyRisk;
use super::context::SessionContext;
use super::coverage::Coverage;
use super::guard::{Cpus, ForkThrottle, Meter, Throttle};
use super::stats::UsageReadings;
use super::times::Times;
use crate::cpython::Runtime;
use crate::process::Process;
use crate::sys::clock::monotonic_ns;
use crate::trace::backend::UprobeSet;
use crate::trace::diagnostics::not_probed;
use crate::trace::engines::{Engine, EngineStatus, Helper};
use crate::trace::function_set::ProbeTarget;
use crate::trace::ids::ProcessKey;
use crate::trace::probes::gpu_drivers::DriverProbes;
use crate::trace::probes::native::NativeProbes;
use crate::trace::registry::TracedPython;

/// The interpreter in a process, and the engine that probes it.
struct Python<'a> {
    runtime: Rc<Runtime>,
    engine: Box<dyn Engine + 'a>,
    /// What the engine was last asked to probe.
    targets: Vec<ProbeTarget>,
}

/// What perfx knew of a process's libraries when it last looked at them.
#[derive(Default)]
struct Libraries {
    /// The total size of the libraries' code. The mappings are read again only when it changes.
    code_bytes: u64,
    has_torch: bool,
    /// The armed time up to the last search for native functions.
    searched: Times,
}

/// How a process came to be in the trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The process is the one that the trace was given.
    Root,
    /// The process was forked during the trace, and still runs its parent's program.
    Fork,
    Other,
}

pub struct Tracee<'a> {
    pub process: Process,
    pub key: ProcessKey,
    /// When perfx first saw the program that the process runs.
    pub added_ns: u64,
    pub origin: Origin,
    /// The process that started this one, if that is traced.
    pub parent: Option<ProcessKey>,
    /// Whether the process is followed only so that a helper in it can be told to uninstall itself.
    pub is_ignored: bool,
    /// Whether the process does none of the program's work, being a master or a pool's resource tracker.
    pub is_supervisor: bool,
    /// Why the process's probes are not as they should be.
    pub failure: Option<Error>,
    pub coverage: Coverage,
    /// How many of the process's calls have ended without a hit.
    pub ended_unseen: u64,
    /// When the last window closed. It is zero if none has.
    pub closed_ns: u64,

    context: SessionContext<'a>,
    copy_risk: &'a CopyRisk,
    /// The number of the open window, or else of the last one.
    window: u32,
    next_refresh: Instant,

    python: Option<Python<'a>>,
    natives: NativeProbes<'a>,
    drivers: DriverProbes<'a>,
    /// The uprobes that report pytest's tests. This is `None` until they have been tried.
    test_probes: Option<Box<dyn UprobeSet + 'a>>,
    /// The meter is dropped after the probes above, so that they are guarded for as long as they exist.
    meter: Meter,
    throttle: Throttle,
    /// This is `None` until a child has exited.
    fork_throttle: Option<ForkThrottle>,
    libraries: Libraries,
    /// Whether the kernel programs know how to read the process's Python stacks.
    has_interpreter_addresses: bool,

    /// Since when the process is known to run Python without a helper. Only a helper reports imports, so from
    /// then on the process may have imported and called the functions between two refreshes.
    unreported_since_ns: Option<u64>,
    /// The file of the process's program. This is `None` if the process was gone before perfx looked.
    executable: Option<String>,
    /// The error that says that the process runs a Python which perfx does not support.
    unsupported: Option<Error>,
    /// The CPU time of the threads that had exited before the kernel programs knew of the process.
    earlier_threads_cpu_ns: u64,
    readings: Option<UsageReadings>,
}

impl<'a> Tracee<'a> {
    /// Creates a tracee. If `armed_since` is given, its first window counts as open from that moment.
    pub fn new(
        context: SessionContext<'a>,
        copy_risk: &'a CopyRisk,
        process: Process,
        key: ProcessKey,
        meter: Meter,
        armed_since: Option<Times>,
    ) -> Result<Self> {
        let executable = process.executable();
        let file_name = executable.as_ref().and_then(|path| path.rsplit('/').next());
        let is_python = file_name.is_some_and(|name| name.starts_with("python"));
        let python_command = if is_python { process.command_line() } else { String::new() };
        let ended_threads_cpu_ns = process.ended_threads_cpu_ns().unwrap_or(0);
        let counted_cpu_ns = context.backend.processes().usage(key).unwrap_or_default().exit.cpu_ns;
        let guarded_uprobes = || context.backend.uprobes(process.pid, Some(key));
        let mut tracee = Self {
            key,
            added_ns: monotonic_ns(),
            origin: Origin::Other,
            parent: None,
            is_ignored: false,
            is_supervisor: python_command.contains(".resource_tracker import main"),
            failure: None,
            coverage: if process.has_exited() { Coverage::default() } else { Coverage::of(process.pid) },
            ended_unseen: 0,
            closed_ns: 0,
            context,
            copy_risk,
            meter,
            throttle: Throttle::new(Instant::now()),

            fork_throttle: None,
            window: window::FIRST,
            next_refresh: Instant::now(),
            python: None,
            natives: NativeProbes::new(guarded_uprobes(), context.functions),
            drivers: DriverProbes::new(
                guarded_uprobes(),
                &context.functions.registry,
                key,
                context.probes_gpu_drivers,
            ),
            test_probes: None,
            libraries: Libraries::default(),
            has_interpreter_addresses: false,
            unreported_since_ns: if python_command.is_empty() { None } else { Some(monotonic_ns()) },
            executable,
            unsupported: None,
            earlier_threads_cpu_ns: ended_threads_cpu_ns.saturating_sub(counted_cpu_ns),
            readings: None,
            process,
        };
        if let Some(since) = armed_since {
            tracee.coverage.open(since);
            tracee.arm_probes()?;
        }
        Ok(tracee)
    }

    /// Copies a parent's state to its forked child, which has the parent's functions from birth. They count
    /// as covered only under an engine with a helper, since no other probes are inherited by a fork.
    pub fn inherit(&mut self, parent: &Self) {
        self.unreported_since_ns = parent.unreported_since_ns;
        self.origin = Origin::Fork;
        self.executable.clone_from(&parent.executable);
        if self.is_ignored {
            return;
        }
        let has_probes = self.context.capabilities().has_helper && parent.is_armed();
        for (&function, in_parent) in &parent.coverage.functions {
            self.coverage.functions.entry(function).or_default().is_covered =
                in_parent.is_covered && has_probes;
        }
    }

    /// Estimates the process's clocks at a moment in the past.
    pub fn clocks_at(&self, wall_ns: u64) -> Times {
        let cpu_ns = Times::at(self.process.pid, wall_ns).cpu_ns.max(self.coverage.latest_cpu_ns());
        Times { wall_ns, cpu_ns }
    }

    /// Returns the same process after it has `executed` another program.
    pub fn successor(&self, executed: Times, is_tracing: bool) -> Result<Self> {
        // The kernel programs removed the old interpreter's entry at the exec, but a refresh that was under
        // way may have added it again.
        self.context.backend.processes().remove_interpreter(self.key);
        let process = self.process.try_clone()?;
        let mut next =
            Self::new(self.context, self.copy_risk, process, self.key, self.meter.successor(), None)?;
        next.window = self.window;
        next.is_ignored = self.is_ignored;
        next.origin = if self.origin == Origin::Root { Origin::Root } else { Origin::Other };
        next.added_ns = executed.wall_ns;
        if is_tracing {
            next.coverage.start(executed);
            next.open_window()?;
            if next.is_armed() {
                // The window counts as open from the exec on. No call is missed until the new program has one
                // of the functions, and the refreshes account for any time that is missed after that.
                next.coverage.open(executed);
            }
        }
        Ok(next)
    }

    pub fn has_functions(&self) -> bool {
        !self.coverage.functions.is_empty()
    }

    pub fn runtime(&self) -> Option<&Runtime> {
        self.python.as_ref().map(|python| &*python.runtime)
    }

    pub fn engine_status(&self) -> EngineStatus {
        self.python.as_ref().map(|python| python.engine.status()).unwrap_or_default()
    }

    fn helper(&mut self) -> Option<&mut dyn Helper> {
        self.python.as_mut()?.engine.helper()
    }

    fn is_armed(&self) -> bool {
        self.coverage.opened_ns.is_some()
    }

    /// Reads the process's use of CPU and memory. Returns false if it has no functions, or is gone.
    pub fn read_usage(&mut self) -> bool {
        if !self.has_functions() {
            return false;
        }
        let Some(now) = self.process.resource_usage() else { return false };
        self.refresh_drivers();
        self.meter.set_cpus(Cpus {
            affinity: now.affinity.iter().copied().collect(),
            quota: now.quota.map(|quota| quota.cpus),
        });
        let pid = self.process.pid;
        self.register();
        let first = self.readings.take().map_or_else(|| now.clone(), |readings| readings.first);
        self.readings = Some(UsageReadings { pid, first, last: now, is_to_the_end: false });
        true
    }

    /// Tells the other threads that the process has functions.
    fn register(&self) {
        let mut registry = self.context.functions.registry.lock();
        registry.pids_with_functions.insert(self.process.pid);
        if !registry.pythons.contains_key(&self.key)
            && let Some(runtime) = self.runtime()
            && let Ok(process) = self.process.try_clone()
        {
            registry.pythons.insert(self.key, Arc::new(TracedPython { process, runtime: runtime.clone() }));
        }
    }

    /// Records that the process cannot be probed as it should be. The trace of the others goes on.
    pub fn fail(&mut self, error: Error) {
        if self.process.has_exited() {
            return;
        }
        tracing::debug!("cannot probe process {}: {error}", self.process.pid);
        if self.coverage.since.is_some() && self.has_functions() {
            self.context.diagnostics.warn_now(not_probed(self.process.pid, &error));
        }
        self.context.functions.record_miss_of_all(&error);
        self.failure = Some(error);
    }

    /// Begins to remove whatever perfx has put into the process. Later ticks complete the removal.
    pub fn detach(&mut self) {
        self.is_ignored = true;
        if let Some(python) = &mut self.python {
            python.engine.detach();
        }
    }
}
