//! Builds the result for each route, task or value of a function.

use std::cmp::Reverse;

use perfx_results::model::group::CallGroup;
use perfx_results::model::{Call, Measured};

use super::inputs::TraceInputs;
use super::kept_call;
use crate::trace::pipeline::aggregate::{FunctionStats, GroupStats, KeptCall, NO_CALLS};

/// Only this many groups keep more than their slowest call, so that a result stays small. They are those whose
/// slowest call is slowest.
const GROUPS_IN_FULL: usize = 20;

pub fn groups(trace: &TraceInputs, function: &FunctionStats) -> Vec<CallGroup> {
    let mut groups: Vec<(&String, &GroupStats)> = function.shown_groups().0.iter().collect();
    groups.sort_by_key(|(_, group)| Reverse(group.all.wall.percentile(1.0)));
    let mut described: Vec<_> = groups
        .into_iter()
        .enumerate()
        .map(|(rank, (key, group))| {
            describe(trace, key, group, function.shown_groups().is_estimate(key), rank < GROUPS_IN_FULL)
        })
        .collect();
    described.sort_by_key(|group| Reverse(group.wall_ns.value().map(|wall| wall.total)));
    described
}

fn describe(
    trace: &TraceInputs,
    key: &str,
    group: &GroupStats,
    is_estimate: bool,
    is_in_full: bool,
) -> CallGroup {
    let time = group.cohorts.whole(trace.collector.symbolizer());
    let typical = group.typical.0.as_deref();
    let slowest = group.slowest.0.iter().take(if is_in_full { usize::MAX } else { 1 });
    CallGroup {
        key: key.to_owned(),
        is_estimate,
        calls: group.all.calls,
        errors: group.errors(),
        wall_ns: Measured::or_because(group.all.wall.summary(), NO_CALLS),
        explained_calls: time.calls,
        parts: time.parts(),
        lines: time.main_lines(),
        round_trips: Measured::or_because(
            group.round_trips.summary(),
            "the round trips of no call were counted",
        ),
        peers: time.peers(),
        slowest_calls: slowest.map(|slow| kept_call::describe(trace, slow, typical)).collect(),
        typical_call: typical.filter(|_| is_in_full).map(|typical| kept_call::describe(trace, typical, None)),
    }
}

/// Describes a function's slowest calls, each against a typical call of its own group.
pub fn slowest_calls(trace: &TraceInputs, function: &FunctionStats) -> Vec<Call> {
    let describe = |slow: &KeptCall| {
        let group = slow.call.group.as_ref().and_then(|key| function.shown_groups().0.get(key));
        kept_call::describe(trace, slow, group.map_or(&function.typical, |group| &group.typical).0.as_deref())
    };
    function.slowest.0.iter().map(describe).collect()
}
