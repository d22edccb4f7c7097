//! One function's latency over time. The periods double in length as the trace goes on.

use std::collections::BTreeMap;

use perfx_results::model::timeline::Period;

use super::buckets;

const MAX_PERIODS: u64 = 128;
/// The first periods are 17 ms long.
const LEAST_SHIFT: u32 = 24;
/// A bucket's middle is then within 7 % of its values.
const SIGNIFICANT_BITS: u32 = 4;

#[derive(Default)]
struct Sums {
    errors: u64,
    min_ns: u64,
    max_ns: u64,
    /// By their middles.
    buckets: BTreeMap<u64, u64>,
}

impl Sums {
    fn merge(&mut self, other: Self) {
        self.min_ns = if self.buckets.is_empty() { other.min_ns } else { self.min_ns.min(other.min_ns) };
        (self.errors, self.max_ns) = (self.errors + other.errors, self.max_ns.max(other.max_ns));
        other
            .buckets
            .into_iter()
            .for_each(|(middle, count)| *self.buckets.entry(middle).or_default() += count);
    }

    fn percentile(&self, calls: u64, quantile: f64) -> u64 {
        let counted = self.buckets.iter().map(|(&middle, &count)| (middle, count));
        buckets::holding(counted, calls, quantile).unwrap_or(0).clamp(self.min_ns, self.max_ns)
    }
}

#[derive(Default)]
pub struct Periods {
    doublings: u32,
    /// By their start on the monotonic clock, in their own lengths.
    periods: BTreeMap<u64, Sums>,
}

impl Periods {
    fn shift(&self) -> u32 {
        LEAST_SHIFT + self.doublings
    }

    pub fn add(&mut self, end_ns: u64, wall_ns: u64, is_error: bool) {
        while self
            .periods
            .keys()
            .next()
            .is_some_and(|&first| (end_ns >> self.shift()).abs_diff(first) >= MAX_PERIODS)
        {
            self.doublings += 1;
            for (index, sums) in std::mem::take(&mut self.periods) {
                self.periods.entry(index / 2).or_default().merge(sums);
            }
        }
        let width = buckets::width(wall_ns, SIGNIFICANT_BITS);
        let sums = self.periods.entry(end_ns >> self.shift()).or_default();
        sums.min_ns = if sums.buckets.is_empty() { wall_ns } else { sums.min_ns.min(wall_ns) };
        (sums.errors, sums.max_ns) = (sums.errors + u64::from(is_error), sums.max_ns.max(wall_ns));
        *sums.buckets.entry(wall_ns / width * width + width / 2).or_default() += 1;
    }

    /// The first and the last are cut to the `trace`.
    pub fn summary(&self, trace: &std::ops::Range<u64>) -> Vec<Period> {
        let describe = |(&index, sums): (&u64, &Sums)| {
            let [start_ns, end_ns] = [index, index + 1]
                .map(|index| (index << self.shift()).min(trace.end).saturating_sub(trace.start));
            let calls = sums.buckets.values().sum();
            Period {
                start_ns,
                length_ns: end_ns - start_ns,
                calls,
                errors: sums.errors,
                median_ns: sums.percentile(calls, 0.5),
                p99_ns: sums.percentile(calls, 0.99),
                max_ns: sums.max_ns,
            }
        };
        self.periods.iter().map(describe).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_trace_has_few_periods_and_shows_when_it_slowed() {
        let (mut periods, trace) = (Periods::default(), 5_000_000_000..3_605_000_000_000);
        for end_ns in trace.clone().step_by(100_000_000) {
            periods.add(end_ns, if end_ns < 1_800_000_000_000 { 1_000 } else { 9_000 }, true);
        }
        let all = periods.summary(&trace);
        assert!((64..=128).contains(&all.len()));
        let total = |of: fn(&Period) -> u64| all.iter().map(of).sum::<u64>();
        assert_eq!([total(|one| one.calls), total(|one| one.errors)], [36_000; 2]);
        assert_eq!(total(|one| one.length_ns), 3_600_000_000_000);
        assert_eq!((all[0].median_ns, all[all.len() - 1].median_ns), (1_000, 9_000));
    }
}
