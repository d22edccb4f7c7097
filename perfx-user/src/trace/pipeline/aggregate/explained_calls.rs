//! The sums from which perfx says where one function's time goes. They cover the *explained* calls, which are
//! those whose waits, samples and other telemetry were recorded in full.

use std::collections::BTreeMap;

use perfx_common::calls::flag;
use perfx_common::telemetry::driver::DriverOperation;
use perfx_common::telemetry::marks::{RESOURCES, resource};
use perfx_results::model::explanation::Omission;

use super::latency_cohorts::{CohortKey, LatencyCohorts};
use super::metric_distributions::MetricDistributions;
use crate::cpython::CodeKind;
use crate::trace::pipeline::completed_call::CompletedCall;
use crate::trace::pipeline::correlate::{CallDetails, GpuActivity, StepInterval, TimeByLine, WaitEvidence};

/// A step of this length counts as blocking its event loop, where it holds up every other task.
pub const BLOCKING_STEP_NS: u64 = 10_000_000;
const MAX_LONGEST_STEPS: usize = 10;

pub fn runs_on_event_loop(kind: Option<CodeKind>) -> bool {
    matches!(kind, Some(CodeKind::Coroutine | CodeKind::AsyncGenerator))
}

/// A *warm-up* call is a function's first call in a process, if a framework such as JAX or `torch.compile`
/// compiled during it. Compiling once is normal and says nothing about the later calls, so most sums here
/// leave warm-up calls out.
#[derive(Default)]
pub struct ExplainedCalls {
    pub distributions: MetricDistributions,
    pub cohorts: LatencyCohorts,
    /// The number of calls that were timed but not explained, by the reason.
    pub omitted_calls: BTreeMap<Omission, u64>,
    /// The framework that compiled during any call.
    pub compiler: Option<&'static str>,
    /// The number of calls after warm-up that compiled.
    pub compiling_calls: u64,
    /// The requests to a GPU's driver after warm-up.
    pub activity: GpuActivity,
    /// The evidence about the waits after warm-up.
    pub evidence: WaitEvidence,
    /// The resources that the calls which took a trap used after warm-up.
    grown: [u64; RESOURCES],
    /// The wall time of those calls, and of the calls after warm-up that took no trap.
    trapped_ns: u64,
    untrapped_ns: u64,
    /// The number of steps that took at least [`BLOCKING_STEP_NS`].
    pub blocking_steps: u64,
    /// The start, the wall time and the breakdown of the longest such steps, the longest first.
    pub longest_steps: Vec<(u64, u64, TimeByLine)>,
}

impl ExplainedCalls {
    /// Adds a call. `free_entries` is how many more entries the cohorts of all functions may keep.
    pub(super) fn add(
        &mut self,
        call: &CompletedCall,
        details: &CallDetails,
        kind: Option<CodeKind>,
        is_warm_up: bool,
        free_entries: &mut usize,
    ) {
        let event = call.event;
        self.distributions.add(call.metrics, event, details, runs_on_event_loop(kind));
        if event.has(flag::RECURSIVE) {
            // The outermost call's telemetry includes this call's marks, so adding them here would count them
            // twice.
            return;
        }
        let telemetry = &details.telemetry;
        let cohort = CohortKey { is_warm_up, ..CohortKey::new(event.wall_ns, call.is_slow) };
        self.cohorts.add(cohort, event.wall_ns, &telemetry.times, free_entries);
        let has_resources = !event.has(flag::NO_RESOURCES);
        if !is_warm_up {
            let sum_ns = if has_resources { &mut self.trapped_ns } else { &mut self.untrapped_ns };
            *sum_ns = sum_ns.saturating_add(event.wall_ns);
        }
        if telemetry.marks == 0 {
            // All the remaining sums come from marks.
            return;
        }
        self.compiler = self.compiler.or(telemetry.compiler);
        if is_warm_up {
            return;
        }
        self.compiling_calls += u64::from(telemetry.compiler.is_some());
        if let Some(gpu) = &telemetry.gpu {
            self.activity.merge(gpu);
        }
        self.evidence.merge(&telemetry.evidence);
        if has_resources {
            for (sum, more) in self.grown.iter_mut().zip(&telemetry.resources) {
                *sum = sum.wrapping_add(*more);
            }
        }
    }

    pub fn add_step(&mut self, step: &StepInterval) {
        if step.wall_ns < BLOCKING_STEP_NS {
            return;
        }
        self.blocking_steps += 1;
        let rank = self.longest_steps.partition_point(|(_, wall_ns, _)| *wall_ns >= step.wall_ns);
        if rank < MAX_LONGEST_STEPS {
            self.longest_steps.truncate(MAX_LONGEST_STEPS - 1);
            self.longest_steps.insert(rank, (step.start_ns, step.wall_ns, step.times.clone()));
        }
    }

    /// Returns the share of the calls' time after warm-up for which the resources were read.
    pub fn trapped_share(&self) -> f64 {
        if self.untrapped_ns == 0 {
            1.0
        } else {
            self.trapped_ns as f64 / (self.trapped_ns as f64 + self.untrapped_ns as f64)
        }
    }

    /// Returns the resources that the calls used after warm-up. This is an estimate unless all took a trap.
    pub fn resources(&self) -> [u64; RESOURCES] {
        let share = self.trapped_share();
        self.grown
            .map(|amount| if 0.0 < share && share < 1.0 { (amount as f64 / share) as u64 } else { amount })
    }

    /// Returns the most frequent reason for which a call was not explained.
    pub fn main_omission(&self) -> Option<Omission> {
        self.omitted_calls.iter().max_by_key(|(_, calls)| **calls).map(|(omission, _)| *omission)
    }

    /// Returns how many calls lack GPU metrics. Returns zero unless the function is known to use a GPU, since
    /// otherwise nothing is missing.
    pub fn calls_without_gpu_metrics(&self) -> u64 {
        let uses_a_gpu =
            self.activity.time_ns(&DriverOperation::ALL) + self.grown[resource::GPU_LAUNCHES] > 0;
        if uses_a_gpu { self.distributions.calls_without_gpu_metrics() } else { 0 }
    }
}
