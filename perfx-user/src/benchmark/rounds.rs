//! Times one function, or several in turns, in one fresh process after another.

use std::time::Duration;

use perfx_results::model::run::Samples;

use super::subject::Subject;
use super::worker::{Answer, Batch, FirstCall, Loaded, Worker};

/// Long enough for the clock, and short enough for two sides to meet the same machine.
const ITERATION: Duration = Duration::from_millis(10);
const PROCESSES: usize = 6;
/// Each process costs a warm-up, so a slow function on its own gets fewer.
const SLOW_NS: f64 = 50e6;
const PROCESSES_IF_SLOW: usize = 3;
/// In each process; a slow function gets one.
const CALLS_ON_GPU: usize = 3;
const MOST_CALIBRATIONS: usize = 12;

#[derive(Clone, Copy)]
pub struct Plan {
    /// In each process.
    pub warmup: usize,
    /// In all.
    pub iterations: usize,
    pub processes: Option<usize>,
    pub measures_memory: bool,
    pub measures_gpu: bool,
}

/// One function, and what has been learnt of it.
#[derive(Default)]
pub struct Side {
    pub subject: Subject,
    pub loaded: Loaded,
    pub first: FirstCall,
    pub batch: Batch,
    pub loop_ns: f64,
    pub samples: Vec<Samples>,
}

impl Side {
    pub fn new(subject: Subject) -> Self {
        Self { subject, ..Self::default() }
    }

    /// Makes the first call, and finds how many make an iteration. Returns how many iterations that took.
    pub fn calibrate(&mut self, worker: &mut Worker) -> Answer<usize> {
        (self.loaded, self.first) = (worker.loaded.clone(), worker.first_call(0)?);
        self.loop_ns = worker.read("empty_loop")?;
        self.batch = Batch {
            n: 0,
            kind: self.first.kind.clone(),
            calls: 1,
            is_fresh: self.subject.has_fresh_arguments,
        };
        let mut done = 2;
        while self.batch.calibrate(worker.time(&self.batch.clone(), None)?, ITERATION)
            && done < MOST_CALIBRATIONS
        {
            done += 1;
        }
        Ok(if self.batch.calls == 1 { done } else { 1 })
    }

    /// A first process, whose calibration counts towards its warm-up.
    pub fn start(&mut self, plan: Plan) -> Answer<Worker> {
        let mut worker = Worker::start(&self.subject)?;
        self.warm_up_first(&mut worker, plan)?;
        Ok(worker)
    }

    pub fn warm_up_first(&mut self, worker: &mut Worker, plan: Plan) -> Answer<()> {
        for _ in self.calibrate(worker)?..plan.warmup {
            // The first few calls can be far slower than the rest.
            self.batch.calibrate(worker.time(&self.batch.clone(), None)?, ITERATION);
        }
        Ok(())
    }

    pub fn warm_up(&self, worker: &mut Worker, plan: Plan) -> Answer<()> {
        (0..plan.warmup).try_for_each(|_| worker.time(&self.batch, None).map(drop))
    }

    fn measure_on_gpu(&mut self, worker: &mut Worker) -> Answer<()> {
        let calls = if self.is_slow() { 1 } else { CALLS_ON_GPU };
        let Some(samples) = self.samples.last_mut() else { return Ok(()) };
        let wall_ns = samples.wall_ns.iter().copied().fold(f64::INFINITY, f64::min);
        for _ in 0..calls {
            let Some((time_ns, peak_bytes)) = worker.on_gpu(&self.batch, wall_ns)? else { break };
            samples.gpu_time_ns.push(time_ns);
            samples.peak_gpu_memory_bytes =
                Some(samples.peak_gpu_memory_bytes.unwrap_or(0.0).max(peak_bytes));
        }
        Ok(())
    }

    fn is_slow(&self) -> bool {
        self.samples.first().is_some_and(|first| first.wall_ns.iter().all(|&wall_ns| wall_ns > SLOW_NS))
    }
}

/// Adds one process's `iterations` to each side, in turns whose order alternates.
pub fn take_turns(
    sides: &mut [Side],
    workers: &mut [Worker],
    iterations: usize,
    on_each: impl Fn(),
) -> Answer<()> {
    let cpu = (sides.len() > 1).then(rustix::thread::sched_getcpu);
    for iteration in 0..iterations {
        let mut turns: Vec<_> = sides.iter_mut().zip(&mut *workers).collect();
        if (iteration + turns[0].0.samples.len()) % 2 == 1 {
            turns.reverse();
        }
        for (side, worker) in turns {
            let (timing, calls) = (worker.time(&side.batch, cpu)?, side.batch.calls as f64);
            let reference_ns = worker.read("reference")?;
            if let Some(samples) = side.samples.last_mut() {
                samples.wall_ns.push(timing.wall_ns / calls);
                samples.cpu_ns.push(timing.cpu_ns / calls);
                samples.reference_ns.push(reference_ns);
            }
        }
        on_each();
    }
    Ok(())
}

/// `workers` are the sides' first processes. Returns their last ones.
pub fn measure(sides: &mut [Side], mut workers: Vec<Worker>, plan: Plan) -> Answer<Vec<Worker>> {
    let progress = super::progress(&sides[0].subject.dotted(), plan.iterations);
    let (mut left, mut processes) =
        (plan.iterations, plan.processes.unwrap_or(PROCESSES).min(plan.iterations));
    for process in 0.. {
        if process > 0 {
            workers.clear();
            for side in &*sides {
                workers.push(Worker::start(&side.subject)?);
            }
            sides.iter().zip(&mut workers).try_for_each(|(side, worker)| side.warm_up(worker, plan))?;
        }
        for side in &mut *sides {
            side.samples.push(Samples { calls_per_iteration: side.batch.calls, ..Samples::default() });
        }
        let mut share = left.div_ceil(processes - process);
        take_turns(sides, &mut workers, share, || progress.inc(1))?;
        if process == 0 && plan.processes.is_none() && matches!(sides, [only] if only.is_slow()) {
            processes = processes.min(PROCESSES_IF_SLOW);
            let more = left.div_ceil(processes) - share;
            take_turns(sides, &mut workers, more, || progress.inc(1))?;
            share += more;
        }
        for (side, worker) in sides.iter_mut().zip(&mut workers).filter(|_| plan.measures_memory) {
            let rss = worker.read("peak_rss")?;
            let peak =
                (process == 0 || !side.is_slow()).then(|| worker.peak_memory(&side.batch)).transpose()?;
            (side.samples[process].peak_rss_bytes, side.samples[process].peak_memory_bytes) =
                (Some(rss), peak);
        }
        let mut on_gpu = sides.iter_mut().zip(&mut workers).filter(|_| plan.measures_gpu);
        on_gpu.try_for_each(|(side, worker)| side.measure_on_gpu(worker))?;
        left -= share;
        if left == 0 {
            break;
        }
    }
    Ok(workers)
}
