//! The statistics of one function's calls.

use std::collections::BTreeMap;

use perfx_common::calls::flag;
use perfx_results::analysis::histogram::{Accumulator, BucketedValue};
use perfx_results::model::{Measured, Metrics, Usage};

use super::call_stats::CallStats;
use super::errors::Errors;
use super::explained_calls::ExplainedCalls;
use super::groups::Groups;
use super::input_stats::InputStats;
use super::kept_calls::{RunningMedian, SlowestCalls, TypicalCall};
use super::latency_cohorts::LatencyCohorts;
use super::latency_over_time::LatencyOverTime;
use crate::process::Pid;
use crate::trace::pipeline::completed_call::CompletedCall;

const MAX_SLOWEST_CALLS: usize = 10;
const OUTLIER_FACTOR: u64 = 3;

pub const NO_CALLS: &str = "no call was seen from start to end";

#[derive(Default)]
pub struct FunctionStats {
    pub all: CallStats,
    /// The calls of each process. Once there are too many rows, further processes share the key `None`.
    /// A sole row is left empty, since it would only repeat `all`, so read a row with [`Self::process_row`].
    pub by_process: BTreeMap<Option<Pid>, CallStats>,
    /// The CPU samples that found a call in a bulk copy, which watchpoints slow down on some CPUs.
    pub copy_samples: u64,
    pub recursive_calls: u64,
    pub slowest: SlowestCalls<MAX_SLOWEST_CALLS>,
    /// This is kept only for a function that has callees and no groups.
    pub typical: TypicalCall,
    /// The calls of each route or task.
    pub groups: Groups,
    /// The calls of each value of `--group-by`.
    pub value_groups: Groups,
    pub inputs: InputStats,
    pub errors: Errors,
    /// The time of the calls that are not explained, but whose stacks were sampled. An entry point has that in its
    /// groups.
    pub sampled: LatencyCohorts,
    median: RunningMedian,
    pub explained: ExplainedCalls,
    /// The latency over time, which is kept only for the first functions to be called.
    pub periods: Option<LatencyOverTime>,
    was_suspended: bool,
    self_time: Accumulator,
    cpu: Accumulator,
    runqueue: Accumulator,
    blocked: Accumulator,
    suspended: Accumulator,
    context_switches: Accumulator,
}

impl FunctionStats {
    /// Returns the calls that count under a key of `by_process`.
    pub fn process_row(&self, key: Option<Pid>) -> Option<&CallStats> {
        let row = self.by_process.get(&key)?;
        Some(if self.by_process.len() == 1 { &self.all } else { row })
    }

    /// Adds the call's times. [`super::Aggregates`] updates `by_process` and `explained`, since their
    /// limits apply to all functions together.
    pub(super) fn add(&mut self, call: &CompletedCall, wall: BucketedValue) {
        let event = call.event;
        let is_recursive = event.has(flag::RECURSIVE);
        let self_time = BucketedValue::new(event.self_ns);
        self.all.add(event, wall);
        if let Some(periods) = &mut self.periods {
            periods.add(event.start_ns + event.wall_ns, event.wall_ns, event.has(flag::RAISED));
        }
        self.recursive_calls += u64::from(is_recursive);
        self.self_time.add_bucketed(self_time, false);
        if !event.has(flag::WALL_TIME_ONLY) {
            if !is_recursive {
                self.copy_samples += u64::from(event.copy_samples);
            }
            self.was_suspended |= event.suspended_ns > 0;
            let cpu = if event.cpu_ns() == event.wall_ns { wall } else { BucketedValue::new(event.cpu_ns()) };
            self.cpu.add_bucketed(cpu, is_recursive);
            self.suspended.add(event.suspended_ns, is_recursive);
        }
        if !event.has(flag::WALL_TIME_ONLY | flag::CPU_TIME_ONLY) {
            self.runqueue.add(event.runqueue_ns, is_recursive);
            self.blocked.add(event.blocked_ns, is_recursive);
            self.context_switches.add(event.context_switches.into(), is_recursive);
        }
        self.slowest.add(call);
        if event.has(flag::RAISED) {
            self.errors.add(call);
        }
        if call.log.is_some() && call.shown_group().is_none() {
            let median_ns = self.median_ns();
            self.typical.add(call, median_ns);
        }
    }

    /// Returns the groups that reports show.
    pub fn shown_groups(&self) -> &Groups {
        if self.value_groups.0.is_empty() { &self.groups } else { &self.value_groups }
    }

    /// Returns whether a wall time is far above the median of the calls so far.
    pub fn is_outlier(&mut self, wall_ns: u64) -> bool {
        self.all.calls > 0 && wall_ns / OUTLIER_FACTOR >= self.median_ns()
    }

    /// Returns whether no call has been added for this process.
    pub fn is_new_process(&self, pid: Pid) -> bool {
        !self.by_process.contains_key(&Some(pid)) && !self.by_process.contains_key(&None)
    }

    /// Returns about the median of the calls so far.
    fn median_ns(&mut self) -> u64 {
        self.median.of(&self.all.wall, self.all.calls)
    }

    /// Summarises the times for the result. `why_no_split` is the reason that is given if only the wall
    /// time of every call is known.
    pub fn metrics(&self, can_be_suspended: bool, why_no_split: &str, usage: Usage) -> Metrics {
        let why_empty = if self.all.calls == 0 { NO_CALLS } else { why_no_split };
        let measured = |values: &Accumulator| Measured::or_because(values.summary(), why_empty);
        Metrics {
            wall_ns: measured(&self.all.wall),
            self_ns: measured(&self.self_time),
            cpu_ns: measured(&self.cpu),
            runqueue_ns: measured(&self.runqueue),
            blocked_ns: measured(&self.blocked),
            suspended_ns: (can_be_suspended || self.was_suspended).then(|| measured(&self.suspended)),
            context_switches: measured(&self.context_switches),
            usage,
        }
    }
}
