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
