//! Starts a worker process for each function of one benchmark, and times the functions in turns. Each
//! function is a *side* of the comparison.

use perfx_results::analysis::benchmark::machine_warnings;
use perfx_results::error::{Error, Result};
use perfx_results::model::Warning;
use perfx_results::model::run::Run;

use crate::benchmark::background_load::BackgroundLoad;
use crate::benchmark::checkout::Checkout;
use crate::benchmark::subject::Subject;
use crate::benchmark::timing::{self, Side};
use crate::benchmark::worker::{Worker, WorkerError};
use crate::benchmark::{BenchmarkConfig, conditions};
use crate::cli::RecordingOptions;
use crate::commands::benchmark_steps::{self, DeviceRecorder};

/// The function under test, followed by those that it is compared with.
pub struct Sides<'a> {
    config: &'a BenchmarkConfig,
    started: Vec<Side>,
    /// The first process of each side.
    workers: Vec<Worker>,
    /// A warning for each alternative that is not installed.
    skipped: Vec<Warning>,
    background_load: BackgroundLoad,
}

impl<'a> Sides<'a> {
    /// Starts and warms up the function and its `alternatives`. None is called until all have been imported,
    /// and checked against the marks of `repeatable = false`.
    pub fn start(config: &'a BenchmarkConfig, alternatives: &[String]) -> Result<Self> {
        let mut sides = Self {
            config,
            started: Vec::new(),
            workers: Vec::new(),
            skipped: Vec::new(),
            background_load: BackgroundLoad::watch(),
        };
        let mut imported = Vec::new();
        for (index, name) in std::iter::once(&config.subject.name).chain(alternatives).enumerate() {
            let subject = Subject { name: name.clone(), ..config.subject.clone() };
            let is_optional = index > 0 && alternatives.len() > 1;
            match Worker::start(&subject) {
                Ok(worker) => imported.push((Side::new(subject), worker, is_optional)),
                Err(error) => sides.skip(&subject, error, is_optional)?,
            }
        }
        for (mut side, mut worker, is_optional) in imported {
            match side.warm_up_first(&mut worker, config.plan) {
                Ok(()) => sides.add(side, worker),
                Err(error) => sides.skip(&side.subject, error, is_optional)?,
            }
        }
        if !alternatives.is_empty() && sides.started.len() == 1 {
            let reasons: Vec<String> = sides.skipped.iter().map(Warning::to_string).collect();
            return Err(Error::refusal(
                format!("nothing is left to compare with: {}", reasons.join("; ")),
                "install one of them",
            ));
        }
        Ok(sides)
    }

    fn add(&mut self, side: Side, worker: Worker) {
        self.started.push(side);
        self.workers.push(worker);
    }

    /// Turns the error into a warning if the function is optional and merely not installed.
    fn skip(&mut self, subject: &Subject, error: WorkerError, is_optional: bool) -> Result<()> {
        if !(is_optional && error.is_missing) {
            return Err(error.error);
        }
        self.skipped
            .push(Warning::AlternativeSkipped { function: subject.dotted(), cause: error.error.cause });
        Ok(())
    }

    /// Adds the same function, as the checkout of `revision` has it.
    pub fn add_revision(&mut self, checkout: &Checkout, revision: &str) -> Result<()> {
        let mut side = Side::new(checkout.subject(&self.started[0].subject, &mut self.workers[0])?);
        let mut worker =
            side.start(self.config.plan).map_err(|WorkerError { mut error, is_missing, .. }| {
                if is_missing {
                    "compare with a revision that has it; a new function has nothing to be compared with"
                        .clone_into(&mut error.fix);
                }
                error.within(&format!("at {revision}"))
            })?;
        checkout.check(&mut worker)?;
        self.add(side, worker);
        Ok(())
    }

    /// Times all sides, and then traces the first. The run has a function for each side, in order.
    pub fn measure(mut self, options: &RecordingOptions) -> Result<Run> {
        let mut run = Run::new(conditions::environment(&self.started[0].loaded));
        run.warnings.extend(self.skipped);
        let recorder = DeviceRecorder::start(options, self.config);
        let mut workers = timing::measure(&mut self.started, self.workers, self.config.plan)?;
        let device_warnings = recorder.finish(&mut run);
        run.warnings.append(device_warnings);

        let batch = self.started[0].batch.clone();
        let traced = benchmark_steps::trace_batches(&mut workers[0], &batch, options, self.config)?;
        // The workers are ended and reaped first, or their CPU time would count as background load.
        drop(workers);
        run.warnings.extend(machine_warnings(&run.environment, self.background_load.busy_cpus()));

        let took_turns = self.started.len() > 1;
        for side in self.started {
            benchmark_steps::add_side(&mut run, side, self.config, took_turns);
        }
        benchmark_steps::add_telemetry(&mut run.functions[0], traced, batch.calls);
        Ok(run)
    }
}
