//! Times a function at many sizes of input, for `perfx complexity`.

use std::time::{Duration, Instant};

use perfx_results::analysis::growth::{times_of_size, typical_times};
use perfx_results::model::complexity::Point;

use super::config::BenchmarkConfig;
use super::progress::progress_bar;
use super::subject::Freshness;
use super::worker::{Batch, FailureKind, FirstCall, Renewal, Worker, WorkerResult};

/// Batches are short, because a CPU that meets one input again and again learns to predict all its branches.
const BATCH_TIME: Duration = Duration::from_micros(60);
const MAX_CALIBRATION_BATCHES: usize = 5;
const MIN_N: u64 = 4;
/// Beyond this size, the times mostly show the CPU's caches.
const MAX_N: u64 = 1 << 18;
const MIN_ROUNDS: usize = 3;
const MAX_ROUNDS: usize = 60;
/// Fitting a growth curve needs at least this many sizes.
const MIN_SIZES: usize = 4;
/// A small size is dropped if a call at the largest size takes over this many times as long. The time at such
/// a small size shows only the lower-order terms of the growth.
const MAX_TIME_RATIO: f64 = 1_000.0;
/// Dropping small sizes always leaves at least this many.
const MIN_SIZES_KEPT: usize = 7;
/// The time of a call must grow by this factor across the sizes for the growth curve to be recognizable. To
/// reach it, a slow function's calls may each take a larger share of the time budget.
const MIN_GROWTH: f64 = 100.0;

/// One size of input, with a batch that is calibrated for it.
struct InputSize {
    batch: Batch,
    first: FirstCall,
    /// The shortest time of a call during the calibration.
    time_ns: f64,
}

impl InputSize {
    fn calibrate(worker: &mut Worker, n: u64, freshness: Freshness) -> WorkerResult<Self> {
        let first = worker.first_call(&Batch { n, ..Batch::default() }, false)?;
        let mut batch = first.batch(n);
        batch.is_fresh = match freshness {
            Freshness::IfChanged => first.renewal == Renewal::Possible,
            Freshness::Always => true,
            Freshness::Never => false,
        };
        if batch.is_fresh {
            batch.copied.clone_from(&first.copied);
        }
        let mut time_ns = first.primed.wall_ns;
        for _ in 0..MAX_CALIBRATION_BATCHES {
            let timing = worker.time_batch(&batch, None)?;
            time_ns = time_ns.min(timing.wall_ns / batch.calls as f64);
            if !batch.calibrate(timing, BATCH_TIME) {
                break;
            }
        }
        tracing::trace!(n, time_ns, calls = batch.calls, "calibrated a size");
        Ok(Self { batch, first, time_ns })
    }

    fn call_cost(&self) -> Cost {
        Cost { n: self.batch.n, time_ns: self.time_ns.max(1.0) }
    }

    /// Like `call_cost`, but returns a tenth of the time to make the input if that is longer. Making the
    /// input can be what grows fastest with the size.
    fn cost_with_input(&self) -> Cost {
        Cost { n: self.batch.n, time_ns: self.time_ns.max(self.first.input_ns / 10.0).max(1.0) }
    }
}

/// How long something takes at one size.
#[derive(Clone, Copy)]
struct Cost {
    n: u64,
    time_ns: f64,
}

/// How a function's time and memory grow with its input.
pub struct Growth {
    pub points: Vec<Point>,
    /// The batch of the largest size.
    pub batch: Batch,
    /// The first call at that size.
    pub first: FirstCall,
    /// The time of a call at the largest size, in each round.
    pub times_ns: Vec<f64>,
    /// The number of timed calls, at all sizes together.
    pub calls: u64,
}

/// Returns the size to try after `last`. It is at most double, and small enough that its time stays under
/// `limit_ns` even if the growth is exponential.
fn next_size(previous: Cost, last: Cost, limit_ns: f64) -> u64 {
    let log_growth_per_n = (last.time_ns / previous.time_ns).ln().max(1e-9) / (last.n - previous.n) as f64;
    let allowed_log_growth = (limit_ns / last.time_ns).ln().min(MIN_GROWTH.ln() / 2.0);
    let step = (allowed_log_growth / log_growth_per_n) as u64;
    last.n + step.clamp(last.n.div_ceil(16), last.n)
}

/// Tries larger and larger sizes, until a call or the making of its input takes too much of the budget.
fn pick_sizes(worker: &mut Worker, freshness: Freshness, budget: Duration) -> WorkerResult<Vec<InputSize>> {
    let start = Instant::now();
    let budget_ns = budget.as_nanos() as f64;
    let mut sizes = vec![InputSize::calibrate(worker, MIN_N, freshness)?];
    let call_limit_ns = (sizes[0].time_ns * MIN_GROWTH).clamp(budget_ns / 500.0, budget_ns / 25.0);
    let mut n = MIN_N + 2;
    while n <= MAX_N && (start.elapsed() < budget / 2 || sizes.len() < MIN_SIZES) {
        let size = match InputSize::calibrate(worker, n, freshness) {
            Err(failure) if failure.kind == FailureKind::TooLarge && sizes.len() >= MIN_SIZES => break,
            size => size?,
        };
        let is_at_limit = size.time_ns > call_limit_ns / 1.5 || size.first.input_ns > budget_ns / 50.0;
        let previous = &sizes[sizes.len() - 1];
        let by_call = next_size(previous.call_cost(), size.call_cost(), 2.0 * call_limit_ns);
        let by_input = next_size(previous.cost_with_input(), size.cost_with_input(), budget_ns / 5.0);
        n = by_call.min(by_input);
        sizes.push(size);
        if is_at_limit && sizes.len() >= MIN_SIZES {
            break;
        }
    }
    let longest_ns = sizes[sizes.len() - 1].time_ns;
    let too_quick = sizes.iter().take_while(|size| size.time_ns * MAX_TIME_RATIO < longest_ns).count();
    Ok(sizes.split_off(too_quick.min(sizes.len().saturating_sub(MIN_SIZES_KEPT))))
}

/// Times the function at the `given` sizes for about `budget`. If none are given, it picks sizes that fit.
pub fn measure_growth(
    worker: &mut Worker,
    config: &BenchmarkConfig,
    given: &[u64],
    budget: Duration,
) -> WorkerResult<Growth> {
    let start = Instant::now();
    let progress = progress_bar(&config.subject.dotted(), MAX_ROUNDS);
    let freshness = config.subject.freshness;
    let mut sizes = if given.is_empty() {
        pick_sizes(worker, freshness, budget)?
    } else {
        given.iter().map(|&n| InputSize::calibrate(worker, n, freshness)).collect::<WorkerResult<_>>()?
    };
    // A function that mutates its input may by chance leave a small input unchanged. So if any size needs
    // fresh arguments for each call, all sizes get them.
    if sizes.iter().any(|size| size.batch.is_fresh) {
        for size in sizes.iter_mut().filter(|size| !size.batch.is_fresh) {
            *size = InputSize::calibrate(worker, size.batch.n, Freshness::Always)?;
        }
    }
    tracing::debug!(sizes = ?sizes.iter().map(|size| size.batch.n).collect::<Vec<_>>(), "timing each size");

    // Each round times every size, so that a change in the machine's speed affects them all alike.
    let mut rounds: Vec<Vec<f64>> = Vec::new();
    while rounds.len() < MIN_ROUNDS || rounds.len() < MAX_ROUNDS && start.elapsed() < budget.mul_f64(0.8) {
        rounds.push(time_round(worker, &sizes)?);
        progress.inc(1);
    }

    let mut points = Vec::new();
    for (size, time_ns) in sizes.iter().zip(typical_times(&rounds)) {
        let peak_memory_bytes =
            if config.plan.measures_memory { Some(worker.peak_memory(&size.batch)?) } else { None };
        points.push(Point {
            calls: None,
            n: size.batch.n,
            size: size.first.size,
            time_ns,
            peak_memory_bytes,
        });
    }
    let largest = sizes.len() - 1;
    let calls_per_round: u64 = sizes.iter().map(|size| size.batch.calls).sum();
    Ok(Growth {
        points,
        batch: sizes[largest].batch.clone(),
        first: sizes[largest].first.clone(),
        times_ns: times_of_size(&rounds, largest),
        calls: calls_per_round * rounds.len() as u64,
    })
}

/// Returns the time of one call at each size. No time is zero, because `typical_times` divides by them.
fn time_round(worker: &mut Worker, sizes: &[InputSize]) -> WorkerResult<Vec<f64>> {
    let mut times_ns = Vec::new();
    for size in sizes {
        let timing = worker.time_batch(&size.batch, None)?;
        times_ns.push((timing.wall_ns / size.batch.calls as f64).max(0.1));
    }
    Ok(times_ns)
}

#[cfg(test)]
mod tests {
    use super::{Cost, next_size};

    #[test]
    fn sizes_double_unless_the_time_would_explode() {
        let cost = |n, time_ns| Cost { n, time_ns };
        assert_eq!(next_size(cost(512, 1e3), cost(1_024, 2e3), 1e7), 2_048);
        assert_eq!(next_size(cost(12, 4e5), cost(14, 16e5), 1e7), 16);
    }
}
