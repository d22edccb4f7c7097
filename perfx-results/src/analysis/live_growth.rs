//! Estimates a function's complexity from its traced calls, whose sizes were whatever the program was given.

use super::complexity;
use crate::model::Measured;
use crate::model::complexity::{Complexity, Estimate, Point};
use crate::text::{count, with_commas};

/// The fitter needs this many points.
const MIN_POINTS: usize = 4;
/// The largest size must be this many times the smallest. Over a narrower range, most models look alike.
const MIN_SPAN: u64 = 8;
/// A point that rests on fewer calls is left out, if enough others remain.
const MIN_CALLS_PER_POINT: u64 = 3;
const INCONCLUSIVE: &str = "The fit is inconclusive";

/// Returns the index of the range of sizes that holds `size`, which is at least one. Each doubling has two ranges.
pub fn range_of(size: u64) -> u32 {
    (u128::from(size).pow(2) | 1).ilog2()
}

fn obstacle(points: &[Point]) -> Option<String> {
    let [smallest, largest] = [points.first()?.n, points.last()?.n];
    let range = format!("{} to {}", with_commas(smallest), with_commas(largest));
    if largest / MIN_SPAN < smallest {
        Some(format!("the sizes span only {range}, and a fit needs a factor of {MIN_SPAN}"))
    } else if points.len() < MIN_POINTS {
        let sizes = count(points.len() as u64, "size");
        Some(format!("the calls have only {sizes} from {range}, and a fit needs {MIN_POINTS}"))
    } else {
        None
    }
}

/// Fits the CPU times of calls against the value of `expression`. There is a point for each range of sizes, in
/// rising order. Returns `None` if there is none at all.
pub fn estimate(expression: &str, mut points: Vec<Point>) -> Option<Complexity> {
    points.retain(|point| point.n >= 1 && point.time_ns > 0.0);
    if points.is_empty() {
        return None;
    }
    let mut fitted = points.clone();
    fitted.retain(|point| point.calls >= Some(MIN_CALLS_PER_POINT));
    if fitted.len() >= MIN_POINTS && obstacle(&fitted).is_none() {
        points = fitted;
    }
    let time = if let Some(obstacle) = obstacle(&points) {
        let note = format!("{INCONCLUSIVE}: {obstacle}.");
        Estimate { best_model: None, candidates: Vec::new(), confidence: 0.0, note, fits: Vec::new() }
    } else {
        let times: Vec<_> = points.iter().map(|point| (point.n as f64, point.time_ns)).collect();
        complexity::estimate(&times, complexity::TIME)
    };
    Some(Complexity {
        native_points: Vec::new(),
        label: format!("Growth of the CPU time with {expression}"),
        time,
        memory: Measured::unavailable("a trace fits only the CPU time"),
        workload: expression.to_owned(),
        fresh_args: false,
        points,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn estimate_of(sizes: &[u64]) -> Estimate {
        let point = |&n: &u64| Point {
            n,
            size: None,
            time_ns: (n * n) as f64,
            peak_memory_bytes: None,
            calls: Some(1),
        };
        estimate("len(items)", sizes.iter().map(point).collect()).unwrap().time
    }

    #[test]
    fn a_fit_needs_enough_sizes_over_a_wide_range() {
        assert_eq!(estimate_of(&[100, 200, 400, 800]).best_model.as_deref(), Some("O(n^2)"));
        for sizes in [&[100, 150, 300, 799][..], &[10, 100, 1_000], &[5]] {
            let estimate = estimate_of(sizes);
            assert!(estimate.best_model.is_none() && estimate.note.contains("inconclusive"), "{estimate:?}");
        }
    }

    #[test]
    fn each_doubling_has_two_ranges() {
        assert_eq!([1, 2, 3, 4, 5, 6, 8, u64::MAX].map(range_of), [0, 2, 3, 4, 4, 5, 6, 127]);
    }
}
