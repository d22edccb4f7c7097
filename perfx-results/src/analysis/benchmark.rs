//! Sums up a benchmark's samples, and says what may have spoilt them.

use super::statistics::{self, distribution, mean, median, quantile};
use crate::model::run::{Benchmark, Figures, Input, Outlier, Samples};
use crate::model::{Environment, Keyed, Measured};
use crate::text::{duration, percent};

/// Tukey's fences, in widths of the middle half.
const FENCE: f64 = 1.5;
/// Of the mean, on either side.
const NOISY: f64 = 0.05;
const DRIFTING: f64 = 0.1;
const COLD: f64 = 0.2;
const LOOP_SHARE: f64 = 0.25;
const LOADED_CPUS: f64 = 0.5;

pub const SWITCHED_OFF: &str = "it is switched off in pyproject.toml";
const NO_CUDA: &str = "the function does not use PyTorch on a GPU, or `gpu` is false";

fn all(samples: &[Samples], figure: impl Fn(&Samples) -> &[f64]) -> Vec<f64> {
    samples.iter().flat_map(|process| figure(process).iter().copied()).collect()
}

pub fn metrics(samples: &[Samples]) -> Figures {
    let figures = [
        ("wall_ns", all(samples, |process| &process.wall_ns)),
        ("cpu_ns", all(samples, |process| &process.cpu_ns)),
        ("peak_memory_bytes", all(samples, |process| process.peak_memory_bytes.as_slice())),
        ("peak_rss_bytes", all(samples, |process| process.peak_rss_bytes.as_slice())),
    ];
    let of_gpu = [
        ("gpu_time_ns", all(samples, |process| &process.gpu_time_ns)),
        ("peak_gpu_memory_bytes", all(samples, |process| process.peak_gpu_memory_bytes.as_slice())),
    ];
    let measured = |why_not| {
        move |(key, values): (&'static str, Vec<f64>)| {
            (key.into(), Measured::or_because(distribution(&values), why_not))
        }
    };
    Keyed(
        figures
            .into_iter()
            .map(measured(SWITCHED_OFF))
            .chain(of_gpu.into_iter().map(measured(NO_CUDA)))
            .collect(),
    )
}

pub fn summary(input: Input, samples: Vec<Samples>) -> Benchmark {
    let wall = all(&samples, |process| &process.wall_ns);
    let [lower, upper] = [0.25, 0.75].map(|share| quantile(&wall, share));
    let usual = lower - FENCE * (upper - lower)..=upper + FENCE * (upper - lower);
    let each = samples.iter().enumerate().flat_map(|(process, samples)| {
        samples.wall_ns.iter().enumerate().map(move |(iteration, &wall_ns)| Outlier {
            process,
            iteration,
            wall_ns,
        })
    });
    // One process's iterations share its layout in memory and its moment, so they count as one.
    let means: Vec<f64> = samples.iter().map(|process| mean(&process.wall_ns)).collect();
    Benchmark {
        input,
        iterations: wall.len() as u64,
        interval_ns: statistics::of_mean(&means).bounds.unwrap_or_default().map(|bound| bound.max(0.0)),
        calls_per_second: 1e9 / mean(&wall).max(1e-3),
        outliers: each.filter(|one| !usual.contains(&one.wall_ns)).collect(),
        samples,
    }
}

/// What the samples themselves show. Noise and drift do not matter to sides that `took_turns`.
pub fn spoilers(name: &str, benchmark: &Benchmark, took_turns: bool) -> Vec<String> {
    let (samples, [low, high]) = (&benchmark.samples, benchmark.interval_ns);
    let wall = all(samples, |process| &process.wall_ns);
    let noise = (high - low) / 2.0 / mean(&wall);
    let ends = |values: &[f64]| {
        let third = values.len().div_ceil(3);
        median(&values[values.len() - third..]) / median(&values[..third]) - 1.0
    };
    let long_enough = samples.iter().filter(|process| process.wall_ns.len() >= 2);
    // The least of the processes: a machine does not change in step with each of them.
    let within = |change: &dyn Fn(&[f64]) -> f64| {
        quantile(&long_enough.clone().map(|process| change(&process.wall_ns)).collect::<Vec<_>>(), 0.25)
    };
    let (coldness, growth) = (within(&|wall| wall[0] / wall[wall.len() - 1] - 1.0), within(&ends));
    let (drift, loop_share) = (ends(&wall), benchmark.input.loop_ns / median(&wall));
    let found = [
        (noise > NOISY && !took_turns).then(|| {
            format!("{name} is noisy: its mean is known only to within {}. Raise --processes and --iterations, or compare with --vs or --against, which cancel most noise", percent(noise))
        }),
        (drift.abs() > DRIFTING && wall.len() >= 9 && !took_turns).then(|| {
            format!("the time of {name} drifted by {} from the start of the run to its end. Run it again on a quieter machine", percent(drift.abs()))
        }),
        (growth > DRIFTING).then(|| {
            format!("the time of {name} drifted up by {} within each process. It may keep state, or add to its input: try --fresh-args", percent(growth))
        }),
        (coldness > COLD).then(|| {
            format!("too little warm-up: in each process, the first iteration of {name} took {} longer than the last. Raise --warmup", percent(coldness))
        }),
        (loop_share > LOOP_SHARE).then(|| {
            format!("the timing loop takes {} of each call of {name}, and is not subtracted", duration(benchmark.input.loop_ns))
        }),
    ];
    found.into_iter().flatten().collect()
}

/// `busy_cpus` is what other programs used during the run.
pub fn machine_spoilers(environment: &Environment, busy_cpus: f64) -> Vec<String> {
    let Some(conditions) = &environment.conditions else { return Vec::new() };
    let governor = conditions.governor.as_ref().filter(|governor| *governor != "performance");
    let found = [
        (busy_cpus > LOADED_CPUS.max(environment.cpus.unwrap_or(1) as f64 / 4.0))
            .then(|| format!("the machine is under load: other programs kept {busy_cpus:.1} CPUs busy. Stop them, if you can")),
        governor.map(|governor| format!("the CPU governor is {governor}, so the clock speed can change during a run. Set it to performance")),
        conditions.python_debug_build.then(|| "this Python is a debug build, whose times say little about a release build's. Give another with --python".to_owned()),
    ];
    found.into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Conditions;

    /// The first few words of each warning, for six processes.
    fn warnings(wall: impl Fn(u32, u32) -> u32) -> Vec<&'static str> {
        let process = |process| Samples {
            wall_ns: (0..5).map(|iteration| wall(process, iteration).into()).collect(),
            ..Samples::default()
        };
        let said = spoilers("f", &summary(Input::default(), (0..6).map(process).collect()), false).concat();
        ["noisy", "drifted by", "drifted up", "warm-up"]
            .into_iter()
            .filter(|words| said.contains(words))
            .collect()
    }

    #[test]
    fn each_way_to_spoil_a_run_has_its_own_warning() {
        assert_eq!(warnings(|process, iteration| 1_000 + (process + iteration) % 3), [""; 0]);
        assert_eq!(warnings(|process, _| [100, 130, 90, 90, 130, 100][process as usize]), ["noisy"]);
        assert_eq!(warnings(|process, _| 100 + 10 * process), ["noisy", "drifted by"]);
        assert_eq!(warnings(|_, iteration| 100 + 10 * iteration), ["drifted up"]);
        assert_eq!(warnings(|_, iteration| if iteration == 0 { 200 } else { 100 }), ["warm-up"]);
    }

    #[test]
    fn the_machine_can_spoil_it_too() {
        let conditions = Conditions {
            governor: Some("powersave".to_owned()),
            python_debug_build: true,
            ..Conditions::default()
        };
        let said =
            machine_spoilers(&Environment { conditions: Some(conditions), ..Environment::default() }, 1.0)
                .concat();
        assert!(["under load", "powersave", "debug build"].iter().all(|words| said.contains(words)));
        assert!(
            machine_spoilers(
                &Environment { conditions: Some(Conditions::default()), ..Environment::default() },
                0.1
            )
            .is_empty()
        );
    }
}
