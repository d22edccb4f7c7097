//! Keeps one function's latency for each period of the trace. The periods double in length as the trace
//! goes on, so that their number stays bounded.

use std::ops::Range;

use perfx_results::analysis::histogram::BucketCounts;
use perfx_results::analysis::histogram::buckets;
use perfx_results::model::timeline::Period;

const MAX_PERIODS: u64 = 128;
/// At first a period is 2 to this power nanoseconds long, which is 17 ms.
const INITIAL_SHIFT: u32 = 24;
/// With this many bits, a bucket's middle is within 7 % of its values.
const SIGNIFICANT_BITS: u32 = 4;

/// The calls that ended in one period.
#[derive(Default)]
struct PeriodStats {
    /// The period's start on the monotonic clock, divided by its length.
    index: u64,
    calls: u64,
    errors: u64,
    min_ns: u64,
    max_ns: u64,
    /// The number of calls in each bucket of wall time.
    buckets: BucketCounts,
}

impl PeriodStats {
    fn add(&mut self, wall_ns: u64, is_error: bool) {
        self.min_ns = self.min_ns.min(wall_ns);
        self.max_ns = self.max_ns.max(wall_ns);
        self.calls += 1;
        self.errors += u64::from(is_error);
        self.buckets.add(buckets::index(wall_ns, SIGNIFICANT_BITS));
    }

    fn merge(&mut self, other: &Self) {
        self.min_ns = self.min_ns.min(other.min_ns);
        self.max_ns = self.max_ns.max(other.max_ns);
        self.calls += other.calls;
        self.errors += other.errors;
        for (bucket, count) in other.buckets.iter() {
            self.buckets.add_many(bucket, count);
        }
    }

    fn percentile(&self, quantile: f64) -> u64 {
        let bucket = self.buckets.at_quantile(self.calls, quantile).unwrap_or(0);
        buckets::middle(bucket, SIGNIFICANT_BITS).clamp(self.min_ns, self.max_ns)
    }
}

#[derive(Default)]
pub struct LatencyOverTime {
    doublings: u32,
    /// The periods that had calls, the earliest first.
    periods: Vec<PeriodStats>,
}

impl LatencyOverTime {
    /// Returns the base-2 logarithm of a period's length in nanoseconds.
    fn shift(&self) -> u32 {
        INITIAL_SHIFT + self.doublings
    }

    pub fn add(&mut self, end_ns: u64, wall_ns: u64, is_error: bool) {
        while let Some(first) = self.periods.first()
            && (end_ns >> self.shift()).abs_diff(first.index) >= MAX_PERIODS
        {
            self.double_period_length();
        }
        let index = end_ns >> self.shift();
        match self.periods.last_mut() {
            Some(latest) if latest.index == index => latest.add(wall_ns, is_error),
            _ => self.find_or_insert(index).add(wall_ns, is_error),
        }
    }

    #[cold]
    fn find_or_insert(&mut self, index: u64) -> &mut PeriodStats {
        let position = self.periods.partition_point(|period| period.index < index);
        if self.periods.get(position).is_none_or(|period| period.index != index) {
            self.periods.insert(position, PeriodStats { index, min_ns: u64::MAX, ..PeriodStats::default() });
        }
        &mut self.periods[position]
    }

    #[cold]
    fn double_period_length(&mut self) {
        self.doublings += 1;
        for period in std::mem::take(&mut self.periods) {
            self.find_or_insert(period.index / 2).merge(&period);
        }
    }

    /// Lists the periods for the result. The first and the last are clipped to the time of the `trace`.
    pub fn summary(&self, trace: &Range<u64>) -> Vec<Period> {
        let start_of = |index: u64| (index << self.shift()).min(trace.end).saturating_sub(trace.start);
        let describe = |stats: &PeriodStats| Period {
            start_ns: start_of(stats.index),
            length_ns: start_of(stats.index + 1) - start_of(stats.index),
            calls: stats.calls,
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

    #[test]
    fn a_call_that_arrives_late_counts_in_the_period_in_which_it_ended() {
        let mut periods = LatencyOverTime::default();
        for index in [5, 7, 5, 6, 4, 7, 7] {
            periods.add(index << INITIAL_SHIFT, 1_000, false);
        }
        let all = periods.summary(&(0..u64::MAX));
        let calls: Vec<_> =
            all.iter().map(|period| (period.start_ns >> INITIAL_SHIFT, period.calls)).collect();
        assert_eq!(calls, [(4, 1), (5, 2), (6, 1), (7, 3)]);
    }
}
