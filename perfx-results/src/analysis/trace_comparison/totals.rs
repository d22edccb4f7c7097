//! Compares a function's number of calls and its total time in two traces.
//!
//! If the number of calls has changed, single calls may no longer do the same work, as when many small
//! queries become one large one. The total time then decides.
//!
//! Counts also depend on a trace's length and traffic, so they are compared per unit of work: one call of a
//! traced caller, one test, or one whole run of a command.

use super::callers::CallsInCaller;
use super::gaps;
use super::side::TraceSide;
use crate::analysis::regression::Ratio;
use crate::analysis::statistics::{Interval, student_factor};
use crate::model::comparison::{Comparison, Verdict};
use crate::model::{Completeness, Ending, Trace};
use crate::text::{count, duration};

/// The chance that the true value lies beyond one end of an interval in this file. It is smaller than the
/// usual 2.5 %, because the standard errors are only approximate.
const CHANCE: f64 = 0.002;
/// Retries and polling make a count vary, so a count must change by at least this factor.
const MIN_FACTOR: f64 = 1.5;
/// Where there is no unit of work, a change in the count by this factor suggests that single calls no longer
/// do the same work.
const SUGGESTIVE_FACTOR: f64 = 4.0;
/// Where there is no unit of work, a fall in the count by this factor is attributed to the code, and not to
/// the traffic.
const DECISIVE_FACTOR: f64 = 20.0;
/// The least coverage at which a count stands for all the calls.
const MIN_COVERAGE: f64 = 0.99;

/// What the counts and the total times say about a function.
#[derive(Default)]
pub struct Totals {
    /// The rows for the number of calls and for the total time.
    pub rows: Vec<Comparison>,
    /// The ratio of the total times for each unit of work in which the count has changed. It is empty unless
    /// those units hold most of the function's calls.
    ratios: Vec<f64>,
    /// Why the times of single calls are in doubt, where the counts could not be compared properly.
    doubt: Option<String>,
}

impl Totals {
    /// Withholds or removes those verdicts in `rows` that the totals contradict. `rows` has the figures of
    /// single calls, with the median first.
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
    /// Divides this amount by the baseline's, with an interval from both margins.
    fn over(self, baseline: Self) -> Ratio {
        let divisor = baseline.value.max(f64::EPSILON);
        let margin = self.margin.hypot(baseline.margin);
        let bounds = [(self.value - margin).max(0.0) / divisor, (self.value + margin) / divisor];
        let bounds = margin.is_finite().then_some(bounds);
        Ratio::new(baseline.value, self.value, Interval { value: self.value / divisor, bounds })
    }
}

/// A function's calls and time for one unit of work.
#[derive(Clone, Copy)]
struct Work {
    calls: Amount,
    time: Amount,
}

impl Work {
    /// Takes a test or a whole command as the unit. Its calls are assumed to come at random, as in a Poisson
    /// process.
    fn in_all(side: TraceSide) -> Self {
        let calls = side.calls as f64;
        let margin = student_factor(f64::INFINITY, CHANCE) * calls.sqrt();
        Self {
            calls: Amount { value: calls, margin },
            time: Amount { value: side.wall.total, margin: margin * side.wall.mean.hypot(side.wall.stddev) },
        }
    }

    /// Takes one call of a caller as the unit.
    ///
    /// A trace does not record how many calls ran inside each single call of the caller, so their spread is
    /// unknown. The function's time inside a caller seldom varies by more than the caller's whole time does,
    /// so the margin is based on the caller's spread.
    fn for_each_call(inside: &CallsInCaller) -> Option<Self> {
        let CallsInCaller { caller, caller_calls, calls, wall_ns } = *inside;
        let spread = caller.metrics.wall_ns.value()?.stddev / (wall_ns / caller_calls).max(1.0);
        let error = (spread.powi(2) / caller_calls + 1.0 / calls.max(1.0)).sqrt();
        // A call of the caller that never ended is not counted, though the calls inside it are. The margin
        // grows by the share of such calls.
        let unended = (caller.open_call_count as f64 + caller.cut_calls() as f64) / caller_calls;
        let margin = student_factor(caller_calls - 1.0, CHANCE) * error + unended;
        let amount = |sum: f64| Amount { value: sum / caller_calls, margin: margin * sum / caller_calls };
        Some(Self { calls: amount(calls), time: amount(wall_ns) })
    }
}

/// Returns whether the trace counted all of the function's calls, or near enough.
fn has_all_calls(TraceSide { trace, function, .. }: TraceSide) -> bool {
    // These losses take calls out of the counts without lowering the coverage.
    let lost = &trace.lost;
    let losses = [lost.ring_buffer_full, lost.table_full, lost.unexpected_state, lost.unhandled_hits];
    function.censored.is_none() && function.work_seen() >= MIN_COVERAGE && losses == [0; 4]
}

/// Returns the launched command, if the trace covers it from its start to its successful end.
fn completed_command(trace: &Trace) -> Option<&[String]> {
    if trace.ended_by == Ending::TargetExit && trace.target.exit_status == Some(0) {
        trace.target.command.as_deref()
    } else {
        None
    }
}

/// Returns whether both sides are the same test or the same completed command, and merge the same number of
/// runs.
pub fn is_the_same_work(before: TraceSide, now: TraceSide) -> bool {
    let command = completed_command(before.trace);
    let is_the_same_command = command.is_some() && command == completed_command(now.trace);
    before.trace.merged_from.len() == now.trace.merged_from.len() && (now.is_one_test || is_the_same_command)
}

/// One function in both traces, with the comparison of its medians.
struct TracePair<'a> {
    before: TraceSide<'a>,
    now: TraceSide<'a>,
    median: &'a Comparison,
}

impl TracePair<'_> {
    /// Returns whether the counts can be compared. The smaller count must be complete. The larger may be a
    /// lower bound, since its missed calls would only widen the difference.
    fn can_count(&self, calls_ratio: f64) -> bool {
        let fewer = if calls_ratio < 1.0 { self.now } else { self.before };
        has_all_calls(fewer)
    }

    /// Describes the change in the count, the total and the median.
    fn in_words(&self) -> String {
        let [before, now] = [self.before, self.now];
        let [old, new] = [before, now].map(|side| side.function.completeness());
        format!(
            "{} became {}, {} in all became {}, and the median of {} became {}",
            old.total(count(before.calls, "call")),
            new.total(now.calls.to_string()),
            old.total(duration(before.wall.total)),
            new.total(duration(now.wall.total)),
            old.percentile(duration(before.wall.median)),
            new.percentile(duration(now.wall.median)),
        )
    }

    fn row(&self, ratio: &Ratio, metric: &str, caller: Option<&str>) -> Comparison {
        let is_partial = |side: TraceSide| side.function.completeness() != Completeness::Whole;
        Comparison {
            caller: caller.map(str::to_owned),
            baseline_is_lower_bound: is_partial(self.before),
            current_is_lower_bound: is_partial(self.now),
            ..ratio.judge(&self.median.function, metric, self.median.threshold_percent)
        }
    }

    /// Returns the rows for the calls and then for the total time. There are none unless the count has surely
    /// changed.
    fn rows(&self, before: Work, now: Work, caller: Option<&str>) -> Vec<Comparison> {
        let calls = self.row(&now.calls.over(before.calls), "calls", caller);
        let has_changed = calls.has_changed() && calls.ratio.max(1.0 / calls.ratio) >= MIN_FACTOR;
        if !has_changed || !self.can_count(calls.ratio) {
            return Vec::new();
        }
        let mut time = self.row(&now.time.over(before.time), "total_wall_ns", caller);
        time.note = Some(self.in_words());
        // More calls that take no more time are no regression.
        if calls.verdict == time.verdict {
            return vec![calls, time];
        }
        gaps::withhold_if_censored(&mut time, Some(self.before.function), Some(self.now.function));
        vec![time]
    }

    /// The function's calls inside each caller that both traces have.
    fn common_callers(&self) -> impl Iterator<Item = [&CallsInCaller<'_>; 2]> {
        let now = &self.now.callers;
        self.before.callers.iter().filter_map(|(name, before)| Some([before, now.get(name)?]))
    }

    /// Returns whether these numbers of calls, in the baseline and in the current trace, are most of the
    /// calls of either.
    fn are_most(&self, calls: [f64; 2]) -> bool {
        2.0 * calls[0] >= self.before.calls as f64 || 2.0 * calls[1] >= self.now.calls as f64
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

    /// Returns how many times more often the function's main caller ran in the current trace, as a measure of
    /// the traffic. Returns `None` if no caller in both traces accounts for most of the function's calls.
    fn traffic_ratio(&self) -> Option<f64> {
        let [before, now] =
            self.common_callers().max_by(|left, right| left[0].calls.total_cmp(&right[0].calls))?;
        self.are_most([before.calls, now.calls]).then_some(now.caller_calls / before.caller_calls)
    }

    /// Casts doubt on the median if the count and the total time have moved in the opposite direction, and
    /// the count by a large factor. This is the last resort, for when no unit of work has given a verdict.
    fn by_raw_counts(&self) -> Totals {
        let [before, now] = [self.before, self.now];
        let traffic_ratio = self.traffic_ratio();
        let calls_ratio = now.calls as f64 / before.calls.max(1) as f64 / traffic_ratio.unwrap_or(1.0);
        let time_ratio = now.wall.total / before.wall.total.max(1.0) / traffic_ratio.unwrap_or(1.0);
        // The count also falls if the trace is shorter, or if a busy loop calls a function that has become
        // slower. `busy_ratio` rules out both: it compares the share of each trace that was spent in the
        // function.
        let length =
            |side: TraceSide| side.trace.duration_ns as f64 * side.trace.merged_from.len().max(1) as f64;
        // The length of a command that ran to its end results from its work, so two such traces need no
        // correction for their lengths.
        let is_whole = |side: TraceSide| {
            side.trace.ended_by == Ending::TargetExit && side.trace.target.command.is_some()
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
            let calls = Ratio::bare(before.calls as f64, now.calls as f64);
            let time = Ratio::bare(before.wall.total.max(1.0), now.wall.total);
            let rows = [self.row(&calls, "calls", None), self.row(&time, "total_wall_ns", None)];
            if rows.iter().all(|row| row.verdict == Verdict::Improved) {
                totals.rows = rows.map(|row| Comparison { interval: None, ..row }).into();
            }
        }
        totals
    }
}

/// Compares the counts and the totals in the first way that gives a row: per call of a traced caller, then
/// per test or whole command, and last as raw counts.
pub fn judge(before: TraceSide, now: TraceSide, median: &Comparison) -> Totals {
    let pair = TracePair { before, now, median };
    let mut totals = pair.by_caller();
    if totals.rows.is_empty() && is_the_same_work(before, now) {
        // If the caller's own count has changed, the caller gets a row for that, and this function need not
        // repeat it.
        if pair.traffic_ratio().is_none_or(|ratio| ratio.max(1.0 / ratio) < MIN_FACTOR) {
            totals.rows = pair.rows(Work::in_all(before), Work::in_all(now), None);
            totals.ratios = totals.rows.last().map(|time| time.ratio).into_iter().collect();
        }
    }
    if totals.rows.is_empty() { pair.by_raw_counts() } else { totals }
}
