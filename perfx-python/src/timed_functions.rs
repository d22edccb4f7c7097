//! Makes the results of `perfx.benchmark` and `perfx.complexity` from the times that Python has measured.

use perfx_results::analysis::{benchmark, growth, statistics};
use perfx_results::model::benchmark::{Input, Samples};
use perfx_results::model::complexity::Point;
use perfx_results::model::run::{Run, TIMER, TimedFunction};
use perfx_results::model::{Keyed, Measured, Report, Warning};
use pyo3::prelude::*;
use serde::Deserialize;

use crate::reports::{environment, from_json, to_json};

const NEEDS_COMMAND: &str = "it needs more calls, which only the perfx command makes";

/// The function that was called, as `_subject.py` describes it.
#[derive(Deserialize)]
struct Subject {
    name: String,
    file: String,
    line: u32,
    digest: Option<String>,
    kind: String,
    input: Input,
    /// Whether the calls share an argument that they change.
    has_stale_arguments: bool,
}

impl Subject {
    fn function(&self, calls: u64) -> TimedFunction {
        TimedFunction {
            name: self.name.clone(),
            file: self.file.clone(),
            line: self.line,
            code_digest: self.digest.clone(),
            kind: self.kind.clone(),
            engine: TIMER.to_owned(),
            calls,
            coverage: 1.0,
            ..TimedFunction::default()
        }
    }

    /// Starts a run, with a warning for each way in which the calls did less than the function's real work.
    fn run(&self) -> Run {
        let mut run = Run::new(environment());
        if self.has_stale_arguments {
            run.warnings.push(&Warning::ArgumentsNotCopied { function: self.name.clone() });
        }
        run.warnings.extend(benchmark::unfinished_work_warnings(
            &self.name,
            self.input.lazy_type.as_deref(),
            self.input.max_items,
        ));
        run
    }
}

/// Returns the JSON of a benchmark that ran in this process.
#[pyfunction]
pub fn benchmark_report(subject: &str, samples: &str) -> PyResult<String> {
    let subject: Subject = from_json(subject)?;
    let samples: Samples = from_json(samples)?;
    let summary = benchmark::summary(subject.input.clone(), vec![samples]);
    let mut metrics = benchmark::metrics(&summary.samples);
    for key in ["peak_memory_bytes", "peak_rss_bytes", "gpu_time_ns", "peak_gpu_memory_bytes"] {
        metrics.insert(key.into(), Measured::unavailable(NEEDS_COMMAND));
    }
    let mut run = subject.run();
    // The other warnings compare processes.
    let holds_for_one_process = |warning: &Warning| {
        matches!(
            warning,
            Warning::SlowFirstCall { .. } | Warning::DriftDuringRun { .. } | Warning::TimingLoopCost { .. }
        )
    };
    let warnings = benchmark::sample_warnings(&subject.name, &summary, false);
    run.warnings.extend(warnings.into_iter().filter(holds_for_one_process));
    let described = subject.function(summary.iterations);
    run.functions.push(TimedFunction { metrics, benchmark: Some(summary), ..described });
    to_json(&Report::Benchmark(run))
}

/// The times of a function at several sizes.
#[derive(Deserialize)]
struct Rounds {
    workload: String,
    /// Each n in rising order, with the size of its input.
    sizes: Vec<(u64, Option<i64>)>,
    /// The time of one call at each size, in each round.
    times_ns: Vec<Vec<f64>>,
    calls: u64,
}

/// Returns the JSON of a complexity estimate that was measured in this process.
#[pyfunction]
pub fn complexity_report(subject: &str, rounds: &str) -> PyResult<String> {
    let subject: Subject = from_json(subject)?;
    let rounds: Rounds = from_json(rounds)?;
    let timed = rounds.sizes.iter().zip(growth::typical_times(&rounds.times_ns));
    let points: Vec<Point> = timed
        .map(|(&(n, size), time_ns)| Point { n, size, time_ns, peak_memory_bytes: None, calls: None })
        .collect();
    let at_largest = statistics::distribution(&growth::times_of_size(&rounds.times_ns, points.len() - 1));

    let mut run = subject.run();
    run.warnings.extend(growth::size_warning(&points));
    let mut complexity = growth::estimate(points, Vec::new(), &rounds.workload, subject.input.fresh_args);
    complexity.memory = Measured::unavailable(NEEDS_COMMAND);
    run.functions.push(TimedFunction {
        metrics: Keyed(vec![("wall_ns".into(), Measured::or_because(at_largest, "no round was timed"))]),
        complexity: Some(complexity),
        ..subject.function(rounds.calls)
    });
    to_json(&Report::Complexity(run))
}
