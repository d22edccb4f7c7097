//! Times a function at many sizes of input.

use std::time::{Duration, Instant};

use perfx_results::analysis::statistics::median;
use perfx_results::model::run::Point;

use super::worker::{Answer, Batch, FirstCall, Worker};

/// Short, because a processor that meets one input again and again learns its branches by heart.
const BATCH: Duration = Duration::from_micros(60);
const SMALLEST: u64 = 4;
/// Beyond this, what is measured is mostly the processor's caches.
const LARGEST: u64 = 1 << 18;
const LEAST_ROUNDS: usize = 3;
const MOST_ROUNDS: usize = 60;
/// Sizes are kept whose time is within this factor of the longest. The others show only the lower terms.
const TIME_RANGE: f64 = 1_000.0;
const LEAST_SIZES: usize = 7;
/// A slow function needs this much growth to show its shape, even if that takes more of the budget.
const LEAST_GROWTH: f64 = 100.0;

struct Size {
    batch: Batch,
    first: FirstCall,
    time_ns: f64,
}

pub struct Growth {
    pub points: Vec<Point>,
    /// That of the largest size, and its time in each round.
    pub batch: Batch,
    pub times_ns: Vec<f64>,
    pub calls: u64,
}

fn try_size(worker: &mut Worker, n: u64, is_fresh: bool) -> Answer<Size> {
    let first = worker.first_call(n)?;
    let mut batch =
        Batch { n, kind: first.kind.clone(), calls: 1, is_fresh: is_fresh || first.changes_input };
    let mut time_ns = first.wall_ns;
    for _ in 0..5 {
        let timing = worker.time(&batch, None)?;
        time_ns = time_ns.min(timing.wall_ns / batch.calls as f64);
        if !batch.calibrate(timing, BATCH) {
            break;
        }
    }
    Ok(Size { batch, first, time_ns })
}

/// At most double, and little enough to stay under `limit_ns` even if the growth is exponential.
fn next_size((n_before, before_ns): (u64, f64), (n, time_ns): (u64, f64), limit_ns: f64) -> u64 {
    let rate = (time_ns / before_ns).ln().max(1e-9) / (n - n_before) as f64;
    n + (((limit_ns / time_ns).ln().min(LEAST_GROWTH.ln() / 2.0) / rate) as u64).clamp(n.div_ceil(16), n)
}

fn pick_sizes(worker: &mut Worker, is_fresh: bool, budget: Duration) -> Answer<Vec<Size>> {
    let (start, budget_ns) = (Instant::now(), budget.as_nanos() as f64);
    let mut sizes = vec![try_size(worker, SMALLEST, is_fresh)?];
    let limit_ns = (sizes[0].time_ns * LEAST_GROWTH).clamp(budget_ns / 500.0, budget_ns / 25.0);
    let mut n = SMALLEST + 2;
    while n <= LARGEST && (start.elapsed() < budget / 2 || sizes.len() < 4) {
        let size = match try_size(worker, n, is_fresh) {
            Err(failure) if failure.is_too_large && sizes.len() >= 4 => break,
            size => size?,
        };
        let is_last =
            sizes.len() >= 3 && (size.time_ns > limit_ns / 1.5 || size.first.making_ns > budget_ns / 50.0);
        let before = &sizes[sizes.len() - 1];
        // The workload's own cost can be the one that explodes.
        let cost = |size: &Size| (size.batch.n, size.time_ns.max(size.first.making_ns / 10.0).max(1.0));
        let by_time =
            next_size((before.batch.n, before.time_ns.max(1.0)), (n, size.time_ns.max(1.0)), 2.0 * limit_ns);
        n = by_time.min(next_size(cost(before), cost(&size), budget_ns / 5.0));
        sizes.push(size);
        if is_last {
            break;
        }
    }
    let longest_ns = sizes[sizes.len() - 1].time_ns;
    let too_quick = sizes.iter().take_while(|size| size.time_ns * TIME_RANGE < longest_ns).count();
    Ok(sizes.split_off(too_quick.min(sizes.len().saturating_sub(LEAST_SIZES))))
}

/// With no `given` sizes, it picks them.
pub fn measure(
    worker: &mut Worker,
    name: &str,
    given: &[u64],
    (is_fresh, measures_memory): (bool, bool),
    budget: Duration,
) -> Answer<Growth> {
    let (start, progress) = (Instant::now(), super::progress(name, MOST_ROUNDS));
    let mut sizes = if given.is_empty() {
        pick_sizes(worker, is_fresh, budget)?
    } else {
        given.iter().map(|&n| try_size(worker, n, is_fresh)).collect::<Answer<_>>()?
    };
    // A small input can happen to be left as it was.
    if sizes.iter().any(|size| size.batch.is_fresh) {
        for size in sizes.iter_mut().filter(|size| !size.batch.is_fresh) {
            *size = try_size(worker, size.batch.n, true)?;
        }
    }
    // Each round has every size, so that a change in the machine's speed affects them all alike.
    let (mut rounds, mut calls): (Vec<Vec<f64>>, u64) = (Vec::new(), 0);
    while rounds.len() < LEAST_ROUNDS || rounds.len() < MOST_ROUNDS && start.elapsed() < budget.mul_f64(0.8) {
        let time =
            |size: &Size| Ok((worker.time(&size.batch, None)?.wall_ns / size.batch.calls as f64).max(0.1));
        rounds.push(sizes.iter().map(time).collect::<Answer<_>>()?);
        calls += sizes.iter().map(|size| size.batch.calls).sum::<u64>();
        progress.inc(1);
    }
    let column = |index: usize| rounds.iter().map(|round| round[index]).collect::<Vec<f64>>();
    let usual: Vec<f64> = (0..sizes.len()).map(|index| median(&column(index))).collect();
    let slowness = |round: &Vec<f64>| {
        median(&round.iter().zip(&usual).map(|(time, usual)| time / usual).collect::<Vec<_>>())
    };
    let slowness: Vec<f64> = rounds.iter().map(slowness).collect();
    let mut points = Vec::new();
    for (index, size) in sizes.iter().enumerate() {
        let levelled: Vec<f64> =
            column(index).iter().zip(&slowness).map(|(time, slowness)| time / slowness).collect();
        let peak_memory_bytes = measures_memory.then(|| worker.peak_memory(&size.batch)).transpose()?;
        points.push(Point {
            n: size.batch.n,
            size: size.first.size,
            time_ns: median(&levelled),
            peak_memory_bytes,
        });
    }
    Ok(Growth {
        points,
        times_ns: column(sizes.len() - 1),
        batch: sizes[sizes.len() - 1].batch.clone(),
        calls,
    })
}

#[cfg(test)]
mod tests {
    use super::next_size;

    #[test]
    fn sizes_double_unless_the_time_would_explode() {
        assert_eq!(next_size((512, 1e3), (1_024, 2e3), 1e7), 2_048);
        assert_eq!(next_size((12, 4e5), (14, 16e5), 1e7), 16);
    }
}
