//! Sums the time of calls by cause, such that each sum only grows, as a Prometheus counter must.
//!
//! CPU time is not divided further. Only samples can divide it, and each new sample would move time
//! from one share to another.

use std::collections::BTreeMap;

use perfx_common::calls::flag;
use perfx_results::model::breakdown::{self, Cause};

use crate::trace::pipeline::completed_call::CompletedCall;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TimePart {
    Cpu,
    Wait(Cause),
    /// The time off the CPU in a call that was timed but not explained.
    Blocked,
    /// The whole of a call of which only the wall time is known.
    Unknown,
}

impl TimePart {
    /// Lists the parts that can occur in a trace. Without explanations, the only waits that are told
    /// apart are those that a call's own record has.
    pub fn all(has_explanations: bool) -> impl Iterator<Item = Self> {
        let waits = Cause::ALL.into_iter().filter(move |cause| {
            matches!(cause, Cause::Runqueue | Cause::Suspended) || has_explanations && !cause.is_sampled()
        });
        [Self::Cpu, Self::Blocked, Self::Unknown].into_iter().chain(waits.map(Self::Wait))
    }

    pub fn key(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Wait(cause) => breakdown::key(cause),
            Self::Blocked => "blocked",
            Self::Unknown => "unknown",
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct TimeSplit {
    /// The time of each part. The parts add up to the wall time.
    pub times_ns: BTreeMap<TimePart, u64>,
    /// The number of CPU samples that found each cause.
    pub samples: BTreeMap<Cause, u64>,
}

impl TimeSplit {
    /// Returns false if calls have been added and only their wall time is known.
    pub fn is_known(&self) -> bool {
        self.times_ns.is_empty() || self.times_ns.keys().any(|&part| part != TimePart::Unknown)
    }

    /// Adds a call unless it is recursive, since the outermost call already includes its time.
    pub fn add_to_total(&mut self, call: &CompletedCall) {
        if !call.event.has(flag::RECURSIVE) {
            self.add(call);
        }
    }

    pub fn add(&mut self, call: &CompletedCall) {
        let event = call.event;
        if event.has(flag::WALL_TIME_ONLY) {
            return self.add_time(TimePart::Unknown, event.wall_ns);
        }
        if call.details.is_some_and(|details| details.telemetry.times.is_empty()) {
            // The call had no wait and no sample. Most short calls leave here, which saves an allocation.
            return self.add_time(TimePart::Cpu, event.wall_ns);
        }
        let Some(call_time) = call.breakdown() else {
            self.add_time(TimePart::Cpu, event.cpu_ns());
            self.add_time(TimePart::Wait(Cause::Runqueue), event.runqueue_ns);
            self.add_time(TimePart::Wait(Cause::Suspended), event.suspended_ns);
            return self.add_time(TimePart::Blocked, event.blocked_ns);
        };
        let mut cpu_ns = event.wall_ns;
        for entry in &call_time.entries {
            if !entry.cause.is_sampled() {
                self.add_time(TimePart::Wait(entry.cause), entry.time_ns as u64);
                cpu_ns = cpu_ns.saturating_sub(entry.time_ns as u64);
            } else if entry.count > 0 {
                *self.samples.entry(entry.cause).or_default() += entry.count;
            }
        }
        self.add_time(TimePart::Cpu, cpu_ns);
    }

    fn add_time(&mut self, part: TimePart, time_ns: u64) {
        if time_ns > 0 {
            let sum = self.times_ns.entry(part).or_default();
            *sum = sum.saturating_add(time_ns);
        }
    }
}
