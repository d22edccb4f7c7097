//! Compares one route or task in two traces.
//!
//! A group has the rows of a function for its median and its tail. Its number of calls is the traffic's doing,
//! so that gets no row.

use super::side::TraceSide;
use crate::analysis::statistics;
use crate::model::Distribution;
use crate::model::comparison::Comparison;
use crate::model::group::CallGroup;

/// A group with fewer calls than this in either trace gets no verdict.
const MIN_CALLS: u64 = 20;
/// The accepted chance of a false alarm for the medians of all groups together.
const SHARED_CHANCE: f64 = 0.025;

pub const ESTIMATED: &str = "the group is estimated from stacks. Trace with --engine hook";
pub const UNNAMED: &str = "the group has no name, so its calls may not be the same work in both traces";

/// Returns whether the median of `slower` is above that of `faster`, with at most this `chance` that luck made
/// it so.
fn is_surely_slower(slower: &Distribution<f64>, faster: &Distribution<f64>, chance: f64) -> bool {
    let bounds = [slower, faster].map(|wall| statistics::of_median_with_chance(wall, chance));
    let [Some([lowest, _]), Some([_, highest])] = bounds else { return false };
    let log_ratio = |high: f64, low: f64| (high.max(1.0) / low.max(1.0)).ln();
    // The two medians err independently, so their margins add in quadrature.
    let margin = log_ratio(slower.median, lowest).hypot(log_ratio(highest, faster.median));
    log_ratio(slower.median, faster.median) > margin
}

/// Withholds a change in the median that one of `items_compared` could show by luck.
pub fn withhold_if_luck(before: TraceSide, now: TraceSide, median: &mut Comparison, items_compared: usize) {
    let [slower, faster] = if median.ratio > 1.0 { [now, before] } else { [before, now] };
    if median.has_changed()
        && !is_surely_slower(slower.wall, faster.wall, SHARED_CHANCE / items_compared as f64)
    {
        median.withhold("among so many groups, one can change this much by chance. Trace more calls");
    }
}

/// Says why a group can get no verdict at all, if that is so.
pub fn obstacle(before: &CallGroup, now: &CallGroup) -> Option<String> {
    if before.is_estimate || now.is_estimate {
        Some(ESTIMATED.to_owned())
    } else if before.calls.min(now.calls) < MIN_CALLS {
        Some(format!("a group needs {MIN_CALLS} calls in each trace. Trace more calls"))
    } else {
        None
    }
}

/// Withholds the changes of a group that has no name, since other routes may be in it than before.
pub fn withhold_if_unnamed(group: &CallGroup, rows: &mut [Comparison]) {
    for row in rows.iter_mut().filter(|row| row.has_changed() && !group.is_named()) {
        row.withhold(UNNAMED);
    }
}
