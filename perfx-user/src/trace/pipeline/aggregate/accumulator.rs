//! Summarises a stream of numbers in bounded memory.

use std::collections::BTreeMap;

use perfx_results::model::{Distribution, Histogram};

use super::buckets;

/// With this many bits, a bucket's width is at most 1/128 of the values in it.
const SIGNIFICANT_BITS: u32 = 8;

/// A histogram, with an exact count, total, minimum, maximum, mean and standard deviation.
#[derive(Clone, Default)]
pub struct Accumulator {
    /// The count of each bucket, by the bucket's value that is nearest to zero. The histogram is
    /// sparse, because dense ones for a thousand functions would take 180 MB.
    buckets: BTreeMap<i64, u64>,
    count: u64,
    min: i64,
    max: i64,
    total: i64,
    /// The running mean and the sum of squared deviations from it, by Welford's method. Unlike a sum of
    /// squares, that loses no precision when the mean is large.
    mean: f64,
    squared_deviations: f64,
}

fn bucket_width(value: i64) -> i64 {
    buckets::width(value.unsigned_abs(), SIGNIFICANT_BITS).cast_signed()
}

impl Accumulator {
    /// Adds a value. `is_nested` means that another value already includes this one, as an outer call's time
    /// includes that of a recursive call. Such a value counts in the distribution but not in the total.
    pub fn add(&mut self, value: u64, is_nested: bool) {
        self.add_signed(i64::try_from(value).unwrap_or(i64::MAX), is_nested);
    }

    pub fn add_signed(&mut self, value: i64, is_nested: bool) {
        self.add_repeated(value, 1);
        if !is_nested {
            self.total = self.total.saturating_add(value);
        }
    }

    fn add_repeated(&mut self, value: i64, times: u64) {
        let nearest_to_zero = (value.saturating_abs() & !(bucket_width(value) - 1)) * value.signum();
        *self.buckets.entry(nearest_to_zero).or_default() += times;
        self.min = if self.is_empty() { value } else { self.min.min(value) };
        self.max = if self.is_empty() { value } else { self.max.max(value) };
        self.count += times;
        let deviation = (value as f64 - self.mean) * times as f64;
        self.mean += deviation / self.count as f64;
        self.squared_deviations += deviation * (value as f64 - self.mean);
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Returns a copy that is padded with zeros to `count` values.
    pub fn with_zeros(&self, count: u64) -> Self {
        let mut padded = self.clone();
        if count > self.count {
            padded.add_repeated(0, count - self.count);
        }
        padded
    }

    /// Returns the middle of a bucket, clamped to the range of the values that were added.
    fn middle(&self, bucket: i64) -> i64 {
        (bucket + bucket.signum() * (bucket_width(bucket) / 2)).clamp(self.min, self.max)
    }

    fn signed_percentile(&self, quantile: f64) -> Option<i64> {
        let counted = self.buckets.iter().map(|(&bucket, &count)| (bucket, count));
        buckets::at_quantile(counted, self.count, quantile).map(|bucket| self.middle(bucket))
    }

    /// Returns a quantile by the nearest-rank method, or `None` if there are no values.
    pub fn percentile(&self, quantile: f64) -> Option<u64> {
        self.signed_percentile(quantile).map(i64::cast_unsigned)
    }

    pub fn summary(&self) -> Option<Distribution> {
        Some(self.signed_summary()?.map(i64::cast_unsigned))
    }

    pub fn signed_summary(&self) -> Option<Distribution<i64>> {
        let (values, counts) =
            self.buckets.iter().map(|(&bucket, &count)| (self.middle(bucket), count)).unzip();
        Some(Distribution {
            count: self.count,
            total: self.total,
            min: self.min,
            max: self.max,
            mean: self.mean,
            median: self.signed_percentile(0.5)?,
            p90: self.signed_percentile(0.9)?,
            p95: self.signed_percentile(0.95)?,
            p99: self.signed_percentile(0.99)?,
            stddev: (self.squared_deviations / (self.count - 1).max(1) as f64).sqrt(),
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
