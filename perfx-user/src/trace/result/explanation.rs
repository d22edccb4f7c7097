//! Feeds the analyses with what was kept of one function, and gathers what they say.

use perfx_common::telemetry::driver::Act;
use perfx_common::telemetry::marks::reading;
use perfx_results::analysis::bottleneck::{self, GpuSignals, Signals};
use perfx_results::analysis::contrast;
use perfx_results::model::breakdown::{Breakdown, Cause};
use perfx_results::model::device::Device;
use perfx_results::model::explanation::{BlockingSteps, Bottleneck, Explanation, ProcessFigures, Step};
use perfx_results::text::{count, nanoseconds, percent};

use super::{Facts, Findings};
use crate::cpython::Kind;
use crate::trace::backend::bpf::telemetry::sampler;
use crate::trace::pipeline::Collector;
use crate::trace::pipeline::explained::{BLOCKING_NS, runs_on_a_loop};

impl Findings<'_> {
    /// `None` if no call was explained. `processes` are those that ran the function.
    pub(super) fn explain(
        &self,
        facts: &Facts,
        processes: &[&ProcessFigures],
    ) -> Option<(Bottleneck, Explanation)> {
        let Collector { slower_than, calendar, .. } = *self.collector;
        let (explained, sites) = (&facts.aggregate.explained, self.collector.sites());
        let whole = Some(explained.cohorts.whole(sites)).filter(|whole| whole.calls > 0)?;
        let contrast =
            explained.cohorts.slow_and_typical(sites, slower_than.is_some()).map(|[slow, typical]| {
                let which = match slower_than {
                    Some(limit) => {
                        format!(
                            "the {} over {}",
                            count(slow.calls, "call"),
                            nanoseconds(limit.as_nanos() as u64)
                        )
                    }
                    None => format!(
                        "the slowest {} ({})",
                        percent(slow.calls as f64 / whole.calls as f64),
                        count(slow.calls, "call")
                    ),
                };
                contrast::contrast(&slow, &typical, &which)
            });
        let steps = explained.longest_steps.iter().map(|(start_ns, wall_ns, times)| Step {
            started_at: calendar.date(*start_ns),
            wall_ns: *wall_ns,
            mostly: times.breakdown(sites, 1, *wall_ns).mostly(),
        });
        let explanation = Explanation {
            calls: whole.calls,
            unexplained_calls: explained.omitted_calls.values().sum(),
            wall_ns: whole.wall_ns,
            samples: whole.samples(),
            sample_period_ns: sampler::PERIOD_NS,
            parts: whole.parts(),
            hot_lines: whole.lines(Cause::is_sampled),
            waiting_lines: whole.lines(|cause| !cause.is_sampled() && cause != Cause::Suspended),
            await_lines: whole.lines(|cause| cause == Cause::Suspended),
            slow_vs_typical: contrast.into(),
            blocking_steps: runs_on_a_loop(facts.entry.kind).then(|| BlockingSteps {
                threshold_ns: BLOCKING_NS,
                count: explained.blocking_steps,
                longest: steps.collect(),
            }),
        };
        Some((self.verdict(whole, facts, processes), explanation))
    }

    fn verdict(&self, whole: Breakdown, facts: &Facts, processes: &[&ProcessFigures]) -> Bottleneck {
        let explained = &facts.aggregate.explained;
        let later = explained.cohorts.after_warm_up(self.collector.sites());
        let (warm_up_calls, warm_up_ns) = (whole.calls - later.calls, whole.wall_ns - later.wall_ns);
        let left_out = (warm_up_calls > 0 && later.calls > 0).then(|| {
            format!(
                "left out as warm-up: {}, which compiled and took {}",
                count(warm_up_calls, "first call"),
                nanoseconds(warm_up_ns)
            )
        });
        let (mut time, compiling_calls) =
            if later.calls > 0 { (later, explained.compiling_calls) } else { (whole, warm_up_calls) };
        let yields = matches!(facts.entry.kind, Some(Kind::Generator | Kind::AsyncGenerator));
        if yields {
            // The time after a `yield` is the consumer's.
            time.entries.retain(|entry| entry.cause != Cause::Suspended || entry.site.is_some());
            time.wall_ns = time.time_ns(&Cause::ALL) as u64;
        }
        let grown = |readings: &[usize]| readings.iter().map(|&index| explained.grown[index]).sum::<u64>();
        let signals = Signals {
            time,
            compilers: explained.compiler.map(|framework| (framework, compiling_calls)),
            gpu: GpuSignals {
                launches: grown(&[reading::GPU_LAUNCHES]),
                waits: explained.activity.count(&[Act::Wait]).max(explained.activity.count(&[Act::ToHost])),
                others_wait_ns: grown(&[reading::GPU_WAIT])
                    .saturating_sub(explained.activity.time_ns(&[Act::Wait])),
                copies: explained.activity.count(&Act::COPIES),
                copied_bytes: explained.activity.bytes(&Act::COPIES),
                allocations: explained.activity.count(&[Act::Allocate, Act::Pin, Act::Free]),
                busy: busiest_gpu(self.devices),
            },
            yields,
            sample_period_ns: sampler::PERIOD_NS,
            other_threads_cpu_ns: grown(&[reading::OTHERS_CPU]),
            handed_over_ns: explained.witnesses.handed_over_ns,
            preempted_ns: explained.witnesses.preempted_ns,
            workers: explained.witnesses.workers,
            asked_to_sleep_ns: explained.witnesses.asked_to_sleep_ns,
            // `read` and `write` on a socket are in both counts.
            bytes_moved: grown(&[reading::READ, reading::WRITTEN])
                .max(grown(&[reading::RECEIVED, reading::SENT])),
            written_to_storage: grown(&[reading::STORAGE_WRITTEN]),
            faults: grown(&[reading::MINOR_FAULTS, reading::MAJOR_FAULTS]),
            major_faults: grown(&[reading::MAJOR_FAULTS]),
            collections: explained.grown[reading::COLLECTIONS..].iter().sum(),
            cpus_busy: processes
                .iter()
                .filter_map(|one| one.affinity_busy_percent.value())
                .fold(0.0, |most, percent| (percent / 100.0).max(most)),
            throttled_periods: processes
                .iter()
                .filter_map(|one| Some(one.cpu_quota.as_ref()?.value()?.throttled_periods))
                .max()
                .unwrap_or(0),
        };
        let mut verdict = bottleneck::classify(&signals);
        verdict.evidence.extend(left_out);
        verdict
    }
}

/// Of the GPUs that the traced processes are known to have memory on, or of the only one.
fn busiest_gpu(devices: &[Device]) -> Option<f64> {
    let gpus: Vec<&Device> = devices.iter().filter(|device| device.kind == "gpu").collect();
    let mean = |gpu: &Device, key| Some(gpu.metrics.value(key)?.mean);
    let used = gpus
        .iter()
        .filter(|gpu| gpus.len() == 1 || mean(gpu, "process_memory_bytes").is_some_and(|bytes| bytes > 0.0));
    used.filter_map(|gpu| mean(gpu, "utilization_percent")).reduce(f64::max).map(|percent| percent / 100.0)
}
