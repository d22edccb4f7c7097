//! A batch is a number of calls that are timed together, since one call may be too short for the clock.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// One calibration multiplies the number of calls by at most this.
const MAX_GROWTH: f64 = 100.0;

/// Describes how to make one batch of calls.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Batch {
    /// The size of the input, for a `--workload`.
    pub n: u64,
    /// The kind of function, as its first call has shown.
    pub kind: String,
    /// How many items to take from an iterator that the function returns, if not all of them.
    pub max_items: Option<u64>,
    pub calls: u64,
    /// Whether each call gets arguments of its own.
    pub is_fresh: bool,
    /// The places of the arguments that must be copied, since making them again gives the same objects.
    pub copied: Vec<usize>,
    /// The names of the caches to clear before each call.
    pub cleared: Vec<String>,
    /// Whether the benchmark has untimed steps of its own around each call.
    pub has_steps: bool,
    /// Whether child processes worked in the first call. Calls that are timed alone look for them only if so.
    pub has_children: bool,
}

/// The times of a whole batch of calls.
#[derive(Clone, Copy, Debug, Deserialize)]
#[allow(clippy::struct_field_names)]
pub struct BatchTiming {
    pub wall_ns: f64,
    pub cpu_ns: f64,
    pub child_cpu_ns: f64,
    /// The time that the batch took outside the calls, such as for making fresh arguments.
    pub untimed_ns: f64,
}

impl Batch {
    pub fn is_async(&self) -> bool {
        ["coroutine", "async generator"].contains(&self.kind.as_str())
    }

    /// Returns how many calls one run of the timed loop makes. It is one if something happens between calls.
    pub fn calls_per_loop(&self) -> u64 {
        if self.has_steps || !self.cleared.is_empty() { 1 } else { self.calls }
    }

    /// Adjusts the number of calls so that a batch takes about `target`. Returns whether the number changed.
    pub fn calibrate(&mut self, timing: BatchTiming, target: Duration) -> bool {
        // What each call needs besides its time also limits the batch's size. All of a batch's fresh arguments
        // exist at once, so this limits the memory that they take.
        let has_untimed_work = self.is_fresh || self.has_steps || !self.cleared.is_empty();
        let untimed_ns = if has_untimed_work { timing.untimed_ns } else { 0.0 };
        let spent_ns = timing.wall_ns.max(untimed_ns / 3.0).max(1.0);
        let factor = (target.as_nanos() as f64 / spent_ns).min(MAX_GROWTH);
        let ideal_calls = (self.calls as f64 * factor).round().max(1.0) as u64;
        let needs_change = ideal_calls > self.calls * 3 / 2 || ideal_calls * 2 <= self.calls;
        if needs_change {
            self.calls = ideal_calls;
        }
        needs_change
    }
}
