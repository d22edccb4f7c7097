//! A histogram of wall times, with the same buckets for every series.

/// The upper bounds of the buckets, in microseconds.
const BUCKET_BOUNDS_US: [u64; 21] = [
    10, 25, 50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
    1_000_000, 2_500_000, 5_000_000, 10_000_000, 30_000_000, 60_000_000,
];

#[derive(Clone, Debug, Default)]
pub struct Histogram {
    pub calls: u64,
    wall_ns: u128,
    /// The number of calls in each bucket. The counts are not cumulative, and a call that is longer than the
    /// last bound is in no bucket.
    counts: [u64; BUCKET_BOUNDS_US.len()],
}

impl Histogram {
    pub fn add(&mut self, wall_ns: u64) {
        self.calls += 1;
        self.wall_ns += u128::from(wall_ns);
        let bucket = BUCKET_BOUNDS_US.partition_point(|bound_us| bound_us * 1_000 < wall_ns);
        if let Some(count) = self.counts.get_mut(bucket) {
            *count += 1;
        }
    }

    pub fn sum_seconds(&self) -> f64 {
        self.wall_ns as f64 / 1e9
    }

    /// Returns each bucket's upper bound in seconds, with its own count.
    pub fn buckets(&self) -> Vec<(f64, u64)> {
        BUCKET_BOUNDS_US.iter().map(|&bound_us| bound_us as f64 / 1e6).zip(self.counts).collect()
    }
}
