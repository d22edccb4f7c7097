//! Runs benchmarks in rounds, until each has had enough.
//!
//! In a round, every unfinished benchmark gets a fresh process for each of its sides. A suite's benchmarks of one
//! harness share those processes, since starting a test runner takes far longer than a benchmark's turn.

use std::time::Instant;

use perfx_results::analysis::benchmark_comparison::Design;
use perfx_results::error::Result;

use super::measurement::Measurement;
use super::progress::Progress;
use super::revisions::Baseline;
use super::subject::Subject;
use super::turns::{SideError, SideResult};
use super::worker::{Worker, WorkerResult};
use crate::sys::signals::is_interrupted;

pub struct Rounds<'a> {
    pub design: Design,
    /// The number of comparisons in the whole run.
    pub comparisons: usize,
    /// The revision of `--against`, which checks that the two sides run different files.
    pub baseline: Option<&'a mut Baseline>,
    /// Says whether the run goes on without a side that has failed.
    pub tolerates: &'a dyn Fn(&Subject, &SideError) -> bool,
}

/// Starts a process for `subject`. For a suite, it will run the benchmarks with these `names` in order.
pub fn start_worker(subject: &Subject, names: &[&str]) -> WorkerResult<Worker> {
    match &subject.suite {
        Some(suite) => Worker::start_suite(subject, suite, names),
        None => Worker::start(subject),
    }
}

/// Returns whether two benchmarks can run in the same processes.
fn can_share_workers(one: &Measurement, other: &Measurement) -> bool {
    let harness = |measurement: &Measurement| {
        let suite = measurement.sides[0].subject.suite.as_ref().filter(|suite| !suite.is_peak_memory)?;
        Some((suite.harness.clone(), measurement.sides.len()))
    };
    harness(one).is_some() && harness(one) == harness(other)
}

/// Divides the unfinished benchmarks into groups that share their processes. Each group has their indexes.
fn groups(all: &[Measurement]) -> Vec<Vec<usize>> {
    let mut groups: Vec<Vec<usize>> = Vec::new();
    for (index, measurement) in all.iter().enumerate().filter(|(_, measurement)| !measurement.is_finished()) {
        match groups.iter_mut().find(|group| can_share_workers(&all[group[0]], measurement)) {
            Some(group) => group.push(index),
            None => groups.push(vec![index]),
        }
    }
    groups
}

/// Starts a worker for each side of a group. None of them calls anything yet.
fn start_workers(all: &[Measurement], group: &[usize]) -> SideResult<Vec<Worker>> {
    let names: Vec<&str> = group.iter().map(|&index| all[index].sides[0].subject.name.as_str()).collect();
    let mut workers = Vec::new();
    for (index, side) in all[group[0]].sides.iter().enumerate() {
        workers.push(start_worker(&side.subject, &names).map_err(|error| SideError::new(index, error))?);
    }
    Ok(workers)
}

/// Does a step in every worker, even after it has failed in one, so that all stay at the same benchmark.
fn in_every_worker(
    workers: &mut [Worker],
    mut step: impl FnMut(usize, &mut Worker) -> WorkerResult<()>,
) -> SideResult<()> {
    let mut outcome = Ok(());
    for (side, worker) in workers.iter_mut().enumerate() {
        outcome = outcome.and(step(side, worker).map_err(|error| SideError::new(side, error)));
    }
    outcome
}

/// Runs one round of one benchmark, between its setup and its teardown. Returns whether the round counts.
fn run_round(measurement: &mut Measurement, workers: &mut [Worker]) -> SideResult<bool> {
    if measurement.sides[0].subject.suite.is_none() {
        return measurement.run_round(workers);
    }
    let opened = in_every_worker(workers, |side, worker| worker.open(&measurement.sides[side].subject));
    let counts = opened.and_then(|()| measurement.run_round(workers));
    let closed = in_every_worker(workers, |_, worker| worker.close());
    let counts = counts?;
    // A test may fail its assertions only because a round that does not count has changed its input.
    if counts { closed.map(|()| true) } else { Ok(false) }
}

impl Rounds<'_> {
    /// Measures all the benchmarks. Returns the workers of the last round, which are still running.
    pub fn run(&mut self, all: &mut [Measurement]) -> Result<Vec<Worker>> {
        let mut progress = Progress::new(all.len());
        let mut workers = Vec::new();
        while all.iter().any(|measurement| !measurement.is_finished()) {
            for group in groups(all) {
                workers.clear();
                for (done, &index) in group.iter().enumerate() {
                    progress.show(all, index);
                    let start = Instant::now();
                    if workers.is_empty() || workers.iter().any(Worker::is_stopped) {
                        workers.clear();
                        match start_workers(all, &group[done..]) {
                            Ok(started) => workers = started,
                            Err(failure) => {
                                self.on_failure(&mut all[index], failure)?;
                                continue;
                            }
                        }
                    }
                    self.take_round(&mut all[index], &mut workers, start)?;
                }
            }
        }
        Ok(workers)
    }

    fn take_round(
        &mut self,
        measurement: &mut Measurement,
        workers: &mut [Worker],
        start: Instant,
    ) -> Result<()> {
        match run_round(measurement, workers) {
            Ok(true) => {
                if let (0, Some(baseline), [current, other]) =
                    (measurement.rounds, &mut self.baseline, workers)
                {
                    let checked = baseline.check(&current.module_files()?, &other.module_files()?);
                    checked.map_err(|error| error.within(&measurement.sides[0].subject.dotted()))?;
                }
                measurement.end_round(start.elapsed(), self.design, self.comparisons);
                Ok(())
            }
            Ok(false) => Ok(()),
            Err(_) if !is_interrupted() && measurement.share_arguments() => Ok(()),
            Err(failure) => self.on_failure(measurement, failure),
        }
    }

    fn on_failure(&self, measurement: &mut Measurement, failure: SideError) -> Result<()> {
        if !is_interrupted() && (self.tolerates)(&measurement.sides[failure.side].subject, &failure) {
            measurement.remove_side(failure);
            return Ok(());
        }
        let is_missing = failure.error.is_missing();
        let mut error = failure.error.error;
        match &self.baseline {
            Some(baseline) if failure.side > 0 && !is_interrupted() => {
                if is_missing {
                    "compare with a revision that has it; a new function has nothing to be compared with"
                        .clone_into(&mut error.fix);
                }
                Err(error.within(&format!("at {}", baseline.name)))
            }
            _ => Err(error),
        }
    }
}
