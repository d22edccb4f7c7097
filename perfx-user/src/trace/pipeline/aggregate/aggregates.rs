//! The statistics of all functions and of the call tree, and the limits that they share.

use std::collections::HashMap;

use perfx_common::calls::{CallEvent, flag};

use super::function_stats::FunctionStats;
use super::latency_over_time::LatencyOverTime;
use crate::cpython::CodeKind;
use crate::trace::ids::FunctionId;
use crate::trace::pipeline::completed_call::CompletedCall;

/// The most processes that have a row of their own under one function. Workers can come and go without
/// end, so later ones share a row.
const MAX_PROCESS_ROWS_PER_FUNCTION: usize = 256;
/// The most per-process rows of all functions together, not counting each function's first row.
const MAX_PROCESS_ROWS: usize = 4_096;
const MAX_TREE_NODES: usize = 65_536;
/// The most entries in the latency cohorts of all functions. An entry is one cause at one line.
const MAX_COHORT_ENTRIES: usize = 131_072;

/// Latency over time is kept for this many functions: the first ones to be called.
pub const FUNCTIONS_OVER_TIME: usize = 32;

/// The calls of one function at one position in the call tree.
#[derive(Clone, Copy, Default)]
pub struct NodeStats {
    pub calls: u64,
    pub errors: u64,
    pub wall_ns: u64,
    pub self_ns: u64,
}

impl NodeStats {
    pub fn add(&mut self, other: &Self) {
        self.calls += other.calls;
        self.errors += other.errors;
        self.wall_ns = self.wall_ns.saturating_add(other.wall_ns);
        self.self_ns = self.self_ns.saturating_add(other.self_ns);
    }
}

#[derive(Default)]
pub struct Aggregates {
    /// The statistics of each function, by its number. Functions that were not called may be missing
    /// from the end.
    pub functions: Vec<FunctionStats>,
    /// The nodes of the call tree, by the id of their call path and the function's id.
    pub nodes: HashMap<(u64, FunctionId), NodeStats>,
    /// The number of calls for which the call tree had no room.
    pub off_tree: u64,
    functions_over_time: usize,
    process_rows: usize,
    cohort_entries: usize,
}

impl Aggregates {
    pub fn function_mut(&mut self, id: FunctionId) -> &mut FunctionStats {
        let index = id.index();
        if index >= self.functions.len() {
            self.functions.resize_with(index + 1, FunctionStats::default);
        }
        &mut self.functions[index]
    }

    /// Adds a call of a function of the given `kind`, which is `None` for native code.
    pub fn add(&mut self, call: &CompletedCall, kind: Option<CodeKind>) {
        let id = FunctionId(call.event.function);
        if self.functions_over_time < FUNCTIONS_OVER_TIME && self.function_mut(id).all.calls == 0 {
            self.function_mut(id).periods = Some(LatencyOverTime::default());
            self.functions_over_time += 1;
        }
        self.function_mut(id).add(call);
        // `add_explanation` must run before `add_to_process_row`, because it recognises a process's first
        // call by the lack of a row.
        self.add_explanation(call, kind);
        self.add_to_process_row(call);
        self.add_to_tree(call.event);
    }

    fn add_explanation(&mut self, call: &CompletedCall, kind: Option<CodeKind>) {
        let function = &mut self.functions[usize::from(call.event.function)];
        if let Some(details) = call.details {
            let rows = &function.by_process;
            let is_first_in_process = !rows.contains_key(&Some(call.pid)) && !rows.contains_key(&None);
            let mut free_entries = MAX_COHORT_ENTRIES - self.cohort_entries;
            function.explained.add(call, details, kind, is_first_in_process, &mut free_entries);
            self.cohort_entries = MAX_COHORT_ENTRIES - free_entries;
        }
        if let Some(omission) = call.omission {
            *function.explained.omitted_calls.entry(omission).or_default() += 1;
        }
    }

    fn add_to_process_row(&mut self, call: &CompletedCall) {
        let rows = &mut self.functions[usize::from(call.event.function)].by_process;
        let mut key = Some(call.pid);
        if !rows.is_empty() && !rows.contains_key(&key) {
            if rows.len() < MAX_PROCESS_ROWS_PER_FUNCTION && self.process_rows < MAX_PROCESS_ROWS {
                self.process_rows += 1;
            } else {
                key = None;
            }
        }
        rows.entry(key).or_default().add(call.event);
    }

    fn add_to_tree(&mut self, call: &CallEvent) {
        let key = (call.path, FunctionId(call.function));
        let is_full = self.nodes.len() >= MAX_TREE_NODES && !self.nodes.contains_key(&key);
        if is_full || call.has(flag::OFF_TREE) {
            self.off_tree += 1;
            return;
        }
        self.nodes.entry(key).or_default().add(&NodeStats {
            calls: 1,
            errors: call.has(flag::RAISED).into(),
            // The outermost call already includes the time of a recursive one.
            wall_ns: if call.has(flag::RECURSIVE) { 0 } else { call.wall_ns },
            self_ns: call.self_ns,
        });
    }
}
