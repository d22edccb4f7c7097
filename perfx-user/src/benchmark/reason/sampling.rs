//! Samples the timed calls of both sides in turns, so that a change in the machine's speed affects both.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use perfx_results::analysis::reason::Weight;
use perfx_results::model::comparison::Comparison;
use rustix::thread::{sched_getaffinity, sched_getcpu, sched_setaffinity};

use super::call_reader::{CallPosition, CallReader};
use super::recorder::Recorder;
use crate::benchmark::worker::{Batch, Worker, WorkerResult};
use crate::sys::scheduling;

/// The mean time between samples. The actual times are random, so that they keep step with no loop.
const PERIOD: Duration = Duration::from_micros(250);
/// A turn that reaches this many samples drops every other one, and doubles its period.
const MAX_SAMPLES_PER_TURN: usize = 4_096;
/// A slow reading stands for the samples that it has displaced, up to this many.
const MAX_PERIODS_PER_SAMPLE: f64 = 4.0;
/// The period grows so that reading takes at most this share of it. The scheduler wakes a busier thread late.
const MAX_DUTY_CYCLE: f64 = 0.3;
const MIN_DURATION: Duration = Duration::from_secs(1);
const MAX_DURATION: Duration = Duration::from_secs(4);
/// Sampling goes on until a place with this share of the difference would be four standard errors large.
const DETECTED_SHARE: f64 = 0.4;
/// With fewer samples a large difference would be found, but not split among lines.
const MIN_SAMPLES: f64 = 800.0;
const MAX_FRAMES: usize = 1 << 19;
/// This stands for the children's CPU time in a profile.
const CHILD_PROCESSES: &str = "child processes";

struct Sample {
    position: CallPosition,
    /// The time that the sample stands for, in units of [`PERIOD`].
    periods: f64,
}

/// Keeps the calling thread off the worker's CPU, if it may use another. Sharing that CPU would delay samples
/// whenever the worker wakes, and so hide the code that follows a wait.
fn avoid_cpu(cpu: usize) {
    if let Ok(mut allowed) = sched_getaffinity(None)
        && allowed.count() > 1
    {
        allowed.unset(cpu);
        let _ = sched_setaffinity(None, &allowed);
    }
}

/// Samples until the sender of `stop` is dropped. `usual_reading` is a moving average of a reading's time.
fn sample_until(
    reader: &mut CallReader,
    usual_reading: &mut Duration,
    tells_waits: bool,
    stop: &Receiver<()>,
) -> Vec<Sample> {
    scheduling::shorten_time_slice();
    let mut samples: Vec<Sample> = Vec::new();
    let mut period = PERIOD.max(usual_reading.div_f64(MAX_DUTY_CYCLE));
    let mut reading_time = Duration::ZERO;
    loop {
        let pause = period.mul_f64(0.5 + fastrand::f64()).saturating_sub(reading_time);
        if stop.recv_timeout(pause.max(PERIOD / 4)) != Err(RecvTimeoutError::Timeout) {
            return samples;
        }
        let start = Instant::now();
        let position = reader.read(tells_waits);
        let elapsed = start.elapsed();
        *usual_reading = (*usual_reading * 31 + elapsed.min(period)) / 32;
        // Periods are measured in the worker's own progress, which it does not make while it is stopped.
        reading_time = elapsed.saturating_sub(reader.paused);
        let covered = (reading_time + PERIOD / 4).clamp(period, period.mul_f64(MAX_PERIODS_PER_SAMPLE));
        if let Some(position) = position {
            samples.push(Sample { position, periods: covered.div_duration_f64(PERIOD) });
        }
        if samples.len() == MAX_SAMPLES_PER_TURN {
            samples = samples.into_iter().step_by(2).collect();
            for sample in &mut samples {
                sample.periods *= 2.0;
            }
            period *= 2;
        }
    }
}

pub struct SampledSide<'a, 'r> {
    pub worker: &'a mut Worker,
    pub batch: &'a Batch,
    pub reader: CallReader,
    /// How long the reader has lately taken for a sample.
    pub usual_reading: Duration,
    pub recorder: &'a mut Recorder<'r>,
}

impl SampledSide<'_, '_> {
    /// Samples one batch, which starts on `cpu`.
    fn take_turn(&mut self, turn: usize, cpu: usize, is_of_cpu: bool) -> WorkerResult<()> {
        let (timing, samples) = thread::scope(|scope| {
            let (running, stop) = mpsc::channel();
            let reader = &mut self.reader;
            let usual_reading = &mut self.usual_reading;
            let sampler = scope.spawn(move || {
                avoid_cpu(cpu);
                sample_until(reader, usual_reading, is_of_cpu, &stop)
            });
            let timing = self.worker.time_batch(self.batch, Some(cpu));
            drop(running);
            (timing, sampler.join().unwrap_or_default())
        });
        let timing = timing?;

        for Sample { position, periods } in samples.iter().filter(|sample| !sample.position.is_waiting) {
            let mut frame = None;
            for line in &position.stack {
                let function =
                    self.recorder.add_function(&line.code.name, &line.code.file, line.code.first_line);
                frame = Some(self.recorder.profile.add_frame(frame, function, line.line));
            }
            self.recorder.profile.weights.push(Weight { frame, amount: *periods, turn });
        }
        if is_of_cpu && timing.child_cpu_ns > 0.0 {
            let periods: f64 = samples.iter().map(|sample| sample.periods).sum();
            let amount = periods * timing.child_cpu_ns / timing.wall_ns.max(1.0);
            let function = self.recorder.add_function(CHILD_PROCESSES, "", 0);
            let frame = Some(self.recorder.profile.add_frame(None, function, 0));
            self.recorder.profile.weights.push(Weight { frame, amount, turn });
        }
        Ok(())
    }
}

/// Returns how many samples each side needs. A share's variance is at most a quarter over that number.
fn samples_needed(row: &Comparison) -> f64 {
    let detected = DETECTED_SHARE * (row.current - row.baseline) / row.current;
    (2.0 * 0.25 * (4.0 / detected).powi(2)).max(MIN_SAMPLES)
}

/// Each side gets at least one turn, however slow its call is.
pub fn sample(row: &Comparison, sides: &mut [SampledSide]) -> WorkerResult<()> {
    let is_of_cpu = row.metric.ends_with("cpu_ns");
    let start = Instant::now();
    let cpu = sched_getcpu();
    for turn in 0.. {
        for side in &mut *sides {
            side.take_turn(turn, cpu, is_of_cpu)?;
        }
        let mut profiles = sides.iter().map(|side| &side.recorder.profile);
        let has_enough = profiles.clone().all(|profile| profile.weights.len() as f64 >= samples_needed(row));
        let limit = if has_enough { MIN_DURATION } else { MAX_DURATION };
        if start.elapsed() >= limit || profiles.any(|profile| profile.frames.len() > MAX_FRAMES) {
            break;
        }
    }
    Ok(())
}
