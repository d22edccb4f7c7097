//! The ratio between two measurements of one thing, and whether it is a regression.

use super::statistics::{self, Interval, median};
use crate::model::Distribution;
use crate::model::benchmark::Samples;
use crate::model::comparison::{Comparison, Verdict};

/// Python's free lists and caches move a peak by this much.
const MEMORY_NOISE_BYTES: f64 = 1_024.0;
/// A round trip to an idle GPU varies by this much.
const GPU_NOISE_NS: f64 = 10_000.0;
/// A trace's histogram rounds by less than this.
const ROUNDING: f64 = 1.004;

#[derive(Clone, Copy, Debug)]
pub struct Ratio {
    pub baseline: f64,
    pub current: f64,
    pub estimate: Interval,
    /// What it would be if the machine had not changed speed.
    levelled: f64,
    /// The change is too small to mean anything, whatever the ratio.
    is_trifling: bool,
}

fn logs(samples: &[Samples], figure: impl Fn(&Samples) -> Vec<f64>) -> Vec<f64> {
    samples.iter().map(|process| median(&figure(process)).max(1e-3).ln()).collect()
}

fn overall(samples: &[Samples], figure: fn(&Samples) -> &Vec<f64>) -> f64 {
    median(&samples.iter().flat_map(figure).copied().collect::<Vec<_>>())
}

/// How many times longer the reference work took in `current`.
pub fn drift(baseline: &[Samples], current: &[Samples]) -> f64 {
    overall(current, |process| &process.reference_ns) / overall(baseline, |process| &process.reference_ns)
}

impl Ratio {
    pub fn new(baseline: f64, current: f64, estimate: Interval) -> Self {
        Self { baseline, current, estimate, levelled: estimate.value, is_trifling: false }
    }

    fn of_runs(baseline: &[Samples], current: &[Samples], estimate: Interval) -> Self {
        // Each process counts as it does in the ratio. The median of all iterations could contradict that.
        let typical = |side: &[Samples]| {
            (logs(side, |process| process.wall_ns.clone()).iter().sum::<f64>() / side.len() as f64).exp()
        };
        Self::new(typical(baseline), typical(current), estimate)
    }

    /// Of sides that took turns. Each pair of processes gives one figure, from neighbouring iterations.
    pub fn paired(baseline: &[Samples], current: &[Samples]) -> Self {
        let of_pair = |(baseline, current): (&Samples, &Samples)| {
            let turns = baseline.wall_ns.iter().zip(&current.wall_ns);
            median(
                &turns
                    .map(|(baseline, current)| (current.max(1e-3) / baseline.max(1e-3)).ln())
                    .collect::<Vec<_>>(),
            )
        };
        let logs: Vec<f64> = baseline.iter().zip(current).map(of_pair).collect();
        Self::of_runs(baseline, current, statistics::of_mean(&logs).exp())
    }

    /// Of separate benchmarks. A function may or may not follow the machine's speed, so the interval
    /// covers both the times as measured, and those with their CPU time levelled by the reference work.
    pub fn separate(baseline: &[Samples], current: &[Samples]) -> Self {
        let usual_ns = overall(baseline, |process| &process.reference_ns);
        let levelled = |process: &Samples| {
            let iterations = process.wall_ns.iter().zip(&process.reference_ns).enumerate();
            let level = |(index, (&wall_ns, reference_ns)): (usize, (&f64, &f64))| {
                let cpu_ns = process.cpu_ns.get(index).map_or(wall_ns, |cpu_ns| cpu_ns.min(wall_ns));
                wall_ns - cpu_ns + cpu_ns * usual_ns / reference_ns
            };
            iterations.map(level).collect()
        };
        let between = |figure: &dyn Fn(&Samples) -> Vec<f64>| {
            statistics::of_difference(&logs(baseline, figure), &logs(current, figure)).exp()
        };
        let (measured, levelled) = (between(&|process| process.wall_ns.clone()), between(&levelled));
        // The one that is right for this function varies less between processes.
        let margin = |one: Interval| Some(one.bounds?[1] / one.value);
        let bounds = margin(measured).zip(margin(levelled)).map(|(one, other)| {
            [
                measured.value.min(levelled.value) / one.min(other),
                measured.value.max(levelled.value) * one.min(other),
            ]
        });
        Self { levelled: levelled.value, ..Self::of_runs(baseline, current, Interval { bounds, ..measured }) }
    }

    /// Of the medians of two sets of single calls.
    pub fn of_calls(baseline: &Distribution<f64>, current: &Distribution<f64>) -> Self {
        let each = |values: &Distribution<f64>| -> Vec<f64> {
            (1..=values.count)
                .filter_map(|rank| statistics::at_rank(&values.histogram, rank))
                .map(|value| value.max(1.0).ln())
                .collect()
        };
        // Too few for the sign test.
        let bounds = |values| {
            statistics::of_median(values)
                .or_else(|| (values.count < 6).then(|| statistics::of_mean(&each(values)).exp().bounds)?)
        };
        let bounds =
            bounds(baseline).zip(bounds(current)).map(|([low, high], [current_low, current_high])| {
                [current_low / high.max(1.0) / ROUNDING, current_high / low.max(1.0) * ROUNDING]
            });
        Self::new(
            baseline.median,
            current.median,
            Interval { value: current.median / baseline.median.max(1.0), bounds },
        )
    }

    /// Peaks hardly vary, so their whole range stands for an interval.
    pub fn of_memory(baseline: &Distribution<f64>, current: &Distribution<f64>) -> Self {
        let ratio = |current: f64, baseline: f64| current.max(1.0) / baseline.max(1.0);
        let bounds = Some([ratio(current.min, baseline.max), ratio(current.max, baseline.min)]);
        Self {
            is_trifling: (current.median - baseline.median).abs() <= MEMORY_NOISE_BYTES,
            ..Self::new(
                baseline.median,
                current.median,
                Interval { value: ratio(current.median, baseline.median), bounds },
            )
        }
    }

    /// Of any metric but a benchmark's wall time.
    pub fn of_metric(metric: &str, baseline: &Distribution<f64>, current: &Distribution<f64>) -> Self {
        if metric.ends_with("_bytes") {
            return Self::of_memory(baseline, current);
        }
        let is_trifling = metric != "wall_ns" && (current.median - baseline.median).abs() <= GPU_NOISE_NS;
        Self { is_trifling, ..Self::of_calls(baseline, current) }
    }

    /// Of two bare numbers, which only the threshold can judge.
    pub fn bare(baseline: f64, current: f64) -> Self {
        let value = current / baseline;
        Self::new(baseline, current, Interval { value, bounds: Some([value; 2]) })
    }

    fn verdict(&self, threshold_percent: f64) -> Verdict {
        let (limit, ratio) = (1.0 + threshold_percent / 100.0, self.estimate.value);
        match self.estimate.bounds {
            _ if self.is_trifling => Verdict::Unchanged,
            Some([low, _]) if ratio.min(self.levelled) > limit && low > 1.0 => Verdict::Regressed,
            Some([_, high]) if ratio.max(self.levelled) < 1.0 / limit && high < 1.0 => Verdict::Improved,
            Some([_, high]) if high <= limit => Verdict::Unchanged,
            _ => Verdict::Inconclusive,
        }
    }

    pub fn judge(&self, function: &str, metric: &str, threshold_percent: f64) -> Comparison {
        Comparison {
            function: function.to_owned(),
            test: None,
            against: None,
            metric: metric.to_owned(),
            baseline: self.baseline,
            current: self.current,
            ratio: self.estimate.value,
            interval: self.estimate.bounds,
            threshold_percent,
            verdict: self.verdict(threshold_percent),
            baseline_is_lower_bound: false,
            current_is_lower_bound: false,
            caller: None,
            calls: None,
            totals_ns: None,
            note: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Processes with these times, of which `cpu_share` is CPU time.
    fn run(times: [u32; 4], cpu_share: f64, reference_ns: f64) -> Vec<Samples> {
        let process = |time: u32| Samples {
            wall_ns: vec![time.into()],
            cpu_ns: vec![f64::from(time) * cpu_share],
            reference_ns: vec![reference_ns],
            ..Samples::default()
        };
        times.map(process).into()
    }

    #[test]
    fn a_regression_is_past_the_threshold_and_real() {
        let verdict =
            |times| Ratio::separate(&run([99, 100, 100, 101], 1.0, 1.0), &run(times, 1.0, 1.0)).verdict(10.0);
        let found =
            [[119, 120, 120, 121], [104, 105, 105, 106], [80, 100, 140, 200], [79, 80, 80, 81]].map(verdict);
        assert_eq!(found, [Verdict::Regressed, Verdict::Unchanged, Verdict::Inconclusive, Verdict::Improved]);
    }

    #[test]
    fn a_slower_machine_excuses_only_cpu_time() {
        let verdict = |share| {
            Ratio::separate(&run([99, 100, 100, 101], share, 1.0), &run([129, 130, 130, 131], share, 1.3))
                .verdict(10.0)
        };
        assert_eq!([1.0, 0.01].map(verdict), [Verdict::Inconclusive, Verdict::Regressed]);
    }

    #[test]
    fn pairs_cancel_what_both_sides_met() {
        let (baseline, current) = (run([100, 150, 200, 100], 1.0, 1.0), run([121, 180, 239, 120], 1.0, 1.0));
        assert_eq!(
            [Ratio::paired, Ratio::separate].map(|ratio| ratio(&baseline, &current).verdict(10.0)),
            [Verdict::Regressed, Verdict::Inconclusive]
        );
    }

    #[test]
    fn a_few_bytes_and_a_single_call_prove_nothing() {
        let of = |values: &[f64]| statistics::distribution(values).unwrap();
        assert_eq!(Ratio::of_memory(&of(&[0.0]), &of(&[500.0])).verdict(15.0), Verdict::Unchanged);
        assert_eq!(Ratio::of_memory(&of(&[0.0]), &of(&[5_000.0])).verdict(15.0), Verdict::Regressed);
        assert_eq!(Ratio::of_calls(&of(&[100.0]), &of(&[900.0])).verdict(10.0), Verdict::Inconclusive);
        assert_eq!(
            Ratio::of_calls(&of(&[100.0, 101.0, 99.0]), &of(&[200.0, 205.0, 198.0])).verdict(10.0),
            Verdict::Regressed
        );
    }
}
