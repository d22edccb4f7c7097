//! Turns what was measured of a side into a function of the result, with its warnings.

use perfx_results::analysis::{benchmark, statistics};
use perfx_results::model::benchmark::Input;
use perfx_results::model::run::{TIMER, TimedFunction};
use perfx_results::model::work::Work;
use perfx_results::model::{Keyed, Measured, Warning};

use super::schedule::Schedule;
use super::side::Side;
use super::subject::Subject;
use super::work;
use super::worker::{Batch, FirstCall, LoadedFunction, Renewal};

pub const SINGLE_CALL: &str = "the benchmark allows only one call in a process";
const NOT_TIMED: &str = "--metric work counts instructions, and times nothing";

/// Describes a function that has been called. The caller fills in what was measured.
pub fn describe_function(subject: &Subject, loaded: &LoadedFunction, kind: &str) -> TimedFunction {
    TimedFunction {
        name: subject.dotted(),
        file: loaded.file.clone(),
        line: loaded.line,
        code_digest: loaded.digest.clone(),
        kind: kind.to_owned(),
        engine: TIMER.to_owned(),
        coverage: 1.0,
        ..TimedFunction::default()
    }
}

pub fn function(side: &Side, schedule: &Schedule) -> TimedFunction {
    let described = describe_function(&side.subject, &side.loaded, &side.first.kind);
    if side.work.is_empty() {
        with_times(described, side, schedule)
    } else {
        with_work(described, side, schedule)
    }
}

fn input(side: &Side, schedule: &Schedule) -> Input {
    Input {
        setup: side.subject.setup.clone(),
        args: side.subject.args.clone(),
        kwargs: side.subject.kwargs.clone(),
        size: side.first.size,
        cold: Some(side.is_cold()),
        max_items: side.batch.max_items,
        lazy_type: side.first.lazy_type.clone(),
        is_peak_memory: side.subject.is_peak_memory(),
        fresh_args: side.batch.is_fresh,
        warmup: schedule.warmup() as u64,
        loop_ns: side.loop_ns,
    }
}

fn with_times(described: TimedFunction, side: &Side, schedule: &Schedule) -> TimedFunction {
    let mut samples = side.samples.clone();
    let has_children = samples.iter().flat_map(|process| &process.child_cpu_ns).any(|&time| time > 0.0);
    for process in &mut samples {
        if !schedule.plan.measures_cpu {
            process.cpu_ns.clear();
        }
        if !schedule.plan.measures_cpu || !has_children {
            process.child_cpu_ns.clear();
        }
    }
    let summary = benchmark::summary(input(side, schedule), samples);
    let mut metrics = benchmark::metrics(&summary.samples);
    if side.loaded.is_single_call {
        for key in ["peak_memory_bytes", "peak_rss_bytes"] {
            metrics.insert(key.into(), Measured::unavailable(SINGLE_CALL));
        }
    }
    TimedFunction {
        calls: summary.iterations * side.batch.calls,
        metrics,
        benchmark: Some(summary),
        ..described
    }
}

fn with_work(described: TimedFunction, side: &Side, schedule: &Schedule) -> TimedFunction {
    let first: Vec<f64> = side.work.iter().map(|(work, _)| work.instructions as f64).collect();
    let second: Vec<f64> =
        side.work.iter().filter_map(|(_, work)| Some(work.as_ref()?.instructions as f64)).collect();
    let mut metrics = Keyed(vec![("wall_ns".into(), Measured::unavailable(NOT_TIMED))]);
    for (key, counts) in [("work", first), (if side.is_cold() { "warm_work" } else { "cold_work" }, second)] {
        if let Some(counts) = statistics::distribution(&counts) {
            metrics.insert(key.into(), Measured::Value(counts));
        }
    }
    TimedFunction {
        calls: side.work.len() as u64,
        metrics,
        work: side.work.first().map(|(work, _)| Work { input: Some(input(side, schedule)), ..work.clone() }),
        ..described
    }
}

/// Returns the warnings about a side, whose result is `function`. `took_turns` says that it ran in turns with
/// another. Noise and drift over the run then affect both alike, and get no warning.
pub fn warnings(side: &Side, function: &TimedFunction, took_turns: bool) -> Vec<Warning> {
    let mut warnings = untimed_work_warnings(&function.name, &side.first, &side.batch);
    if let Some(summary) = &function.benchmark {
        warnings.extend(benchmark::sample_warnings(&function.name, summary, took_turns));
    }
    if let Some(work) = &function.work {
        warnings.extend(work::warning(&function.name, work));
    }
    warnings
}

/// Warns of the ways in which the calls of `batch` do less than the function's real work.
pub fn untimed_work_warnings(name: &str, first: &FirstCall, batch: &Batch) -> Vec<Warning> {
    let mut warnings = Vec::new();
    if first.renewal == Renewal::Impossible || first.renewal == Renewal::Possible && !batch.is_fresh {
        warnings.push(Warning::ArgumentsChanged { function: name.to_owned() });
    }
    warnings.extend(benchmark::unfinished_work_warnings(name, first.lazy_type.as_deref(), batch.max_items));
    warnings
}
