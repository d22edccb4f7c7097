//! Opens and closes a process's windows, and counts the calls that are cut because their window closed.

use perfx_common::calls::{self, InFlightCall};
use perfx_common::process::ProcessStats;
use perfx_results::error::Result;

use super::Tracee;
use crate::sys::clock::monotonic_ns;
use crate::trace::engines::DisarmReason;
use crate::trace::recorder::WindowEnd;
use crate::trace::session::guard::{Closed, GuardAction, Interruption};
use crate::trace::session::open_calls::UnfinishedCalls;
use crate::trace::session::times::Times;

pub(super) struct ClosedWindow {
    pub now: Times,
    /// Whether the guard or the watchdog had ended the window before `now`.
    pub was_interrupted: bool,
    /// Whether the kernel programs may ever have missed a hit in the process.
    pub may_have_missed_hits: bool,
    pub unfinished: UnfinishedCalls,
}

impl Tracee<'_> {
    /// Opens a window, unless one is open or the guard forbids it. The first attempt starts the
    /// process's part in the trace.
    pub fn open_window(&mut self) -> Result<()> {
        if self.is_armed() {
            return Ok(());
        }
        self.refresh_if_code_is_freed();
        if !self.meter.open(self.window + 1, self.engine_status().watchpoints)? {
            self.coverage.start(self.coverage.at(monotonic_ns()));
            self.coverage.gaps += 1;
            self.coverage.guard_gaps += 1;
            return Ok(());
        }
        self.window += 1;
        self.arm_probes()?;
        self.coverage.open(self.coverage.at(monotonic_ns()));
        tracing::trace!("opened window {} of process {}", self.window, self.process.pid);
        Ok(())
    }

    pub(super) fn arm_probes(&mut self) -> Result<()> {
        let drivers = self.drivers.set_armed(&self.process, true);
        self.warn_of_drivers(drivers);
        if let Some(python) = &mut self.python {
            python.engine.arm(self.window)?;
        }
        self.natives.set_armed(true)
    }

    fn disarm_probes(&mut self) -> Result<()> {
        let drivers = self.drivers.set_armed(&self.process, false);
        self.warn_of_drivers(drivers);
        if let Some(python) = &mut self.python {
            python.engine.disarm(DisarmReason::WindowClosed)?;
        }
        self.natives.set_armed(false)
    }

    /// Closes the window. `ended_ns` is given if the process has exited or executed another program since the
    /// window opened.
    pub(super) fn close_window(&mut self, ended_ns: Option<u64>) -> Result<ClosedWindow> {
        let Closed { usage, interruption } = self.meter.close()?;
        tracing::trace!(
            "closing window {} of process {}, after {interruption:?}",
            self.window,
            self.process.pid
        );
        let now = self.coverage.at(ended_ns.unwrap_or_else(monotonic_ns));
        let closed = match interruption {
            Some(Interruption::OverBudget(at) | Interruption::Stopped(at)) => at,
            None => now,
        };
        self.coverage.gaps += u64::from(interruption.is_some());
        self.coverage.guard_gaps += u64::from(matches!(interruption, Some(Interruption::OverBudget(_))));
        let was_armed = self.is_armed();

        self.coverage.close(closed);
        self.closed_ns = closed.wall_ns;
        self.disarm_probes()?;

        let generation = usage.generation(self.window);
        // A call from an earlier generation is normally not trusted, since a hit may have been missed. An
        // exec starts a new generation too, but the calls that it has ended really were in progress.
        let allowed_breaks = u32::from(ended_ns.is_some());
        let is_trusted =
            |call: &InFlightCall| was_armed && generation.wrapping_sub(call.generation) <= allowed_breaks;
        let unfinished = self.take_unfinished_calls(&usage, is_trusted);
        self.ended_unseen += unfinished.ended_unseen;
        Ok(ClosedWindow {
            now,
            was_interrupted: interruption.is_some(),
            may_have_missed_hits: usage.missed_hits > 0,
            unfinished,
        })
    }

    fn take_unfinished_calls(
        &self,
        usage: &ProcessStats,
        is_trusted: impl Fn(&InFlightCall) -> bool,
    ) -> UnfinishedCalls {
        // The table of calls in flight is slow to read, and it holds no calls of a process that had no hits.
        if usage.hits.iter().all(|&hits| hits == 0) {
            return UnfinishedCalls::default();
        }
        let in_flight = self.context.backend.calls().take_in_flight(self.key).into_iter();
        let trusted =
            in_flight.filter(|(_, call)| call.generation != calls::ENDED_GENERATION && is_trusted(call));
        let engine = self.python.as_ref().map(|python| &*python.engine);
        UnfinishedCalls::classify(trusted, self.process.pid, engine, self.closed_ns)
    }

    /// Closes the window of a process that goes on running, and gives up on its calls in progress.
    pub(super) fn cut_window(&mut self) -> Result<()> {
        let closed = self.close_window(None)?;
        self.tell_recorder(self.closed_ns, WindowEnd::Gap);
        self.count_as_cut(&closed.unfinished);
        Ok(())
    }

    /// Has the recorder account for the calls of the process's helper that were open at `at_ns`.
    pub(super) fn tell_recorder(&self, at_ns: u64, end: WindowEnd) {
        if let Some(recorder) = self.context.recorder {
            recorder.rings.close_window(self.key, at_ns, end);
        }
    }

    pub(super) fn count_as_cut(&mut self, unfinished: &UnfinishedCalls) {
        for call in &unfinished.open {
            if let Some(function) = self.coverage.functions.get_mut(&call.function) {
                function.cut_calls += 1;
                function.longest_cut_ns = function.longest_cut_ns.max(call.age_ns);
            }
        }
    }

    /// Disarms the probes before perfx is stopped, and keeps the process from waiting for perfx meanwhile.
    pub fn suspend(&mut self) -> Result<()> {
        if self.is_armed() {
            self.coverage.gaps += 1;
            self.cut_window()?;
        }
        self.python.as_mut().map_or(Ok(()), |python| python.engine.disarm(DisarmReason::Suspending))
    }

    /// Closes a window that the guard or the watchdog has ended, or opens one if the guard allows.
    pub fn follow_guard(&mut self) -> Result<()> {
        self.follow_limits();
        self.limit_forks();
        match self.meter.action() {
            GuardAction::NoChange => Ok(()),
            GuardAction::Close => self.cut_window(),
            GuardAction::Arm => self.open_window(),
        }
    }
}
