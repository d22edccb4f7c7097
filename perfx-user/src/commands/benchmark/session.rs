//! Measures the benchmarks of one run, judges them, and puts the result together.

use std::collections::HashSet;

use perfx_results::analysis::benchmark::machine_warnings;
use perfx_results::analysis::benchmark_comparison::{self, Design};
use perfx_results::error::{Error, ErrorKind, Result};
use perfx_results::model::comparison::Comparison;
use perfx_results::model::run::Run;
use perfx_results::model::{ComparisonRun, Warning};

use super::reasons::{self, Regression};
use super::unmeasured;
use crate::benchmark::background_load::BackgroundLoad;
use crate::benchmark::measurement::Measurement;
use crate::benchmark::revisions::Baseline;
use crate::benchmark::rounds::Rounds;
use crate::benchmark::subject::Subject;
use crate::benchmark::turns::SideError;
use crate::benchmark::worker::FailureKind;
use crate::benchmark::{BenchmarkConfig, Metric, conditions, side_result};
use crate::cli::RecordingOptions;
use crate::commands::benchmark_steps::{self, DeviceRecorder};

pub struct Session<'a> {
    /// The configuration of the one function, or the general one for a suite.
    pub config: &'a BenchmarkConfig,
    pub recording: &'a RecordingOptions,
    pub baseline: Option<&'a mut Baseline>,
    /// Whether the user has named one function. Its failure ends the run, and it gets a pass under the tracer.
    pub is_one_function: bool,
}

impl Session<'_> {
    fn design(&self) -> Design {
        if self.baseline.is_some() { Design::Revisions } else { Design::Alternatives }
    }

    /// The result has each function under test, followed by those that it was compared with.
    pub fn run(mut self, mut all: Vec<Measurement>) -> Result<ComparisonRun> {
        let comparisons = all.iter().map(|measurement| measurement.sides.len() - 1).sum();
        let background_load = BackgroundLoad::watch();
        let mut run = Run::new(perfx_host::machine::environment("unknown".to_owned()));
        let recorder = DeviceRecorder::start(self.recording, self.config);

        let is_one_function = self.is_one_function;
        let tolerates = |subject: &Subject, failure: &SideError| {
            if is_one_function {
                // One of several alternatives need not be installed.
                return failure.side > 0
                    && comparisons > 1
                    && failure.error.kind == FailureKind::MissingModule;
            }
            // A mistake in what the user has typed is no failure of a benchmark.
            failure.side > 0 || subject.suite.is_some() || failure.error.error.kind == ErrorKind::Failure
        };
        let design = self.design();
        let mut workers =
            Rounds { design, comparisons, baseline: self.baseline.as_deref_mut(), tolerates: &tolerates }
                .run(&mut all)?;
        let device_warnings = recorder.finish(&mut run);
        run.warnings.append(device_warnings);

        let mut traced = None;
        if is_one_function && self.config.plan.metric == Metric::Time {
            let batch = &all[0].sides[0].batch;
            traced =
                Some(benchmark_steps::trace_batches(&mut workers[0], batch, self.recording, self.config)?);
        }
        // The workers are ended and reaped first, or their CPU time would count as background load.
        drop(workers);
        if let Some(side) = all.iter().find_map(|measurement| measurement.sides.first()) {
            run.environment = conditions::environment(&side.loaded);
        }
        if self.config.plan.metric == Metric::Time {
            run.warnings.extend(machine_warnings(&run.environment, background_load.busy_cpus()));
        }

        for measurement in &mut all {
            self.add_failures(&mut run, measurement)?;
        }
        let mut result = ComparisonRun { run, comparisons: Vec::new() };
        let mut regressions = Vec::new();
        for measurement in all.iter().filter(|measurement| !measurement.sides.is_empty()) {
            regressions.extend(self.add_measurement(&mut result, measurement, comparisons));
        }
        if let Some(traced) = traced {
            benchmark_steps::add_telemetry(&mut result.run.functions[0], traced, &all[0].sides[0].batch);
        }
        // `--vs` may name the function itself.
        result.run.warnings.remove_repetitions();
        reasons::explain_all(&mut result, regressions, self.baseline.as_deref());
        Ok(result)
    }

    fn add_failures(&self, run: &mut Run, measurement: &mut Measurement) -> Result<()> {
        let mut skipped = Vec::new();
        for failed in measurement.failed.drain(..) {
            let function = failed.subject.dotted();
            match &self.baseline {
                _ if failed.is_under_test => {
                    run.unmeasured.push(unmeasured::in_working_tree(function, failed.error));
                }
                // The row of a benchmark that fails in the working tree says all that matters.
                Some(_) if measurement.sides.is_empty() => {}
                Some(baseline) => {
                    run.unmeasured.push(unmeasured::at_revision(
                        &failed.subject,
                        failed.error,
                        &baseline.name,
                    ));
                }
                None => {
                    skipped.push(Warning::AlternativeSkipped { function, cause: failed.error.error.cause });
                }
            }
        }
        if !skipped.is_empty() && measurement.sides.len() == 1 {
            let reasons: Vec<String> = skipped.iter().map(Warning::to_string).collect();
            return Err(Error::refusal(
                format!("nothing is left to compare with: {}", reasons.join("; ")),
                "install one of them",
            ));
        }
        run.warnings.extend(skipped);
        Ok(())
    }

    /// Adds the sides of a benchmark and its verdicts to the result. Returns its worst regression in speed.
    fn add_measurement<'a>(
        &self,
        result: &mut ComparisonRun,
        measurement: &'a Measurement,
        comparisons: usize,
    ) -> Option<Regression<'a>> {
        let schedule = measurement.schedule();
        let rules = measurement.rules(self.design(), comparisons);
        let first = result.run.functions.len();
        let mut regressions = Vec::new();
        let mut warned = HashSet::new();
        for (index, side) in measurement.sides.iter().enumerate() {
            let mut function = side_result::function(side, &schedule);
            let mut warnings = side_result::warnings(side, &function, schedule.is_compared);
            // Two revisions have the same name, so each kind of warning is given for only one of them.
            if self.baseline.is_some() {
                warnings.retain(|warning| warned.insert(warning.code()));
            }
            result.run.warnings.extend(warnings);
            if index > 0 {
                let current = &result.run.functions[first];
                let mut against = function.name.clone();
                if let Some(baseline) = &self.baseline {
                    against.clone_from(&baseline.name);
                    function.name.clone_from(&current.name);
                    function.revision = Some(baseline.commit.clone());
                    function.file = baseline.original(&function.file);
                }
                for row in benchmark_comparison::judge(&function, current, rules) {
                    let row_index = result.comparisons.len();
                    regressions.extend(Regression::of(&row, row_index, side, &measurement.sides[0]));
                    result.comparisons.push(Comparison { against: Some(against.clone()), ..row });
                }
            }
            result.run.functions.push(function);
        }
        regressions.into_iter().max_by(|one, other| one.ratio.total_cmp(&other.ratio))
    }
}
