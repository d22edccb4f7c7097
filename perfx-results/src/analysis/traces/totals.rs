//! Judges a function whose number of calls has changed by its total time, since its calls are then other work.
//!
//! Counts depend on a trace's length and traffic. They can be compared for each call of a traced caller, within one
//! test, or between whole runs of one command.

use super::Side;
use super::callers::Inside;
use crate::analysis::regression::Ratio;
use crate::analysis::statistics::{Interval, student_factor};
use crate::model::Completeness;
use crate::model::run::{Comparison, Measurement, Run, Verdict};
use crate::text::{count, duration};

/// The chance that an interval here misses on one side. It is small, because the errors are only approximate.
const CHANCE: f64 = 0.002;
/// Retries and polling make a count vary, so it must change this many times over.
const LEAST_FACTOR: f64 = 1.5;
/// With nothing to count against, a change by this factor suggests that the calls are other work.
const SUGGESTIVE_FACTOR: f64 = 4.0;
/// A fall by this factor is taken for the code's doing, and not the traffic's.
const DECISIVE_FACTOR: f64 = 20.0;
/// The least coverage at which a count stands for all the calls.
const LEAST_COVERAGE: f64 = 0.99;
/// These losses take calls out of the counts without lowering the coverage.
const LOSSES: [&str; 4] = ["ring_buffer_full", "table_full", "unexpected_state", "unhandled_hits"];

#[derive(Default)]
pub struct Totals {
    pub rows: Vec<Comparison>,
    /// The ratios of the total times, if most of the function's calls have changed in number.
    ratios: Vec<f64>,
    /// Why the times of single calls are in doubt, where the counts could not be compared properly.
    doubt: Option<String>,
}

impl Totals {
    /// Takes out the verdicts on single calls that the totals contradict.
    pub fn overrule(&self, rows: &mut Vec<Comparison>) {
        if let Some(doubt) = &self.doubt {
            let verdict = rows[0].verdict;
            rows.iter_mut().filter(|row| row.verdict == verdict).for_each(|row| row.withhold(doubt));
        } else if !self.ratios.is_empty() {
            rows.retain(|row| {
                let limit = 1.0 + row.threshold_percent / 100.0;
                if row.ratio > 1.0 && row.verdict != Verdict::Unchanged {
                    self.ratios.iter().any(|&ratio| ratio > limit)
                } else {
                    row.verdict != Verdict::Improved || self.ratios.iter().all(|&ratio| ratio < 1.0 / limit)
                }
            });
        }
    }
}

/// An amount for one unit of work, and how far off it can be.
#[derive(Clone, Copy)]
struct Amount {
    value: f64,
    margin: f64,
}

impl Amount {
    fn over(self, baseline: Self) -> Ratio {
        let divisor = baseline.value.max(f64::EPSILON);
        let margin = self.margin.hypot(baseline.margin);
        let bounds = [(self.value - margin).max(0.0) / divisor, (self.value + margin) / divisor];
        let bounds = margin.is_finite().then_some(bounds);
        Ratio::new(baseline.value, self.value, Interval { value: self.value / divisor, bounds })
    }
}

#[derive(Clone, Copy)]
struct Work {
    calls: Amount,
    time: Amount,
}

impl Work {
    /// For a test or a whole command, whose calls are taken to come at random, as in a Poisson process.
    fn in_all(side: Side) -> Self {
        let calls = side.item.calls as f64;
        let margin = student_factor(f64::INFINITY, CHANCE) * calls.sqrt();
        Self {
            calls: Amount { value: calls, margin },
            time: Amount { value: side.wall.total, margin: margin * side.wall.mean.hypot(side.wall.stddev) },
        }
    }

    /// A trace does not keep each caller's own count. The time inside a caller seldom varies by more than the
    /// caller's own does, so that spread stands in for it.
    fn for_each_call(inside: &Inside) -> Option<Self> {
        let Inside { caller, caller_calls, calls, wall_ns } = *inside;
        let spread = caller.metrics.value("wall_ns")?.stddev / (wall_ns / caller_calls).max(1.0);
        let error = (spread.powi(2) / caller_calls + 1.0 / calls.max(1.0)).sqrt();
        // A caller that never ended is not counted, though the calls inside it are.
        let unended = (caller.open_calls.len() as f64 + caller.cut_calls() as f64) / caller_calls;
        let margin = student_factor(caller_calls - 1.0, CHANCE) * error + unended;
        let amount = |sum: f64| Amount { value: sum / caller_calls, margin: margin * sum / caller_calls };
        Some(Self { calls: amount(calls), time: amount(wall_ns) })
    }
}

fn has_all_calls(function: &Measurement, run: &Run) -> bool {
    let has_lost = LOSSES.iter().any(|&cause| run.lost.get(cause).is_some_and(|&events| events > 0));
    function.censored.is_none() && function.work_seen() >= LEAST_COVERAGE && !has_lost
}

/// Whether both sides are the same test, or the same command from its start to its successful end.
fn is_the_same_work(before: Side, now: Side) -> bool {
    let whole_command = |run: &Run| {
        let target = run.target.as_ref().filter(|target| target.exit_status == Some(0))?;
        target.command.clone().filter(|_| run.ended_by == "target_exit")
    };
    let [old, new] = [before.item.run, now.item.run];
    let is_the_same_command = whole_command(old).is_some() && whole_command(old) == whole_command(new);
    old.merged_from.len() == new.merged_from.len() && (now.item.test.is_some() || is_the_same_command)
}

struct Pair<'a> {
    before: Side<'a>,
    now: Side<'a>,
    median: &'a Comparison,
}

impl Pair<'_> {
    /// A count that is only a lower bound can be the larger of the two, and never the smaller.
    fn can_count(&self, calls_ratio: f64) -> bool {
        let fewer = if calls_ratio < 1.0 { self.now } else { self.before };
        has_all_calls(fewer.item.function, fewer.item.run)
    }

    fn in_words(&self) -> String {
        let [before, now] = [self.before, self.now];
        let [old, new] = [before, now].map(|side| side.item.function.completeness());
        format!(
            "{} became {}, {} in all became {}, and the median of {} became {}",
            old.total(count(before.item.calls, "call")),
            new.total(now.item.calls.to_string()),
            old.total(duration(before.wall.total)),
            new.total(duration(now.wall.total)),
            old.percentile(duration(before.wall.median)),
            new.percentile(duration(now.wall.median)),
        )
    }

    fn row(&self, ratio: &Ratio, metric: &str, caller: Option<&str>) -> Comparison {
        let is_partial = |side: Side| side.item.function.completeness() != Completeness::Whole;
        Comparison {
            caller: caller.map(str::to_owned),
            baseline_is_lower_bound: is_partial(self.before),
            current_is_lower_bound: is_partial(self.now),
            ..ratio.judge(&self.median.function, metric, self.median.threshold_percent)
        }
    }

    /// The rows for the calls and then for the total time. There are none unless the count has surely changed.
    fn rows(&self, before: Work, now: Work, caller: Option<&str>) -> Vec<Comparison> {
        let calls = self.row(&now.calls.over(before.calls), "calls", caller);
        let has_changed = matches!(calls.verdict, Verdict::Regressed | Verdict::Improved)
            && calls.ratio.max(1.0 / calls.ratio) >= LEAST_FACTOR;
        if !has_changed || !self.can_count(calls.ratio) {
            return Vec::new();
        }
        let mut time = self.row(&now.time.over(before.time), "total_wall_ns", caller);
        time.note = Some(self.in_words());
        // More calls that take no more time are no regression.
        if calls.verdict == time.verdict {
            return vec![calls, time];
        }
        super::censoring::restrict(&mut time, Some(self.before.item.function), Some(self.now.item.function));
        vec![time]
    }

    /// Each caller that both traces have, with the function's calls inside it.
    fn common_callers(&self) -> impl Iterator<Item = [&Inside<'_>; 2]> {
        let now = &self.now.item.callers;
        self.before.item.callers.iter().filter_map(|(name, before)| Some([before, now.get(name)?]))
    }

    /// Whether these are most of the calls on one side.
    fn are_most(&self, calls: [f64; 2]) -> bool {
        2.0 * calls[0] >= self.before.item.calls as f64 || 2.0 * calls[1] >= self.now.item.calls as f64
    }

    fn by_caller(&self) -> Totals {
        let mut totals = Totals::default();
        let mut changed_calls = [0.0; 2];
        for [before, now] in self.common_callers() {
            let Some((old, new)) = Work::for_each_call(before).zip(Work::for_each_call(now)) else {
                continue;
            };
            let rows = self.rows(old, new, Some(&now.caller.name));
            if let Some(time) = rows.last() {
                totals.ratios.push(time.ratio);
                changed_calls = [changed_calls[0] + before.calls, changed_calls[1] + now.calls];
            }
            totals.rows.extend(rows);
        }
        if !self.are_most(changed_calls) {
            totals.ratios.clear();
        }
        totals
    }

    /// How many times more work the current trace saw, if the function's callers tell.
    fn traffic_ratio(&self) -> Option<f64> {
        let [before, now] =
            self.common_callers().max_by(|left, right| left[0].calls.total_cmp(&right[0].calls))?;
        self.are_most([before.calls, now.calls]).then_some(now.caller_calls / before.caller_calls)
    }

    /// The last resort, for a median that has moved against a far larger change in the count and the total.
    fn by_raw_counts(&self) -> Totals {
        let [before, now] = [self.before, self.now];
        let traffic_ratio = self.traffic_ratio();
        let calls_ratio =
            now.item.calls as f64 / before.item.calls.max(1) as f64 / traffic_ratio.unwrap_or(1.0);
        let time_ratio = now.wall.total / before.wall.total.max(1.0) / traffic_ratio.unwrap_or(1.0);
        // A shorter trace has fewer calls, and so has a busy loop around a slower function.
        let length =
            |side: Side| side.item.run.duration_ns as f64 * side.item.run.merged_from.len().max(1) as f64;
        // A command that ran to its end is as long as its work makes it.
        let is_whole = |side: Side| {
            let run = side.item.run;
            run.ended_by == "target_exit"
                && run.target.as_ref().is_some_and(|target| target.command.is_some())
        };
        let busy_ratio = if traffic_ratio.is_some() || is_whole(before) && is_whole(now) {
            time_ratio
        } else {
            calls_ratio * self.median.ratio * length(before) / length(now)
        };
        let is_contradicted = match self.median.verdict {
            Verdict::Regressed => {
                calls_ratio <= 1.0 / SUGGESTIVE_FACTOR && time_ratio < 1.0 && busy_ratio < 0.5
            }
            Verdict::Improved => calls_ratio >= SUGGESTIVE_FACTOR && time_ratio > 1.0 && busy_ratio > 2.0,
            Verdict::Unchanged | Verdict::Inconclusive => false,
        };
        if !is_contradicted {
            return Totals::default();
        }
        let fix = match traffic_ratio {
            Some(_) => "Trace more calls of its caller",
            None => "Trace its caller too, to tell a change in the code from one in the traffic",
        };
        let doubt = format!("{}, so single calls may not be the same work. {fix}", self.in_words());
        let mut totals = Totals { doubt: Some(doubt), ..Totals::default() };
        if calls_ratio <= 1.0 / DECISIVE_FACTOR && self.can_count(calls_ratio) {
            let calls = Ratio::bare(before.item.calls as f64, now.item.calls as f64);
            let time = Ratio::bare(before.wall.total.max(1.0), now.wall.total);
            let rows = [self.row(&calls, "calls", None), self.row(&time, "total_wall_ns", None)];
            if rows.iter().all(|row| row.verdict == Verdict::Improved) {
                totals.rows = rows.map(|row| Comparison { interval: None, ..row }).into();
            }
        }
        totals
    }
}

pub fn judge(before: Side, now: Side, median: &Comparison) -> Totals {
    let pair = Pair { before, now, median };
    let mut totals = pair.by_caller();
    if totals.rows.is_empty() && is_the_same_work(before, now) {
        // A caller that runs more often has its own row, and its callees need not repeat it.
        if pair.traffic_ratio().is_none_or(|ratio| ratio.max(1.0 / ratio) < LEAST_FACTOR) {
            totals.rows = pair.rows(Work::in_all(before), Work::in_all(now), None);
            totals.ratios = totals.rows.last().map(|time| time.ratio).into_iter().collect();
        }
    }
    if totals.rows.is_empty() { pair.by_raw_counts() } else { totals }
}
