//! The statistics and the tree of all the regions that a `Profiler` has seen.

use std::sync::Arc;

use indexmap::IndexMap;
use serde::Deserialize;

use super::stats::{NEEDS_TRACE, RegionStats, timestamp};
use super::tree::{Position, Tree};
use crate::model::instrumented::{Region, RegionCall};
use crate::model::{
    Ending, Environment, FunctionResult, Lost, Measured, Overhead, Pid, Target, Trace, WarningList,
};

const MAX_REGIONS: usize = 2_000;

/// What a trace needs to know besides the calls.
pub struct Recording {
    pub environment: Environment,
    pub pid: Pid,
    /// When the recording began, in nanoseconds since 1970.
    pub started_at_ns: u64,
    pub duration_ns: u64,
    pub costs: Costs,
}

/// What it costs to measure one call: its wall time alone, that and its CPU time, or that and its memory.
#[derive(Clone, Copy, Default, Deserialize)]
#[allow(clippy::struct_field_names)]
pub struct Costs {
    wall_ns: u64,
    cpu_ns: u64,
    memory_ns: u64,
}

impl Costs {
    fn of_all_calls(self, function: &FunctionResult) -> u64 {
        let with_cpu = function.metrics.cpu_ns.value().map_or(0, |values| values.count);
        let with_memory = function.metrics.value("gc_ns").map_or(0, |values| values.count);
        function.calls * self.wall_ns
            + with_cpu * self.cpu_ns.saturating_sub(self.wall_ns)
            + with_memory * self.memory_ns.saturating_sub(self.wall_ns)
    }
}

#[derive(Default)]
pub struct Profile {
    regions: IndexMap<String, RegionStats>,
    tree: Tree,
    /// The number of calls for which there was no room.
    lost_calls: u64,
}

impl Profile {
    /// Sums up calls that have already ended. Their tree is flat, since their callers are not all known.
    pub fn of_calls(calls: &[RegionCall]) -> Self {
        let mut profile = Self::default();
        for call in calls {
            if let Some(mut position) = profile.start_call(None, &call.region) {
                position.is_recursive = call.is_recursive;
                profile.end_call(position, call);
            }
        }
        profile
    }

    /// Returns the place in the tree of a call that `caller` makes. If there is no room, the call is counted as
    /// lost, and this returns `None`.
    pub fn start_call(&mut self, caller: Option<Position>, region: &Arc<Region>) -> Option<Position> {
        if !self.regions.contains_key(&region.name) && self.regions.len() < MAX_REGIONS {
            self.regions.insert(region.name.clone(), RegionStats::new(Arc::clone(region)));
        }
        if let Some((index, _, stats)) = self.regions.get_full_mut(&region.name)
            && let Some(position) = self.tree.enter(caller, index)
        {
            stats.open_calls += 1;
            return Some(position);
        }
        self.lose_call();
        None
    }

    pub fn lose_call(&mut self) {
        self.lost_calls += 1;
    }

    pub fn end_call(&mut self, mut position: Position, call: &RegionCall) {
        // A task that has outlived the call that made it is not part of that call's figures.
        position.is_recursive &= call.is_recursive;
        self.tree.add(position, call);
        if let Some(stats) = self.regions.get_mut(&call.region.name) {
            stats.open_calls -= 1;
            stats.add(call, position.is_recursive);
        }
    }

    pub fn trace(&self, recording: Recording) -> Trace {
        let functions: Vec<_> =
            self.regions.values().map(|stats| stats.result(self.lost_calls > 0)).collect();
        let calls: u64 = functions.iter().map(|function| function.calls).sum();
        let cost_ns: u64 = functions.iter().map(|function| recording.costs.of_all_calls(function)).sum();
        Trace {
            run_id: uuid::Uuid::new_v4().to_string(),
            merged_from: Vec::new(),
            started_at: timestamp(recording.started_at_ns),
            duration_ns: recording.duration_ns,
            ended_by: Ending::Program,
            environment: recording.environment,
            target: Target::process(recording.pid, None),
            findings: None,
            functions,
            tree: self.tree.roots(|index| self.regions[index].region.name.clone()),
            callees: None,
            loop_stalls: Vec::new(),
            processes: Vec::new(),
            devices: Vec::new(),
            stacks: Measured::unavailable(NEEDS_TRACE),
            timeline: Measured::unavailable(NEEDS_TRACE),
            overhead: Overhead {
                hits: 2 * calls,
                cost_per_call_ns: cost_ns / calls.max(1),
                // Half of a call's cost lies outside its duration, which for one short call is the whole recording.
                percent: 100.0 * cost_ns as f64 / recording.duration_ns.max(cost_ns).max(1) as f64,
                budget_percent: None,
                gaps: 0,
                copy_penalty: None,
            },
            lost: Lost { table_full: self.lost_calls, ..Lost::default() },
            warnings: WarningList::default(),
        }
    }
}
