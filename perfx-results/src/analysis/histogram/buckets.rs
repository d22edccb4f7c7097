//! The arithmetic of histograms whose buckets widen with their values.

/// Returns the base-2 logarithm of the width of the bucket that holds `value`.
#[inline]
fn width_bits(value: u64, significant_bits: u32) -> u32 {
    (value >> (significant_bits - 1) | 1).ilog2()
}

/// Returns the width of the bucket that holds `value`. Values share a bucket if their highest
/// `significant_bits` are the same.
pub fn width(value: u64, significant_bits: u32) -> u64 {
    1 << width_bits(value, significant_bits)
}

/// Returns the index of the bucket that holds `value`. The indices ascend from zero, without gaps.
#[inline]
pub fn index(value: u64, significant_bits: u32) -> i32 {
    let width_bits = width_bits(value, significant_bits);
    ((width_bits << (significant_bits - 1)) + (value >> width_bits) as u32).cast_signed()
}

/// Returns the middle of the bucket with this index.
pub fn middle(index: i32, significant_bits: u32) -> u64 {
    let index = index.cast_unsigned();
    let width_bits = (index >> (significant_bits - 1)).saturating_sub(1);
    let lowest = u64::from(index - (width_bits << (significant_bits - 1))) << width_bits;
    lowest + (1 << width_bits) / 2
}

/// Returns the position of a quantile among `total` ascending values, counting from 1.
pub fn rank(total: u64, quantile: f64) -> u64 {
    ((total as f64 * quantile).ceil() as u64).max(1)
}

/// Returns the bucket that holds a quantile, by the nearest-rank method. The `buckets` must come in
/// ascending order, with counts that add up to `total`.
pub fn at_quantile<T>(buckets: impl IntoIterator<Item = (T, u64)>, total: u64, quantile: f64) -> Option<T> {
    let rank = rank(total, quantile);
    let mut reached = 0;
    for (bucket, count) in buckets {
        reached += count;
        if reached >= rank {
            return Some(bucket);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_index_leads_back_to_the_middle_of_its_bucket() {
        let mut random = fastrand::Rng::with_seed(1);
        let large = std::iter::repeat_with(|| random.u64(..) >> random.u32(..64)).take(10_000);
        for value in (0..2_000).chain(large).chain([u64::MAX]) {
            for bits in [4, 8] {
                let width = 1 << (u64::BITS - value.leading_zeros()).saturating_sub(bits);
                assert_eq!(middle(index(value, bits), bits), value / width * width + width / 2);
                assert!((0..=1).contains(&(index(value, bits) - index(value.saturating_sub(1), bits))));
            }
        }
    }
}
