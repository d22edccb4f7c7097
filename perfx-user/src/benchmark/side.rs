//! One *side* of a benchmark: the function under test, or one that it is compared with.

use std::time::Duration;

use perfx_results::model::benchmark::Samples;
use perfx_results::model::work::Work;

use super::subject::{Freshness, Subject};
use super::work;
use super::worker::{Batch, FirstCall, LoadedFunction, Primed, Worker, WorkerResult};

/// The target length of one iteration. It is long enough for the clock to measure precisely, and short enough
/// that the machine's speed hardly changes between one side's turn and the next side's.
const ITERATION_TIME: Duration = Duration::from_millis(10);
const MAX_CALIBRATION_BATCHES: usize = 12;
/// Counts of work need no steady speed, only that imports and caches have been filled.
const WORK_WARMUP_CALLS: usize = 1;

/// One of the functions in a benchmark, with what has been measured of it so far.
#[derive(Clone, Default)]
pub struct Side {
    pub subject: Subject,
    pub loaded: LoadedFunction,
    pub first: FirstCall,
    /// The batch that makes one iteration.
    pub batch: Batch,
    /// For a function that uses caches, the batch that is warm if `batch` is cold, and cold if `batch` is warm.
    pub second_batch: Option<Batch>,
    /// How long the longer of the two batches takes.
    pub iteration_ns: f64,
    /// What the timed loop itself adds to each call.
    pub loop_ns: f64,
    /// The samples of each round.
    pub samples: Vec<Samples>,
    /// What each round has counted under `--metric work`, for the batch and for the second batch.
    pub work: Vec<(Work, Option<Work>)>,
}

impl Side {
    pub fn new(subject: Subject) -> Self {
        let batch = Batch { calls: 1, is_fresh: subject.freshness == Freshness::Always, ..Batch::default() };
        Self { subject, batch, ..Self::default() }
    }

    /// Returns whether `batch` is the one with the function's own cache cleared.
    pub fn is_cold(&self) -> bool {
        !self.batch.cleared.is_empty()
    }

    /// Makes the first call of all, and learns from it how to call the function.
    pub fn learn(&mut self, worker: &mut Worker, measures_memory: bool) -> WorkerResult<()> {
        self.loaded = worker.loaded.clone();
        self.first = worker.first_call(&self.batch, measures_memory)?;
        self.loop_ns = worker.time_empty_loop()?;
        self.batch =
            Batch { is_fresh: self.batch.is_fresh, copied: self.batch.copied.clone(), ..self.first.batch(0) };
        Ok(())
    }

    /// Derives the second batch from the first, once all sides have agreed on the arguments.
    /// `has_cached_arguments` says that a call with fresh arguments is a cold one.
    pub fn add_second_batch(&mut self, has_cached_arguments: bool) {
        let mut second = Batch { cleared: Vec::new(), ..self.batch.clone() };
        if !self.is_cold() {
            second.cleared.clone_from(&self.first.called_caches);
            second.is_fresh |= has_cached_arguments;
        }
        let is_different = second.cleared != self.batch.cleared || second.is_fresh != self.batch.is_fresh;
        self.second_batch = is_different.then_some(second);
    }

    /// Finds the number of calls for a batch, and warms the process up meanwhile. It has made one call so far.
    pub fn calibrate(&mut self, worker: &mut Worker, warmup: impl Fn(f64) -> usize) -> WorkerResult<()> {
        let mut batches = 1;
        loop {
            batches += 1;
            if !self.calibrate_once(worker)? || batches == MAX_CALIBRATION_BATCHES {
                break;
            }
        }
        // If an iteration is a single call, every batch so far was a full iteration. Otherwise only the last
        // was, since the earlier batches had too few calls.
        let iterations_done = if self.batch.calls == 1 { batches } else { 1 };
        for _ in iterations_done..warmup(self.iteration_ns) {
            // The first few calls can be far slower than the rest, so calibration goes on.
            self.calibrate_once(worker)?;
        }
        tracing::debug!(function = self.subject.name, calls_per_iteration = self.batch.calls, "calibrated");
        Ok(())
    }

    /// Times each batch, and adjusts its number of calls. Returns whether a number has changed.
    fn calibrate_once(&mut self, worker: &mut Worker) -> WorkerResult<bool> {
        let mut has_changed = false;
        self.iteration_ns = 0.0;
        for batch in std::iter::once(&mut self.batch).chain(&mut self.second_batch) {
            let timing = worker.time_batch(batch, None)?;
            self.iteration_ns = self.iteration_ns.max(timing.wall_ns);
            has_changed |= batch.calibrate(timing, ITERATION_TIME);
        }
        Ok(has_changed)
    }

    /// Makes the first call in a later process alone. Returns it, and how many iterations of warm-up it counts as.
    pub fn prime(&self, worker: &mut Worker, measures_memory: bool) -> WorkerResult<(Primed, usize)> {
        Ok((worker.prime(&self.batch, measures_memory)?, usize::from(self.batch.calls == 1)))
    }

    /// Warms up a later process, with the batches that were calibrated in the first.
    pub fn warm_up(&self, worker: &mut Worker, iterations: usize) -> WorkerResult<()> {
        for _ in 0..iterations {
            for batch in std::iter::once(&self.batch).chain(&self.second_batch) {
                worker.time_batch(batch, None)?;
            }
        }
        Ok(())
    }

    /// Starts the samples of a round, with its first call if that was made alone.
    pub fn start_samples(&mut self, primed: Option<Primed>) {
        let resident = primed.and_then(|primed| primed.resident);
        self.samples.push(Samples {
            calls_per_iteration: self.batch.calls,
            first_wall_ns: primed.filter(|primed| !primed.has_imported).map(|primed| primed.wall_ns),
            peak_rss_growth_bytes: resident.map(|resident| resident.growth_bytes),
            rss_before_bytes: resident.map(|resident| resident.before_bytes),
            ..Samples::default()
        });
    }

    pub fn time_iteration(&mut self, worker: &mut Worker, cpu: Option<usize>) -> WorkerResult<()> {
        let is_cold = self.is_cold();
        let Some(samples) = self.samples.last_mut() else { return Ok(()) };
        let timing = worker.time_batch(&self.batch, cpu)?;
        let calls = self.batch.calls as f64;
        samples.wall_ns.push(timing.wall_ns / calls);
        samples.cpu_ns.push(timing.cpu_ns / calls);
        samples.child_cpu_ns.push(timing.child_cpu_ns / calls);
        if let Some(batch) = &self.second_batch {
            let times = if is_cold { &mut samples.warm_wall_ns } else { &mut samples.cold_wall_ns };
            times.push(worker.time_batch(batch, cpu)?.wall_ns / batch.calls as f64);
        }
        samples.reference_ns.push(worker.time_reference()?);
        Ok(())
    }

    /// Counts the work of a call, in a process that has made one call so far. Every process makes the same
    /// calls before it, so that all count the same.
    pub fn count_work(&mut self, worker: &mut Worker) -> WorkerResult<()> {
        self.warm_up(worker, WORK_WARMUP_CALLS)?;
        let work = work::count(worker, &self.batch)?;
        let second = self.second_batch.as_ref().map(|batch| work::count(worker, batch)).transpose()?;
        self.work.push((work, second));
        Ok(())
    }

    pub fn measure_memory(&mut self, worker: &mut Worker, traces_allocations: bool) -> WorkerResult<()> {
        let Some(samples) = self.samples.last_mut() else { return Ok(()) };
        samples.peak_rss_bytes = Some(worker.peak_rss()?);
        if traces_allocations {
            samples.peak_memory_bytes = Some(worker.peak_memory(&self.batch)?);
        }
        Ok(())
    }

    pub fn measure_on_gpu(&mut self, worker: &mut Worker, calls: usize) -> WorkerResult<()> {
        let Some(samples) = self.samples.last_mut() else { return Ok(()) };
        let wall_ns = samples.wall_ns.iter().copied().fold(f64::INFINITY, f64::min);
        for _ in 0..calls {
            let Some(timing) = worker.time_on_gpu(&self.batch, wall_ns)? else { break };
            samples.gpu_time_ns.push(timing.time_ns);
            samples.peak_gpu_memory_bytes =
                Some(samples.peak_gpu_memory_bytes.unwrap_or(0.0).max(timing.peak_bytes));
        }
        Ok(())
    }

    /// Returns the batch in which a metric of a comparison was measured.
    pub fn batch_for(&self, metric: &str) -> &Batch {
        let second_prefix = if self.is_cold() { "warm_" } else { "cold_" };
        match &self.second_batch {
            Some(second) if metric.starts_with(second_prefix) => second,
            _ => &self.batch,
        }
    }
}
