//! A call that has just ended, as the aggregates and the observers see it.

use perfx_common::calls::{CallEvent, flag};
use perfx_results::model::breakdown::{Breakdown, Cause};
use perfx_results::model::explanation::Omission;
use perfx_results::model::{Call, Details, SampledSplit, Split};

use super::correlate::CallDetails;
use super::metrics::MetricSet;
use super::symbolize::Symbolizer;
use super::wall_clock::WallClock;
use crate::process::Pid;

/// A call that has just ended. It only borrows its data, so a call that nobody describes costs no
/// allocation.
pub struct CompletedCall<'a> {
    pub event: &'a CallEvent,
    pub pid: Pid,
    /// Whether the call took longer than `--slower-than`.
    pub is_slow: bool,
    /// What happened inside the call. A call that has details is called *explained*.
    pub(super) details: Option<&'a CallDetails>,
    /// Why the call has no details, if it should have had them.
    pub(super) omission: Option<Omission>,
    pub(super) metrics: &'a MetricSet,
    pub(super) symbolizer: &'a Symbolizer,
    pub(super) wall_clock: WallClock,
}

impl CompletedCall<'_> {
    /// Returns the call's time by cause and line, or `None` if the call is not explained.
    pub fn breakdown(&self) -> Option<Breakdown<'_>> {
        Some(self.details?.telemetry.times.breakdown(self.symbolizer, 1, self.event.wall_ns))
    }

    /// Returns the call in the form that the result and `--calls` hold.
    pub fn describe(&self) -> Call {
        let event = self.event;
        Call {
            started_at: self.wall_clock.date(event.start_ns),
            pid: self.pid.into(),
            thread: event.thread,
            error: event.has(flag::RAISED),
            wall_ns: event.wall_ns,
            self_ns: event.self_ns,
            group: None,
            tree: Vec::new(),
            lines: Vec::new(),
            timeline: None,
            split: describe_split(event),
            details: self.details.map(|details| self.describe_details(details)),
        }
    }

    fn describe_details(&self, details: &CallDetails) -> Details {
        let values = self.metrics.values(self.event, details);
        let breakdown = details.telemetry.times.breakdown(self.symbolizer, 1, self.event.wall_ns);
        let samples = breakdown.samples();
        let sampled = (samples > 0).then(|| SampledSplit {
            samples,
            gc_ns: self.event.has(flag::SEES_COLLECTIONS).then(|| breakdown.time_ns(&[Cause::Gc]) as u64),
            memory_ns: breakdown.time_ns(&[Cause::Memory]) as u64,
        });
        Details {
            figures: values.by_key,
            multiplexed: values.multiplexed,
            sampled,
            mostly: breakdown.mostly(),
        }
    }
}

/// Returns how the scheduler divided the call's time, or `None` if only its wall time is known.
fn describe_split(event: &CallEvent) -> Option<Split> {
    if event.has(flag::WALL_TIME_ONLY) {
        return None;
    }
    let has_scheduler = !event.has(flag::CPU_TIME_ONLY);
    Some(Split {
        cpu_ns: event.cpu_ns(),
        runqueue_ns: has_scheduler.then_some(event.runqueue_ns),
        blocked_ns: has_scheduler.then_some(event.blocked_ns),
        suspended_ns: event.suspended_ns,
        context_switches: has_scheduler.then_some(event.context_switches),
    })
}
