//! Keeps one function's latency for each period of the trace. The periods double in length as the trace
//! goes on, so that their number stays bounded.

use std::collections::BTreeMap;
use std::ops::Range;

use perfx_results::model::timeline::Period;

use super::buckets;

const MAX_PERIODS: u64 = 128;
/// At first a period is 2 to this power nanoseconds long, which is 17 ms.
const INITIAL_SHIFT: u32 = 24;
/// With this many bits, a bucket's middle is within 7 % of its values.
const SIGNIFICANT_BITS: u32 = 4;

/// The calls that ended in one period.
#[derive(Default)]
struct PeriodStats {
    errors: u64,
    min_ns: u64,
    max_ns: u64,
    /// The number of calls in each bucket of wall time, by the bucket's middle.
    buckets: BTreeMap<u64, u64>,
}

impl PeriodStats {
    fn add(&mut self, wall_ns: u64, is_error: bool) {
        self.min_ns = if self.buckets.is_empty() { wall_ns } else { self.min_ns.min(wall_ns) };
        self.max_ns = self.max_ns.max(wall_ns);
        self.errors += u64::from(is_error);
        let width = buckets::width(wall_ns, SIGNIFICANT_BITS);
        *self.buckets.entry(wall_ns / width * width + width / 2).or_default() += 1;
    }

    fn merge(&mut self, other: Self) {
        self.min_ns = if self.buckets.is_empty() { other.min_ns } else { self.min_ns.min(other.min_ns) };
        self.max_ns = self.max_ns.max(other.max_ns);
        self.errors += other.errors;
        for (middle, count) in other.buckets {
            *self.buckets.entry(middle).or_default() += count;
        }
    }

    fn calls(&self) -> u64 {
        self.buckets.values().sum()
    }

    fn percentile(&self, quantile: f64) -> u64 {
        let counts = self.buckets.iter().map(|(&middle, &count)| (middle, count));
        buckets::at_quantile(counts, self.calls(), quantile).unwrap_or(0).clamp(self.min_ns, self.max_ns)
    }
}

#[derive(Default)]
pub struct LatencyOverTime {
    doublings: u32,
    /// The periods that had calls. The key is the period's start on the monotonic clock, divided by
    /// its length.
    periods: BTreeMap<u64, PeriodStats>,
}

impl LatencyOverTime {
    /// Returns the base-2 logarithm of a period's length in nanoseconds.
    fn shift(&self) -> u32 {
        INITIAL_SHIFT + self.doublings
    }

    pub fn add(&mut self, end_ns: u64, wall_ns: u64, is_error: bool) {
        while let Some(&first) = self.periods.keys().next()
            && (end_ns >> self.shift()).abs_diff(first) >= MAX_PERIODS
        {
            self.double_period_length();
        }
        self.periods.entry(end_ns >> self.shift()).or_default().add(wall_ns, is_error);
    }

    fn double_period_length(&mut self) {
        self.doublings += 1;
        for (index, stats) in std::mem::take(&mut self.periods) {
            self.periods.entry(index / 2).or_default().merge(stats);
        }
    }

    /// Lists the periods for the result. The first and the last are clipped to the time of the `trace`.
    pub fn summary(&self, trace: &Range<u64>) -> Vec<Period> {
        let start_of = |index: u64| (index << self.shift()).min(trace.end).saturating_sub(trace.start);
        let describe = |(&index, stats): (&u64, &PeriodStats)| Period {
            start_ns: start_of(index),
            length_ns: start_of(index + 1) - start_of(index),
            calls: stats.calls(),
            errors: stats.errors,
            median_ns: stats.percentile(0.5),
            p99_ns: stats.percentile(0.99),
            max_ns: stats.max_ns,
        };
        self.periods.iter().map(describe).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_trace_has_few_periods_and_shows_when_it_slowed() {
        let mut periods = LatencyOverTime::default();
        let trace = 5_000_000_000..3_605_000_000_000;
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
