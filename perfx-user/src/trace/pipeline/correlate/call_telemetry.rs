//! The sums of the marks that were made inside a call, or inside one step of it.

use perfx_common::telemetry::marks::{CounterValue, MAX_COUNTERS, RESOURCES};
use perfx_results::model::explanation::WorkerWaits;

use super::gpu_activity::GpuActivity;
use super::mark_log::MarkLog;
use super::time_by_line::TimeByLine;
use crate::trace::pipeline::symbolize::{BlockerId, ResolvedStack, SiteId, ViewId};

/// What is known of a whole call beyond the times in its own record.
#[derive(Default)]
pub struct CallDetails {
    pub telemetry: CallTelemetry,
    pub longest_step_ns: u64,
    /// Whether the GPU's driver was probed throughout the call, and gave the size of every request.
    pub has_gpu_metrics: bool,
    /// Whether the call awaited on a thread that is not known to run an event loop.
    pub lacks_loop_wait: bool,
    /// Whether another task or thread has made round trips for the call, which cannot be counted exactly.
    pub lacks_round_trips: bool,
}

#[derive(Clone, Debug, Default)]
pub struct CallTelemetry {
    /// How many marks have been added. The call's record says how many there should be.
    pub marks: u64,
    pub times: TimeByLine,
    pub log: MarkLog,
    pub round_trips: u64,
    /// The first view that was found on a stack.
    pub view: Option<ViewId>,
    pub evidence: WaitEvidence,
    /// How much of each resource was used, such as page faults and bytes read. The indices are in
    /// [`perfx_common::telemetry::marks::resource`].
    pub resources: [u64; RESOURCES],
    /// The values of the performance counters, by slot.
    pub counts: [CounterValue; MAX_COUNTERS],
    /// Whether the counters were not read for some part of the time, so that `counts` cannot be used.
    pub has_invalid_counts: bool,
    /// Whether the thread blocked outside the traced code, or began a call that has not ended. A switch
    /// to another greenlet can look like either.
    pub may_have_switched_greenlets: bool,
    /// The requests to a GPU's driver. They are boxed because most calls make none.
    pub gpu: Option<Box<GpuActivity>>,
    /// The framework whose compiler was found on a stack.
    pub compiler: Option<&'static str>,
}

impl CallTelemetry {
    pub fn blocked_in_driver_ns(&self) -> u64 {
        self.gpu.as_ref().map_or(0, |gpu| gpu.blocked_ns)
    }

    /// Notes what a stack inside the call shows.
    pub fn add_stack(&mut self, stack: &ResolvedStack) {
        self.compiler = self.compiler.or(stack.compiler);
        self.view = self.view.or(stack.view);
    }

    pub fn add_round_trip(&mut self, site: SiteId, peer: BlockerId) {
        self.round_trips += 1;
        self.times.add_round_trip(site, peer);
    }

    pub fn add_resources(&mut self, resources: &[u64; RESOURCES]) {
        for (sum, more) in self.resources.iter_mut().zip(resources) {
            // Resident memory can shrink, and a negative change arrives in two's complement.
            *sum = sum.wrapping_add(*more);
        }
    }

    pub fn add_counts(&mut self, counts: &[CounterValue; MAX_COUNTERS]) {
        for (sum, more) in self.counts.iter_mut().zip(counts) {
            sum.value = sum.value.saturating_add(more.value);
            sum.enabled_ns = sum.enabled_ns.saturating_add(more.enabled_ns);
            sum.running_ns = sum.running_ns.saturating_add(more.running_ns);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.marks += other.marks;
        self.times.merge(&other.times, TimeByLine::MAX_ENTRIES_PER_CALL);
        self.log.merge(&other.log);
        self.round_trips += other.round_trips;
        self.view = self.view.or(other.view);
        self.evidence.merge(&other.evidence);
        self.add_resources(&other.resources);
        self.add_counts(&other.counts);
        self.has_invalid_counts |= other.has_invalid_counts;
        self.may_have_switched_greenlets |= other.may_have_switched_greenlets;
        self.compiler = self.compiler.or(other.compiler);
        if let Some(gpu) = &other.gpu {
            self.gpu.get_or_insert_default().merge(gpu);
        }
    }
}

/// Measurements with which the bottleneck analysis confirms the cause of a wait.
#[derive(Clone, Copy, Debug, Default)]
pub struct WaitEvidence {
    /// The time in lock waits that another thread ended, and not a timeout or a signal.
    pub handed_over_ns: u64,
    /// The time that the thread waited for a CPU after it was preempted.
    pub preempted_ns: u64,
    /// The time in sleeps, counting each only up to the duration that the code asked for.
    pub asked_to_sleep_ns: u64,
    pub workers: WorkerWaits,
}

impl WaitEvidence {
    pub fn merge(&mut self, other: &Self) {
        self.handed_over_ns += other.handed_over_ns;
        self.preempted_ns += other.preempted_ns;
        self.asked_to_sleep_ns += other.asked_to_sleep_ns;
        self.workers.merge(&other.workers);
    }
}
