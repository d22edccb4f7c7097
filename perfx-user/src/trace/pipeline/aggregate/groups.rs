//! The statistics of each route, task or value of one function.

use indexmap::IndexMap;
use perfx_results::analysis::histogram::{Accumulator, BucketedValue};
use perfx_results::model::group::CallGroup;

use super::call_stats::CallStats;
use super::kept_calls::{RunningMedian, SlowestCalls, TypicalCall};
use super::latency_cohorts::{CohortKey, LatencyCohorts};
use crate::trace::pipeline::completed_call::CompletedCall;
use crate::trace::pipeline::group_keys::GroupLabel;

/// The most groups of one function, beside the one that all further keys share.
pub const MAX_GROUPS: usize = 200;

#[derive(Default)]
pub struct GroupStats {
    pub all: CallStats,
    is_estimate: bool,
    /// The calls that raised an exception, or failed in their framework's terms.
    failed_calls: u64,
    has_unknown_outcome: bool,
    /// The time of the calls that are explained, or whose stacks were sampled.
    pub cohorts: LatencyCohorts,
    pub has_explained_call: bool,
    pub round_trips: Accumulator,
    pub slowest: SlowestCalls<3>,
    pub typical: TypicalCall,
    median: RunningMedian,
}

impl GroupStats {
    /// Returns the number of failed calls, unless the outcome of some call is not known.
    pub fn errors(&self) -> Option<u64> {
        (!self.has_unknown_outcome).then_some(self.failed_calls)
    }
}

/// The groups by their keys, in the order of their first calls.
#[derive(Default)]
pub struct Groups(pub IndexMap<String, GroupStats, foldhash::fast::RandomState>);

impl Groups {
    /// Returns whether a group's calls were attributed by their stacks. If no stack has shown a view, the one group
    /// has all the calls, and is exact.
    pub fn is_estimate(&self, key: &str) -> bool {
        self.0.get(key).is_some_and(|group| group.is_estimate)
            && (self.0.len() > 1 || key != CallGroup::UNKNOWN)
    }

    /// Changes a label's key to the shared one, if there is no room for another group.
    pub fn bound(&self, label: &mut GroupLabel) {
        if self.0.len() >= MAX_GROUPS && !self.0.contains_key(&label.key) {
            CallGroup::OTHER.clone_into(&mut label.key);
        }
    }

    /// `free_entries` is how many more entries the cohorts of all functions may keep.
    pub(super) fn add(
        &mut self,
        call: &CompletedCall,
        label: &GroupLabel,
        wall: BucketedValue,
        free_entries: &mut usize,
    ) {
        let index = self.0.get_index_of(&label.key);
        let index = index.unwrap_or_else(|| self.0.insert_full(label.key.clone(), GroupStats::default()).0);
        let group = &mut self.0[index];
        group.all.add(call.event, wall);
        group.is_estimate |= label.is_estimate;
        group.failed_calls += u64::from(label.has_failed == Some(true));
        group.has_unknown_outcome |= label.has_failed.is_none();
        group.has_explained_call |= call.details.is_some();
        if let Some(round_trips) = call.details.and_then(|details| call.metrics.round_trips(details)) {
            group.round_trips.add(round_trips, false);
        }
        if let Some(times) = call.times {
            let cohort =
                CohortKey { is_warm_up: call.is_warm_up, ..CohortKey::new(call.event.wall_ns, false) };
            group.cohorts.add(cohort, call.event.wall_ns, times, free_entries);
        }
        group.slowest.add(call);
        group.typical.add(call, group.median.of(&group.all.wall, group.all.calls));
    }
}
