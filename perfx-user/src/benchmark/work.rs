//! Counts what a call executes, for `--metric work`, and finds out whether the count misses much of the call.

use perfx_results::model::Warning;
use perfx_results::model::work::{Unseen, Work};
use serde::Deserialize;

use super::worker::{Batch, BatchTiming, Worker, WorkerResult};

/// The fastest of this many plain calls shows what the count has missed.
const TIMED_CALLS: usize = 2;
/// Python code takes a few nanoseconds for an instruction. A call that averages more than this is mostly native.
const MAX_NS_PER_INSTRUCTION: f64 = 100.0;
/// A smaller part of a single call cannot be told from the cost of making that call.
const MIN_UNSEEN_NS: f64 = 30_000.0;

/// The totals in the reply of `count` in `perfx_worker/work.py`.
#[derive(Default, Deserialize)]
struct Totals {
    instructions: u64,
    python_calls: u64,
    native_calls: u64,
    /// The instructions that are left out of `instructions`, because their number depends on timing.
    unsteady_instructions: u64,
    /// Whether the calling thread blocked. A thread that is merely preempted does not.
    has_waited: bool,
    /// The CPU time of the threads that were not counted.
    background_cpu_ns: f64,
}

impl Totals {
    fn work(&self) -> Work {
        let Self { instructions, python_calls, native_calls, .. } = *self;
        Work { instructions, python_calls, native_calls, ..Work::default() }
    }
}

/// Lists what the count cannot see, of a call that takes `timing` when it is not counted.
fn unseen_parts(totals: &Totals, timing: BatchTiming) -> Vec<Unseen> {
    let is_much = |part_ns: f64, rest_ns: f64| part_ns > rest_ns.max(MIN_UNSEEN_NS);
    let instructions = totals.instructions.saturating_add(totals.unsteady_instructions);
    let mut parts = Vec::new();
    if is_much(timing.child_cpu_ns, timing.cpu_ns / 2.0) {
        parts.push(Unseen::ChildProcesses);
    } else if totals.has_waited && is_much(timing.wall_ns - timing.cpu_ns, 2.0 * timing.cpu_ns) {
        parts.push(Unseen::Waiting);
    }
    // Waiting and starting a child use some CPU time in the kernel, which is little beside the wait itself.
    let is_mostly_on_cpu = parts.is_empty() || timing.cpu_ns > timing.wall_ns / 3.0;
    if is_mostly_on_cpu && is_much(timing.cpu_ns, instructions as f64 * MAX_NS_PER_INSTRUCTION) {
        let is_in_threads = totals.background_cpu_ns > timing.cpu_ns / 2.0;
        parts.push(if is_in_threads { Unseen::BackgroundThreads } else { Unseen::NativeCode });
    }
    parts
}

/// Counts one call. A fixed number of plain calls follow it, so that a later count is repeatable too.
pub fn count(worker: &mut Worker, batch: &Batch) -> WorkerResult<Work> {
    let totals: Totals = worker.count_work(batch, false)?;
    let one_call = Batch { calls: 1, ..batch.clone() };
    let mut fastest = worker.time_batch(&one_call, None)?;
    for _ in 1..TIMED_CALLS {
        let timing = worker.time_batch(&one_call, None)?;
        if timing.wall_ns < fastest.wall_ns {
            fastest = timing;
        }
    }
    Ok(Work { unseen: unseen_parts(&totals, fastest), ..totals.work() })
}

/// Counts a call that cannot be repeated. With no plain call beside it, what the count misses is not known.
pub fn count_only_call(worker: &mut Worker, batch: &Batch) -> WorkerResult<Work> {
    Ok(worker.count_work::<Totals>(batch, false)?.work())
}

/// Returns a warning if the count evidently misses much of a call of the function `name`.
pub fn warning(name: &str, work: &Work) -> Option<Warning> {
    Some(Warning::WorkUnseen { function: name.to_owned(), unseen: work.unseen()? })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_much_of_a_call_is_unseen() {
        let parts = |totals: Totals, [wall_ns, cpu_ns, child_cpu_ns]: [f64; 3]| {
            let timing = BatchTiming { wall_ns, cpu_ns, child_cpu_ns, untimed_ns: 0.0 };
            unseen_parts(&Totals { instructions: 100_000, ..totals }, timing)
        };
        let waited = || Totals { has_waited: true, ..Totals::default() };
        assert_eq!(parts(waited(), [1.2e6, 1e6, 0.0]), []);
        assert_eq!(parts(Totals::default(), [9e6, 1e6, 0.0]), [], "the call was only preempted");
        assert_eq!(parts(waited(), [9e6, 1e6, 0.0]), [Unseen::Waiting]);
        assert_eq!(parts(waited(), [9e6, 1e6, 8e6]), [Unseen::ChildProcesses]);
        assert_eq!(parts(Totals::default(), [5e7, 5e7, 0.0]), [Unseen::NativeCode]);
        let threaded = Totals { background_cpu_ns: 5e7, ..waited() };
        assert_eq!(parts(threaded, [5e7, 5e7, 0.0]), [Unseen::BackgroundThreads]);
    }
}
