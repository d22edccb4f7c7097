//! Summarises a stream of numbers in bounded memory.

use std::borrow::Cow;

use crate::model::{Distribution, Histogram};

use super::bucket_counts::BucketCounts;
use super::buckets;
use super::moments::Moments;

/// With this many bits, a bucket's width is at most 1/128 of the values in it.
const SIGNIFICANT_BITS: u32 = 8;

/// A value together with its bucket. Finding the bucket is much of the cost of adding a value, so this is
/// made once for a value that goes into several accumulators.
#[derive(Clone, Copy)]
pub struct BucketedValue {
    value: i64,
    /// A negative value's bucket has the negated index of its magnitude's bucket.
    bucket: i32,
}

impl BucketedValue {
    #[inline]
    pub fn new(value: u64) -> Self {
        Self::signed(i64::try_from(value).unwrap_or(i64::MAX))
    }

    #[inline]
    fn signed(value: i64) -> Self {
        let index = buckets::index(value.unsigned_abs(), SIGNIFICANT_BITS);
        Self { value, bucket: if value < 0 { -index } else { index } }
    }
}

/// A histogram, with an exact count, total, minimum, maximum, mean and standard deviation.
#[derive(Clone)]
pub struct Accumulator {
    /// Zeros that the other fields do not include yet. Many metrics are zero for most calls, so a zero
    /// is only counted until the statistics are read.
    pending_zeros: u64,
    min: i64,
    max: i64,
    total: i64,
    moments: Moments,
    buckets: BucketCounts,
}

impl Default for Accumulator {
    fn default() -> Self {
        Self {
            pending_zeros: 0,
            min: i64::MAX,
            max: i64::MIN,
            total: 0,
            moments: Moments::default(),
            buckets: BucketCounts::default(),
        }
    }
}

impl Accumulator {
    /// Adds a value. `is_nested` means that another value already includes this one, as an outer call's time
    /// includes that of a recursive call. Such a value counts in the distribution but not in the total.
    #[inline]
    pub fn add(&mut self, value: u64, is_nested: bool) {
        if value == 0 {
            self.pending_zeros += 1;
        } else {
            self.add_bucketed(BucketedValue::new(value), is_nested);
        }
    }

    #[inline]
    pub fn add_signed(&mut self, value: i64, is_nested: bool) {
        self.add_bucketed(BucketedValue::signed(value), is_nested);
    }

    #[inline]
    pub fn add_bucketed(&mut self, BucketedValue { value, bucket }: BucketedValue, is_nested: bool) {
        self.buckets.add(bucket);
        if !is_nested {
            self.total = self.total.saturating_add(value);
        }
        self.min = self.min.min(value);
        self.max = self.max.max(value);
        self.moments.add(value as f64);
    }

    pub fn total(&self) -> i64 {
        self.total
    }

    pub fn is_empty(&self) -> bool {
        self.pending_zeros == 0 && self.moments.count() == 0
    }

    /// Returns a copy that is padded with zeros to `count` values.
    pub fn with_zeros(&self, count: u64) -> Self {
        let pending_zeros = self.pending_zeros.max(count.saturating_sub(self.moments.count()));
        Self { pending_zeros, ..self.clone() }
    }

    /// Returns the same values, with no zeros pending.
    fn flushed(&self) -> Cow<'_, Self> {
        if self.pending_zeros == 0 {
            return Cow::Borrowed(self);
        }
        let mut all = Self { pending_zeros: 0, min: self.min.min(0), max: self.max.max(0), ..self.clone() };
        all.moments.add_zeros(self.pending_zeros);
        all.buckets.add_many(0, self.pending_zeros);
        Cow::Owned(all)
    }

    /// Returns the middle of a bucket, clamped to the range of the values. No zeros may be pending.
    fn middle(&self, bucket: i32) -> i64 {
        let magnitude = i64::try_from(buckets::middle(bucket.abs(), SIGNIFICANT_BITS)).unwrap_or(i64::MAX);
        (magnitude * i64::from(bucket.signum())).clamp(self.min, self.max)
    }

    fn signed_percentile(&self, quantile: f64) -> Option<i64> {
        let all = self.flushed();
        all.buckets.at_quantile(all.moments.count(), quantile).map(|bucket| all.middle(bucket))
    }

    /// Returns a quantile by the nearest-rank method, or `None` if there are no values.
    pub fn percentile(&self, quantile: f64) -> Option<u64> {
        self.signed_percentile(quantile).map(i64::cast_unsigned)
    }

    pub fn summary(&self) -> Option<Distribution> {
        Some(self.signed_summary()?.map(i64::cast_unsigned))
    }

    pub fn signed_summary(&self) -> Option<Distribution<i64>> {
        let all = self.flushed();
        let (values, counts) = all.buckets.iter().map(|(bucket, count)| (all.middle(bucket), count)).unzip();
        Some(Distribution {
            count: all.moments.count(),
            total: all.total,
            min: all.min,
            max: all.max,
            mean: all.moments.mean(),
            median: all.signed_percentile(0.5)?,
            p90: all.signed_percentile(0.9)?,
            p95: all.signed_percentile(0.95)?,
            p99: all.signed_percentile(0.99)?,
            stddev: all.moments.stddev(),
            resolution: None,
            multiplexed: None,
            running_share: None,
            histogram: Histogram { values, counts },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn summaries_match_exact_statistics() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let count = random.usize(2..2_000);
            let bits = random.u32(1..44);
            let mut values: Vec<u64> =
                (0..count).map(|_| random.u64(..1 << bits) >> random.u32(..bits)).collect();
            let mut accumulator = Accumulator::default();
            for &value in &values {
                accumulator.add(value, false);
            }
            values.sort_unstable();
            let summary = accumulator.summary().unwrap();

            let total: u64 = values.iter().sum();
            assert_eq!((summary.min, summary.max, summary.total), (values[0], values[count - 1], total));
            assert_eq!(summary.histogram.counts.iter().sum::<u64>(), count as u64);
            for (found, quantile) in
                [(summary.median, 0.5), (summary.p90, 0.9), (summary.p95, 0.95), (summary.p99, 0.99)]
            {
                let exact = values[(count as f64 * quantile).ceil() as usize - 1];
                assert!(found.abs_diff(exact) <= exact / 100, "{found} for {exact}");
            }
            let mean = total as f64 / count as f64;
            let variance =
                values.iter().map(|&value| (value as f64 - mean).powi(2)).sum::<f64>() / (count - 1) as f64;
            assert!((summary.mean - mean).abs() <= mean * 1e-9);
            assert!((summary.stddev - variance.sqrt()).abs() <= variance.sqrt() * 1e-9);
        }
    }

    #[test]
    fn padding_zeros_lie_between_the_negative_and_the_positive_values() {
        let mut accumulator = Accumulator::default();
        for value in [-4_096, -8, 6] {
            accumulator.add_signed(value, false);
        }
        let summary = accumulator.with_zeros(6).signed_summary().unwrap();
        assert_eq!(
            (summary.histogram.values, summary.histogram.counts),
            (vec![-4_096, -8, 0, 6], vec![1, 1, 3, 1])
        );
        assert_eq!(
            (summary.total, summary.median, summary.mean.round() as i64, summary.stddev as i64),
            (-4_098, 0, -683, 1_672)
        );
    }

    #[test]
    fn an_empty_accumulator_has_no_summary() {
        assert!(Accumulator::default().summary().is_none());
    }
}
