//! Summarises a stream of numbers in bounded memory.

use std::collections::BTreeMap;

use crate::model::{Distribution, Histogram};

/// Buckets are then at most 1/128 of their value wide.
const SIGNIFICANT_BITS: u32 = 8;

#[derive(Default)]
pub struct Accumulator {
    /// By lowest value. Sparse: a thousand functions' dense histograms would take 180 MB.
    buckets: BTreeMap<u64, u64>,
    count: u64,
    min: u64,
    max: u64,
    total: u64,
    /// Welford's running mean and sum of squared deviations, which lose no precision to a
    /// large mean.
    mean: f64,
    squares: f64,
}

fn bucket_width(value: u64) -> u64 {
    1 << (u64::BITS - value.leading_zeros()).saturating_sub(SIGNIFICANT_BITS)
}

impl Accumulator {
    /// A value that `is_in_total` already, as part of another, is not added to that again.
    pub fn add(&mut self, value: u64, is_in_total: bool) {
        *self.buckets.entry(value & !(bucket_width(value) - 1)).or_default() += 1;
        (self.min, self.max) =
            (if self.count == 0 { value } else { self.min.min(value) }, self.max.max(value));
        self.count += 1;
        self.total = self.total.saturating_add(if is_in_total { 0 } else { value });
        let deviation = value as f64 - self.mean;
        self.mean += deviation / self.count as f64;
        self.squares += deviation * (value as f64 - self.mean);
    }

    /// The middle of a bucket, but never beyond what was seen.
    fn middle(&self, lowest: u64) -> u64 {
        (lowest + bucket_width(lowest) / 2).clamp(self.min, self.max)
    }

    /// By nearest rank.
    pub fn percentile(&self, quantile: f64) -> Option<u64> {
        let (rank, mut reached) = ((self.count as f64 * quantile).ceil() as u64, 0);
        let (&lowest, _) = self.buckets.iter().find(|(_, count)| {
            reached += **count;
            reached >= rank
        })?;
        Some(self.middle(lowest))
    }

    pub fn summary(&self) -> Option<Distribution> {
        let (values, counts) =
            self.buckets.iter().map(|(&lowest, &count)| (self.middle(lowest), count)).unzip();
        Some(Distribution {
            count: self.count,
            total: self.total,
            min: self.min,
            max: self.max,
            mean: self.mean,
            median: self.percentile(0.5)?,
            p90: self.percentile(0.9)?,
            p95: self.percentile(0.95)?,
            p99: self.percentile(0.99)?,
            stddev: (self.squares / (self.count - 1).max(1) as f64).sqrt(),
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
    fn nothing_has_no_summary() {
        assert!(Accumulator::default().summary().is_none());
    }
}
