//! Statistics of samples. Quantiles interpolate as NumPy's default does, and intervals are at 95 %.

use statrs::distribution::{Binomial, ContinuousCDF, DiscreteCDF, Normal, StudentsT};

use crate::model::{Distribution, Histogram};

/// The chance that the truth lies outside an interval, on each side.
pub const TAIL: f64 = 0.025;

fn sorted(values: &[f64]) -> Vec<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted
}

/// Returns NaN if there are no values, as the median and the mean do.
pub fn quantile(values: &[f64], share: f64) -> f64 {
    let sorted = sorted(values);
    let place = share * values.len().saturating_sub(1) as f64;
    let [below, above] =
        [place.floor(), place.ceil()].map(|index| sorted.get(index as usize).copied().unwrap_or(f64::NAN));
    below + (above - below) * place.fract()
}

pub fn median(values: &[f64]) -> f64 {
    quantile(values, 0.5)
}

pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

fn variance(values: &[f64]) -> f64 {
    let mean = mean(values);
    values.iter().map(|value| (value - mean).powi(2)).sum::<f64>()
        / values.len().saturating_sub(1).max(1) as f64
}

/// Summarises the values, with a bucket for each distinct one. Returns `None` if there are none.
pub fn distribution(values: &[f64]) -> Option<Distribution<f64>> {
    let sorted = sorted(values);
    let runs = sorted.chunk_by(|left, right| left.total_cmp(right).is_eq());
    let (distinct, counts) = runs.map(|run| (run[0], run.len() as u64)).unzip();
    Some(Distribution {
        count: values.len() as u64,
        total: values.iter().sum(),
        min: *sorted.first()?,
        max: *sorted.last()?,
        mean: mean(values),
        median: median(&sorted),
        p90: quantile(&sorted, 0.9),
        p95: quantile(&sorted, 0.95),
        p99: quantile(&sorted, 0.99),
        stddev: variance(values).sqrt(),
        resolution: None,
        multiplexed: None,
        running_share: None,
        histogram: Histogram { values: distinct, counts },
    })
}

/// An estimate, and the interval around it if there is enough data to give one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Interval {
    pub value: f64,
    pub bounds: Option<[f64; 2]>,
}

impl Interval {
    /// Makes Student's interval, with this `chance` that the truth lies beyond each of its ends.
    fn student(value: f64, error: f64, freedom: f64, chance: f64) -> Self {
        match StudentsT::new(0.0, 1.0, freedom) {
            Ok(t) if error.is_finite() => {
                let margin = t.inverse_cdf(1.0 - chance) * error;
                Self { value, bounds: Some([value - margin, value + margin]) }
            }
            _ => Self { value, bounds: None },
        }
    }

    /// Turns an estimate of a logarithm into one of the number itself.
    pub fn exp(self) -> Self {
        Self { value: self.value.exp(), bounds: self.bounds.map(|bounds| bounds.map(f64::exp)) }
    }
}

/// Returns the mean, with Student's interval.
pub fn of_mean(values: &[f64]) -> Interval {
    of_mean_with_chance(values, TAIL)
}

/// Returns the mean, with this `chance` that the truth lies beyond each end of its interval.
pub fn of_mean_with_chance(values: &[f64], chance: f64) -> Interval {
    let count = values.len() as f64;
    Interval::student(mean(values), (variance(values) / count).sqrt(), count - 1.0, chance)
}

/// Returns the mean of `later` less that of `earlier`, with Welch's interval.
pub fn of_difference(earlier: &[f64], later: &[f64]) -> Interval {
    of_difference_with_chance(earlier, later, TAIL)
}

/// Returns that difference, with this `chance` that the truth lies beyond each end of its interval.
pub fn of_difference_with_chance(earlier: &[f64], later: &[f64], chance: f64) -> Interval {
    let squared_error = |values: &[f64]| variance(values).max(1e-24) / values.len() as f64;
    let freedom_term = |values: &[f64]| squared_error(values).powi(2) / (values.len() as f64 - 1.0);
    let both = squared_error(earlier) + squared_error(later);
    let freedom = both.powi(2) / (freedom_term(earlier) + freedom_term(later));
    Interval::student(mean(later) - mean(earlier), both.sqrt(), freedom, chance)
}

/// Returns the value of this rank in a histogram, where the smallest value has rank one.
pub fn at_rank(histogram: &Histogram<f64>, rank: u64) -> Option<f64> {
    let mut reached = 0_u64;
    for (&value, &count) in histogram.values.iter().zip(&histogram.counts) {
        reached = reached.saturating_add(count);
        if reached >= rank {
            return Some(value);
        }
    }
    None
}

/// Returns the one-sided critical value of Student's t: the number of standard errors that an estimate
/// exceeds with this `chance`. It is infinite if there is no degree of freedom.
pub fn student_factor(freedom: f64, chance: f64) -> f64 {
    if freedom > 1_000.0 {
        return Normal::standard().inverse_cdf(1.0 - chance);
    }
    StudentsT::new(0.0, 1.0, freedom).map_or(f64::INFINITY, |t| t.inverse_cdf(1.0 - chance))
}

/// Returns the binomial test's critical value: the smallest k for which the chance of k or more successes in
/// `trials` is at most `chance`. Returns `None` if even a success in every trial is likelier than `chance`.
pub fn critical_successes(trials: u64, probability: f64, chance: f64) -> Option<u64> {
    let least = if trials > 1_000 {
        let expected = trials as f64 * probability;
        let deviation = (expected * (1.0 - probability)).sqrt();
        (expected + student_factor(f64::INFINITY, chance) * deviation + 1.0).ceil() as u64
    } else {
        let successes = Binomial::new(probability, trials).ok()?;
        1 + (0..=trials).collect::<Vec<_>>().partition_point(|&count| successes.sf(count) > chance) as u64
    };
    (least <= trials).then_some(least)
}

/// Returns the sign test's interval for the median, which assumes nothing of the distribution. It needs six
/// values.
pub fn of_median(values: &Distribution<f64>) -> Option<[f64; 2]> {
    of_median_with_chance(values, TAIL)
}

/// Returns the sign test's interval, with this `chance` that the median lies beyond each of its ends.
pub fn of_median_with_chance(values: &Distribution<f64>, chance: f64) -> Option<[f64; 2]> {
    let count = values.count;
    // For large counts the binomial's arithmetic fails, and the normal approximation is exact enough.
    let outside = if count > 10_000 {
        (count as f64 / 2.0 - student_factor(f64::INFINITY, chance) / 2.0 * (count as f64).sqrt()) as u64
    } else {
        let coin = Binomial::new(0.5, count).ok()?;
        (0..=count / 2).collect::<Vec<_>>().partition_point(|&heads| coin.cdf(heads) <= chance) as u64
    };
    if outside == 0 {
        return None;
    }
    Some([at_rank(&values.histogram, outside)?, at_rank(&values.histogram, count - outside + 1)?])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_medians_interval_matches_the_sign_tests_table() {
        let interval =
            |count: u32| of_median(&distribution(&(1..=count).map(f64::from).collect::<Vec<_>>()).unwrap());
        assert_eq!(
            [5, 6, 9, 100].map(interval),
            [None, Some([1.0, 6.0]), Some([2.0, 8.0]), Some([40.0, 61.0])]
        );
        assert_eq!([10_000, 10_001].map(|count| interval(count).unwrap()[0] as u32), [4_902, 4_902]);
    }

    #[test]
    fn unlikely_counts_match_the_binomial_table() {
        let least = [6, 7, 20, 100, 1_000].map(|trials| critical_successes(trials, 0.5, 0.01));
        assert_eq!(least, [None, Some(7), Some(16), Some(63), Some(538)]);
    }

    #[test]
    fn one_value_has_no_interval() {
        assert_eq!((of_mean(&[2.0]).bounds, of_difference(&[1.0], &[2.0, 3.0]).bounds), (None, None));
        assert!(
            of_difference(&[1.0, 1.0], &[2.0, 2.0])
                .bounds
                .unwrap()
                .iter()
                .all(|bound| (bound - 1.0).abs() < 1e-9)
        );
    }
}
