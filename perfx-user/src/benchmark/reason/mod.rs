//! Profiles both sides of a regression, to find the functions and lines that account for it.
//! docs/internals/work-and-reasons.md describes the method.

mod call_reader;
mod code_line;
mod counts;
mod pause;
mod recorder;
mod sampling;

use std::time::Duration;

use perfx_results::analysis::reason;
use perfx_results::model::comparison::Comparison;
use perfx_results::model::reason::Reason;
use perfx_results::text::duration;

use self::call_reader::CallReader;
use self::counts::Counts;
use self::recorder::Recorder;
use self::sampling::SampledSide;
use super::worker::{Batch, Worker, WorkerResult};

/// Counting makes Python code up to 50 times slower, so a call that uses more CPU time is only sampled.
const MAX_COUNTED_CPU_NS: f64 = 200e6;

/// A warm worker of one side, and how to call its benchmark.
pub struct ProfiledSide<'a> {
    pub worker: &'a mut Worker,
    pub batch: &'a Batch,
    /// Gives the name that a file of this side has in the working tree.
    pub original: &'a dyn Fn(&str) -> String,
}

/// Holds what has been measured so far. Each pair has the baseline first.
struct Profiler<'a> {
    sides: [ProfiledSide<'a>; 2],
    recorders: [Recorder<'a>; 2],
    notes: Vec<String>,
}

impl Profiler<'_> {
    /// Takes back the weights of both sides, since those of one say nothing about a difference.
    fn drop_weights(&mut self) {
        self.recorders.iter_mut().for_each(|recorder| recorder.profile.weights.clear());
    }

    fn count(&mut self, are_weights: bool) -> WorkerResult<()> {
        for (side, recorder) in self.sides.iter_mut().zip(&mut self.recorders) {
            let counts: Counts = side.worker.count_work(side.batch, true)?;
            if counts.record(recorder, are_weights).is_none() {
                self.notes
                    .push("a call runs too many different functions to count them one by one".to_owned());
                if are_weights {
                    self.drop_weights();
                }
                break;
            }
        }
        Ok(())
    }

    /// Counts the calls, unless that would take long.
    fn count_if_quick(&mut self, row: &Comparison) -> WorkerResult<()> {
        let mut cpu_ns = row.current;
        // A call that is slow because it waits is quick to count. One more call is too costly if it is very slow.
        if (MAX_COUNTED_CPU_NS..10.0 * MAX_COUNTED_CPU_NS).contains(&cpu_ns) {
            let ProfiledSide { worker, batch, .. } = &mut self.sides[1];
            cpu_ns = worker.time_batch(batch, None)?.cpu_ns / batch.calls.max(1) as f64;
        }
        if cpu_ns < MAX_COUNTED_CPU_NS {
            return self.count(false);
        }
        self.notes.push(format!(
            "calls were not counted, since that would make a call of {} many times slower. A smaller input gives them",
            duration(row.current)
        ));
        Ok(())
    }

    fn sample(&mut self, row: &Comparison) -> WorkerResult<()> {
        let mut sampled = Vec::new();
        for (ProfiledSide { worker, batch, .. }, recorder) in self.sides.iter_mut().zip(&mut self.recorders) {
            match CallReader::open(worker.pid()) {
                Ok(reader) => sampled.push(SampledSide {
                    worker,
                    batch,
                    reader,
                    usual_reading: Duration::ZERO,
                    recorder,
                }),
                Err(error) => {
                    let cause = error.cause;
                    self.notes
                        .push(format!("times by line are missing, since the stacks cannot be read: {cause}"));
                    return Ok(());
                }
            }
        }
        sampling::sample(row, &mut sampled)?;
        if self.recorders.iter().any(|recorder| recorder.profile.weights.is_empty()) {
            self.drop_weights();
            self.notes.push("times by line are missing, since no stack sample fell inside a call".to_owned());
        }
        Ok(())
    }
}

/// Explains a regressed `row` of a time or of work.
pub fn explain<'a>(
    row: &Comparison,
    baseline: ProfiledSide<'a>,
    current: ProfiledSide<'a>,
) -> WorkerResult<Reason> {
    let recorders = [Recorder::new(baseline.original), Recorder::new(current.original)];
    let mut profiler = Profiler { sides: [baseline, current], recorders, notes: Vec::new() };
    if row.metric.ends_with("_ns") {
        // Counting comes last, since it undoes the interpreter's specialisation of the code.
        profiler.sample(row)?;
        profiler.count_if_quick(row)?;
    } else {
        profiler.count(true)?;
    }
    let Profiler { sides, recorders: [baseline, current], notes } = profiler;
    let baseline = baseline.finish(sides[0].worker.pid());
    let current = current.finish(sides[1].worker.pid());
    Ok(reason::explain(row, &baseline, &current, notes))
}
