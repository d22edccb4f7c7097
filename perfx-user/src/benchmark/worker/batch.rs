//! A batch is a number of calls that are timed together, since one call may be too short for the clock.

use std::time::Duration;

use super::protocol::BatchTiming;

/// One calibration multiplies the number of calls by at most this.
const MAX_GROWTH: f64 = 100.0;

/// Describes how to make one batch of calls.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    /// The size of the input, for a `--workload`.
    pub n: u64,
    /// The kind of function, as its first call has shown.
    pub kind: String,
    pub calls: u64,
    /// Whether each call gets arguments of its own.
    pub is_fresh: bool,
}

impl Batch {
    pub fn is_async(&self) -> bool {
        ["coroutine", "async generator"].contains(&self.kind.as_str())
    }

    /// Adjusts the number of calls so that a batch takes about `target`. Returns whether the number changed.
    pub fn calibrate(&mut self, timing: BatchTiming, target: Duration) -> bool {
        // The time to make fresh arguments also limits the batch's size. All of a batch's arguments exist at
        // once, so this limits the memory that they take.
        let spent_ns = timing.wall_ns.max(timing.input_ns / 3.0).max(1.0);
        let factor = (target.as_nanos() as f64 / spent_ns).min(MAX_GROWTH);
        let ideal_calls = (self.calls as f64 * factor).round().max(1.0) as u64;
        let needs_change = ideal_calls > self.calls * 3 / 2 || ideal_calls * 2 <= self.calls;
        if needs_change {
            self.calls = ideal_calls;
        }
        needs_change
    }
}
