//! Turns the clocks and the counters of a region's calls into the signals of a bottleneck.

use crate::analysis::bottleneck::{self, GpuSignals, Signals};
use crate::model::breakdown::{Breakdown, Cause, Entry};
use crate::model::explanation::Bottleneck;
use crate::model::instrumented::{Availability, RegionCall};

/// A GPU that is busy for less than this share of the time, or of a call's time, does not hold the call up.
const IDLE_GPU_SHARE: f64 = 0.2;

/// The sums over some calls of one region.
#[derive(Default)]
pub struct Totals {
    calls: u64,
    wall_ns: u64,
    /// The wall time of the calls, split by cause.
    compile_ns: u64,
    gpu_ns: u64,
    gc_ns: u64,
    compute_ns: u64,
    runqueue_ns: u64,
    wait_ns: u64,

    other_threads_cpu_ns: u64,
    preempted_ns: u64,
    waits: u64,
    collections: u64,
    calls_that_compiled: u64,
    /// The lowest utilization of the GPU in a call that it held up, as a share.
    gpu_busy: Option<f64>,
    /// The measurement that some call lacks, without which no class can be given.
    missing: Option<&'static str>,
}

/// Returns for how long a call may have waited for the GPU. A thread that waits for a GPU spins, so its CPU
/// time does not show that.
fn time_on_gpu(call: &RegionCall) -> u64 {
    let wall_ns = call.timing.wall_time_ns;
    let time_ns = call.gpu.kernel_time_ns.map_or(wall_ns, |time_ns| time_ns.min(wall_ns));
    let is_idle = call.gpu.utilization_percent.is_some_and(|percent| percent < 100.0 * IDLE_GPU_SHARE);
    let is_brief = (time_ns as f64) < IDLE_GPU_SHARE * wall_ns as f64;
    if call.gpu.availability == Availability::Unavailable || is_idle || is_brief { 0 } else { time_ns }
}

impl Totals {
    pub fn of(call: &RegionCall) -> Self {
        let mut totals = Self::default();
        totals.add(call);
        totals
    }

    pub fn add(&mut self, call: &RegionCall) {
        let wall_ns = call.timing.wall_time_ns;
        self.calls += 1;
        self.wall_ns += wall_ns;
        let (Some(cpu_ns), Some(waits)) = (call.timing.thread_cpu_time_ns, call.cpu.waits) else {
            self.missing = Some("the CPU time, which needs cpu=True");
            return;
        };
        if call.has_shared_thread && 2 * cpu_ns >= wall_ns {
            self.missing = Some(
                "the call's own CPU time, since other tasks or greenlets may have run on its thread: decorate a \
                 coroutine, or use perfx.trace",
            );
        }

        // Compiling and waiting for the GPU can each be on the CPU or off it, so the other causes share the rest.
        let compile_ns = call.accelerator.compilation_time_ns.unwrap_or(0).min(wall_ns);
        let gpu_ns = time_on_gpu(call).min(wall_ns - compile_ns);
        let rest_ns = wall_ns - compile_ns - gpu_ns;
        let on_cpu_ns = cpu_ns.saturating_sub(compile_ns + gpu_ns).min(rest_ns);
        let gc_ns = call.memory.gc_time_ns.unwrap_or(0).min(on_cpu_ns);
        self.compile_ns += compile_ns;
        self.gpu_ns += gpu_ns;
        self.gc_ns += gc_ns;
        self.compute_ns += on_cpu_ns - gc_ns;
        self.add_time_off_cpu(call, rest_ns - on_cpu_ns);

        self.waits += waits;
        self.other_threads_cpu_ns += call.timing.process_cpu_time_ns.unwrap_or(0).saturating_sub(cpu_ns);
        self.collections +=
            call.memory.gc_collections.map_or(0, |counts| counts.gen0 + counts.gen1 + counts.gen2);
        self.calls_that_compiled += u64::from(call.accelerator.compilations > Some(0));
        if gpu_ns > 0 {
            self.add_gpu_load(call.gpu.utilization_percent);
        }
    }

    /// A call that never waits for anything else can be off its CPU only because it has lost it.
    fn add_time_off_cpu(&mut self, call: &RegionCall, time_ns: u64) {
        if call.cpu.waits > Some(0) {
            self.wait_ns += time_ns;
            return;
        }
        self.runqueue_ns += time_ns;
        if call.cpu.preemptions > Some(0) {
            self.preempted_ns += time_ns;
        }
    }

    fn add_gpu_load(&mut self, percent: Option<f64>) {
        match percent.map(|percent| percent / 100.0) {
            Some(busy) if busy >= bottleneck::BUSY => {
                self.gpu_busy = Some(self.gpu_busy.map_or(busy, |lowest| lowest.min(busy)));
            }
            _ => {
                self.missing = Some(
                    "whether the call waited for the GPU, which is not known to have been busy or idle: run \
                     `perfx trace` on it as root",
                );
            }
        }
    }

    /// Returns each cause with its time.
    pub fn causes(&self) -> [(Cause, u64); 6] {
        [
            (Cause::Compute, self.compute_ns),
            (Cause::Gc, self.gc_ns),
            (Cause::Runqueue, self.runqueue_ns),
            (Cause::Other, self.wait_ns),
            (Cause::GpuWait, self.gpu_ns),
            (Cause::Compile, self.compile_ns),
        ]
    }

    pub fn bottleneck(&self) -> Bottleneck {
        if let Some(missing) = self.missing {
            return bottleneck::unknown(missing.to_owned());
        }
        let entries = self.causes().map(|(cause, time_ns)| Entry::new(cause, None, time_ns as f64, 0));
        bottleneck::classify(&Signals {
            time: Breakdown {
                calls: self.calls,
                wall_ns: self.wall_ns,
                shortest_ns: 0,
                entries: entries.into(),
            },
            other_threads_cpu_ns: self.other_threads_cpu_ns,
            preempted_ns: self.preempted_ns,
            collections: self.collections,
            compilers: (self.calls_that_compiled > 0).then_some(("the framework", self.calls_that_compiled)),
            gpu: GpuSignals { busy: self.gpu_busy, ..GpuSignals::default() },
            counted_waits: Some(self.waits),
            ..Signals::default()
        })
    }
}
