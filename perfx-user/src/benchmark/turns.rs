//! Lets the sides of a benchmark take turns, so that none is favoured.
//!
//! The order stays the same within a round, from the warm-up on. A side that had two turns in a row would find
//! its data still in the CPU's caches. Every other round has the reverse order, which cancels a steady drift.

use super::side::Side;
use super::worker::{Worker, WorkerError, WorkerResult};

/// What has gone wrong, and on the side of which index.
pub struct SideError {
    pub side: usize,
    pub error: Box<WorkerError>,
}

pub type SideResult<T> = Result<T, SideError>;

impl SideError {
    pub fn new(side: usize, error: WorkerError) -> Self {
        Self { side, error: Box::new(error) }
    }
}

/// Returns the indexes of the sides, in the order that they have in a round.
fn order(sides: usize, round: usize) -> Vec<usize> {
    if round.is_multiple_of(2) { (0..sides).collect() } else { (0..sides).rev().collect() }
}

/// Does one step on each side in turn, and stops at the first that fails.
pub fn on_each_side(
    sides: &mut [Side],
    workers: &mut [Worker],
    round: usize,
    mut step: impl FnMut(&mut Side, &mut Worker) -> WorkerResult<()>,
) -> SideResult<()> {
    for side in order(sides.len(), round) {
        step(&mut sides[side], &mut workers[side]).map_err(|error| SideError::new(side, error))?;
    }
    Ok(())
}

/// Times `iterations` of each side on one CPU, and adds them to the side's latest samples.
pub fn take_turns(
    sides: &mut [Side],
    workers: &mut [Worker],
    round: usize,
    iterations: usize,
) -> SideResult<()> {
    let cpu = (sides.len() > 1).then(rustix::thread::sched_getcpu);
    for _ in 0..iterations {
        on_each_side(sides, workers, round, |side, worker| side.time_iteration(worker, cpu))?;
    }
    Ok(())
}
