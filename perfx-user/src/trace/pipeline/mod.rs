//! Drains the ring buffer into aggregates whose size does not grow with the trace.

mod activity;
pub mod agent;
pub mod aggregate;
mod buckets;
mod by_test;
mod cohorts;
mod collector;
pub mod compilers;
mod distribution;
pub mod explained;
pub mod figures;
mod greenlets;
mod joining;
mod ledger;
mod periods;
pub mod profile;
mod sites;
mod sources;
pub mod split;
mod stacks;
pub mod tail;
mod timeline;
mod workers;

use std::time::{Duration, SystemTime};

use perfx_common::calls::{CallEvent, flag};
use perfx_results::model::breakdown::{Breakdown, Cause};
use perfx_results::model::explanation::Omission;
use perfx_results::model::{Call, Details, SampledSplit, Split};

use self::figures::Meter;
use self::sites::Sites;
use crate::process::Pid;
use crate::sys::clock::monotonic_ns;
pub use aggregate::{Aggregate, Aggregates};
pub use collector::Collector;
pub use distribution::Accumulator;

/// Turns the kernel's monotonic times into dates.
#[derive(Clone, Copy)]
pub struct Calendar {
    at_zero: SystemTime,
}

impl Calendar {
    pub fn new() -> Self {
        Self { at_zero: SystemTime::now() - Duration::from_nanos(monotonic_ns()) }
    }

    pub fn date(self, monotonic_ns: u64) -> String {
        let time = (self.at_zero + Duration::from_nanos(monotonic_ns)).max(SystemTime::UNIX_EPOCH);
        humantime::format_rfc3339_micros(time).to_string()
    }
}

/// A call that has just ended, with all that it takes to describe it.
pub struct Ended<'a> {
    pub event: &'a CallEvent,
    pub pid: Pid,
    /// Whether it is over `--slower-than`.
    pub is_slow: bool,
    details: Option<&'a joining::Details>,
    /// Why it has no details, if it should have had them.
    omission: Option<Omission>,
    meter: &'a Meter,
    sites: &'a Sites,
    calendar: Calendar,
}

impl Ended<'_> {
    /// `None` if the call is not explained.
    pub fn time(&self) -> Option<Breakdown<'_>> {
        Some(self.details?.ledger.times.breakdown(self.sites, 1, self.event.wall_ns))
    }

    pub fn describe(&self) -> Call {
        let event = self.event;
        let split = || Split {
            cpu_ns: event.cpu_ns(),
            runqueue_ns: event.runqueue_ns,
            blocked_ns: event.blocked_ns,
            suspended_ns: event.suspended_ns,
            context_switches: event.context_switches,
        };
        let explain = |details: &joining::Details| {
            let (figures, multiplexed) = self.meter.describe(event, details);
            let time = details.ledger.times.breakdown(self.sites, 1, event.wall_ns);
            let [gc_ns, memory_ns] = [Cause::Gc, Cause::Memory].map(|cause| time.time_ns(&[cause]) as u64);
            let gc_ns = event.has(flag::SEES_COLLECTIONS).then_some(gc_ns);
            let sampled = Some(SampledSplit { samples: time.samples(), gc_ns, memory_ns })
                .filter(|split| split.samples > 0);
            Details { figures, multiplexed, sampled, mostly: time.mostly() }
        };
        Call {
            started_at: self.calendar.date(event.start_ns),
            pid: self.pid.into(),
            thread: event.thread,
            error: event.has(flag::RAISED),
            wall_ns: event.wall_ns,
            self_ns: event.self_ns,
            split: (!event.has(flag::UNSTEPPED)).then(split),
            details: self.details.map(explain),
        }
    }
}
