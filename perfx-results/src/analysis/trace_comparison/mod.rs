//! Compares one function in two traces: by its median time, its tail, its number of calls and its total time.
//!
//! Each figure's verdict is one row of the comparison. The median has a row, unless the number of calls has
//! changed and the total time contradicts the median (see `totals`). The other figures have a row only where
//! they show something that the median does not.

pub mod callers;
pub mod gaps;
mod side;
#[cfg(test)]
mod simulation;
mod tail;
mod totals;

pub use self::side::TraceSide;
use crate::model::comparison::{Comparison, Verdict};

/// Returns the rows for one function. `median` is the comparison of the medians. `items_compared` is how many
/// functions and tests are being compared in all, since each is another chance of a false alarm.
pub fn judge(
    before: TraceSide,
    now: TraceSide,
    mut median: Comparison,
    items_compared: usize,
) -> Vec<Comparison> {
    let tail = tail::judge(before, now, &median, items_compared);
    let totals = totals::judge(before, now, &median);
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
    for row in &mut rows {
        row.calls = Some([before.calls, now.calls]);
        row.totals_ns = Some([before.wall.total, now.wall.total]);
    }
    rows
}

/// Makes the median inconclusive if it has changed by less than half of what the probes cost a call. About
/// that much of the cost lies inside each duration, and it varies with the machine's load.
fn withhold_if_within_the_probes_cost(before: TraceSide, now: TraceSide, median: &mut Comparison) {
    let cost_ns = before.trace.overhead.cost_per_call_ns.max(now.trace.overhead.cost_per_call_ns) as f64;
    let has_changed = matches!(median.verdict, Verdict::Regressed | Verdict::Improved);
    if has_changed && (median.current - median.baseline).abs() < cost_ns / 2.0 {
        median.withhold(
            "the difference is less than the probes' own part of each duration. Benchmark the function",
        );
    }
}
