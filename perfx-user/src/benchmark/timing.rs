//! Times a function in a series of fresh processes. Functions that are being compared, called *sides*, each
//! have their own processes and take turns.
//!
//! An iteration is one timed batch of calls. The iterations are spread over several processes, because a
//! function's speed differs from one process to the next.

use std::time::Duration;

use perfx_results::model::benchmark::Samples;

use super::config::TimingPlan;
use super::progress::progress_bar;
use super::subject::Subject;
use super::worker::{Batch, FirstCall, LoadedFunction, Worker, WorkerResult};

/// The target length of one iteration. It is long enough for the clock to measure precisely, and short enough
/// that the machine's speed hardly changes between one side's turn and the next side's.
const ITERATION_TIME: Duration = Duration::from_millis(10);
const DEFAULT_PROCESSES: usize = 6;
/// A function counts as slow if each of its calls takes longer than this.
const SLOW_CALL_NS: f64 = 50e6;
/// Each process costs a warm-up, so a slow function that is not being compared gets fewer processes.
const PROCESSES_IF_SLOW: usize = 3;
/// How many calls each process times on the GPU. A slow function gets one.
const CALLS_ON_GPU: usize = 3;
const MAX_CALIBRATION_BATCHES: usize = 12;

/// One of the functions in a benchmark, with what has been measured of it so far.
#[derive(Default)]
pub struct Side {
    pub subject: Subject,
    pub loaded: LoadedFunction,
    pub first: FirstCall,
    /// The batch that makes one iteration.
    pub batch: Batch,
    /// What the timed loop itself adds to each call.
    pub loop_ns: f64,
    /// The samples of each process.
    pub samples: Vec<Samples>,
}

impl Side {
    pub fn new(subject: Subject) -> Self {
        Self { subject, ..Self::default() }
    }

    /// Starts this side's first process, and warms it up.
    pub fn start(&mut self, plan: TimingPlan) -> WorkerResult<Worker> {
        let mut worker = Worker::start(&self.subject)?;
        self.warm_up_first(&mut worker, plan)?;
        Ok(worker)
    }

    /// Warms up this side's first process, and finds out on the way how many calls make an iteration.
    pub fn warm_up_first(&mut self, worker: &mut Worker, plan: TimingPlan) -> WorkerResult<()> {
        let iterations_done = self.calibrate(worker)?;
        for _ in iterations_done..plan.warmup {
            // The first few calls can be far slower than the rest, so calibration goes on.
            self.calibrate_once(worker)?;
        }
        tracing::debug!(function = self.subject.name, calls_per_iteration = self.batch.calls, "calibrated");
        Ok(())
    }

    /// Makes the first call, and finds the number of calls for a batch. Returns how many warm-up iterations
    /// this work counts as.
    fn calibrate(&mut self, worker: &mut Worker) -> WorkerResult<usize> {
        self.loaded = worker.loaded.clone();
        self.first = worker.first_call(0)?;
        self.loop_ns = worker.time_empty_loop()?;
        self.batch = Batch {
            n: 0,
            kind: self.first.kind.clone(),
            calls: 1,
            is_fresh: self.subject.has_fresh_arguments,
        };
        // `batches` starts at 2 to count the first call and the first run of `calibrate_once` below.
        let mut batches = 2;
        while self.calibrate_once(worker)? && batches < MAX_CALIBRATION_BATCHES {
            batches += 1;
        }
        // If an iteration is a single call, every batch so far was a full iteration. Otherwise only the last
        // was, since the earlier batches had too few calls.
        Ok(if self.batch.calls == 1 { batches } else { 1 })
    }

    /// Times one batch, and adjusts its number of calls. Returns whether the number has changed.
    fn calibrate_once(&mut self, worker: &mut Worker) -> WorkerResult<bool> {
        let timing = worker.time_batch(&self.batch, None)?;
        Ok(self.batch.calibrate(timing, ITERATION_TIME))
    }

    /// Warms up any process but this side's first. It reuses the batch size that was calibrated in the first.
    fn warm_up(&self, worker: &mut Worker, plan: TimingPlan) -> WorkerResult<()> {
        for _ in 0..plan.warmup {
            worker.time_batch(&self.batch, None)?;
        }
        Ok(())
    }

    fn time_iteration(&mut self, worker: &mut Worker, cpu: Option<usize>) -> WorkerResult<()> {
        let timing = worker.time_batch(&self.batch, cpu)?;
        let reference_ns = worker.time_reference()?;
        let calls = self.batch.calls as f64;
        if let Some(samples) = self.samples.last_mut() {
            samples.wall_ns.push(timing.wall_ns / calls);
            samples.cpu_ns.push(timing.cpu_ns / calls);
            samples.reference_ns.push(reference_ns);
        }
        Ok(())
    }

    fn measure_memory(&mut self, worker: &mut Worker) -> WorkerResult<()> {
        // Tracing a slow function's allocations takes long, so only its first process does that.
        let traces_allocations = self.samples.len() == 1 || !self.is_slow();
        let Some(samples) = self.samples.last_mut() else { return Ok(()) };
        samples.peak_rss_bytes = Some(worker.peak_rss()?);
        if traces_allocations {
            samples.peak_memory_bytes = Some(worker.peak_memory(&self.batch)?);
        }
        Ok(())
    }

    fn measure_on_gpu(&mut self, worker: &mut Worker) -> WorkerResult<()> {
        let calls = if self.is_slow() { 1 } else { CALLS_ON_GPU };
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

    fn is_slow(&self) -> bool {
        self.samples.first().is_some_and(|first| first.wall_ns.iter().all(|&wall_ns| wall_ns > SLOW_CALL_NS))
    }
}

/// Times `iterations` of each side in its worker, and adds them to the side's latest samples.
///
/// The sides take turns on one CPU, in an order that alternates, so that neither is favoured.
pub fn take_turns(
    sides: &mut [Side],
    workers: &mut [Worker],
    iterations: usize,
    after_iteration: impl Fn(),
) -> WorkerResult<()> {
    let cpu = (sides.len() > 1).then(rustix::thread::sched_getcpu);
    let processes_so_far = sides[0].samples.len();
    for iteration in 0..iterations {
        let mut turns: Vec<_> = sides.iter_mut().zip(&mut *workers).collect();
        if (iteration + processes_so_far) % 2 == 1 {
            turns.reverse();
        }
        for (side, worker) in turns {
            side.time_iteration(worker, cpu)?;
        }
        after_iteration();
    }
    Ok(())
}

/// Takes all the samples of the plan. `workers` holds each side's first process, which is already warm.
/// Returns each side's last process, which is still running.
pub fn measure(sides: &mut [Side], mut workers: Vec<Worker>, plan: TimingPlan) -> WorkerResult<Vec<Worker>> {
    let progress = progress_bar(&sides[0].subject.dotted(), plan.iterations);
    let mut iterations_left = plan.iterations;
    let mut processes = plan.processes.unwrap_or(DEFAULT_PROCESSES).min(plan.iterations);
    for process in 0.. {
        if process > 0 {
            workers.clear();
            workers = start_warm_workers(sides, plan)?;
        }
        for side in &mut *sides {
            side.samples.push(Samples { calls_per_iteration: side.batch.calls, ..Samples::default() });
        }
        let mut share = iterations_left.div_ceil(processes - process);
        take_turns(sides, &mut workers, share, || progress.inc(1))?;
        if process == 0 && plan.processes.is_none() && matches!(sides, [only] if only.is_slow()) {
            processes = processes.min(PROCESSES_IF_SLOW);
            tracing::debug!(processes, "the function is slow, so it gets fewer processes");
            let more = iterations_left.div_ceil(processes) - share;
            take_turns(sides, &mut workers, more, || progress.inc(1))?;
            share += more;
        }
        if plan.measures_memory {
            for (side, worker) in sides.iter_mut().zip(&mut workers) {
                side.measure_memory(worker)?;
            }
        }
        if plan.measures_gpu {
            for (side, worker) in sides.iter_mut().zip(&mut workers) {
                side.measure_on_gpu(worker)?;
            }
        }
        iterations_left -= share;
        if iterations_left == 0 {
            break;
        }
    }
    Ok(workers)
}

fn start_warm_workers(sides: &[Side], plan: TimingPlan) -> WorkerResult<Vec<Worker>> {
    let mut workers = Vec::new();
    for side in sides {
        workers.push(Worker::start(&side.subject)?);
    }
    for (side, worker) in sides.iter().zip(&mut workers) {
        side.warm_up(worker, plan)?;
    }
    Ok(workers)
}
