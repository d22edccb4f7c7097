//! Judges one function in two traces: by its median, its tail, its counts and its totals.
//!
//! The median always has a row, unless the totals show that its calls are no longer the same work. The other
//! figures have one only where they say something that the median does not.

pub mod callers;
pub mod censoring;
#[cfg(test)]
mod simulation;
mod tail;
mod totals;

use super::comparison::Item;
use crate::model::Distribution;
use crate::model::run::{Comparison, Verdict};

/// One function's calls in one of the two traces.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub item: &'a Item<'a>,
    pub wall: &'a Distribution<f64>,
}

/// `median` is the comparison of the medians. `peers` is how many functions and tests are being compared in all,
/// since each is another chance of a false alarm.
pub fn judge(before: Side, now: Side, median: Comparison, peers: usize) -> Vec<Comparison> {
    let tail = tail::judge(before, now, &median, peers);
    let totals = totals::judge(before, now, &median);
    let mut rows = vec![median];
    withhold_if_within_the_probes_cost(before, now, &mut rows[0]);
    if let Some(tail) = tail {
        if tail.verdict == Verdict::Regressed && rows[0].verdict == Verdict::Improved {
            rows[0].withhold("the typical call is faster, but the slowest calls are slower");
        }
        rows.push(tail);
    }
    totals.overrule(&mut rows);
    for row in &mut rows {
        censoring::restrict(row, Some(before.item.function), Some(now.item.function));
    }
    rows.extend(totals.rows);
    for row in &mut rows {
        row.calls = Some([before.item.calls, now.item.calls]);
        row.totals_ns = Some([before.wall.total, now.wall.total]);
    }
    rows
}

/// About half of the probes' cost lies inside each duration, and it varies with the machine's load.
fn withhold_if_within_the_probes_cost(before: Side, now: Side, median: &mut Comparison) {
    let cost_ns = |side: Side| side.item.run.overhead["cost_per_call_ns"].as_f64().unwrap_or(0.0);
    let has_changed = matches!(median.verdict, Verdict::Regressed | Verdict::Improved);
    if has_changed && (median.current - median.baseline).abs() < cost_ns(before).max(cost_ns(now)) / 2.0 {
        median.withhold(
            "the difference is less than the probes' own part of each duration. Benchmark the function",
        );
    }
}
