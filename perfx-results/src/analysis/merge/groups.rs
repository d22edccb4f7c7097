//! Merges the groups of one function from several results.

use std::mem::take;

use super::distributions::merge_metric;
use super::explanations::{merge_parts, merge_peers};
use super::lists::{group_by, largest, sum, take_all};
use crate::model::group::CallGroup;
use crate::model::{FunctionResult, Measured};

/// A merged function has at most this many groups. The smallest beyond that share one.
const GROUPS_KEPT: usize = 1_000;

fn total_ns(group: &CallGroup) -> u64 {
    group.wall_ns.value().map_or(0, |wall| wall.total)
}

fn add(mut same: Vec<CallGroup>) -> CallGroup {
    let wall_ns = merge_metric(same.iter().map(|one| &one.wall_ns)).unwrap_or_else(Measured::default);
    let median_ns = wall_ns.value().map_or(0, |wall| wall.median);
    let parts = take_all(&mut same, |one| &mut one.parts);
    let explained_ns = sum(&parts, |part| part.time_ns);
    let calls_kept = same.iter().map(|one| one.slowest_calls.len()).max().unwrap_or(0);
    let slowest_calls = take_all(&mut same, |one| &mut one.slowest_calls);
    let typical_calls = same.iter_mut().filter_map(|one| one.typical_call.take());
    CallGroup {
        typical_call: typical_calls.min_by_key(|call| call.wall_ns.abs_diff(median_ns)),
        key: take(&mut same[0].key),
        is_estimate: same.iter().any(|one| one.is_estimate),
        calls: sum(&same, |one| one.calls),
        errors: same.iter().try_fold(0, |errors: u64, one| Some(errors.saturating_add(one.errors?))),
        wall_ns,
        explained_calls: sum(&same, |one| one.explained_calls),
        parts: merge_parts(&parts, explained_ns),
        lines: merge_parts(&take_all(&mut same, |one| &mut one.lines), explained_ns),
        round_trips: merge_metric(same.iter().map(|one| &one.round_trips)).unwrap_or_else(Measured::default),
        peers: merge_peers(take_all(&mut same, |one| &mut one.peers)),
        slowest_calls: largest(slowest_calls, calls_kept, |call| call.wall_ns),
    }
}

/// Makes one group of all the calls of a result that has no groups.
fn unknown_group(function: &FunctionResult) -> CallGroup {
    CallGroup {
        key: CallGroup::UNKNOWN.to_owned(),
        is_estimate: false,
        calls: function.calls,
        errors: None,
        wall_ns: function.metrics.wall_ns.clone(),
        explained_calls: function.explanation.value().map_or(0, |explanation| explanation.calls),
        parts: function.explanation.value().map(|explanation| explanation.parts.clone()).unwrap_or_default(),
        lines: Vec::new(),
        round_trips: Measured::default(),
        peers: Vec::new(),
        slowest_calls: Vec::new(),
        typical_call: None,
    }
}

fn add_by_key(groups: Vec<CallGroup>) -> Vec<CallGroup> {
    let added = group_by(groups, |group| group.key.clone()).into_iter().map(add).collect();
    largest(added, usize::MAX, total_ns)
}

/// Takes the groups out of the results, and adds up those with the same key. A result that is not `grouped_by`
/// the same expression counts as having none.
pub fn merge_groups(same: &mut [FunctionResult], grouped_by: Option<&String>) -> Vec<CallGroup> {
    for one in same.iter_mut().filter(|one| one.grouped_by.as_ref() != grouped_by) {
        one.groups.clear();
    }
    if same.iter().all(|one| one.groups.is_empty()) {
        return Vec::new();
    }
    let mut groups: Vec<CallGroup> =
        same.iter().filter(|one| one.groups.is_empty() && one.calls > 0).map(unknown_group).collect();
    groups.extend(take_all(same, |one| &mut one.groups));
    let mut groups = add_by_key(groups);
    if groups.len() <= GROUPS_KEPT {
        return groups;
    }
    for group in &mut groups[GROUPS_KEPT - 1..] {
        CallGroup::OTHER.clone_into(&mut group.key);
    }
    add_by_key(groups)
}
