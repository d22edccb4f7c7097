//! What a finished trace has gathered, from which its result is built.

use perfx_results::model::device::Device;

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

/// All that is known of one function when a trace ends.
pub struct FunctionInputs<'a> {
    /// The function's index in the registry, which is also its id in the kernel programs' records.
    pub id: FunctionId,
    pub entry: &'a FunctionEntry,
    pub stats: &'a FunctionStats,
    pub coverage_stats: &'a FunctionCoverageStats,
}

impl FunctionInputs<'_> {
    pub fn was_called(&self) -> bool {
        self.stats.all.calls > 0 || self.coverage_stats.open_call_count > 0
    }
}
