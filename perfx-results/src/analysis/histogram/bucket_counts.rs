//! Counts the values in each bucket of a histogram, quickly and in little memory.

use std::collections::BTreeMap;
use std::ops::Range;

use super::buckets;

/// The array may span this many buckets for each value that has missed it. They take about as much memory
/// as one entry of the map.
const BUCKETS_PER_MISS: usize = 8;

/// The count of each bucket, by the bucket's index.
///
/// An array is the fastest way to count, but most of it would be empty for a few scattered values. A value
/// outside the array is therefore counted in a map, until there are enough such values to justify a wider
/// array. The array's counts are small so that it stays in the CPU's cache, and they overflow into the map.
#[derive(Clone, Default)]
pub struct BucketCounts {
    /// The counts of consecutive buckets, starting with the bucket `first`.
    array: Box<[u16]>,
    first: i32,
    /// How many values have missed the array since it last grew.
    misses: u32,
    /// The counts that the array does not hold. A bucket whose count in the array is zero has no entry here.
    map: BTreeMap<i32, u64>,
}

impl BucketCounts {
    #[inline]
    pub fn add(&mut self, bucket: i32) {
        match self.slot(bucket) {
            Some(count) if *count < u16::MAX => *count += 1,
            _ => self.add_many(bucket, 1),
        }
    }

    /// Adds `count` values to a bucket. The count must not be zero.
    #[cold]
    pub fn add_many(&mut self, bucket: i32, count: u64) {
        self.store(bucket, count);
        if !self.array_range().contains(&bucket) {
            self.misses += 1;
            self.widen_if_justified();
        }
    }

    fn array_range(&self) -> Range<i32> {
        self.first..self.first + (self.array.len() as u32).cast_signed()
    }

    fn slot(&mut self, bucket: i32) -> Option<&mut u16> {
        // For a bucket below the array, the negative offset becomes an index that is out of range.
        self.array.get_mut((bucket - self.first) as usize)
    }

    /// Adds to a bucket's count without widening the array.
    fn store(&mut self, bucket: i32, count: u64) {
        let mut overflow = count;
        if let Some(slot) = self.slot(bucket) {
            let sum = u64::from(*slot) + count;
            *slot = u16::try_from(sum).unwrap_or(1);
            overflow = sum - u64::from(*slot);
        }
        if overflow > 0 {
            *self.map.entry(bucket).or_default() += overflow;
        }
    }

    /// Widens the array to hold every bucket, if enough values have missed it.
    fn widen_if_justified(&mut self) {
        let Some(&lowest) = self.map.keys().next() else { return };
        let Some(&highest) = self.map.keys().next_back() else { return };
        let old = if self.array.is_empty() { lowest..lowest } else { self.array_range() };
        let new = lowest.min(old.start)..(highest + 1).max(old.end);
        if new.len() > self.misses as usize * BUCKETS_PER_MISS {
            return;
        }
        let mut array = vec![0; new.len()].into_boxed_slice();
        array[(old.start - new.start) as usize..][..old.len()].copy_from_slice(&self.array);
        self.array = array;
        self.first = new.start;
        self.misses = 0;
        for (bucket, count) in std::mem::take(&mut self.map) {
            self.store(bucket, count);
        }
    }

    /// Lists the buckets that have values, with their counts, in ascending order.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (i32, u64)> {
        let range = self.array_range();
        let below = self.map.range(..range.start).map(|(&bucket, &count)| (bucket, count));
        let above = self.map.range(range.end..).map(|(&bucket, &count)| (bucket, count));
        let within = range.zip(&self.array).filter(|(_, count)| **count > 0).map(|(bucket, &count)| {
            let overflow = self.map.get(&bucket).copied().unwrap_or(0);
            (bucket, u64::from(count) + overflow)
        });
        below.chain(within).chain(above)
    }

    /// Returns the bucket that holds a quantile, by the nearest-rank method. `total` is the sum of all counts.
    ///
    /// The search starts at the top, because a running trace asks most often for the 99th percentile.
    pub fn at_quantile(&self, total: u64, quantile: f64) -> Option<i32> {
        let values_above = total.saturating_sub(buckets::rank(total, quantile));
        let mut passed = 0;
        let (bucket, _) = self.iter().rfind(|(_, count)| {
            passed += count;
            passed > values_above
        })?;
        Some(bucket)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_and_quantiles_match_those_of_a_plain_map() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let mut counts = BucketCounts::default();
            let mut expected = BTreeMap::<i32, u64>::new();
            let middle = random.i32(-3_000..3_000);
            for _ in 0..random.usize(1..600) {
                let spread = 1 << random.u32(..10);
                let bucket = middle + random.i32(-spread..spread);
                let count = if random.u32(..10) == 0 { random.u64(1..100_000) } else { 1 };
                if count == 1 {
                    counts.add(bucket);
                } else {
                    counts.add_many(bucket, count);
                }
                *expected.entry(bucket).or_default() += count;
            }
            assert!(counts.iter().eq(expected.clone()));
            let total = expected.values().sum();
            for quantile in [0.0, 0.25, 0.5, 0.99, 1.0] {
                assert_eq!(
                    counts.at_quantile(total, quantile),
                    buckets::at_quantile(expected.clone(), total, quantile)
                );
            }
        }
    }

    #[test]
    fn a_count_can_exceed_what_the_array_holds() {
        let mut counts = BucketCounts::default();
        for _ in 0..200_000 {
            counts.add(5);
        }
        assert!(counts.iter().eq([(5, 200_000)]));
    }

    #[test]
    fn the_array_widens_for_many_values_but_not_for_a_few_outliers() {
        let mut counts = BucketCounts::default();
        for bucket in [100, 100, 900, 2_000] {
            counts.add(bucket);
        }
        assert_eq!(counts.array_range(), 100..101);
        for bucket in 101..1_000 {
            counts.add(bucket);
        }
        assert_eq!(counts.array_range(), 100..2_001);
        assert!(counts.map.is_empty());
    }
}
