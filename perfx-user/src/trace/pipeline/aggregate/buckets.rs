//! The arithmetic of histograms whose buckets widen with their values.

/// Returns the width of the bucket that holds `value`. Values share a bucket if their highest
/// `significant_bits` are the same.
pub fn width(value: u64, significant_bits: u32) -> u64 {
    1 << (u64::BITS - value.leading_zeros()).saturating_sub(significant_bits)
}

/// Returns the bucket that holds a quantile, by the nearest-rank method. The `buckets` must come in
/// ascending order, with counts that add up to `total`.
pub fn at_quantile<T>(buckets: impl IntoIterator<Item = (T, u64)>, total: u64, quantile: f64) -> Option<T> {
    let rank = (total as f64 * quantile).ceil() as u64;
    let mut reached = 0;
    for (bucket, count) in buckets {
        reached += count;
        if reached >= rank {
            return Some(bucket);
        }
    }
    None
}
