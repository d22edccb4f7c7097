//! Compares the round trips that a call makes on average in two traces.
//!
//! A count has no noise, so there is no threshold in percent: one more round trip in each call is a regression.
//! But the count can depend on the call's input, and two traces seldom see the same inputs. A change therefore
//! stands only if other proportions of the same calls cannot account for it.

use super::side::TraceSide;
use super::{gaps, groups, mix, totals};
use crate::analysis::regression::Ratio;
use crate::analysis::statistics::{Interval, student_factor};
use crate::model::Distribution;
use crate::model::comparison::{Comparison, ROUND_TRIPS, Verdict};
use crate::model::group::CallGroup;

/// A change needs this many calls in each trace, unless both traces are of the same test or command.
const MIN_CALLS: u64 = 5;
/// A smaller change in the mean is ignored. A new connection in a few calls causes one.
const MIN_CHANGE: f64 = 0.5;
/// The chance that the inputs alone move the mean beyond one end of its margin.
const CHANCE: f64 = 0.002;
/// The least share of the calls that must have a count. Those that lack one tend to be the longest.
const MIN_COUNTED: f64 = 0.99;

type Counts = Distribution<f64>;

/// The calls of one side, with their numbers of round trips.
#[derive(Clone, Copy)]
pub struct CountedSide<'a> {
    pub side: TraceSide<'a>,
    pub counts: &'a Counts,
}

impl CountedSide<'_> {
    fn is_partial(self) -> bool {
        (self.counts.count as f64) < MIN_COUNTED * self.side.calls as f64
    }
}

/// Returns whether every count has moved by the same amount. That is so if the count is constant, or if both
/// traces saw the same inputs and the change is the same for each.
fn is_shifted(before: &Counts, now: &Counts) -> bool {
    let shift = now.min - before.min;
    let differences =
        [now.max - before.max - shift, now.mean - before.mean - shift, now.stddev - before.stddev];
    differences.iter().all(|difference| difference.abs() < 1e-6)
}

/// Returns how far the inputs alone can move the difference of the means.
fn margin(before: &Counts, now: &Counts) -> f64 {
    let error = |counts: &Counts| counts.stddev / (counts.count as f64).sqrt();
    let degrees_of_freedom = before.count.min(now.count).max(2) - 1;
    student_factor(degrees_of_freedom as f64, CHANCE) * error(before).hypot(error(now))
}

/// Returns whether `more` has counts that no mix of the calls in `fewer` would give. The second test lets a few
/// calls in `fewer` stand out, as those that opened a connection do.
fn has_new_counts(more: &Counts, fewer: &Counts) -> bool {
    more.p90 > fewer.max || more.min > fewer.p90 && !fewer.histogram.values.contains(&more.median)
}

/// Returns the verdict on two sets of calls, or why there is none.
fn verdict(before: &Counts, now: &Counts, is_the_same_work: bool) -> Result<Verdict, String> {
    let change = now.mean - before.mean;
    let is_shifted = is_shifted(before, now);
    if is_shifted && change.abs() < MIN_CHANGE {
        return Ok(Verdict::Unchanged);
    }
    if before.count.min(now.count) < MIN_CALLS && !is_the_same_work {
        return Err(format!("a change in the count needs {MIN_CALLS} calls in each trace. Trace more calls"));
    }
    let margin = if is_shifted { 0.0 } else { margin(before, now) };
    let is_changed = change.abs() >= MIN_CHANGE && change.abs() > margin;
    if is_changed && change > 0.0 && (is_shifted || has_new_counts(now, before)) {
        Ok(Verdict::Regressed)
    } else if is_changed && change < 0.0 && (is_shifted || has_new_counts(before, now)) {
        Ok(Verdict::Improved)
    } else if change + margin < 1.0 {
        Ok(Verdict::Unchanged)
    } else {
        Err(format!(
            "a call made {} to {} round trips and now makes {} to {}, so other inputs can account for the \
             difference. Send both versions the same requests",
            before.min, before.max, now.min, now.max
        ))
    }
}

fn group_verdict(
    group: &CallGroup,
    before: &Counts,
    now: &Counts,
    is_the_same_work: bool,
) -> Result<Verdict, String> {
    match verdict(before, now, is_the_same_work)? {
        Verdict::Regressed | Verdict::Improved if !group.is_named() => Err(groups::UNNAMED.to_owned()),
        verdict => Ok(verdict),
    }
}

/// An entry point's baseline, with its groups weighted as those of the current trace are.
struct Standardized {
    mean: f64,
    verdict: Result<Verdict, String>,
}

/// Judges an entry point by its groups. Gives `None` unless both traces have exact groups with names.
fn by_groups(before: CountedSide, now: CountedSide, is_the_same_work: bool) -> Option<Standardized> {
    let is_exact = |group: &CallGroup| group.is_named() && !group.is_estimate;
    if now.side.is_one_test || ![before, now].iter().all(|one| one.side.function.groups.iter().any(is_exact))
    {
        return None;
    }
    let earlier = mix::by_key(before.side.function);
    let mut change = 0.0;
    let mut matched_share = 0.0;
    let mut verdicts = Vec::new();
    for group in &now.side.function.groups {
        let old = earlier.get(group.key.as_str()).and_then(|group| group.round_trips.value());
        let Some((old, new)) = old.zip(group.round_trips.value()) else { continue };
        let share = new.count as f64 / now.counts.count.max(1) as f64;
        change += share * (new.mean - old.mean);
        matched_share += share;
        verdicts.extend(group_verdict(group, &old.to_f64(), &new.to_f64(), is_the_same_work));
    }
    if matched_share < 0.5 {
        let reason =
            "most calls are of routes or tasks that the baseline lacks. Send both versions the same requests";
        return Some(Standardized { mean: before.counts.mean, verdict: Err(reason.to_owned()) });
    }
    let verdict = if change >= MIN_CHANGE && verdicts.contains(&Verdict::Regressed) {
        Ok(Verdict::Regressed)
    } else if change <= -MIN_CHANGE && verdicts.contains(&Verdict::Improved) {
        Ok(Verdict::Improved)
    } else if change < MIN_CHANGE {
        Ok(Verdict::Unchanged)
    } else {
        Err("no single route or task surely makes more. See the row of each".to_owned())
    };
    // Rounding must not turn a mean of zero into a tiny one.
    let mean = ((now.counts.mean - change) * 1e6).round().max(0.0) / 1e6;
    Some(Standardized { mean, verdict })
}

fn row(function: &str, baseline: f64, current: f64, verdict: Result<Verdict, String>) -> Comparison {
    let value = if baseline > 0.0 { current / baseline } else { current.max(1.0) };
    let ratio = Ratio::new(baseline, current, Interval { value, bounds: None });
    let mut row = ratio.judge(function, ROUND_TRIPS, 0.0);
    match verdict {
        Ok(verdict) => row.verdict = verdict,
        Err(reason) => row.withhold(&reason),
    }
    row
}

/// Withholds a verdict that the calls without a count could overturn.
fn withhold_if_partial(row: &mut Comparison, before: CountedSide, now: CountedSide) {
    let doubted = match row.verdict {
        Verdict::Regressed => before,
        Verdict::Improved | Verdict::Unchanged => now,
        Verdict::Inconclusive => return,
    };
    if doubted.is_partial() {
        let CountedSide { side, counts } = doubted;
        row.withhold(&format!("only {} of {} calls have a count. If the others hand their work to a thread or a task, trace the \
             function that runs there", counts.count, side.calls));
    }
}

/// Returns the row for one function, test or group.
pub fn judge(before: CountedSide, now: CountedSide) -> Comparison {
    let name = &now.side.function.name;
    let is_the_same_work =
        totals::is_the_same_work(before.side, now.side) && before.side.calls == now.side.calls;
    let as_traced = |verdict| row(name, before.counts.mean, now.counts.mean, verdict);
    let mut row = if let (Some(old), Some(new)) = (before.side.group, now.side.group) {
        if old.is_estimate || new.is_estimate {
            return as_traced(Err(groups::ESTIMATED.to_owned()));
        }
        as_traced(group_verdict(new, before.counts, now.counts, is_the_same_work))
    } else if let Some(Standardized { mean, verdict }) = by_groups(before, now, is_the_same_work) {
        let mut row = row(name, mean, now.counts.mean, verdict);
        if (mean - before.counts.mean).abs() >= 0.01 {
            let traced = before.counts.mean;
            row.add_note(&format!(
                "the baseline, {traced:.2} as traced, is weighted by the current mix of routes or tasks"
            ));
        }
        row
    } else {
        let mut row = as_traced(verdict(before.counts, now.counts, is_the_same_work));
        if row.has_changed()
            && !now.side.is_one_test
            && mix::have_estimates_shifted(before.side.function, now.side.function)
        {
            row.withhold(
                "a change in the mix of routes or tasks can account for it. Trace with --engine hook",
            );
        }
        row
    };
    withhold_if_partial(&mut row, before, now);
    gaps::withhold_if_censored(&mut row, Some(before.side.function), Some(now.side.function));
    row
}
