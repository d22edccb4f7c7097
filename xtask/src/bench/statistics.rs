//! Compares two ways to run the same work, on a machine whose speed drifts.

use std::fmt;

/// A median, with a 95 % interval that assumes nothing of the distribution.
#[derive(Clone, Copy)]
pub struct Estimate {
    pub median: f64,
    pub low: f64,
    pub high: f64,
}

impl Estimate {
    /// Estimates the median from at least six values. The interval is the sign test's. Each value falls below
    /// the true median as a fair coin falls heads, so the binomial distribution says how many values can be
    /// left outside at each end, for a chance of at most 2.5 % there.
    pub fn of(mut values: Vec<f64>) -> Self {
        values.sort_by(f64::total_cmp);
        let count = values.len();
        let mut outside = 0;
        let mut chance = 0.5_f64.powf(count as f64);
        let mut tail = chance;
        loop {
            chance *= (count - outside) as f64 / (outside + 1) as f64;
            tail += chance;
            if tail > 0.025 {
                break;
            }
            outside += 1;
        }
        let median = f64::midpoint(values[(count - 1) / 2], values[count / 2]);
        Self { median, low: values[outside], high: values[count - 1 - outside] }
    }

    pub fn at_most(self, target: f64) -> &'static str {
        verdict(self.high <= target, self.low > target)
    }

    pub fn at_least(self, target: f64) -> &'static str {
        verdict(self.low >= target, self.high < target)
    }
}

pub fn verdict(met: bool, missed: bool) -> &'static str {
    if met {
        "met"
    } else if missed {
        "MISSED"
    } else {
        "too noisy to resolve"
    }
}

impl fmt::Display for Estimate {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:.3} [{:.3}, {:.3}]", self.median, self.low, self.high)
    }
}

pub struct Comparison {
    pub ratio: Estimate,
    /// The ratio of the baseline to itself, which shows what noise alone gives.
    pub control: Estimate,
    pub baseline: f64,
}

/// Compares `measure(true)`, the treatment, with `measure(false)`, the baseline. Each round measures the
/// baseline twice and the treatment once, in rotating order.
pub fn compare(rounds: usize, mut measure: impl FnMut(bool) -> f64) -> Comparison {
    let mut ratios = Vec::new();
    let mut controls = Vec::new();
    let mut baselines = Vec::new();
    for round in 0..rounds {
        let mut figures = [0.0; 3];
        for arm in (0..3).map(|turn| (turn + round) % 3) {
            figures[arm] = measure(arm == 1);
        }
        let [baseline, treated, again] = figures;
        ratios.push(treated / baseline);
        controls.push(again / baseline);
        baselines.push(baseline);
    }
    Comparison {
        ratio: Estimate::of(ratios),
        control: Estimate::of(controls),
        baseline: Estimate::of(baselines).median,
    }
}

#[cfg(test)]
mod tests {
    use super::Estimate;

    #[test]
    fn intervals_match_the_sign_tests_table() {
        for (count, low, high) in [(6, 1, 6), (9, 2, 8), (20, 6, 15), (100, 40, 61)] {
            let estimate = Estimate::of((1..=count).map(f64::from).collect());
            assert_eq!((estimate.low as i32, estimate.high as i32), (low, high));
        }
    }
}
