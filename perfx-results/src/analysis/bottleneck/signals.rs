//! The measurements from which a bottleneck is named.

use crate::model::breakdown::Breakdown;
use crate::model::breakdown::Cause::{self, GpuLaunch, GpuWait, Other, Workers};
use crate::model::explanation::WorkerWaits;
use crate::text::duration;

/// Fewer samples than this cannot divide CPU time among its causes.
pub const MIN_SAMPLES: u64 = 10;
/// A CPU or a GPU counts as busy if it works for at least this share of the time.
pub const BUSY: f64 = 0.8;
/// The host and the GPU are in lock step if a call waits for the GPU at least this many times, and launches
/// fewer than this many kernels per wait.
const LOCK_STEP: u64 = 10;

/// The evidence about one function's calls. `time` splits their wall time by cause, which is the first
/// signal. The other totals were measured independently of that split, and serve as second signals.
#[derive(Default)]
pub struct Signals<'a> {
    pub time: Breakdown<'a>,
    /// Whether the function is a generator, whose time after each `yield` has been left out.
    pub yields: bool,
    pub sample_period_ns: u64,
    /// The CPU time of the process's other threads during the calls.
    pub other_threads_cpu_ns: u64,
    /// The time in lock waits that were ended by another thread, and not by a time-out.
    pub handed_over_ns: u64,
    /// The time in waits for a CPU that began with a preemption.
    pub preempted_ns: u64,
    /// The time for which the calls asked to sleep.
    pub asked_to_sleep_ns: u64,
    pub workers: WorkerWaits,
    /// The bytes that were read, written, sent or received.
    pub bytes_moved: u64,
    /// The bytes that were written to a storage device.
    pub written_to_storage: u64,
    /// The number of page faults, both minor and major.
    pub faults: u64,
    pub major_faults: u64,
    /// The number of garbage collections on the calls' own threads.
    pub collections: u64,
    /// The highest load during the trace, as a share, on the CPUs that any calling process may use.
    pub cpus_busy: f64,
    /// The number of periods in which a calling process's cgroup was throttled.
    pub throttled_periods: u64,
    /// The name of a framework that compiled, and the number of calls in which it did.
    pub compilers: Option<(&'static str, u64)>,
    pub gpu: GpuSignals,
    /// How often the calls blocked or were suspended, if they measured themselves with the Python API. `time` then
    /// comes from clocks and not from samples, and it has all waits under `Other`.
    pub counted_waits: Option<u64>,
}

#[derive(Default)]
pub struct GpuSignals {
    /// The number of kernels that any thread of the process launched during the calls.
    pub launches: u64,
    /// The number of synchronisations, or of copies to the host if those are more.
    pub waits: u64,
    /// The time for which the process's other threads waited for the GPU.
    pub others_wait_ns: u64,
    pub copies: u64,
    pub copied_bytes: u64,
    /// How many times GPU memory was allocated, pinned or freed.
    pub allocations: u64,
    /// The utilization that the device itself reported over the whole trace, as a share.
    pub busy: Option<f64>,
}

impl Signals<'_> {
    /// The part of the waits for workers during which the workers were computing. Only that part counts as
    /// `cpu`.
    pub(super) fn busy_workers_ns(&self) -> f64 {
        let WorkerWaits { busy_threads_ns, polled_ns, busy_processes_ns, .. } = self.workers;
        let busy_ns = busy_threads_ns + polled_ns.min(self.other_threads_cpu_ns) + busy_processes_ns;
        (self.time.time_ns(&[Workers]).min(busy_ns as f64) - self.workers_on_gpu_ns()).max(0.0)
    }

    /// Returns whether most of the time spent waiting for workers was for processes, and not for threads.
    pub(super) fn are_workers_processes(&self) -> bool {
        2.0 * self.workers.for_processes_ns as f64 > self.time.time_ns(&[Workers])
    }

    pub(super) fn describe_worker_processes(&self) -> String {
        let cpu = duration(self.workers.processes_cpu_ns as f64);
        format!("the worker processes used about {cpu} of CPU time during the waits for them (sampled)")
    }

    /// The part of the waits for workers during which the workers waited for the GPU. Such a worker spins on
    /// its CPU, so it looks busy although it computes nothing.
    pub(super) fn workers_on_gpu_ns(&self) -> f64 {
        self.time.time_ns(&[Workers]).min(self.gpu.others_wait_ns as f64)
    }

    /// Returns whether the CPU time was divided among its causes from too few samples to rely on.
    pub(super) fn has_too_few_samples(&self) -> bool {
        self.counted_waits.is_none() && self.time.samples() < MIN_SAMPLES
    }

    fn is_gpu_busy(&self) -> bool {
        self.gpu.busy.is_some_and(|busy| busy >= BUSY)
    }

    /// Returns whether the host waits so often that the GPU never has work queued.
    pub(super) fn is_in_lock_step(&self) -> bool {
        let GpuSignals { launches, waits, .. } = self.gpu;
        let waits_often = waits >= LOCK_STEP * self.time.calls && launches < LOCK_STEP * waits;
        (launches == 0 || waits_often) && !self.is_gpu_busy()
    }

    /// Returns the part of a cause's time that counts for `class`, or for no class if that is `None`. For
    /// `Workers`, `GpuWait`, `GpuLaunch` and `Other`, the class depends on other signals. Any other cause
    /// belongs to one candidate only, which gets all of its time.
    pub(super) fn time_for(&self, class: Option<&str>, cause: Cause) -> f64 {
        let time_ns = self.time.time_ns(&[cause]);
        match cause {
            Workers if class.is_some() => self.busy_workers_ns(),
            Workers => time_ns - self.busy_workers_ns() - self.workers_on_gpu_ns(),
            GpuWait => {
                let its_class = if self.is_in_lock_step() { "synchronization" } else { "gpu" };
                if class == Some(its_class) { time_ns + self.workers_on_gpu_ns() } else { 0.0 }
            }
            // Slow launches are the GPU's doing only if it is known to be busy.
            GpuLaunch => {
                let its_class = self.is_gpu_busy().then_some("gpu");
                if class == its_class { time_ns } else { 0.0 }
            }
            // Kernel telemetry names the usual waits, so what it leaves under `Other` may be anything.
            Other if class.is_some() != self.counted_waits.is_some() => 0.0,
            _ => time_ns,
        }
    }
}
