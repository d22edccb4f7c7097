//! Drains the ring buffer into aggregates whose size does not grow with the trace.

pub mod agent;
mod aggregate;
pub mod assemble;
mod distribution;
mod tree;
mod warnings;

use std::time::{Duration, SystemTime};

use perfx_common::calls::{CallEvent, flag};

pub use aggregate::{Aggregate, Aggregates};

use crate::engine::monotonic_ns;
use crate::model::{Call, Split};
use crate::target::Pid;

/// Turns the kernel's monotonic times into dates.
#[derive(Clone, Copy)]
pub struct Calendar {
    at_zero: SystemTime,
}

impl Calendar {
    pub fn new() -> Self {
        Self { at_zero: SystemTime::now() - Duration::from_nanos(monotonic_ns()) }
    }

    fn date(self, monotonic_ns: u64) -> String {
        let time = (self.at_zero + Duration::from_nanos(monotonic_ns)).max(SystemTime::UNIX_EPOCH);
        humantime::format_rfc3339_micros(time).to_string()
    }

    pub fn describe(self, event: &CallEvent, pid: Pid) -> Call {
        let split = || Split {
            cpu_ns: event.cpu_ns(),
            runqueue_ns: event.runqueue_ns,
            blocked_ns: event.blocked_ns,
            suspended_ns: event.suspended_ns,
            context_switches: event.context_switches,
        };
        Call {
            started_at: self.date(event.start_ns),
            pid,
            thread: event.thread,
            error: event.has(flag::RAISED),
            wall_ns: event.wall_ns,
            self_ns: event.self_ns,
            split: (!event.has(flag::UNSTEPPED)).then(split),
        }
    }
}
