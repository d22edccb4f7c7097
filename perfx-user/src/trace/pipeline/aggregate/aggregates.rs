//! The statistics of all functions and of the call tree, and the limits that they share.

use perfx_common::calls::{CallEvent, flag};
use perfx_results::analysis::histogram::BucketedValue;
use perfx_results::model::group::CallGroup;

use super::call_stats::CallStats;
use super::callees::Callees;
use super::function_stats::FunctionStats;
use super::latency_cohorts::CohortKey;
use super::latency_over_time::LatencyOverTime;
use crate::cpython::CodeKind;
use crate::process::Pid;
use crate::trace::ids::FunctionId;
use crate::trace::pipeline::call_logs::{NodeKey, NodeStats};
use crate::trace::pipeline::completed_call::CompletedCall;
use crate::trace::pipeline::correlate::TimeByLine;
use crate::trace::pipeline::fast_map::FastMap;
use crate::trace::pipeline::group_keys::GroupLabel;

/// The most processes that have a row of their own under one function. Workers can come and go without
/// end, so later ones share a row.
const MAX_PROCESS_ROWS_PER_FUNCTION: usize = 256;
/// The most per-process rows of all functions together, not counting each function's first row.
const MAX_PROCESS_ROWS: usize = 4_096;
const MAX_TREE_NODES: usize = 65_536;
/// Callees may have this many nodes more.
const MAX_CALLEE_NODES: usize = 131_072;
/// The most entries in the latency cohorts of all functions. An entry is one cause at one line.
const MAX_COHORT_ENTRIES: usize = 131_072;

/// The most pairs of a function and an expression in which a slow value is looked for: the first to be called.
const MAX_VALUE_TABLES: usize = 128;
/// The most groups by value of all functions together, beside the one that each function's further values share.
const MAX_VALUE_GROUPS: usize = 4_096;

/// Latency over time is kept for this many functions: the first ones to be called.
pub const FUNCTIONS_OVER_TIME: usize = 32;

/// In a node's key, this stands for the path's last function. Only the self time of such a node counts.
pub const LAST_ON_PATH: FunctionId = FunctionId(u16::MAX);

#[derive(Default)]
pub struct Aggregates {
    /// The statistics of each function, by its number. Functions that were not called may be missing
    /// from the end.
    pub functions: Vec<FunctionStats>,
    /// The nodes of the call tree, by the id of their call path and the function's id.
    pub nodes: FastMap<NodeKey, NodeStats>,
    /// The same for the callees.
    pub callee_nodes: FastMap<NodeKey, NodeStats>,
    pub callees: Callees,
    /// The number of calls for which the call tree had no room.
    pub off_tree: u64,
    functions_over_time: usize,
    process_rows: usize,
    cohort_entries: usize,
    value_tables: usize,
    value_groups: usize,
}

impl Aggregates {
    #[inline]
    pub fn function_mut(&mut self, id: FunctionId) -> &mut FunctionStats {
        let index = id.index();
        if index >= self.functions.len() {
            self.add_functions_up_to(id);
        }
        &mut self.functions[index]
    }

    #[cold]
    fn add_functions_up_to(&mut self, id: FunctionId) {
        self.functions.resize_with(id.index() + 1, FunctionStats::default);
    }

    /// Adds a call of a function of the given `kind`, which is `None` for native code.
    pub fn add(&mut self, call: &CompletedCall, kind: Option<CodeKind>) {
        let id = FunctionId(call.event.function);
        let wall = BucketedValue::new(call.event.wall_ns);
        if self.function_mut(id).all.calls == 0 && self.functions_over_time < FUNCTIONS_OVER_TIME {
            self.function_mut(id).periods = Some(LatencyOverTime::default());
            self.functions_over_time += 1;
        }
        // `add_explanation` must run before `add_to_process_row`, because it recognises a process's first
        // call by the lack of a row.
        self.add_explanation(call, kind);
        self.add_to_process_row(call.event, call.pid, wall);
        self.function_mut(id).add(call, wall);
        self.add_to_group(call, wall);
        if !call.requested.is_empty() {
            self.add_values(call, wall);
        }
        self.add_to_tree(call.event);
    }

    /// Changes the key of a group by value to the shared one, if there is no room for another group.
    pub fn bound_value_group(&mut self, function: FunctionId, label: &mut GroupLabel) {
        let is_full = self.value_groups >= MAX_VALUE_GROUPS;
        let groups = &self.function_mut(function).value_groups;
        groups.bound(label);
        if !groups.0.contains_key(&label.key) {
            if is_full {
                CallGroup::OTHER.clone_into(&mut label.key);
            }
            self.value_groups += 1;
        }
    }

    fn add_values(&mut self, call: &CompletedCall, wall: BucketedValue) {
        let function = &mut self.functions[usize::from(call.event.function)];
        let mut free_tables = MAX_VALUE_TABLES - self.value_tables;
        function.inputs.add(call, &mut free_tables);
        self.value_tables = MAX_VALUE_TABLES - free_tables;
        if let Some(label) = call.value_group {
            let mut free_entries = MAX_COHORT_ENTRIES - self.cohort_entries;
            function.value_groups.add(call, label, wall, &mut free_entries);
            self.cohort_entries = MAX_COHORT_ENTRIES - free_entries;
        }
    }

    fn add_to_group(&mut self, call: &CompletedCall, wall: BucketedValue) {
        let function = &mut self.functions[usize::from(call.event.function)];
        let mut free_entries = MAX_COHORT_ENTRIES - self.cohort_entries;
        if let Some(label) = call.group {
            function.groups.add(call, label, wall, &mut free_entries);
        } else if let (None, Some(times)) = (call.details, call.times) {
            function.sampled.add(
                CohortKey::new(call.event.wall_ns, false),
                call.event.wall_ns,
                times,
                &mut free_entries,
            );
        }
        self.cohort_entries = MAX_COHORT_ENTRIES - free_entries;
    }

    /// Adds a call of a callee. `times` is given if the callee has statistics, and the call's time is known.
    pub fn add_callee(&mut self, call: &CallEvent, times: Option<&TimeByLine>) {
        let id = FunctionId(call.function);
        let mut key = (call.path, id);
        let mut stats = NodeStats::of(call);
        let has_room = self.callee_nodes.len() < MAX_CALLEE_NODES || self.callee_nodes.contains_key(&key);
        let mut callee = self.callees.get_mut(id);
        if call.has(flag::OFF_TREE) || !has_room {
            if let Some(callee) = &mut callee {
                callee.off_tree.add(&stats);
            }
            key.1 = LAST_ON_PATH;
            stats = NodeStats { self_ns: stats.self_ns, ..NodeStats::default() };
        }
        if has_room {
            self.callee_nodes.entry(key).or_default().add(&stats);
        }
        if let Some(own) = callee.and_then(|callee| callee.own_calls.as_mut())
            && !call.has(flag::RECURSIVE)
        {
            own.all.add(call, BucketedValue::new(call.wall_ns));
            let mut free_entries = MAX_COHORT_ENTRIES - self.cohort_entries;
            if let Some(times) = times {
                own.cohorts.add(CohortKey::new(call.wall_ns, false), call.wall_ns, times, &mut free_entries);
            }
            self.cohort_entries = MAX_COHORT_ENTRIES - free_entries;
        }
    }

    fn add_explanation(&mut self, call: &CompletedCall, kind: Option<CodeKind>) {
        let function = &mut self.functions[usize::from(call.event.function)];
        if let Some(details) = call.details {
            let is_warm_up = details.telemetry.compiler.is_some() && function.is_new_process(call.pid);
            let mut free_entries = MAX_COHORT_ENTRIES - self.cohort_entries;
            function.explained.add(call, details, kind, is_warm_up, &mut free_entries);
            self.cohort_entries = MAX_COHORT_ENTRIES - free_entries;
        }
        if let Some(omission) = call.omission {
            *function.explained.omitted_calls.entry(omission).or_default() += 1;
        }
    }

    /// Adds a call that the function's `all` does not include yet.
    fn add_to_process_row(&mut self, call: &CallEvent, pid: Pid, wall: BucketedValue) {
        let rows = &mut self.functions[usize::from(call.function)].by_process;
        let has_several_rows = rows.len() > 1;
        match rows.get_mut(&Some(pid)) {
            Some(row) if has_several_rows => row.add(call, wall),
            // A sole row is left empty.
            Some(_) => {}
            None => self.add_for_process_without_row(call, pid, wall),
        }
    }

    fn add_for_process_without_row(&mut self, call: &CallEvent, pid: Pid, wall: BucketedValue) {
        let FunctionStats { all, by_process: rows, .. } = &mut self.functions[usize::from(call.function)];
        if rows.is_empty() {
            rows.insert(Some(pid), CallStats::default());
            return;
        }
        if rows.len() == 1
            && let Some(sole_row) = rows.values_mut().next()
        {
            // The row is about to get a neighbour, so it must now hold its own calls.
            sole_row.clone_from(all);
        }
        let mut key = None;
        if rows.len() < MAX_PROCESS_ROWS_PER_FUNCTION && self.process_rows < MAX_PROCESS_ROWS {
            self.process_rows += 1;
            key = Some(pid);
        }
        rows.entry(key).or_default().add(call, wall);
    }

    fn add_to_tree(&mut self, call: &CallEvent) {
        let node = if call.has(flag::OFF_TREE) { None } else { self.node_of(call) };
        let Some(node) = node else {
            self.off_tree += 1;
            return;
        };
        node.add(&NodeStats::of(call));
    }

    /// Returns the call's node, which is added if it is new. Returns `None` if the tree has no room for it.
    fn node_of(&mut self, call: &CallEvent) -> Option<&mut NodeStats> {
        let key = (call.path, FunctionId(call.function));
        if self.nodes.len() < MAX_TREE_NODES {
            Some(self.nodes.entry(key).or_default())
        } else {
            self.nodes.get_mut(&key)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Adds one call for each of the `pids`, and returns the key and the number of calls of each row.
    fn rows_after(mut aggregates: Aggregates, pids: &[u32]) -> Vec<(Option<Pid>, u64)> {
        let call = CallEvent { wall_ns: 100, ..CallEvent::default() };
        let wall = BucketedValue::new(call.wall_ns);
        aggregates.function_mut(FunctionId(0));
        for &pid in pids {
            aggregates.add_to_process_row(&call, Pid::from_raw(pid), wall);
            aggregates.functions[0].all.add(&call, wall);
        }
        let function = &aggregates.functions[0];
        function.by_process.keys().map(|&key| (key, function.process_row(key).unwrap().calls)).collect()
    }

    #[test]
    fn the_first_process_keeps_its_calls_when_others_arrive() {
        let key = |pid| Some(Pid::from_raw(pid));
        assert_eq!(rows_after(Aggregates::default(), &[7, 7]), [(key(7), 2)]);
        assert_eq!(
            rows_after(Aggregates::default(), &[7, 7, 5, 7, 9, 5]),
            [(key(5), 2), (key(7), 3), (key(9), 1)]
        );
        let full = Aggregates { process_rows: MAX_PROCESS_ROWS, ..Aggregates::default() };
        assert_eq!(rows_after(full, &[7, 7, 5, 7, 9]), [(None, 2), (key(7), 3)]);
    }
}
