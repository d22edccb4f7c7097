//! The arithmetic of histograms whose buckets widen with their values.

/// Of the bucket that holds `value`, where values that agree in their `significant_bits` share one.
pub fn width(value: u64, significant_bits: u32) -> u64 {
    1 << (u64::BITS - value.leading_zeros()).saturating_sub(significant_bits)
}

/// The bucket that holds a quantile, by nearest rank. They come in order, with counts that add up to `total`.
pub fn holding<T>(buckets: impl IntoIterator<Item = (T, u64)>, total: u64, quantile: f64) -> Option<T> {
    let (rank, mut reached) = ((total as f64 * quantile).ceil() as u64, 0);
    buckets.into_iter().find_map(|(bucket, count)| {
        reached += count;
        (reached >= rank).then_some(bucket)
    })
}
