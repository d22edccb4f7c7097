//! Picks the figures in which two benchmarks can be compared, and computes their ratios.

use crate::analysis::benchmark::{RESIDENT_NOISE_BYTES, has_native_memory, notable_child_cpu_ns};
use crate::analysis::regression::Ratio;
use crate::analysis::statistics::{mean, median};
use crate::model::benchmark::{Benchmark, Samples};
use crate::model::comparison::FIRST_CALL;
use crate::model::run::TimedFunction;

const GROWTH: &str = "peak_rss_growth_bytes";

/// A metric's key, with its ratio.
pub type Figure = (&'static str, Ratio);
/// Picks one of the lists of times in a process's samples.
type Series = fn(&Samples) -> Vec<f64>;

/// How the two sides were measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Design {
    /// Two revisions of one function took turns.
    Revisions,
    /// Two functions took turns. One may well trade memory or CPU time for speed, so neither is judged.
    Alternatives,
    /// Two revisions of one function ran at different times.
    SeparateRuns,
}

pub struct Pair<'a> {
    pub baseline: &'a TimedFunction,
    pub current: &'a TimedFunction,
    pub design: Design,
}

/// Returns the samples with another series in the place of their wall times.
fn with_times(benchmark: &Benchmark, series: Series) -> Vec<Samples> {
    let replace = |process: &Samples| Samples {
        wall_ns: series(process),
        reference_ns: process.reference_ns.clone(),
        ..Samples::default()
    };
    benchmark.samples.iter().map(replace).collect()
}

/// A function with no cache is the same whether it is cold or warm.
fn or_wall_times(times: &[f64], process: &Samples) -> Vec<f64> {
    if times.is_empty() { process.wall_ns.clone() } else { times.to_vec() }
}

fn warm_times(process: &Samples) -> Vec<f64> {
    or_wall_times(&process.warm_wall_ns, process)
}

fn cold_times(process: &Samples) -> Vec<f64> {
    or_wall_times(&process.cold_wall_ns, process)
}

fn first_time(process: &Samples) -> Vec<f64> {
    Vec::from_iter(process.first_wall_ns)
}

/// The kernel counts some children's time in ticks of 10 ms, so only a process's mean is precise.
fn mean_total_cpu(process: &Samples) -> Vec<f64> {
    vec![mean(&process.total_cpu_ns())]
}

impl Pair<'_> {
    fn either_has(&self, metric: &str) -> bool {
        [self.baseline, self.current].iter().any(|side| side.metrics.value(metric).is_some())
    }

    fn is_about_peak_memory(&self) -> bool {
        self.current.benchmark.as_ref().is_some_and(|benchmark| benchmark.input.is_peak_memory)
    }

    /// Returns the times or the counts of work. `chance` is how likely the truth is to lie beyond each end of
    /// their intervals.
    pub fn speeds(&self, chance: f64) -> Vec<Figure> {
        match (&self.baseline.benchmark, &self.current.benchmark) {
            _ if self.is_about_peak_memory() => Vec::new(),
            (Some(baseline), Some(current)) => self.times(baseline, current, chance),
            _ => self.counts(chance),
        }
    }

    fn times(&self, baseline: &Benchmark, current: &Benchmark, chance: f64) -> Vec<Figure> {
        let compare = if self.design == Design::SeparateRuns { Ratio::separate } else { Ratio::paired };
        let of =
            |series: Series| compare(&with_times(baseline, series), &with_times(current, series), chance);
        // A result with no `cold` has only the time of a warm call.
        if baseline.input.cold.is_none() || current.input.cold.is_none() {
            if self.either_has("warm_wall_ns") {
                return vec![("warm_wall_ns", of(warm_times))];
            }
            return vec![("wall_ns", compare(&baseline.samples, &current.samples, chance))];
        }

        let mut figures = Vec::new();
        // If a cache has moved from the function to one that it calls, `wall_ns` is cold on one side only.
        let has_cache_moved = self.either_has("warm_wall_ns") && self.either_has("cold_wall_ns");
        if !has_cache_moved {
            figures.push(("wall_ns", compare(&baseline.samples, &current.samples, chance)));
        }
        for (metric, series) in [("cold_wall_ns", cold_times as Series), ("warm_wall_ns", warm_times)] {
            if self.either_has(metric) {
                figures.push((metric, of(series)));
            }
        }
        // If only one side's first call is slow, it has added a cache or made its start lazy.
        if [self.baseline, self.current].iter().all(|side| side.metrics.value(FIRST_CALL).is_some()) {
            let [mut before, mut now] = [baseline, current].map(|side| with_times(side, first_time));
            before.retain(|process| !process.wall_ns.is_empty());
            now.retain(|process| !process.wall_ns.is_empty());
            figures.push((FIRST_CALL, compare(&before, &now, chance)));
        }
        let sides = [baseline, current];
        let has_cpu = sides.iter().flat_map(|side| &side.samples).all(|process| !process.cpu_ns.is_empty());
        let has_children = sides.iter().any(|side| notable_child_cpu_ns(&side.samples).is_some());
        if has_cpu && has_children && self.design != Design::Alternatives {
            figures.push(("total_cpu_ns", of(mean_total_cpu)));
        }
        figures
    }

    fn counts(&self, chance: f64) -> Vec<Figure> {
        let has_cache_moved = self.either_has("warm_work") && self.either_has("cold_work");
        let mut figures = Vec::new();
        for metric in ["work", "cold_work", "warm_work"] {
            let counts = [self.baseline, self.current]
                .map(|side| side.metrics.value(metric).or(side.metrics.value("work")));
            if let [Some(before), Some(now)] = counts
                && self.either_has(metric)
                && !(metric == "work" && has_cache_moved)
            {
                figures.push((metric, Ratio::of_counts(before, now, chance)));
            }
        }
        figures
    }

    fn of_metric(&self, metric: &'static str) -> Option<Figure> {
        let ratio = Ratio::of_metric(
            metric,
            self.baseline.metrics.value(metric)?,
            self.current.metrics.value(metric)?,
        );
        Some((metric, ratio))
    }

    /// Returns whether one side's main call was cold, and the other's was or may have been answered by a cache.
    /// Only the time is measured both ways.
    fn is_cold_against_warm(&self) -> bool {
        let cold = |side: &TimedFunction| side.input().and_then(|input| input.cold);
        let is_warm =
            |side: &TimedFunction| cold(side).is_none() || side.metrics.value("cold_wall_ns").is_some();
        let is_against_warm = |side, other| cold(side) == Some(true) && is_warm(other);
        is_against_warm(self.baseline, self.current) || is_against_warm(self.current, self.baseline)
    }

    pub fn memory(&self) -> Vec<Figure> {
        if self.design == Design::Alternatives || self.is_cold_against_warm() {
            return Vec::new();
        }
        let mut figures = Vec::from_iter(self.of_metric("peak_memory_bytes"));
        figures.extend(self.native_memory());
        if self.is_about_peak_memory()
            && let Some((metric, mut ratio)) = self.of_metric("peak_rss_bytes")
        {
            ratio.is_negligible = (ratio.current - ratio.baseline).abs() <= RESIDENT_NOISE_BYTES;
            figures.push((metric, ratio));
        }
        figures
    }

    /// Compares the growth of the resident memory, if a side's is more than its Python objects account for.
    fn native_memory(&self) -> Option<Figure> {
        let (metric, mut ratio) = self.of_metric(GROWTH)?;
        let is_native = |side: &TimedFunction, growth: f64| {
            let traced = side.metrics.value("peak_memory_bytes").map_or(0.0, |peak| peak.median);
            has_native_memory(traced, growth)
        };
        if !is_native(self.baseline, ratio.baseline) && !is_native(self.current, ratio.current) {
            return None;
        }
        // A first call also pays for whatever is loaded on first use. If that has only moved into the call, or
        // the allocator had more free memory before it, then the level at the call's peak is the same.
        let change = ratio.current - ratio.baseline;
        let change_of_level = change + level_before(self.current)? - level_before(self.baseline)?;
        ratio.is_negligible = change.abs() <= RESIDENT_NOISE_BYTES || change_of_level / change < 0.5;
        Some((metric, ratio))
    }

    /// The wait for the GPU is not among these, because the benchmark does that waiting itself, once for a whole
    /// batch of calls.
    pub fn gpu(&self) -> Vec<Figure> {
        if self.is_cold_against_warm() {
            return Vec::new();
        }
        let mut figures = Vec::from_iter(self.of_metric("gpu_time_ns"));
        if self.design != Design::Alternatives {
            figures.extend(self.of_metric("peak_gpu_memory_bytes"));
        }
        figures
    }
}

fn level_before(side: &TimedFunction) -> Option<f64> {
    let samples = &side.benchmark.as_ref()?.samples;
    Some(median(&samples.iter().filter_map(|process| process.rss_before_bytes).collect::<Vec<_>>()))
}
