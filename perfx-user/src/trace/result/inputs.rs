//! What a finished trace has gathered, from which its result is built.

use perfx_results::model::device::Device;

use crate::cpython::selection::SelectorId;
use crate::trace::engines::EngineKind;
use crate::trace::ids::FunctionId;
use crate::trace::pipeline::Collector;
use crate::trace::pipeline::aggregate::FunctionStats;
use crate::trace::registry::{FunctionEntry, RegistryState};
use crate::trace::session::{FunctionCoverageStats, SessionSummary};

/// All that is known when a trace ends.
pub struct TraceInputs<'a> {
    pub engine: EngineKind,
    pub has_bpf: bool,
    /// The functions that the selectors matched.
    pub registry: &'a RegistryState,
    /// The statistics of the calls.
    pub collector: &'a Collector,
    /// What the session knows: the coverage, the losses, the cost and the warnings.
    pub summary: &'a SessionSummary,
    /// The overhead guard's limit as a share of one CPU, unless the guard was off.
    pub budget: Option<f64>,
    pub devices: &'a [Device],
}

impl TraceInputs<'_> {
    /// Returns the name of a traced function, or of a callee that has not been switched off.
    pub(super) fn name_of(&self, id: FunctionId) -> Option<&str> {
        match self.registry.functions.entries.get(id.index()) {
            Some(entry) => Some(&entry.name),
            None => self
                .collector
                .aggregates
                .callees
                .get(id)
                .filter(|callee| !callee.is_off)
                .map(|callee| &*callee.name),
        }
    }

    /// Returns whether none of the calls of a traced function or a callee was left out on purpose.
    pub(super) fn is_timed_throughout(&self, id: FunctionId) -> bool {
        self.name_of(id).is_some()
            && self.summary.stats.functions.get(&id).is_none_or(|stats| stats.throttlings == 0)
    }

    /// Returns whether a traced function or a callee is the user's own.
    pub(super) fn is_own(&self, id: FunctionId) -> bool {
        match self.collector.aggregates.callees.get(id) {
            Some(callee) => callee.is_own || self.collector.symbolizer().is_own_package(&callee.file),
            None => self
                .registry
                .functions
                .entries
                .get(id.index())
                .is_some_and(|entry| entry.entry_point.is_none()),
        }
    }
}

/// All that is known of one function when a trace ends.
pub struct FunctionInputs<'a> {
    /// The function's index in the registry, which is also its id in the kernel programs' records.
    pub id: FunctionId,
    pub entry: &'a FunctionEntry,
    pub stats: &'a FunctionStats,
    pub coverage_stats: &'a FunctionCoverageStats,
}

impl FunctionInputs<'_> {
    pub fn is_script(&self) -> bool {
        self.entry.selector_id == SelectorId::Script
    }

    pub fn was_throttled(&self) -> bool {
        self.coverage_stats.throttlings > 0
    }

    pub fn was_called(&self) -> bool {
        self.stats.all.calls > 0 || self.coverage_stats.open_call_count > 0
    }
}
