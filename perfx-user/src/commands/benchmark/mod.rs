//! `perfx benchmark` times a function in fresh processes, and can compare it with other functions or with a
//! git revision. `perfx baseline` is here too, because it may run a benchmark.

mod baseline;
mod sides;

use std::process::ExitCode;

use perfx_results::analysis::regression::Ratio;
use perfx_results::error::Result;
use perfx_results::model::comparison::{Comparison, Thresholds};
use perfx_results::model::run::TimedFunction;
use perfx_results::model::{ComparisonRun, Report};
use perfx_results::report::{Contents, ReportFormat};

pub use self::baseline::baseline;
use self::sides::Sides;
use super::benchmark_steps;
use super::delivery::{self, Delivery};
use crate::benchmark::checkout::Checkout;
use crate::cli::BenchmarkOptions;
use crate::devices;

pub fn run(options: &BenchmarkOptions) -> Result<ExitCode> {
    let revision = options.against.as_deref();
    let is_comparison = revision.is_some() || !options.vs.is_empty();
    let contents = if is_comparison { Contents::Verdicts } else { Contents::Figures };
    let timing = &options.timing;
    let delivery = Delivery::for_function(
        &options.output,
        ReportFormat::Console,
        contents,
        &timing.subject,
        &timing.args,
    )?;
    let config = timing.config(options.gate.settings().or(options.recording.devices.settings()))?;
    benchmark_steps::prepare_for_workers();
    devices::require(&options.recording.devices.plugins, config.device_settings)?;

    let checkout = revision.map(Checkout::new).transpose()?;
    let mut sides = Sides::start(&config, &options.vs)?;
    if let (Some(checkout), Some(revision)) = (&checkout, revision) {
        sides.add_revision(checkout, revision)?;
    }
    let mut run = sides.measure(&options.recording)?;
    if let Some(checkout) = &checkout {
        let other = &mut run.functions[1];
        other.revision = Some(checkout.commit.clone());
        other.file = checkout.original(&other.file);
    }

    let report = if is_comparison {
        let mut comparisons = Vec::new();
        for other in &run.functions[1..] {
            comparisons.extend(judge(&run.functions[0], other, revision, config.thresholds));
        }
        delivery::comparison_report(ComparisonRun { run, comparisons })
    } else {
        Report::Benchmark(run)
    };
    benchmark_steps::save(&report, &options.recording);
    delivery.deliver_verdicts(&report, options.gate.fail_on_inconclusive)
}

/// Compares `own`, the function under test, with `other`, which serves as the baseline. `other` is either an
/// alternative from `--vs`, or the same function at `revision`.
fn judge(
    own: &TimedFunction,
    other: &TimedFunction,
    revision: Option<&str>,
    thresholds: Thresholds,
) -> Vec<Comparison> {
    let ratio = |metric: &str| match metric {
        "wall_ns" => {
            Some(Ratio::paired(&other.benchmark.as_ref()?.samples, &own.benchmark.as_ref()?.samples))
        }
        // The wait for the GPU is not judged, because the benchmark does that waiting itself, once for a
        // whole batch of calls.
        "gpu_sync_ns" => None,
        // Two implementations may well trade memory for time, so memory is judged only against a revision.
        _ if metric.ends_with("_bytes") && revision.is_none() => None,
        _ => Some(Ratio::of_metric(metric, other.metrics.value(metric)?, own.metrics.value(metric)?)),
    };
    let against = revision.unwrap_or(&other.name);
    let mut rows = Vec::new();
    for (metric, threshold) in thresholds.by_metric() {
        if let Some(ratio) = ratio(metric) {
            rows.push(Comparison {
                against: Some(against.to_owned()),
                ..ratio.judge(&own.name, metric, threshold)
            });
        }
    }
    rows
}
