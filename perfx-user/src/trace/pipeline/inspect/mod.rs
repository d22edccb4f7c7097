//! Reads the traced processes from outside while the trace runs, for what no probe reports.
//!
//! The [`Inspector`] runs on the reader's thread after each batch of records. It samples the calls that have been open
//! for a while, and polls each event loop for stalls. It never stops or writes to a process, and each of its jobs has
//! a fixed share of perfx's time.

mod exchanges;
mod long_waits;
mod loop_stalls;
mod open_calls;
mod processes;
mod samples;

use perfx_common::calls::{CallEvent, flag};
use perfx_common::telemetry::Cause;

use self::loop_stalls::LoopStalls;
use self::open_calls::OpenCalls;
pub use self::open_calls::{FinalCall, SampledCall};
use self::processes::InspectedProcesses;
pub use self::samples::Samples;
use super::correlate::{CallDetails, Correlator, Exchange};
use super::registry_cache::RegistryCache;
use crate::sys::clock::{monotonic_ns, thread_cpu_ns};
use crate::trace::backend::CallInProgress;
use crate::trace::ids::ProcessKey;

/// Says when a job is due again.
#[derive(Default)]
struct Schedule {
    due_ns: u64,
}

impl Schedule {
    /// No job runs more often than this. The reader's own interval is longer, unless it has a backlog.
    const MIN_INTERVAL_NS: u64 = 5_000_000;

    /// Runs `job` if it is due, so that it takes at most one part in `divisor` of the time.
    fn run(&mut self, divisor: u64, job: impl FnOnce()) {
        let started_ns = monotonic_ns();
        if started_ns >= self.due_ns {
            let cpu_before_ns = thread_cpu_ns();
            job();
            let took_ns = thread_cpu_ns() - cpu_before_ns;
            self.due_ns = started_ns + Self::MIN_INTERVAL_NS.max(took_ns * divisor);
        }
    }
}

#[derive(Default)]
pub struct Inspector {
    pub open_calls: OpenCalls,
    pub stalls: LoopStalls,
    processes: InspectedProcesses,
    scans: Schedule,
    polls: Schedule,
    sweeps: Schedule,
}

impl Inspector {
    /// Does the jobs that are due. `wanted_calls` lists the calls in progress that are to be sampled.
    pub(super) fn run(
        &mut self,
        registry: &RegistryCache,
        correlator: &mut Correlator,
        wanted_calls: impl FnOnce() -> Vec<CallInProgress>,
    ) {
        self.scans.run(100, || {
            for ended in self.processes.follow(registry) {
                ended
                    .loops
                    .into_iter()
                    .for_each(|watched| self.stalls.finish(watched, &correlator.symbolizer));
            }
            self.processes.scan_next(registry, correlator, |call| self.open_calls.add_old(call));
        });
        self.polls.run(50, || {
            for process in self.processes.iter_mut() {
                process.poll_loops(&mut correlator.symbolizer, &mut self.stalls);
            }
        });
        self.sweeps.run(40, || self.open_calls.sweep(&wanted_calls(), &self.processes, registry, correlator));
    }

    /// Returns what has been seen of a call that has ended. If other tasks or threads may have made round trips for
    /// the call, its `details` are marked so.
    #[inline]
    pub(super) fn take(
        &mut self,
        call: &CallEvent,
        details: Option<&mut CallDetails>,
        correlator: &mut Correlator,
    ) -> Option<SampledCall> {
        let mut sampled = self.open_calls.take(call);
        let is_suspendable = call.has(flag::AWAITED | flag::WALL_TIME_ONLY);
        let has_workers = |details: &CallDetails| details.telemetry.times.time_ns(&[Cause::Workers]) > 0;
        let needs_exchanges = match details.as_deref() {
            Some(details) => is_suspendable || has_workers(details),
            None => is_suspendable && sampled.is_some(),
        };
        if !needs_exchanges {
            return sampled;
        }
        let end_ns = call.start_ns + call.wall_ns;
        let sent = correlator.exchanges.sent(ProcessKey(call.process), call.start_ns..=end_ns);
        let sent: Vec<&Exchange> = sent.map(|exchange| &*exchange).collect();
        let is_explained = details.is_some();
        if let Some(details) = details {
            details.lacks_round_trips |= exchanges::has_uncounted(&sent, call, is_suspendable);
        }
        if let Some(sampled) = sampled.as_mut().filter(|_| is_suspendable) {
            if !is_explained {
                exchanges::sample_tight_loop(&mut sampled.samples, &sampled.call, end_ns, &sent);
            }
            exchanges::add(&mut sampled.samples, &sampled.call, end_ns, &sent);
        }
        sampled
    }

    /// Ends the trace. Only the `open` calls are kept, and the stalls in progress are counted.
    pub(super) fn finish(
        &mut self,
        open: &[FinalCall],
        registry: &RegistryCache,
        correlator: &mut Correlator,
    ) {
        self.processes.follow(registry);
        self.open_calls.finish(open, &self.processes, registry, correlator);
        for watched in self.processes.iter_mut().flat_map(|process| process.loops.drain(..)) {
            self.stalls.finish(watched, &correlator.symbolizer);
        }
    }
}
