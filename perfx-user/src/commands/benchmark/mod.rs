//! `perfx benchmark` times functions and suites in fresh processes, and can compare them with other functions or
//! with a git revision. `perfx baseline` is here too, because it may run a benchmark.

mod baseline;
mod reasons;
mod selection;
mod session;
mod targets;
mod unmeasured;

use std::process::ExitCode;

use perfx_results::error::{Error, Result};
use perfx_results::model::Report;
use perfx_results::model::unmeasured::Status;
use perfx_results::report::{Contents, ReportFormat};

pub use self::baseline::baseline;
use self::selection::Selection;
use self::session::Session;
use self::targets::Targets;
use super::benchmark_steps;
use super::delivery::{self, Delivery};
use crate::benchmark::revisions::Revisions;
use crate::benchmark::subject::find_python;
use crate::cli::BenchmarkOptions;
use crate::devices;

pub fn run(options: &BenchmarkOptions) -> Result<ExitCode> {
    let is_comparison = options.against.is_some() || !options.vs.is_empty();
    let contents = if is_comparison { Contents::Verdicts } else { Contents::Figures };
    let delivery =
        Delivery::for_function(&options.output, ReportFormat::Console, contents, &options.timing.code())?;
    let mut targets = Targets::new(options)?;
    let file = crate::config::nearest()?;
    let mut selection = Selection::new(options, &file);
    let config = selection.config(options.timing.subject(&options.targets[0]));
    benchmark_steps::prepare_for_workers();
    devices::require(&options.recording.devices.plugins, config.device_settings)?;

    let python = find_python(options.timing.subject.python.as_deref());
    let mut revisions = Revisions::prepare(&python, options.against.as_deref(), options.build.as_deref())?;
    targets.resolve(options, &revisions.current)?;
    if !targets.paths.is_empty() {
        selection.add_suite(&targets.paths, &mut revisions)?;
    }
    for function in &targets.functions {
        selection.add_function(function, &mut revisions)?;
    }

    let session = Session {
        config: &config,
        recording: &options.recording,
        baseline: revisions.baseline.as_mut(),
        is_one_function: targets.is_one_function(),
    };
    let mut result = session.run(selection.measurements)?;
    result.run.unmeasured.extend(selection.unmeasured);
    revisions.describe(&mut result.run);

    let has_nothing =
        if is_comparison { result.comparisons.is_empty() } else { result.run.functions.is_empty() };
    let report =
        if is_comparison { delivery::comparison_report(result) } else { Report::Benchmark(result.run) };
    benchmark_steps::save(&report, &options.recording);
    let code = delivery.deliver_verdicts(&report, options.gate.fail_on_inconclusive)?;
    // A job must not pass only because nothing ran.
    if has_nothing && report.unmeasured(Status::Failed).is_empty() {
        return Err(Error::refusal(
            if is_comparison { "no benchmark ran on both sides" } else { "every benchmark was skipped" },
            "the report says why for each one",
        ));
    }
    Ok(code)
}
