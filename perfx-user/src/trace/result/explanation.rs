//! Explains where one function's time went, and gathers the figures from which its bottleneck is classified.

use std::time::Duration;

use perfx_common::telemetry::driver::DriverOperation;
use perfx_common::telemetry::marks::resource;
use perfx_results::analysis::bottleneck::{self, GpuSignals, Signals};
use perfx_results::analysis::slow_vs_typical;
use perfx_results::model::breakdown::{Breakdown, Cause};
use perfx_results::model::device::Device;
use perfx_results::model::explanation::{BlockingSteps, Bottleneck, Explanation, ProcessFigures, Step};
use perfx_results::text::{count, nanoseconds, percent};

use super::inputs::{FunctionInputs, TraceInputs};
use crate::cpython::CodeKind;
use crate::trace::backend::bpf::telemetry::sampler;
use crate::trace::pipeline::aggregate::{BLOCKING_STEP_NS, ExplainedCalls, runs_on_event_loop};

/// Returns `None` if no call of the function has its details. `processes` are all those of the trace.
pub fn explain(
    trace: &TraceInputs,
    function: &FunctionInputs,
    processes: &[ProcessFigures],
) -> Option<(Bottleneck, Explanation)> {
    let explained = &function.stats.explained;
    let symbolizer = trace.collector.symbolizer();
    let whole = explained.cohorts.whole(symbolizer);
    if whole.calls == 0 {
        return None;
    }
    let slower_than = trace.collector.options.slower_than;
    let slow_vs_typical =
        explained.cohorts.slow_and_typical(symbolizer, slower_than.is_some()).map(|[slow, typical]| {
            slow_vs_typical::contrast(&slow, &typical, &name_slow_calls(slow.calls, whole.calls, slower_than))
        });
    let explanation = Explanation {
        calls: whole.calls,
        unexplained_calls: explained.omitted_calls.values().sum(),
        wall_ns: whole.wall_ns,
        samples: whole.samples(),
        sample_period_ns: sampler::PERIOD_NS,
        parts: whole.parts(),
        hot_lines: whole.lines(Cause::is_sampled),
        waiting_lines: whole.lines(|cause| !cause.is_sampled() && !cause.is_suspension()),
        await_lines: whole.lines(Cause::is_suspension),
        peers: whole.peers(),
        slow_vs_typical: slow_vs_typical.into(),
        blocking_steps: runs_on_event_loop(function.entry.kind).then(|| blocking_steps(trace, explained)),
    };
    Some((find_bottleneck(trace, function, whole, processes), explanation))
}

/// Names the group of slow calls, as in "the 3 calls over 50 ms" or "the slowest 1 % (3 calls)".
fn name_slow_calls(slow_calls: u64, all_calls: u64, slower_than: Option<Duration>) -> String {
    let calls = count(slow_calls, "call");
    match slower_than {
        Some(limit) => format!("the {calls} over {}", nanoseconds(limit.as_nanos() as u64)),
        None => format!("the slowest {} ({calls})", percent(slow_calls as f64 / all_calls as f64)),
    }
}

fn blocking_steps(trace: &TraceInputs, explained: &ExplainedCalls) -> BlockingSteps {
    let longest = explained.longest_steps.iter().map(|(start_ns, wall_ns, times)| Step {
        started_at: trace.collector.wall_clock.date(*start_ns),
        wall_ns: *wall_ns,
        mostly: times.breakdown(trace.collector.symbolizer(), 1, *wall_ns).mostly(),
    });
    BlockingSteps {
        threshold_ns: BLOCKING_STEP_NS,
        count: explained.blocking_steps,
        longest: longest.collect(),
    }
}

/// Classifies the calls after the warm-up. A first call in which a framework compiled is not typical, so it
/// counts only if there is no other.
fn find_bottleneck(
    trace: &TraceInputs,
    function: &FunctionInputs,
    whole: Breakdown,
    processes: &[ProcessFigures],
) -> Bottleneck {
    let explained = &function.stats.explained;
    let later = explained.cohorts.after_warm_up(trace.collector.symbolizer());
    let warm_up_calls = whole.calls - later.calls;
    if later.calls == 0 {
        return bottleneck::classify(&signals(trace, function, whole, warm_up_calls, processes));
    }
    let warm_up_ns = whole.wall_ns - later.wall_ns;
    let mut bottleneck =
        bottleneck::classify(&signals(trace, function, later, explained.compiling_calls, processes));
    if explained.trapped_share() < 1.0 {
        bottleneck.evidence.push(format!(
            "faults, bytes and collections are estimated from the {} of the time for which they were read",
            percent(explained.trapped_share())
        ));
    }
    if warm_up_calls > 0 {
        bottleneck.evidence.push(format!(
            "left out as warm-up: {}, which compiled and took {}",
            count(warm_up_calls, "first call"),
            nanoseconds(warm_up_ns)
        ));
    }
    bottleneck
}

/// Gathers the figures from which the bottleneck is decided. `compiling_calls` is the number of the calls in
/// `time` during which a framework compiled.
fn signals<'a>(
    trace: &TraceInputs,
    function: &FunctionInputs,
    mut time: Breakdown<'a>,
    compiling_calls: u64,
    processes: &[ProcessFigures],
) -> Signals<'a> {
    let explained = &function.stats.explained;
    let yields = matches!(function.entry.kind, Some(CodeKind::Generator | CodeKind::AsyncGenerator));
    if yields {
        // The time suspended at a `yield` is spent by the generator's consumer, so it is left out. Such an
        // entry has no site, unlike that of an `await`.
        time.entries.retain(|entry| entry.cause != Cause::Suspended || entry.site.is_some());
        time.wall_ns = time.time_ns(&Cause::ALL) as u64;
    }
    let callers =
        processes.iter().filter(|process| function.stats.by_process.contains_key(&Some(process.pid.into())));
    let busy_percents = callers.clone().filter_map(|process| process.affinity_busy_percent.value());
    let quotas = callers.filter_map(|process| process.cpu_quota.as_ref()?.value());
    let readings = explained.resources();
    Signals {
        time,
        yields,
        sample_period_ns: sampler::PERIOD_NS,
        other_threads_cpu_ns: readings[resource::OTHERS_CPU],
        handed_over_ns: explained.evidence.handed_over_ns,
        preempted_ns: explained.evidence.preempted_ns,
        asked_to_sleep_ns: explained.evidence.asked_to_sleep_ns,
        workers: explained.evidence.workers,
        // A `read` or a `write` on a socket is in both counts, so the larger is taken, and not their sum.
        bytes_moved: (readings[resource::READ] + readings[resource::WRITTEN])
            .max(readings[resource::RECEIVED] + readings[resource::SENT]),
        written_to_storage: readings[resource::STORAGE_WRITTEN],
        faults: readings[resource::MINOR_FAULTS] + readings[resource::MAJOR_FAULTS],
        major_faults: readings[resource::MAJOR_FAULTS],
        collections: readings[resource::COLLECTIONS..].iter().sum(),
        cpus_busy: busy_percents.fold(0.0, |highest, percent| (percent / 100.0).max(highest)),
        throttled_periods: quotas.map(|quota| quota.throttled_periods).max().unwrap_or(0),
        compilers: explained.compiler.map(|framework| (framework, compiling_calls)),
        gpu: gpu_signals(explained, trace.devices),
        counted_waits: None,
    }
}

fn gpu_signals(explained: &ExplainedCalls, devices: &[Device]) -> GpuSignals {
    let driver_calls = &explained.activity;
    GpuSignals {
        launches: explained.resources()[resource::GPU_LAUNCHES],
        waits: driver_calls
            .count(&[DriverOperation::Wait])
            .max(driver_calls.count(&[DriverOperation::ToHost])),
        others_wait_ns: explained.resources()[resource::GPU_WAIT]
            .saturating_sub(driver_calls.time_ns(&[DriverOperation::Wait])),
        copies: driver_calls.count(&DriverOperation::COPIES),
        copied_bytes: driver_calls.bytes(&DriverOperation::COPIES),
        allocations: driver_calls.count(&[
            DriverOperation::Allocate,
            DriverOperation::Pin,
            DriverOperation::Free,
        ]),
        busy: busiest_gpu(devices),
    }
}

/// Returns the highest utilization, as a share, among the GPUs on which the traced processes have memory. If
/// the machine has only one GPU, that one counts in any case.
fn busiest_gpu(devices: &[Device]) -> Option<f64> {
    let gpus: Vec<&Device> = devices.iter().filter(|device| device.kind == "gpu").collect();
    let mean = |gpu: &Device, key| Some(gpu.metrics.value(key)?.mean);
    let used = gpus
        .iter()
        .filter(|gpu| gpus.len() == 1 || mean(gpu, "process_memory_bytes").is_some_and(|bytes| bytes > 0.0));
    used.filter_map(|gpu| mean(gpu, "utilization_percent")).reduce(f64::max).map(|percent| percent / 100.0)
}
