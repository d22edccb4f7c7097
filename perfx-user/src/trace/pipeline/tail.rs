//! Tells which of a function's calls are slow, as they end, when the user has named no limit.

use crate::trace::pipeline::Accumulator;

/// It takes this many calls to have a 99th percentile, and that is worked out again as often.
const ROUND: u64 = 100;
/// The limit follows a function that gets faster or slower.
const MEMORY: u64 = 10_000;

#[derive(Default)]
pub struct Tail {
    calls: u64,
    recent: Accumulator,
    limit_ns: u64,
}

impl Tail {
    /// Whether there have been too few calls to know what is usual.
    pub fn is_early(&self) -> bool {
        self.calls <= ROUND
    }

    /// True if the call is among the slowest 1 %, or, while it is early, the slowest so far.
    pub fn add(&mut self, wall_ns: u64) -> bool {
        let is_slow = wall_ns > self.limit_ns;
        self.calls += 1;
        self.recent.add(wall_ns, false);
        if self.is_early() {
            self.limit_ns = self.limit_ns.max(wall_ns);
        } else if self.calls.is_multiple_of(ROUND) {
            // Past the percentile's own bucket, which can hold every call of a steady function.
            self.limit_ns = self.recent.percentile(0.99).map_or(0, |p99| p99 + p99 / 128);
        }
        if self.calls.is_multiple_of(MEMORY) {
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
        let (mut random, mut tail) = (fastrand::Rng::with_seed(1), Tail::default());
        for scale in [1_000_000, 1_000] {
            let mut slow = |calls| (0..calls).filter(|_| tail.add(scale * random.u64(1..99).pow(3))).count();
            slow(20_000);
            assert!((0..1_500).contains(&slow(100_000)));
            assert!(tail.add(scale * 1_000_000));
        }
    }
}
