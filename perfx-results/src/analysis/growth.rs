//! Turns rounds of times at several sizes into the result of a complexity run.

use super::benchmark::SWITCHED_OFF;
use super::complexity::{self, MemoryPoints};
use super::statistics::median;
use crate::model::complexity::{Complexity, NativePoint, Point};
use crate::model::{Measured, Warning};

/// Returns one size's time in each round.
pub fn times_of_size(rounds: &[Vec<f64>], index: usize) -> Vec<f64> {
    rounds.iter().map(|round| round[index]).collect()
}

/// Returns the median time of each size, corrected for changes in the machine's speed. Each round's times are
/// first divided by the round's slowdown, which is the median ratio of its times to the usual ones.
pub fn typical_times(rounds: &[Vec<f64>]) -> Vec<f64> {
    let medians_of = |rounds: &[Vec<f64>]| -> Vec<f64> {
        (0..rounds[0].len()).map(|index| median(&times_of_size(rounds, index))).collect()
    };
    let raw_medians = medians_of(rounds);
    let mut corrected = Vec::new();
    for round in rounds {
        let ratios: Vec<f64> = round.iter().zip(&raw_medians).map(|(time, usual)| time / usual).collect();
        let slowdown = median(&ratios);
        corrected.push(round.iter().map(|time| time / slowdown).collect());
    }
    medians_of(&corrected)
}

pub fn estimate(
    points: Vec<Point>,
    native_points: Vec<NativePoint>,
    workload: &str,
    fresh_args: bool,
) -> Complexity {
    let times: Vec<_> = points.iter().map(|point| (point.n as f64, point.time_ns)).collect();
    let memory = MemoryPoints::new(&points, &native_points).estimate();
    Complexity {
        label: "Empirical Complexity Estimate".to_owned(),
        time: complexity::estimate(&times, complexity::TIME),
        memory: Measured::or_because(memory, SWITCHED_OFF),
        workload: workload.to_owned(),
        fresh_args,
        points,
        native_points,
    }
}

/// Warns if the input's measured size is not proportional to n, since the models are functions of n. The
/// warning is given if size / n more than doubles or halves from the first point to the last.
pub fn size_warning(points: &[Point]) -> Option<Warning> {
    let first = points.first()?;
    let last = points.last()?;
    let size_per_n = |point: &Point| Some(point.size?.max(1) as f64 / point.n as f64);
    if (0.5..=2.0).contains(&(size_per_n(last)? / size_per_n(first)?)) {
        return None;
    }
    Some(Warning::SizeNotProportional {
        first_n: first.n,
        first_size: first.size?,
        last_n: last.n,
        last_size: last.size?,
    })
}
