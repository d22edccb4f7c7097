//! Counts what a call executes, for `--metric work`.

use perfx_results::model::Warning;
use perfx_results::model::work::Work;

use super::worker::{Batch, Worker, WorkerResult};

/// Counts the work of one call, in a worker that is warm.
pub fn count(worker: &mut Worker, batch: &Batch) -> WorkerResult<Work> {
    worker.count_work(batch, false)
}

/// Warns if the count cannot see much of what the function does.
pub fn warning(_function: &str, _work: &Work) -> Option<Warning> {
    None
}
