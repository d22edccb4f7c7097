//! Computes the mean and the standard deviation of a stream of numbers, without a division for each.

/// The count, the mean and the spread of some values.
///
/// A plain sum of squares loses precision when the mean is large. These sums are therefore of the deviations
/// from an `origin`, which moves to the mean each time that the count doubles.
#[derive(Clone, Copy, Default)]
pub struct Moments {
    count: u64,
    origin: f64,
    deviations: f64,
    squared_deviations: f64,
}

impl Moments {
    #[inline]
    pub fn add(&mut self, value: f64) {
        let deviation = value - self.origin;
        self.deviations += deviation;
        self.squared_deviations += deviation * deviation;
        self.count += 1;
        if self.count.is_power_of_two() {
            self.move_origin_to_mean();
        }
    }

    /// Adds `zeros` values of zero, of which there must be at least one.
    pub fn add_zeros(&mut self, zeros: u64) {
        self.move_origin_to_mean();
        let old_mean = self.origin;
        let old_count = self.count;
        self.count += zeros;
        self.origin = old_mean * old_count as f64 / self.count as f64;
        self.squared_deviations += old_mean * self.origin * zeros as f64;
    }

    #[cold]
    fn move_origin_to_mean(&mut self) {
        let shift = self.deviations / self.count.max(1) as f64;
        // Rounding could otherwise make the sum slightly negative.
        self.squared_deviations = (self.squared_deviations - shift * self.deviations).max(0.0);
        self.origin += shift;
        self.deviations = 0.0;
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn mean(mut self) -> f64 {
        self.move_origin_to_mean();
        self.origin
    }

    /// Returns the sample standard deviation, which is zero for fewer than two values.
    pub fn stddev(mut self) -> f64 {
        self.move_origin_to_mean();
        (self.squared_deviations / (self.count.max(2) - 1) as f64).sqrt()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn moments_of(values: impl IntoIterator<Item = f64>) -> Moments {
        let mut moments = Moments::default();
        for value in values {
            moments.add(value);
        }
        moments
    }

    #[test]
    fn a_small_spread_is_not_lost_in_a_large_mean() {
        let moments = moments_of([1e12 - 1.0, 1e12 + 1.0].into_iter().cycle().take(100_000));
        assert!((moments.mean() - 1e12).abs() < 1e-3);
        assert!((moments.stddev() - 1.0).abs() < 1e-4);
        assert!(moments_of([1e12 + 1.0; 1_000]).stddev() <= 0.0);
    }

    #[test]
    fn an_outlier_that_comes_first_costs_no_precision() {
        let usual = std::iter::repeat_n(101.0, 1_000_000);
        let first = moments_of([1e10].into_iter().chain(usual.clone()));
        let last = moments_of(usual.chain([1e10]));
        assert!((first.mean() / last.mean() - 1.0).abs() < 1e-9);
        assert!((first.stddev() / last.stddev() - 1.0).abs() < 1e-9);
    }
}
