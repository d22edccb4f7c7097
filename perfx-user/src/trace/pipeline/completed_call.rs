//! A call that has just ended, as the aggregates and the observers see it.

use std::sync::Arc;

use perfx_common::calls::{CallEvent, flag};
use perfx_results::model::breakdown::{Breakdown, Cause};
use perfx_results::model::explanation::{Omission, Part};
use perfx_results::model::value::{Captured, RaisedException};
use perfx_results::model::{Call, Details, SampledSplit, Split};

use super::call_logs::CallLog;
use super::correlate::{CallDetails, LoggedWait, TimeByLine};
use super::group_keys::GroupLabel;
use super::inspect::Samples;
use super::metrics::MetricSet;
use super::symbolize::Symbolizer;
use super::values::CallValues;
use super::wall_clock::WallClock;
use crate::cpython::RequestedValue;
use crate::process::Pid;

/// A call that has just ended. It only borrows its data, so a call that nobody describes costs no
/// allocation.
pub struct CompletedCall<'a> {
    pub event: &'a CallEvent,
    pub pid: Pid,
    /// Whether the call took longer than `--slower-than`.
    pub is_slow: bool,
    /// The call's route or task, if its function is an entry point.
    pub group: Option<&'a GroupLabel>,
    /// The call's group by `--group-by`. Its key is the target's data, which is exported only if the user says so.
    pub value_group: Option<&'a GroupLabel>,
    /// The values that the user wants of the function's calls.
    pub(super) requested: &'a [Arc<RequestedValue>],
    pub(super) values: &'a CallValues,
    /// Whether this is the first call of its function in a process, and has run a compiler or may have had
    /// much to import.
    pub(super) is_warm_up: bool,
    /// The call's time by cause and line, from its details and its samples together.
    pub(super) times: Option<&'a TimeByLine>,
    pub(super) samples: Option<&'a Samples>,
    /// The calls inside this one, if callees are timed.
    pub(super) log: Option<&'a CallLog>,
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

    /// Returns the cause and the line with most of an explained call's time, as a finding would name them.
    pub fn mostly(&self) -> Option<Part> {
        self.details?;
        self.times?.breakdown(self.symbolizer, 1, self.event.wall_ns).mostly()
    }

    /// Returns the group under which reports show the call.
    pub fn shown_group(&self) -> Option<&GroupLabel> {
        self.value_group.or(self.group)
    }

    pub fn captured(&self) -> Captured {
        self.values.captured(self.requested)
    }

    pub fn exception(&self) -> Option<&RaisedException> {
        self.values.exception.as_deref()
    }

    /// Returns an id that no other call in the trace has.
    pub fn id(&self) -> String {
        self.id_of(self.event.start_ns)
    }

    /// Returns the id of the traced call that made this one.
    pub fn parent_id(&self) -> Option<String> {
        (self.event.owner_start_ns != 0).then(|| self.id_of(self.event.owner_start_ns))
    }

    fn id_of(&self, start_ns: u64) -> String {
        format!("{}-{start_ns:x}", self.pid)
    }

    /// Returns the call's longest waits. Those of a call without details are estimated from its samples.
    pub(super) fn waits(&self) -> Vec<LoggedWait> {
        let Some(details) = self.details else { return self.samples.map(Samples::waits).unwrap_or_default() };
        let mut waits = details.telemetry.log.waits.clone();
        // An entry point's own `await` is in the framework, and says nothing.
        for wait in waits.iter_mut().filter(|wait| wait.cause.is_suspension() && self.group.is_some()) {
            wait.site = self.samples.and_then(|samples| samples.site_during(wait)).unwrap_or_default();
        }
        waits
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
            group: self.shown_group().map(|label| label.key.clone()),
            captured: self.captured(),
            exception: self.exception().cloned(),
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
        Details { figures: values.by_key, multiplexed: values.multiplexed, sampled, mostly: self.mostly() }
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
