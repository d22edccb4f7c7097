//! Compares one function in two traces: by its median time, its tail, its number of calls and its total time.
//!
//! Each figure's verdict is one row of the comparison. The median has a row, unless the number of calls has
//! changed and the total time contradicts the median (see `totals`). The other figures have a row only where
//! they show something that the median does not.

pub mod callers;
pub mod gaps;
mod groups;
mod mix;
pub mod round_trips;
#[cfg(test)]
mod round_trips_tests;
mod side;
#[cfg(test)]
mod simulation;
mod tail;
mod totals;

pub use self::side::TraceSide;
use self::totals::Totals;
use super::regression::Ratio;
use crate::model::comparison::{Comparison, Verdict};

/// Returns the rows for one function or group. `median` is the comparison of the medians. `items_compared` is
/// how many functions, tests and groups are being compared in all, since each is another chance of a false alarm.
pub fn judge(
    before: TraceSide,
    now: TraceSide,
    mut median: Comparison,
    items_compared: usize,
) -> Vec<Comparison> {
    let mut rows = if let (Some(old), Some(new)) = (before.group, now.group) {
        if let Some(obstacle) = groups::obstacle(old, new) {
            median.withhold(&obstacle);
            median.baseline_is_lower_bound = before.function.censored.is_some() && !old.is_estimate;
            median.current_is_lower_bound = now.function.censored.is_some() && !new.is_estimate;
            vec![median]
        } else {
            groups::withhold_if_luck(before, now, &mut median, items_compared);
            let mut rows = judge_times(before, now, median, Totals::default(), items_compared);
            groups::withhold_if_unnamed(new, &mut rows);
            rows
        }
    } else {
        let totals = totals::judge(before, now, &median);
        let mut rows = judge_times(before, now, median, totals, items_compared);
        withhold_if_from_the_mix(before, now, &mut rows, items_compared);
        rows
    };
    for row in &mut rows {
        row.calls = Some([before.calls, now.calls]);
        row.totals_ns = Some([before.wall.total, now.wall.total]);
    }
    rows
}

/// Withholds each change of an entry point that does not remain when the baseline has the current mix of groups.
fn withhold_if_from_the_mix(
    before: TraceSide,
    now: TraceSide,
    rows: &mut [Comparison],
    items_compared: usize,
) {
    let Some(changed) = rows.iter().find(|row| row.has_changed()) else { return };
    if now.is_one_test {
        return;
    }
    let Some(wall) = mix::standardized_baseline(before.function, now.function) else { return };
    let median =
        Ratio::of_calls(&wall, now.wall).judge(&changed.function, "wall_ns", changed.threshold_percent);
    let standardized = TraceSide { wall: &wall, ..before };
    let remaining = judge_times(standardized, now, median, Totals::default(), items_compared);
    let has_shifted = mix::have_estimates_shifted(before.function, now.function);
    for row in rows.iter_mut().filter(|row| row.has_changed()) {
        if has_shifted || remaining.iter().all(|other| other.verdict != row.verdict) {
            row.withhold("a change in the mix of routes or tasks can account for it. See the row of each");
        }
    }
}

/// Returns the rows for the median and the tail, as far as the `totals` let them stand, and then those of the
/// totals.
fn judge_times(
    before: TraceSide,
    now: TraceSide,
    mut median: Comparison,
    totals: Totals,
    items_compared: usize,
) -> Vec<Comparison> {
    let tail = tail::judge(before, now, &median, items_compared);
    withhold_if_within_the_probes_cost(before, now, &mut median);
    let has_slower_tail = tail.as_ref().is_some_and(|tail| tail.verdict == Verdict::Regressed);
    if has_slower_tail && median.verdict == Verdict::Improved {
        median.withhold("the typical call is faster, but the slowest calls are slower");
    }
    let mut rows = vec![median];
    rows.extend(tail);
    totals.overrule(&mut rows);
    for row in &mut rows {
        gaps::withhold_if_censored(row, Some(before.function), Some(now.function));
    }
    rows.extend(totals.rows);
    rows
}

/// Makes the median inconclusive if it has changed by less than half of what the probes cost a call. About
/// that much of the cost lies inside each duration, and it varies with the machine's load.
fn withhold_if_within_the_probes_cost(before: TraceSide, now: TraceSide, median: &mut Comparison) {
    let cost_ns = before.trace.overhead.cost_per_call_ns.max(now.trace.overhead.cost_per_call_ns) as f64;
    if median.has_changed() && (median.current - median.baseline).abs() < cost_ns / 2.0 {
        median.withhold(
            "the difference is less than the probes' own part of each duration. Benchmark the function",
        );
    }
}
