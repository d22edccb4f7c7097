//! Profiles both sides of a regression, to find the functions and lines that account for it.
#![allow(dead_code, unused_variables, clippy::all, clippy::pedantic)]

use perfx_results::model::comparison::Comparison;
use perfx_results::model::reason::Reason;

use super::worker::{Batch, Worker, WorkerResult};

/// One side of a regression, in a worker that is warm.
pub struct ProfiledSide<'a> {
    pub worker: &'a mut Worker,
    pub batch: &'a Batch,
    /// Returns the name that a file of this side has in the working tree.
    pub original: &'a dyn Fn(&str) -> String,
}

pub fn explain(row: &Comparison, baseline: ProfiledSide, current: ProfiledSide) -> WorkerResult<Reason> {
    Ok(Reason::default())
}
