//! Computes the ratio of a current figure to its baseline, with an interval, and decides whether it is a
//! regression.

use super::statistics::{self, Interval, median, quantile};
use crate::model::Distribution;
use crate::model::benchmark::Samples;
use crate::model::comparison::{Comparison, Verdict};

/// Python's free lists and caches move a peak of memory by this much, so a smaller change is ignored.
pub const MEMORY_NOISE_BYTES: f64 = 4_096.0;
/// A round trip to an idle GPU varies by this much, so a smaller change is ignored.
const GPU_NOISE_NS: f64 = 10_000.0;
/// A trace's histogram rounds a value by less than this factor, so an interval is widened by it.
const ROUNDING: f64 = 1.004;
/// Chance alone does not put the ratio of every process out by this factor, all in one direction.
const MAX_PROCESS_EFFECT: f64 = 2.0;
/// Another process can run the same code faster or slower by this factor. A benchmark that ran in a single
/// process, as under the Python API, cannot show that, so its interval is widened by it.
const USUAL_PROCESS_EFFECT: f64 = 1.15;
/// A stored result can claim any count, so this bounds a loop over a distribution's values.
const MAX_VALUES_LISTED: u64 = 10_000;
/// The sign test, which gives the interval of a median, needs at least this many values.
const MIN_FOR_SIGN_TEST: u64 = 6;

/// One figure in the baseline and in the current result, with their ratio.
#[derive(Clone, Copy, Debug)]
pub struct Ratio {
    pub baseline: f64,
    pub current: f64,
    /// The current figure over the baseline.
    pub estimate: Interval,
    /// What the ratio would be if the machine had not changed its speed.
    drift_corrected: f64,
    /// Whether the change is too small to mean anything, whatever the ratio.
    pub(super) is_negligible: bool,
}

/// Returns the logarithm of each process's median time. A process counts as one observation.
fn log_medians(samples: &[Samples], times: impl Fn(&Samples) -> Vec<f64>) -> Vec<f64> {
    samples.iter().map(|process| median(&times(process)).max(1e-3).ln()).collect()
}

/// Returns the logarithms of the observations of a separate run. If it has only one process, they are those of
/// its iterations, with the fastest and the slowest quarter moved to the quartiles.
fn observations(samples: &[Samples], times: impl Fn(&Samples) -> Vec<f64>) -> Vec<f64> {
    let [only] = samples else { return log_medians(samples, times) };
    let times = times(only);
    let [low, high] = [0.25, 0.75].map(|share| quantile(&times, share));
    times.iter().map(|time| time.clamp(low, high).max(1e-3).ln()).collect()
}

/// Returns the geometric mean of the processes' medians, which weights the processes as a ratio does.
fn typical_time(samples: &[Samples]) -> f64 {
    statistics::mean(&log_medians(samples, measured_times)).exp()
}

/// Returns the logarithm of each value of a small distribution.
fn logarithms(values: &Distribution<f64>) -> Vec<f64> {
    let ranks = 1..=values.count.min(MAX_VALUES_LISTED);
    let each = ranks.filter_map(|rank| statistics::at_rank(&values.histogram, rank));
    each.map(|value| value.max(1.0).ln()).collect()
}

fn measured_times(process: &Samples) -> Vec<f64> {
    process.wall_ns.clone()
}

/// Returns a process's wall times as they would be on a machine where the reference work (see
/// `Samples::reference_ns`) takes `usual_ns`. Only the CPU time in them is scaled, since waiting does not
/// depend on the machine's speed.
fn drift_corrected_times(process: &Samples, usual_ns: f64) -> Vec<f64> {
    let mut times = Vec::new();
    for (index, (&wall_ns, reference_ns)) in process.wall_ns.iter().zip(&process.reference_ns).enumerate() {
        let cpu_ns = process.cpu_ns.get(index).map_or(wall_ns, |cpu_ns| cpu_ns.min(wall_ns));
        times.push(wall_ns - cpu_ns + cpu_ns * usual_ns / reference_ns);
    }
    times
}

fn median_reference_ns(samples: &[Samples]) -> f64 {
    let all: Vec<f64> = samples.iter().flat_map(|process| &process.reference_ns).copied().collect();
    median(&all)
}

/// Returns how many times longer the reference work took in `current` than in `baseline`. That is by how much
/// the machine has slowed down.
pub fn drift(baseline: &[Samples], current: &[Samples]) -> f64 {
    median_reference_ns(current) / median_reference_ns(baseline)
}

/// Narrows an interval to what the logarithms of the `lowest` and the `highest` ratio of any processes allow.
/// With two or three processes, Student's interval alone can be too wide to show even a hundredfold change.
fn within_reach_of_processes(estimate: Interval, lowest: f64, highest: f64) -> Interval {
    let narrow = |[low, high]: [f64; 2]| {
        [low.max(lowest.exp() / MAX_PROCESS_EFFECT), high.min(highest.exp() * MAX_PROCESS_EFFECT)]
    };
    Interval { bounds: estimate.bounds.map(narrow), ..estimate }
}

/// Returns the interval for the median of single calls, if there are enough of them for one.
fn median_bounds(values: &Distribution<f64>) -> Option<[f64; 2]> {
    if values.count >= MIN_FOR_SIGN_TEST {
        return statistics::of_median(values);
    }
    // With so few values, the interval for their geometric mean is used instead.
    statistics::of_mean(&logarithms(values)).exp().bounds
}

impl Ratio {
    pub fn new(baseline: f64, current: f64, estimate: Interval) -> Self {
        Self { baseline, current, estimate, drift_corrected: estimate.value, is_negligible: false }
    }

    /// Compares two benchmarks whose iterations alternated, as under `--vs` and `--against`. Each pair of
    /// processes gives one observation: the median ratio of their neighbouring iterations. `chance` is how
    /// likely the truth is to lie beyond each end of the interval.
    pub fn paired(baseline: &[Samples], current: &[Samples], chance: f64) -> Self {
        let mut observations = Vec::new();
        for (before, now) in baseline.iter().zip(current) {
            let turns = before.wall_ns.iter().zip(&now.wall_ns);
            let log_ratios: Vec<f64> =
                turns.map(|(before, now)| (now.max(1e-3) / before.max(1e-3)).ln()).collect();
            observations.push(median(&log_ratios));
        }
        let estimate = within_reach_of_processes(
            statistics::of_mean_with_chance(&observations, chance).exp(),
            quantile(&observations, 0.0),
            quantile(&observations, 1.0),
        );
        // Each side's own typical time also holds the noise that the pairs cancel, and under load the two can
        // contradict the ratio. So the figures lie on either side of their geometric mean, the ratio apart.
        let middle = (typical_time(baseline) * typical_time(current)).sqrt();
        Self::new(middle / estimate.value.sqrt(), middle * estimate.value.sqrt(), estimate)
    }

    /// Compares two benchmarks that ran at different times. A function's time may or may not depend on the
    /// machine's speed, so the interval covers both the ratio as measured and the ratio corrected for that
    /// speed.
    pub fn separate(baseline: &[Samples], current: &[Samples], chance: f64) -> Self {
        let usual_ns = median_reference_ns(baseline);
        let ratio_of = |times: &dyn Fn(&Samples) -> Vec<f64>| {
            let before = observations(baseline, times);
            let now = observations(current, times);
            within_reach_of_processes(
                statistics::of_difference_with_chance(&before, &now, chance).exp(),
                quantile(&now, 0.0) - quantile(&before, 1.0),
                quantile(&now, 1.0) - quantile(&before, 0.0),
            )
        };
        let measured = ratio_of(&measured_times);
        let corrected = ratio_of(&|process| drift_corrected_times(process, usual_ns));
        let unseen_effect =
            if baseline.len() == 1 || current.len() == 1 { USUAL_PROCESS_EFFECT } else { 1.0 };
        let margin = |ratio: Interval| ratio.bounds.map(|[low, high]| (high / low).sqrt());
        let bounds = margin(measured).zip(margin(corrected)).map(|(one, other)| {
            // Whichever of the two ratios suits this function varies less between processes, so the smaller
            // margin is used.
            let margin = one.min(other) * unseen_effect;
            [measured.value.min(corrected.value) / margin, measured.value.max(corrected.value) * margin]
        });
        let estimate = Interval { bounds, ..measured };
        let typical = |samples| statistics::mean(&observations(samples, measured_times)).exp();
        Self { drift_corrected: corrected.value, ..Self::new(typical(baseline), typical(current), estimate) }
    }

    /// Compares counts of instructions, of which each process gives one. Where a side's counts are all equal,
    /// the interval has no width.
    pub fn of_counts(baseline: &Distribution<f64>, current: &Distribution<f64>, chance: f64) -> Self {
        let [before, now] = [baseline, current].map(logarithms);
        let estimate = statistics::of_difference_with_chance(&before, &now, chance).exp();
        let typical = |counts: &[f64]| statistics::mean(counts).exp().round();
        Self::new(typical(&before), typical(&now), estimate)
    }

    /// Compares the medians of two sets of single calls.
    pub fn of_calls(baseline: &Distribution<f64>, current: &Distribution<f64>) -> Self {
        let bounds = match (median_bounds(baseline), median_bounds(current)) {
            (Some([baseline_low, baseline_high]), Some([current_low, current_high])) => Some([
                current_low / baseline_high.max(1.0) / ROUNDING,
                current_high / baseline_low.max(1.0) * ROUNDING,
            ]),
            _ => None,
        };
        let value = current.median / baseline.median.max(1.0);
        Self::new(baseline.median, current.median, Interval { value, bounds })
    }

    /// Compares peaks of memory. They hardly vary, so their whole range serves as the interval.
    fn of_memory(baseline: &Distribution<f64>, current: &Distribution<f64>) -> Self {
        let ratio = |current: f64, baseline: f64| current.max(1.0) / baseline.max(1.0);
        let estimate = Interval {
            value: ratio(current.median, baseline.median),
            bounds: Some([ratio(current.min, baseline.max), ratio(current.max, baseline.min)]),
        };
        let is_negligible = (current.median - baseline.median).abs() <= MEMORY_NOISE_BYTES;
        Self { is_negligible, ..Self::new(baseline.median, current.median, estimate) }
    }

    /// Compares a metric other than the wall time, which is either a peak of memory or a time on the GPU.
    pub fn of_metric(metric: &str, baseline: &Distribution<f64>, current: &Distribution<f64>) -> Self {
        if metric.ends_with("_bytes") {
            return Self::of_memory(baseline, current);
        }
        let is_negligible = (current.median - baseline.median).abs() <= GPU_NOISE_NS;
        Self { is_negligible, ..Self::of_calls(baseline, current) }
    }

    /// Compares two numbers that have no spread, so that only the threshold decides.
    pub fn bare(baseline: f64, current: f64) -> Self {
        let value = current / baseline;
        Self::new(baseline, current, Interval { value, bounds: Some([value; 2]) })
    }

    /// Decides the verdict. A change counts only if the ratio is past the threshold both as measured and as
    /// `drift_corrected`, and if its interval does not contain 1.
    pub(super) fn verdict(&self, threshold_percent: f64) -> Verdict {
        if self.is_negligible {
            return Verdict::Unchanged;
        }
        let Some([low, high]) = self.estimate.bounds else { return Verdict::Inconclusive };
        let limit = 1.0 + threshold_percent / 100.0;
        let ratio = self.estimate.value;
        if ratio.min(self.drift_corrected) > limit && low > 1.0 {
            Verdict::Regressed
        } else if ratio.max(self.drift_corrected) < 1.0 / limit && high < 1.0 {
            Verdict::Improved
        } else if high <= limit {
            Verdict::Unchanged
        } else {
            Verdict::Inconclusive
        }
    }

    /// Makes a comparison's row, with its verdict.
    pub fn judge(&self, function: &str, metric: &str, threshold_percent: f64) -> Comparison {
        Comparison {
            function: function.to_owned(),
            test: None,
            group: None,
            against: None,
            metric: metric.to_owned(),
            baseline: self.baseline,
            current: self.current,
            ratio: self.estimate.value,
            interval: self.estimate.bounds,
            threshold_percent,
            verdict: self.verdict(threshold_percent),
            is_advisory: false,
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
    use crate::analysis::statistics::TAIL;

    /// Makes a process for each of these times, of which `cpu_share` is CPU time.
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
        let verdict = |times| {
            Ratio::separate(&run([99, 100, 100, 101], 1.0, 1.0), &run(times, 1.0, 1.0), TAIL).verdict(10.0)
        };
        let found =
            [[119, 120, 120, 121], [104, 105, 105, 106], [80, 100, 140, 200], [79, 80, 80, 81]].map(verdict);
        assert_eq!(found, [Verdict::Regressed, Verdict::Unchanged, Verdict::Inconclusive, Verdict::Improved]);
    }

    #[test]
    fn a_slower_machine_excuses_only_cpu_time() {
        let verdict = |share| {
            Ratio::separate(
                &run([99, 100, 100, 101], share, 1.0),
                &run([129, 130, 130, 131], share, 1.3),
                TAIL,
            )
            .verdict(10.0)
        };
        assert_eq!([1.0, 0.01].map(verdict), [Verdict::Inconclusive, Verdict::Regressed]);
    }

    #[test]
    fn one_process_is_judged_by_its_iterations_and_allows_for_another_process() {
        let process = |time: f64| {
            let wall_ns: Vec<f64> = [1.0, 1.01, 0.99, 1.0, 1.0, 9.0].map(|factor| factor * time).into();
            [Samples { cpu_ns: wall_ns.clone(), wall_ns, reference_ns: vec![1.0; 6], ..Samples::default() }]
        };
        let verdict = |time| Ratio::separate(&process(100.0), &process(time), TAIL).verdict(5.0);
        assert_eq!([106.0, 130.0].map(verdict), [Verdict::Inconclusive, Verdict::Regressed]);
    }

    #[test]
    fn pairs_cancel_what_both_sides_met() {
        let baseline = run([100, 150, 200, 100], 1.0, 1.0);
        let current = run([121, 180, 239, 120], 1.0, 1.0);
        assert_eq!(
            [Ratio::paired, Ratio::separate].map(|ratio| ratio(&baseline, &current, TAIL).verdict(10.0)),
            [Verdict::Regressed, Verdict::Inconclusive]
        );
    }

    #[test]
    fn two_processes_show_a_vast_change_and_no_small_one() {
        let baseline = run([100, 100, 0, 0], 1.0, 1.0);
        for ratio in [Ratio::paired, Ratio::separate] {
            let verdict = |times| ratio(&baseline[..2], &run(times, 1.0, 1.0)[..2], TAIL).verdict(10.0);
            assert_eq!(verdict([15_000, 64_000, 0, 0]), Verdict::Regressed);
            assert_eq!(verdict([120, 180, 0, 0]), Verdict::Inconclusive);
        }
    }

    #[test]
    fn the_figures_of_a_pair_agree_with_its_ratio_under_load() {
        let process = |wall_ns: [f64; 3]| Samples { wall_ns: wall_ns.into(), ..Samples::default() };
        let ratio = Ratio::paired(&[process([100.0, 300.0, 400.0])], &[process([110.0, 200.0, 440.0])], TAIL);
        assert!((ratio.estimate.value - 1.1).abs() < 1e-9);
        assert!((ratio.current / ratio.baseline - 1.1).abs() < 1e-9);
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
