//! Decides which of a function's calls are slow as they end, for a trace without `--slower-than`.

use perfx_results::analysis::histogram::Accumulator;

/// A 99th percentile needs this many calls, and the limit is updated each time that so many have ended.
const CALLS_PER_UPDATE: u64 = 100;
/// The history is cleared after this many calls, so that the limit follows a function that gets faster
/// or slower.
const CALLS_PER_RESET: u64 = 10_000;

#[derive(Default)]
pub struct SlowCallDetector {
    calls: u64,
    recent: Accumulator,
    limit_ns: u64,
}

impl SlowCallDetector {
    /// Returns whether there have been too few calls to know what is usual.
    pub fn has_too_few_calls(&self) -> bool {
        self.calls <= CALLS_PER_UPDATE
    }

    /// Adds a call, and returns whether it is among the slowest 1 %. While there are too few calls to
    /// know that, returns whether it is the slowest so far.
    pub fn add(&mut self, wall_ns: u64) -> bool {
        let is_slow = wall_ns > self.limit_ns;
        self.calls += 1;
        self.recent.add(wall_ns, false);
        if self.has_too_few_calls() {
            self.limit_ns = self.limit_ns.max(wall_ns);
        } else if self.calls.is_multiple_of(CALLS_PER_UPDATE) {
            // The limit is set one bucket's width above the percentile. A steady function can have all its
            // calls in that one bucket, and none of those should count as slow.
            self.limit_ns = self.recent.percentile(0.99).map_or(0, |p99| p99 + p99 / 128);
        }
        if self.calls.is_multiple_of(CALLS_PER_RESET) {
            self.recent = Accumulator::default();
        }
        is_slow
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn about_one_call_in_a_hundred_is_slow_even_after_a_change() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut detector = SlowCallDetector::default();
        for scale in [1_000_000, 1_000] {
            let mut slow =
                |calls| (0..calls).filter(|_| detector.add(scale * random.u64(1..99).pow(3))).count();
            slow(20_000);
            assert!((0..1_500).contains(&slow(100_000)));
            assert!(detector.add(scale * 1_000_000));
        }
    }
}
