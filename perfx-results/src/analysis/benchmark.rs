//! Summarises a benchmark's samples, and warns of what may have distorted them.

use super::statistics::{self, distribution, mean, median, quantile};
use crate::model::benchmark::{Benchmark, Input, Outlier, Samples};
use crate::model::{Environment, Keyed, Measured, MetricMap, Warning};

/// An outlier lies this many interquartile ranges outside the middle half, as in Tukey's fences.
const FENCE: f64 = 1.5;
/// A run is noisy if the 95 % interval of its mean reaches further than this share of the mean, on either
/// side.
const MAX_MARGIN: f64 = 0.05;
/// The times have drifted if their last third differs from their first third by more than this share.
const MAX_DRIFT: f64 = 0.1;
/// Fewer iterations than this cannot show a drift over the whole run.
const MIN_ITERATIONS_FOR_DRIFT: usize = 9;
/// The warm-up was too short if a process's first iteration exceeds its last by more than this share.
const MAX_FIRST_EXCESS: f64 = 0.2;
/// The timing loop earns a warning if it takes more than this share of a call's time.
const MAX_LOOP_SHARE: f64 = 0.25;
/// The machine counts as loaded if other programs keep more than this many CPUs busy, and also more than a
/// quarter of all its CPUs.
const MAX_BUSY_CPUS: f64 = 0.5;

/// Child processes that use less than this share of a call's CPU time are neither warned of nor judged.
const MIN_CHILD_CPU_SHARE: f64 = 0.02;

/// Any first call is slow, since the CPU's caches are cold. It does other work than the later calls only if it
/// takes this many times as long, and at least `MIN_SLOW_FIRST_NS`.
const SLOW_FIRST_FACTOR: f64 = 500.0;
const MIN_SLOW_FIRST_NS: f64 = 50_000.0;
/// Allocators take memory from the kernel in large steps, so a smaller change in resident memory is ignored.
pub const RESIDENT_NOISE_BYTES: f64 = 3e6;
/// Python's own objects take up to this many times the resident memory that `tracemalloc` counts.
const ALLOCATOR_OVERHEAD: f64 = 1.25;

pub const SWITCHED_OFF: &str = "it is switched off in pyproject.toml";
const NO_CUDA: &str = "the function does not use PyTorch on a GPU, or `gpu` is false";

/// Joins one figure's values from all processes.
fn pooled(samples: &[Samples], figure: impl Fn(&Samples) -> &[f64]) -> Vec<f64> {
    samples.iter().flat_map(|process| figure(process).iter().copied()).collect()
}

pub fn metrics(samples: &[Samples]) -> MetricMap {
    let metric = |key: &'static str, figure: fn(&Samples) -> &[f64], why_unavailable| {
        (key.into(), Measured::or_because(distribution(&pooled(samples, figure)), why_unavailable))
    };
    let mut metrics = Keyed(vec![
        metric("wall_ns", |process| &process.wall_ns, SWITCHED_OFF),
        metric("cpu_ns", |process| &process.cpu_ns, SWITCHED_OFF),
        metric("peak_memory_bytes", |process| process.peak_memory_bytes.as_slice(), SWITCHED_OFF),
        metric("peak_rss_bytes", |process| process.peak_rss_bytes.as_slice(), SWITCHED_OFF),
        metric("gpu_time_ns", |process| &process.gpu_time_ns, NO_CUDA),
        metric("peak_gpu_memory_bytes", |process| process.peak_gpu_memory_bytes.as_slice(), NO_CUDA),
    ]);
    let with_children = samples.iter().filter(|process| !process.child_cpu_ns.is_empty());
    // These figures are left out where they do not apply.
    for (key, values) in [
        ("warm_wall_ns", pooled(samples, |process| &process.warm_wall_ns)),
        ("cold_wall_ns", pooled(samples, |process| &process.cold_wall_ns)),
        ("first_wall_ns", slow_first_calls(samples)),
        ("child_cpu_ns", pooled(samples, |process| &process.child_cpu_ns)),
        ("total_cpu_ns", with_children.flat_map(Samples::total_cpu_ns).collect()),
        ("peak_rss_growth_bytes", pooled(samples, |process| process.peak_rss_growth_bytes.as_slice())),
    ] {
        if let Some(values) = distribution(&values) {
            metrics.insert(key.into(), Measured::Value(values));
        }
    }
    metrics
}

/// Returns the times of the processes' first calls, if later calls skip nearly all of their work. That happens if
/// a call uses up some state, or fills a cache that perfx cannot clear.
fn slow_first_calls(samples: &[Samples]) -> Vec<f64> {
    let first = pooled(samples, |process| process.first_wall_ns.as_slice());
    let later_ns = median(&pooled(samples, |process| &process.wall_ns));
    let has_cold_times = samples.iter().any(|process| !process.cold_wall_ns.is_empty());
    let is_slow = median(&first) > MIN_SLOW_FIRST_NS.max(SLOW_FIRST_FACTOR * later_ns);
    if is_slow && !has_cold_times { first } else { Vec::new() }
}

/// Returns whether the resident memory grew in a call by more than the peak that `tracemalloc` saw explains.
pub fn has_native_memory(traced_bytes: f64, growth_bytes: f64) -> bool {
    growth_bytes > ALLOCATOR_OVERHEAD * traced_bytes + RESIDENT_NOISE_BYTES
}

/// Returns the mean CPU time of a call's child processes, if that is a notable share of its CPU time.
pub fn notable_child_cpu_ns(samples: &[Samples]) -> Option<f64> {
    let child_ns = mean(&pooled(samples, |process| &process.child_cpu_ns));
    let own_ns = mean(&pooled(samples, |process| &process.cpu_ns));
    (child_ns > MIN_CHILD_CPU_SHARE * (child_ns + own_ns)).then_some(child_ns)
}

pub fn summary(input: Input, samples: Vec<Samples>) -> Benchmark {
    let wall = pooled(&samples, |process| &process.wall_ns);
    let [lower, upper] = [0.25, 0.75].map(|share| quantile(&wall, share));
    let usual = lower - FENCE * (upper - lower)..=upper + FENCE * (upper - lower);
    let mut outliers = Vec::new();
    for (process, samples) in samples.iter().enumerate() {
        for (iteration, &wall_ns) in samples.wall_ns.iter().enumerate() {
            if !usual.contains(&wall_ns) {
                outliers.push(Outlier { process, iteration, wall_ns });
            }
        }
    }
    // One process's iterations share a memory layout and a moment in time, so they count as one observation. The
    // Python API has only one process, and its interval holds only for that.
    let means: Vec<f64> = match &samples[..] {
        [only] => only.wall_ns.clone(),
        _ => samples.iter().map(|process| mean(&process.wall_ns)).collect(),
    };
    Benchmark {
        input,
        iterations: wall.len() as u64,
        interval_ns: statistics::of_mean(&means).bounds.unwrap_or_default().map(|bound| bound.max(0.0)),
        calls_per_second: 1e9 / mean(&wall).max(1e-3),
        outliers,
        samples,
    }
}

/// By what share the median of the last third of the times exceeds that of the first third.
fn drift(times: &[f64]) -> f64 {
    let third = times.len().div_ceil(3);
    median(&times[times.len() - third..]) / median(&times[..third]) - 1.0
}

/// Returns the largest `change` that three quarters of the processes reach. A change that so many show comes
/// from the function, since the machine's speed does not change in step with each process.
fn within_most_processes(samples: &[Samples], change: impl Fn(&[f64]) -> f64) -> f64 {
    let long_enough = samples.iter().filter(|process| process.wall_ns.len() >= 2);
    let changes: Vec<f64> = long_enough.map(|process| change(&process.wall_ns)).collect();
    quantile(&changes, 0.25)
}

/// Returns the warnings that follow from the samples alone. `took_turns` says that the function's iterations
/// alternated with those of the function that it is compared with. Noise and drift over the run then affect
/// both alike, and earn no warning.
pub fn sample_warnings(name: &str, benchmark: &Benchmark, took_turns: bool) -> Vec<Warning> {
    let function = || name.to_owned();
    let wall = pooled(&benchmark.samples, |process| &process.wall_ns);
    let mut warnings = Vec::new();
    if benchmark.input.is_peak_memory {
        return warnings;
    }

    let first = slow_first_calls(&benchmark.samples);
    if !first.is_empty() {
        warnings.push(Warning::SlowFirstCall {
            function: function(),
            first_ns: median(&first),
            later_ns: median(&wall),
        });
    }
    if let Some(child_ns) = notable_child_cpu_ns(&benchmark.samples) {
        warnings.push(Warning::ChildCpu { function: function(), child_ns });
    }
    let [low, high] = benchmark.interval_ns;
    let margin = (high - low) / 2.0 / mean(&wall);
    if margin > MAX_MARGIN && !took_turns {
        warnings.push(Warning::Noisy { function: function(), margin });
    }
    let change = drift(&wall);
    if change.abs() > MAX_DRIFT && wall.len() >= MIN_ITERATIONS_FOR_DRIFT && !took_turns {
        warnings.push(Warning::DriftDuringRun { function: function(), change });
    }
    let change = within_most_processes(&benchmark.samples, drift);
    if change > MAX_DRIFT {
        warnings.push(Warning::DriftWithinProcess { function: function(), change });
    }
    let excess = within_most_processes(&benchmark.samples, |times| times[0] / times[times.len() - 1] - 1.0);
    if excess > MAX_FIRST_EXCESS {
        warnings.push(Warning::TooLittleWarmup { function: function(), excess });
    }
    let loop_ns = benchmark.input.loop_ns;
    if loop_ns / median(&wall) > MAX_LOOP_SHARE {
        warnings.push(Warning::TimingLoopCost { function: function(), loop_ns });
    }
    warnings
}

/// Warns if the calls leave work undone: if they return an object of a `lazy_type`, or an iterator from which
/// only `max_items` are taken.
pub fn unfinished_work_warnings(name: &str, lazy_type: Option<&str>, max_items: Option<u64>) -> Vec<Warning> {
    let mut warnings = Vec::new();
    if let Some(lazy_type) = lazy_type {
        warnings.push(Warning::LazyResult { function: name.to_owned(), result_type: lazy_type.to_owned() });
    }
    if let Some(items) = max_items {
        warnings.push(Warning::IteratorCut { function: name.to_owned(), items });
    }
    warnings
}

/// Warns of what in the machine or the interpreter can distort a run. `busy_cpus` is how many CPUs other
/// programs used during it.
pub fn machine_warnings(environment: &Environment, busy_cpus: f64) -> Vec<Warning> {
    let Some(conditions) = &environment.conditions else { return Vec::new() };
    let mut warnings = Vec::new();
    if busy_cpus > MAX_BUSY_CPUS.max(environment.cpus.unwrap_or(1) as f64 / 4.0) {
        warnings.push(Warning::MachineLoaded { busy_cpus });
    }
    if let Some(governor) = &conditions.governor
        && governor != "performance"
    {
        warnings.push(Warning::CpuGovernor { governor: governor.clone() });
    }
    if conditions.python_debug_build {
        warnings.push(Warning::DebugBuild);
    }
    warnings
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Conditions;

    fn text_of(warnings: &[Warning]) -> String {
        warnings.iter().map(Warning::to_string).collect()
    }

    /// Returns the key words of each warning for six processes, whose times `wall` gives by process and
    /// iteration.
    fn warnings(wall: impl Fn(u32, u32) -> u32) -> Vec<&'static str> {
        let process = |process| Samples {
            wall_ns: (0..5).map(|iteration| wall(process, iteration).into()).collect(),
            ..Samples::default()
        };
        let benchmark = summary(Input::default(), (0..6).map(process).collect());
        let text = text_of(&sample_warnings("f", &benchmark, false));
        ["noisy", "drifted by", "drifted up", "warm-up"]
            .into_iter()
            .filter(|words| text.contains(words))
            .collect()
    }

    #[test]
    fn each_kind_of_distortion_has_its_own_warning() {
        assert_eq!(warnings(|process, iteration| 1_000 + (process + iteration) % 3), [""; 0]);
        assert_eq!(warnings(|process, _| [100, 130, 90, 90, 130, 100][process as usize]), ["noisy"]);
        assert_eq!(warnings(|process, _| 100 + 10 * process), ["noisy", "drifted by"]);
        assert_eq!(warnings(|_, iteration| 100 + 10 * iteration), ["drifted up"]);
        assert_eq!(warnings(|_, iteration| if iteration == 0 { 200 } else { 100 }), ["warm-up"]);
    }

    #[test]
    fn load_a_governor_and_a_debug_build_each_earn_a_warning() {
        let environment = |conditions| Environment { conditions: Some(conditions), ..Environment::default() };
        let unsteady = Conditions {
            governor: Some("powersave".to_owned()),
            python_debug_build: true,
            ..Conditions::default()
        };
        let text = text_of(&machine_warnings(&environment(unsteady), 1.0));
        assert!(["under load", "powersave", "debug build"].iter().all(|words| text.contains(words)));
        assert!(machine_warnings(&environment(Conditions::default()), 0.1).is_empty());
    }
}
