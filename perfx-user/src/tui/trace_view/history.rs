//! What the view keeps of the calls of one row, beyond what the aggregates have.

use std::collections::VecDeque;

use super::snapshot::SecondStats;
use crate::trace::pipeline::CompletedCall;
use crate::trace::pipeline::aggregate::TimeSplit;

/// How far back the charts reach.
const HISTORY_SECONDS: u64 = 120;

#[derive(Default)]
pub struct History {
    /// The recent seconds that had calls. Each is paired with its offset in seconds from the view's opening.
    seconds: VecDeque<(u64, SecondStats)>,
    pub split: TimeSplit,
    pub wall_ns: u64,
}

impl History {
    /// Adds a call that ended in the given `second`. If it arrives late, it counts in the latest second.
    pub fn add(&mut self, second: u64, call: &CompletedCall) {
        if self.seconds.back().is_none_or(|&(latest, _)| latest < second) {
            self.seconds.retain(|&(old, _)| old + HISTORY_SECONDS >= second);
            self.seconds.push_back((second, SecondStats::default()));
        }
        if let Some((_, stats)) = self.seconds.back_mut() {
            stats.calls += 1;
            stats.slowest_ns = stats.slowest_ns.max(call.event.wall_ns);
        }
        self.split.add_to_total(call);
        self.wall_ns = self.wall_ns.saturating_add(call.event.wall_ns);
    }

    /// Returns the whole seconds before the second `now`, including those without calls.
    pub fn seconds_before(&self, now: u64) -> Vec<SecondStats> {
        let first = now.saturating_sub(HISTORY_SECONDS);
        let mut seconds = vec![SecondStats::default(); (now - first) as usize];
        for &(second, stats) in &self.seconds {
            if (first..now).contains(&second) {
                seconds[(second - first) as usize] = stats;
            }
        }
        seconds
    }
}
