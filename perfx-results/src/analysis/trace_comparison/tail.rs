//! Finds out whether one trace has slow calls that the other lacks.
//!
//! This is Mood's quantile test: pool the slowest calls of both traces, and ask whether more of them come
//! from one trace than chance explains. The other trace's times are first multiplied by [`MIN_FACTOR`], so
//! that only a tail that is slower by more than that factor counts. The test is repeated for pools of several
//! sizes, because it is not known what share of the calls has become slow.

use super::side::TraceSide;
use crate::analysis::regression::Ratio;
use crate::analysis::statistics::{at_rank, critical_successes};
use crate::model::Distribution;
use crate::model::comparison::{Comparison, Verdict};
use crate::text::duration;

/// A tail must be this many times slower to count. Tails differ between runs far more than medians do.
const MIN_FACTOR: f64 = 1.5;
/// Interrupts and the scheduler move a tail by this much, so a smaller change in p99 is ignored.
const NOISE_NS: f64 = 1e6;
/// Slow calls that are too rare to move p99, or are slower by less than `NOISE_NS`, can still count. There
/// must then be `MIN_OUTLIERS` of them, and they must be `OUTLIER_FACTOR` times slower than usual.
const MIN_OUTLIERS: u64 = 10;
const OUTLIER_FACTOR: f64 = 3.0;
/// With fewer calls than this, p99 is the one slowest call.
const MIN_CALLS: u64 = 100;
/// Fewer slow calls than this are never evidence.
const MIN_SLOW_CALLS: u64 = 4;
/// The accepted chance of a false alarm for one function.
const CHANCE: f64 = 0.01;
/// The accepted chance of a false alarm for all the compared functions together.
const SHARED_CHANCE: f64 = 0.025;
/// The chance that luck gives one trace four slow calls and the other none, rounded up. Evidence of this
/// strength is too weak for `regressed` and too strong to ignore, so it gives `inconclusive`.
const DOUBTFUL_CHANCE: f64 = 0.07;
/// Evidence that meets only `DOUBTFUL_CHANCE` is reported only for a tail that is this many times slower.
const DOUBTFUL_FACTOR: f64 = 2.0;
/// A histogram can round a value up by less than 1 %, so a time from it is multiplied by this before it is
/// compared with an exact time.
const ROUNDING: f64 = 0.99;
/// The trace's duration is divided into this many parts. Slow calls must end in most of the parts, since
/// otherwise they may all come from one stall.
const PARTS: usize = 5;

/// Evidence of a slower tail: the slowest `calls` of one side each took `least_ns` or more, while the other
/// side's call of the matching rank took `usual_ns`.
#[derive(Clone, Copy)]
struct Excess {
    calls: u64,
    least_ns: f64,
    usual_ns: f64,
}

/// Returns the value of this rank, where the largest value has rank one.
fn from_the_top(values: &Distribution<f64>, rank: u64) -> Option<f64> {
    if !(1..=values.count).contains(&rank) {
        return None;
    }
    at_rank(&values.histogram, values.count - rank + 1)
}

/// Counts the calls that took `least_ns` or more.
fn calls_at_least(wall: &Distribution<f64>, least_ns: f64) -> u64 {
    let buckets = wall.histogram.values.iter().zip(&wall.histogram.counts);
    buckets.filter(|(value, _)| **value >= least_ns).fold(0, |sum, (_, calls)| sum.saturating_add(*calls))
}

/// Tests whether the tail of `slow` is slower than that of `other`.
struct TailTest<'a> {
    slow: TraceSide<'a>,
    other: TraceSide<'a>,
    threshold_percent: f64,
}

impl TailTest<'_> {
    /// The ratio above which a change exceeds the threshold.
    fn limit(&self) -> f64 {
        1.0 + self.threshold_percent / 100.0
    }

    /// Finds each number of slowest calls at which the slow side's tail is over `factor` times the other's,
    /// with at most this `chance` that luck made it so.
    fn excesses(&self, factor: f64, chance: f64) -> Vec<Excess> {
        let [own_calls, other_calls] = [self.slow, self.other].map(|side| side.wall.count as f64);
        let all_calls = own_calls + other_calls;
        let sizes = std::iter::successors(Some(MIN_SLOW_CALLS), |size| size.checked_add(size / 8 + 1));
        let excess = |slowest: u64| {
            let calls = critical_successes(slowest, own_calls / all_calls, chance)?.max(MIN_SLOW_CALLS);
            // Any call of the other side that a gap cut may have been slower than all that were timed, so the
            // cut calls are assumed to hold its top ranks.
            let other_rank = (slowest - calls + 1).checked_sub(self.other.function.cut_calls())?;
            Some(Excess {
                calls,
                least_ns: from_the_top(self.slow.wall, calls)?,
                usual_ns: from_the_top(self.other.wall, other_rank)?,
            })
        };
        sizes
            .take_while(|&slowest| slowest as f64 <= all_calls / 3.0)
            .filter_map(excess)
            .filter(|excess| self.matters(excess, factor))
            .collect()
    }

    /// Returns whether the slow calls are over `factor` times slower than usual, and have an effect: they
    /// either move p99 by more than noise, or raise the total time by more than the threshold.
    fn matters(&self, excess: &Excess, factor: f64) -> bool {
        let extra_ns = excess.least_ns - excess.usual_ns;
        let calls = calls_at_least(self.slow.wall, excess.least_ns);
        let share = calls as f64 / self.slow.wall.count as f64;
        let moves_p99 = share >= 0.01 && extra_ns > NOISE_NS;
        let are_outliers = calls >= MIN_OUTLIERS && excess.least_ns > OUTLIER_FACTOR * excess.usual_ns;
        let moves_the_total = are_outliers && share * extra_ns > (self.limit() - 1.0) * self.other.wall.mean;
        excess.least_ns > factor.max(self.limit()) * excess.usual_ns && (moves_p99 || moves_the_total)
    }

    /// Returns whether the excess remains without the time that the slow calls may have waited for a CPU.
    fn remains_without_runqueue_time(&self, excess: &Excess) -> bool {
        let runqueue = self.slow.function.metrics.runqueue_ns.value().map(Distribution::to_f64);
        let waited_ns = runqueue.and_then(|runqueue| from_the_top(&runqueue, excess.calls)).unwrap_or(0.0);
        self.matters(&Excess { least_ns: excess.least_ns - waited_ns, ..*excess }, MIN_FACTOR)
    }

    /// Returns whether the slow calls came throughout the trace. It is assumed that they did if the result
    /// does not record when they ended.
    fn is_spread_out(&self, excess: &Excess) -> bool {
        let periods = self.slow.function.over_time.value().map_or(&[][..], Vec::as_slice);
        if self.slow.is_one_test || periods.len() < PARTS {
            return true;
        }
        let mut has_slow_call = [false; PARTS];
        for (index, period) in periods.iter().enumerate() {
            has_slow_call[index * PARTS / periods.len()] |=
                period.max_ns as f64 >= ROUNDING * excess.least_ns;
        }
        has_slow_call.iter().filter(|&&has| has).count() > PARTS / 2
    }

    /// Returns the strongest evidence, with the reason to doubt it if there is one.
    fn evidence(&self, chance: f64) -> Option<(Excess, Option<&'static str>)> {
        let doubt = |excess: &Excess| {
            if !self.remains_without_runqueue_time(excess) {
                Some("waiting for a CPU can account for that, so the machine's load may be the cause")
            } else if !self.is_spread_out(excess) {
                Some("they came close together, so one stall may be the cause. Trace for longer")
            } else {
                None
            }
        };
        let found = self.excesses(MIN_FACTOR, chance).into_iter().map(|excess| (excess, doubt(&excess)));
        found.max_by_key(|(excess, doubt)| (doubt.is_none(), excess.calls)).or_else(|| {
            let excess = self.excesses(DOUBTFUL_FACTOR, DOUBTFUL_CHANCE).pop()?;
            Some((excess, Some("they are too few to rule out chance. Trace more calls")))
        })
    }

    /// Chooses the figure that shows the slow calls best, to be the row's `metric`.
    fn figure(&self, excess: &Excess) -> Option<Figure> {
        let has_grown = |(_, of): &Figure| of(self.slow.wall) > self.limit() * of(self.other.wall);
        let reaches_p99 = self.slow.wall.p99 >= ROUNDING * excess.least_ns;
        let percentiles = if reaches_p99 { &PERCENTILES[..] } else { &[] };
        percentiles.iter().copied().chain([MEAN]).find(has_grown)
    }
}

/// A comparison's `metric`, and how to read it from a distribution.
type Figure = (&'static str, fn(&Distribution<f64>) -> f64);

const PERCENTILES: [Figure; 3] =
    [("p99_wall_ns", |wall| wall.p99), ("p95_wall_ns", |wall| wall.p95), ("p90_wall_ns", |wall| wall.p90)];
const MEAN: Figure = ("mean_wall_ns", |wall| wall.mean);

/// Returns a row for the tail, if that has changed in a way that the `median` does not show.
pub fn judge(
    before: TraceSide,
    now: TraceSide,
    median: &Comparison,
    items_compared: usize,
) -> Option<Comparison> {
    if before.wall.count.min(now.wall.count) < MIN_CALLS {
        return None;
    }
    let chance = CHANCE.min(SHARED_CHANCE / items_compared as f64);
    for (verdict, slow, other) in [(Verdict::Regressed, now, before), (Verdict::Improved, before, now)] {
        if verdict == median.verdict {
            continue;
        }
        let test = TailTest { slow, other, threshold_percent: median.threshold_percent };
        let Some((excess, doubt)) = test.evidence(chance) else { continue };
        let Some((metric, figure)) = test.figure(&excess) else { continue };
        // A doubtful improvement needs no attention, so it gets no row.
        if verdict == Verdict::Improved && doubt.is_some() {
            continue;
        }
        let [in_baseline, in_current] = [before, now]
            .map(|side| format!("{} of {}", calls_at_least(side.wall, excess.least_ns), side.wall.count));
        let least = duration(excess.least_ns);
        let counts =
            format!("{in_current} calls took {least} or more, against {in_baseline} in the baseline");
        let (verdict, note) = match doubt {
            Some(doubt) => (Verdict::Inconclusive, format!("{counts}, but {doubt}")),
            None => (verdict, counts),
        };
        let ratio = Ratio::bare(figure(before.wall).max(1.0), figure(now.wall));
        let row = ratio.judge(&median.function, metric, median.threshold_percent);
        return Some(Comparison { interval: None, verdict, note: Some(note), ..row });
    }
    None
}
