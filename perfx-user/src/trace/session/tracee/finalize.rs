//! Ends a process's part in the trace, and adds what is known of it to the session's totals.

use std::collections::HashMap;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use perfx_common::process::Loss;
use perfx_results::error::{Error, Result};

use super::preexisting_calls::{PreexistingCalls, Search};
use super::windows::ClosedWindow;
use super::{Origin, Tracee};
use crate::sys::clock::monotonic_ns;
use crate::trace::recorder::WindowEnd;
use crate::trace::session::coverage::{Copies, FunctionCoverage};
use crate::trace::session::exposure::Unseen;
use crate::trace::session::stats::{SessionStats, UsageReadings};
use crate::trace::session::times::Times;

/// An interpreter takes more CPU time than this to start.
const PYTHON_STARTUP_CPU_NS: u64 = 4_000_000;

impl Tracee<'_> {
    /// Closes the process's last window, and adds its figures to `stats`. `ended_ns` is given if the process
    /// has exited or executed another program. Otherwise the trace is ending.
    pub fn finalize(&mut self, stats: &mut SessionStats, ended_ns: Option<u64>) -> Result<()> {
        self.read_inherited_levels();
        let mut preexisting_calls = PreexistingCalls::default();
        if ended_ns.is_none() {
            self.refresh_coverage();
            preexisting_calls = self.read_preexisting_calls();
        }
        let opened_ns = self.coverage.opened_ns;
        let ClosedWindow { now, was_interrupted, may_have_missed_hits, mut unfinished } =
            self.close_window(ended_ns)?;
        if was_interrupted {
            // The unfinished calls may have ended unseen since the interruption, so they count as cut. Any
            // that is still running is among `preexisting_calls`, which were read from the threads' stacks.
            self.count_as_cut(&std::mem::take(&mut unfinished));
            self.tell_recorder(self.closed_ns, WindowEnd::Gap);
        }
        self.stop_throttling();
        self.tell_recorder(
            now.wall_ns,
            if ended_ns.is_some() { WindowEnd::ProcessEnded } else { WindowEnd::TraceEnded },
        );
        // A frame that the kernel programs have not recorded began before the window opened, but only if no
        // start can have been missed. Otherwise the window's opening says nothing about the frame's age.
        let saw_every_start = !was_interrupted
            && !may_have_missed_hits
            && self
                .coverage
                .functions
                .values()
                .all(|function| function.unprobed.wall_ns == 0 && function.throttlings == 0);
        let began_before_ns = if saw_every_start { opened_ns.unwrap_or(u64::MAX) } else { u64::MAX };
        let old = preexisting_calls.describe(&unfinished, self.process.pid, began_before_ns, now.wall_ns);
        unfinished.open.extend(old);

        self.coverage.checkpoint(now.wall_ns, []);
        stats.unseen.add(self.unseen_copies(now));
        if self.coverage.since.is_some() {
            stats.add(self.process.pid, &self.coverage, now, &unfinished.open);
            let is_to_the_end = ended_ns.is_none() && self.read_usage();
            if let Some(readings) = self.readings.take() {
                stats.add_readings(UsageReadings { is_to_the_end, ..readings });
            }
        }
        if ended_ns.is_some() {
            let mut registry = self.context.functions.registry.lock();
            registry.pids_with_functions.remove(&self.process.pid);
            registry.pythons.remove(&self.key);
        }
        stats.cost.add(&self.meter.cost());
        stats.ended_unseen += self.ended_unseen;
        if stats.python.is_none() && self.has_functions() {
            stats.python = self.runtime().map(|runtime| runtime.version);
        }
        Ok(())
    }

    fn read_preexisting_calls(&mut self) -> PreexistingCalls {
        let Some(python) = &mut self.python else { return PreexistingCalls::default() };
        // Calls that are not being admitted would all look like old ones.
        if self
            .context
            .recorder
            .is_some_and(|recorder| recorder.totals().losses[Loss::RingBufferFull as usize] > 0)
        {
            return PreexistingCalls::default();
        }
        let is_throttled =
            |function| self.coverage.functions.get(&function).is_some_and(FunctionCoverage::is_throttled);
        let reported = python.engine.probed(&[]).unwrap_or_default().reported.into_iter();
        // A frame on the stack does not show that a block in it is running.
        let functions = reported.filter(|target| {
            !self.context.functions.is_block(target.function) && !is_throttled(target.function)
        });
        let codes: HashMap<_, _> = functions.map(|target| (target.code, target.function)).collect();
        let search = Search {
            backend: self.context.backend,
            helper: python.engine.helper().map(|helper| &*helper),
            process: &self.process,
            key: self.key,
            window: self.meter.window(),
        };
        PreexistingCalls::read(&search, &python.runtime, &codes)
    }

    /// Takes the last figures of a process that has exited. Returns how it ended, if the backend has reported
    /// that.
    pub fn record_exit(&mut self) -> Option<ExitStatus> {
        let exit = self.context.backend.processes().usage(self.key).unwrap_or_default().exit;
        self.coverage.stop_clock(self.earlier_threads_cpu_ns + exit.cpu_ns);
        // A process that was gone before perfx saw its program may have been a Python, if it ran for long
        // enough.
        let life = self.coverage.life(self.coverage.at(monotonic_ns()));
        if self.executable.is_none() && life.cpu_ns >= PYTHON_STARTUP_CPU_NS {
            self.unreported_since_ns.get_or_insert(self.added_ns);
        }
        (exit.is_known != 0).then(|| ExitStatus::from_raw(exit.status.cast_signed()))
    }

    /// Returns whether the process may have imported and called the functions after the last refresh, and
    /// then exited, or executed another program at `exec_ns`.
    pub fn may_have_gone_unseen(&self, trace_started_ns: Option<u64>, exec_ns: Option<u64>) -> bool {
        let (Some(python_since_ns), Some(trace_started_ns)) = (self.unreported_since_ns, trace_started_ns)
        else {
            return false;
        };
        // A fork that goes on to execute another program has seldom run any Python.
        let ran_python =
            exec_ns.is_none_or(|exec_ns| python_since_ns < exec_ns && self.origin != Origin::Fork);
        // A root that was running before the trace began and lacks the functions is taken never to call them:
        // only its descendants do.
        let is_old_root = self.origin == Origin::Root && self.added_ns < trace_started_ns;
        ran_python
            && !is_old_root
            && !self.is_supervisor
            && !self.is_ignored
            && !self.has_functions()
            && self.coverage.copies == Copies::None
            && self.context.config.selection.needs_python()
    }

    /// Returns the time in which a process without any of the functions may have run them, up to `now_ns`.
    /// That is the time since the last refresh, or all of it if perfx could not read the interpreter.
    pub fn time_in_doubt(&self, now_ns: u64) -> Times {
        let now = self.coverage.at(now_ns);
        match self.python {
            Some(_) => self.coverage.since_checkpoint(now),
            None => self.coverage.life(now),
        }
    }

    pub fn unseen_copies(&self, now: Times) -> Unseen {
        self.coverage.unseen_copies(now, self.meter.cost().hits > 0)
    }

    /// Says why perfx cannot look for the functions in this process, if it runs a Python that is not
    /// supported.
    pub fn unsupported(&self) -> Option<&Error> {
        if self.python.is_none() && self.context.config.selection.needs_python() {
            self.unsupported.as_ref()
        } else {
            None
        }
    }
}
