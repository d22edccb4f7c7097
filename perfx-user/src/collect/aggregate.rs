//! All that is kept of one function's calls.

use perfx_common::clock::CallEvent;

use super::distribution::Accumulator;
use crate::model::{Measured, Metrics};

const SLOWEST_KEPT: usize = 10;

#[derive(Default)]
pub struct Aggregate {
    pub calls: u64,
    pub errors: u64,
    pub copy_samples: u64,
    /// Slowest first.
    pub slowest: Vec<CallEvent>,
    wall: Accumulator,
    cpu: Accumulator,
    runqueue: Accumulator,
    blocked: Accumulator,
    context_switches: Accumulator,
}

impl Aggregate {
    pub fn add(&mut self, call: &CallEvent) {
        self.calls += 1;
        self.errors += u64::from(call.raised);
        self.copy_samples += u64::from(call.copy_samples);
        self.wall.add(call.wall_ns);
        self.cpu.add(call.cpu_ns());
        self.runqueue.add(call.runqueue_ns);
        self.blocked.add(call.blocked_ns);
        self.context_switches.add(call.context_switches.into());
        let rank = self.slowest.partition_point(|slow| slow.wall_ns >= call.wall_ns);
        if rank < SLOWEST_KEPT {
            self.slowest.truncate(SLOWEST_KEPT - 1);
            self.slowest.insert(rank, *call);
        }
    }

    pub fn wall_percentile(&self, quantile: f64) -> Option<u64> {
        self.wall.percentile(quantile)
    }

    pub fn metrics(&self) -> Metrics {
        let measured = |values: &Accumulator| {
            Measured::or_because(values.summary(), "no call was seen from start to end")
        };
        Metrics {
            wall_ns: measured(&self.wall),
            cpu_ns: measured(&self.cpu),
            runqueue_ns: measured(&self.runqueue),
            blocked_ns: measured(&self.blocked),
            context_switches: measured(&self.context_switches),
        }
    }
}
