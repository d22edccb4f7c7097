//! Summarises a stream of numbers in bounded memory.

use crate::model::{Distribution, Histogram};

/// Buckets are then at most 1/128 of their value wide.
const SIGNIFICANT_DIGITS: u8 = 2;

pub struct Accumulator {
    buckets: hdrhistogram::Histogram<u64>,
    min: u64,
    max: u64,
    total: u64,
    /// Welford's running mean and sum of squared deviations, which lose no precision to a
    /// large mean.
    mean: f64,
    squares: f64,
}

impl Default for Accumulator {
    fn default() -> Self {
        let buckets =
            hdrhistogram::Histogram::new(SIGNIFICANT_DIGITS).expect("two digits are a valid precision");
        Self { buckets, min: u64::MAX, max: 0, total: 0, mean: 0.0, squares: 0.0 }
    }
}

impl Accumulator {
    pub fn add(&mut self, value: u64) {
        // Only `record` grows the histogram, and it fails only beyond centuries.
        if self.buckets.record(value).is_err() {
            self.buckets.saturating_record(value);
        }
        (self.min, self.max) = (self.min.min(value), self.max.max(value));
        self.total = self.total.saturating_add(value);
        let deviation = value as f64 - self.mean;
        self.mean += deviation / self.buckets.len() as f64;
        self.squares += deviation * (value as f64 - self.mean);
    }

    /// The middle of the bucket that holds `value`, but never beyond what was seen.
    fn middle(&self, value: u64) -> u64 {
        self.buckets.median_equivalent(value).clamp(self.min, self.max)
    }

    /// By nearest rank.
    pub fn percentile(&self, quantile: f64) -> Option<u64> {
        (!self.buckets.is_empty()).then(|| self.middle(self.buckets.value_at_quantile(quantile)))
    }

    pub fn summary(&self) -> Option<Distribution> {
        let count = self.buckets.len();
        let recorded = self.buckets.iter_recorded();
        let (values, counts) =
            recorded.map(|bucket| (self.middle(bucket.value_iterated_to()), bucket.count_at_value())).unzip();
        Some(Distribution {
            count,
            total: self.total,
            min: self.min,
            max: self.max,
            mean: self.mean,
            median: self.percentile(0.5)?,
            p90: self.percentile(0.9)?,
            p95: self.percentile(0.95)?,
            p99: self.percentile(0.99)?,
            stddev: (self.squares / (count - 1).max(1) as f64).sqrt(),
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
            let (count, bits) = (random.usize(2..2_000), random.u32(1..44));
            let mut values: Vec<u64> =
                (0..count).map(|_| random.u64(..1 << bits) >> random.u32(..bits)).collect();
            let mut accumulator = Accumulator::default();
            for &value in &values {
                accumulator.add(value);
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
    fn nothing_has_no_summary() {
        assert!(Accumulator::default().summary().is_none());
    }
}
