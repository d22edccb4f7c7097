//! Measures how a function's resident memory grows with its input, where `tracemalloc` cannot see the memory.
//!
//! Resident memory changes in steps of up to 2 MB, so this needs larger inputs than the times do.

use std::path::PathBuf;
use std::time::Duration;

use perfx_results::analysis::benchmark::{RESIDENT_NOISE_BYTES, has_native_memory};
use perfx_results::model::complexity::NativePoint;

use super::subject::Subject;
use super::worker::{Batch, Worker, WorkerResult};
use crate::sys::signals::is_interrupted;

/// The search for a size that is large enough multiplies n by this in each step.
const STEP: u64 = 4;
const MAX_N: u64 = 1 << 25;
/// The search ends once a call takes this much memory.
const ENOUGH_BYTES: f64 = 40e6;
/// It also ends once a call and its input take this share of the time budget.
const MAX_BUDGET_SHARE: f64 = 0.01;
/// The number of sizes for the fit, each half of the next.
const SIZES: u32 = 5;

/// Makes the first call at size `n`. Returns the growth of the resident memory, and the time with the input's.
fn call(worker: &mut Worker, n: u64) -> WorkerResult<(f64, Duration)> {
    let first = worker.first_call(&Batch { n, ..Batch::default() }, true)?;
    let growth_bytes = first.primed.resident.map_or(0.0, |resident| resident.growth_bytes);
    Ok((growth_bytes, Duration::from_nanos((first.primed.wall_ns + first.input_ns) as u64)))
}

/// Starts a process, in which a call at the `smallest` size has loaded whatever is loaded on first use. Memory
/// that an allocator has kept from larger calls would hide a later call's growth.
fn fresh_worker(subject: &Subject, smallest: u64) -> WorkerResult<Worker> {
    let mut worker = Worker::start(subject)?;
    worker.first_call(&Batch { n: smallest, ..Batch::default() }, false)?;
    Ok(worker)
}

/// Returns whether a worker has loaded a compiled module from outside the standard library.
pub fn has_extensions(worker: &mut Worker) -> WorkerResult<bool> {
    let is_extension = |file: &PathBuf| {
        file.extension().is_some_and(|extension| extension == "so")
            && !file.iter().any(|part| part == "lib-dynload")
    };
    Ok(worker.module_files()?.values().any(is_extension))
}

/// Returns no points unless native code allocates notably more than Python does. `sizes` are those that were
/// timed. If there is a `budget`, perfx has picked them, and may also try larger ones.
pub fn measure(subject: &Subject, sizes: &[u64], budget: Option<Duration>) -> WorkerResult<Vec<NativePoint>> {
    match try_to_measure(subject, sizes, budget) {
        // The function need not work at sizes that the user has not asked for.
        Err(failure) if budget.is_some() && !is_interrupted() => {
            tracing::debug!("the native memory is not measured, since {}", failure.error.cause);
            Ok(Vec::new())
        }
        points => points,
    }
}

fn try_to_measure(
    subject: &Subject,
    sizes: &[u64],
    budget: Option<Duration>,
) -> WorkerResult<Vec<NativePoint>> {
    let &[smallest, .., mut n] = sizes else { return Ok(Vec::new()) };
    let mut worker = fresh_worker(subject, smallest)?;
    let (mut growth_bytes, mut time) = call(&mut worker, n)?;
    let max_time = budget.unwrap_or_default().mul_f64(MAX_BUDGET_SHARE);
    // perfx stops picking sizes early if the time grows steeply, and a step would then take far too long.
    let may_grow = |n: u64| (MAX_N >> 10..=MAX_N / STEP).contains(&n);
    while growth_bytes < ENOUGH_BYTES && time < max_time && may_grow(n) {
        n *= STEP;
        (growth_bytes, time) = call(&mut worker, n)?;
    }
    if growth_bytes <= RESIDENT_NOISE_BYTES {
        return Ok(Vec::new());
    }
    let batch = worker.first_call(&Batch { n: smallest, ..Batch::default() }, false)?.batch(n);
    if !has_native_memory(worker.peak_memory(&Batch { is_fresh: true, ..batch })?, growth_bytes) {
        return Ok(Vec::new());
    }
    drop(worker);

    let halves = (0..SIZES).rev().map(|halvings| n >> halvings).filter(|&n| n >= smallest);
    let fitted_sizes: Vec<u64> = if budget.is_some() { halves.collect() } else { sizes.to_vec() };
    let mut points = Vec::new();
    for n in fitted_sizes {
        let (peak_rss_growth_bytes, _) = call(&mut fresh_worker(subject, smallest)?, n)?;
        points.push(NativePoint { n, peak_rss_growth_bytes });
    }
    Ok(points)
}
