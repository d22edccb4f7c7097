//! The distribution of each per-call metric over the explained calls of one function.

use perfx_common::calls::{CallEvent, flag};
use perfx_common::telemetry::Cause;
use perfx_common::telemetry::marks::{CounterValue, MAX_COUNTERS};
use perfx_results::analysis::histogram::Accumulator;
use perfx_results::model::comparison::ROUND_TRIPS;
use perfx_results::model::{Distribution, Keyed, Measured, Usage};

use crate::trace::backend::bpf::telemetry::sampler;
use crate::trace::pipeline::correlate::{CallDetails, CallTelemetry};
use crate::trace::pipeline::metrics::{
    AWAITED_KEY, COMPILATION_KEY, GPU_METRICS, GPU_METRICS_ALWAYS_LISTED, LOOP_WAIT_KEY, MetricSet,
    THREAD_METRICS, ThreadMetric, is_multiplexed, scaled_count,
};

const NO_COLLECTIONS: &str =
    "the calls ran outside Python, or in a free-threaded build, which does not say which thread collects";
const NO_LOOP: &str = "it takes the hook engine, and an event loop on the thread that runs the calls";
const MADE_ELSEWHERE: &str = "other tasks or threads made the round trips, so they can only be estimated";
const NO_TRAPS: &str =
    "reading it takes a trap, for which no call had the budget or perfx lacks CAP_SYS_ADMIN";
const NEVER_COUNTED: &str =
    "the counter was not running during any call: there are too many, so give fewer with --counters";
const MISSED_SCHEDULER_EVENT: &str = "during every call the kernel dropped a scheduler event, so the counts would \
    include other threads' work: trace more calls, or shorter ones";
/// An accumulator holds whole numbers, so instructions per cycle are multiplied by this.
const IPC_SCALE: f64 = 1e4;

type KeyedDistribution = (&'static str, Measured<Distribution>);

#[derive(Default)]
struct CounterStats {
    values: Accumulator,
    /// The sums of the times for which the counter was enabled and running. Its `value` is not used.
    times: CounterValue,
}

/// Most metrics are zero for most calls. Zeros are therefore not added as the calls arrive, but filled
/// in from the number of calls at the end.
#[derive(Default)]
pub struct MetricDistributions {
    calls: u64,
    /// The calls that took a trap, and so have the metrics that need one.
    calls_with_resources: u64,
    /// The calls for which garbage collections could be counted.
    calls_with_collections: u64,
    calls_with_gpu_metrics: u64,
    calls_with_invalid_counts: u64,
    calls_with_round_trips: u64,
    round_trips: Accumulator,
    /// One accumulator for each of [`THREAD_METRICS`]. It is empty until a call has had a mark.
    thread: Vec<Accumulator>,
    /// One accumulator for each of [`GPU_METRICS`]. It is empty until it is needed.
    gpu: Vec<Accumulator>,
    /// The performance counters, by slot.
    counters: Vec<CounterStats>,
    ipc: Accumulator,
    resident: Accumulator,
    resident_change: Accumulator,
    longest_step: Accumulator,
    /// The two parts of the time at an `await`.
    awaited: Accumulator,
    loop_wait: Accumulator,
    compilation: Accumulator,
    /// The wall time without the compilation.
    execution: Accumulator,
}

impl MetricDistributions {
    /// Adds a call. `has_steps` says whether its function runs on an event loop.
    pub fn add(&mut self, metrics: &MetricSet, call: &CallEvent, details: &CallDetails, has_steps: bool) {
        let telemetry = &details.telemetry;
        let is_recursive = call.has(flag::RECURSIVE);
        self.calls += 1;
        let has_resources = !call.has(flag::NO_RESOURCES);
        self.calls_with_resources += u64::from(has_resources);
        self.calls_with_collections += u64::from(has_resources && call.has(flag::SEES_COLLECTIONS));
        self.calls_with_gpu_metrics += u64::from(details.has_gpu_metrics);
        if has_resources {
            self.resident.add_signed(metrics.resident_bytes(call), false);
        }
        if let Some(round_trips) = metrics.round_trips(details) {
            self.calls_with_round_trips += 1;
            if round_trips > 0 {
                self.round_trips.add(round_trips, is_recursive);
            }
        }
        if has_steps {
            self.longest_step.add(details.longest_step_ns, is_recursive);
            if !details.lacks_loop_wait {
                self.awaited.add(telemetry.times.time_ns(&[Cause::Suspended]), is_recursive);
                self.loop_wait.add(telemetry.times.time_ns(&[Cause::EventLoop]), is_recursive);
            }
        }
        let compilation_ns =
            if telemetry.compiler.is_some() { telemetry.times.compilation_ns(call.wall_ns) } else { 0 };
        self.execution.add(call.wall_ns.saturating_sub(compilation_ns), is_recursive);
        if telemetry.marks == 0 {
            // All the remaining metrics are zero. Most short calls leave here.
            return;
        }

        if compilation_ns > 0 {
            self.compilation.add(compilation_ns, is_recursive);
        }
        if details.has_gpu_metrics {
            self.gpu.resize_with(GPU_METRICS.len(), Accumulator::default);
            for ((_, metric), values) in GPU_METRICS.iter().zip(&mut self.gpu) {
                let value = metric.value(telemetry, call.wall_ns);
                if value > 0 {
                    values.add(value, is_recursive);
                }
            }
        }
        self.thread.resize_with(THREAD_METRICS.len(), Accumulator::default);
        for ((_, metric), values) in THREAD_METRICS.iter().zip(&mut self.thread) {
            let value = metric.value(telemetry);
            if value > 0 && metric.is_known_for(call) {
                values.add(value, is_recursive);
            }
        }
        if has_resources {
            self.resident_change.add_signed(metrics.resident_change_bytes(telemetry), is_recursive);
            self.add_counters(metrics, telemetry, is_recursive);
        }
    }

    fn add_counters(&mut self, metrics: &MetricSet, telemetry: &CallTelemetry, is_recursive: bool) {
        self.calls_with_invalid_counts += u64::from(telemetry.has_invalid_counts);
        for slot in 0..MAX_COUNTERS {
            let Some(value) = scaled_count(telemetry, slot) else { continue };
            if slot >= self.counters.len() {
                self.counters.resize_with(slot + 1, CounterStats::default);
            }
            let counter = &mut self.counters[slot];
            counter.values.add(value, is_recursive);
            counter.times.enabled_ns += telemetry.counts[slot].enabled_ns;
            counter.times.running_ns += telemetry.counts[slot].running_ns;
        }
        if let Some(ipc) = metrics.ipc(telemetry) {
            self.ipc.add((ipc * IPC_SCALE).round() as u64, false);
        }
    }

    pub fn calls_without_gpu_metrics(&self) -> u64 {
        self.calls - self.calls_with_gpu_metrics
    }

    /// Summarises every metric for the result.
    ///
    /// `why_no_calls` is the reason that is given if no call was explained. `why_no_gpu` is given if
    /// some were, but none of them has GPU metrics.
    pub fn to_usage(
        &self,
        metrics: &MetricSet,
        has_steps: bool,
        why_no_calls: &str,
        why_no_gpu: &str,
    ) -> Usage {
        let available = &metrics.availability;
        let reason = |specific| if self.calls == 0 { why_no_calls } else { specific };
        let trap_reason = |specific| reason(if self.calls_with_resources == 0 { NO_TRAPS } else { specific });
        let why_no_counts = trap_reason(if self.calls_with_invalid_counts == self.calls_with_resources {
            MISSED_SCHEDULER_EVENT
        } else {
            NEVER_COUNTED
        });

        let mut fixed = self.thread_summaries(metrics, trap_reason(NO_COLLECTIONS));
        let round_trips = self.round_trips.with_zeros(self.calls_with_round_trips).summary();
        fixed.push((ROUND_TRIPS, measured(available.socket_bytes, round_trips, reason(MADE_ELSEWHERE))));
        if has_steps {
            fixed.push((
                "longest_step_ns",
                measured(available.explanations, self.longest_step.summary(), why_no_calls),
            ));
            for (key, values) in [(AWAITED_KEY, &self.awaited), (LOOP_WAIT_KEY, &self.loop_wait)] {
                fixed.push((key, measured(available.explanations, values.summary(), reason(NO_LOOP))));
            }
        }
        fixed.extend(self.gpu_summaries(reason(why_no_gpu)));
        fixed.push((COMPILATION_KEY, self.sampled_summary(&self.compilation, why_no_calls)));
        if !self.compilation.is_empty() {
            fixed.push(("execution_ns", self.sampled_summary(&self.execution, why_no_calls)));
        }
        let mut figures: Vec<_> = fixed.into_iter().map(|(key, values)| (key.into(), values)).collect();
        for (key, slot) in metrics.counters() {
            let values = slot.ok().and_then(|slot| self.counter_summary(slot));
            figures.push((key.to_owned().into(), measured(slot.map(drop), values, why_no_counts)));
        }

        let resident_summary = |values: &Accumulator| {
            let values = values.with_zeros(self.calls_with_resources).signed_summary();
            let resolution = Some(available.resident_resolution);
            measured(
                available.explanations,
                values.map(|values| Distribution { resolution, ..values }),
                reason(NO_TRAPS),
            )
        };
        let ipc = metrics.ipc_slots.map(|slots| {
            let values = slots.ok().and_then(|slots| self.ipc_summary(slots));
            measured(slots.map(drop), values, why_no_counts)
        });
        Usage {
            figures: Keyed(figures),
            rss_bytes: resident_summary(&self.resident),
            rss_change_bytes: resident_summary(&self.resident_change),
            ipc,
        }
    }

    fn thread_summaries(&self, metrics: &MetricSet, why_empty: &str) -> Vec<KeyedDistribution> {
        let mut summaries = Vec::new();
        for (index, (key, metric)) in THREAD_METRICS.iter().enumerate() {
            let calls = match metric {
                ThreadMetric::Collections(_) => self.calls_with_collections,
                _ if metric.needs_trap() => self.calls_with_resources,
                _ => self.calls,
            };
            let values = summary_with_zeros(self.thread.get(index), calls);
            summaries.push((*key, measured(metric.availability(&metrics.availability), values, why_empty)));
        }
        summaries
    }

    fn gpu_summaries(&self, why_empty: &str) -> Vec<KeyedDistribution> {
        let listed =
            if self.calls_with_gpu_metrics == 0 { GPU_METRICS_ALWAYS_LISTED } else { GPU_METRICS.len() };
        let mut summaries = Vec::new();
        for (index, (key, _)) in GPU_METRICS[..listed].iter().enumerate() {
            let values = summary_with_zeros(self.gpu.get(index), self.calls_with_gpu_metrics);
            summaries.push((*key, Measured::or_because(values, why_empty)));
        }
        summaries
    }

    /// Summarises a time that is estimated from samples, and so is no finer than their period.
    fn sampled_summary(&self, values: &Accumulator, why_empty: &str) -> Measured<Distribution> {
        let values = values.with_zeros(self.calls).summary();
        let resolution = Some(sampler::PERIOD_NS);
        Measured::or_because(values.map(|values| Distribution { resolution, ..values }), why_empty)
    }

    fn counter_summary(&self, slot: usize) -> Option<Distribution> {
        let CounterStats { values, times } = self.counters.get(slot)?;
        Some(Distribution {
            multiplexed: Some(is_multiplexed(times)),
            running_share: Some(times.running_ns as f64 / times.enabled_ns as f64),
            ..values.summary()?
        })
    }

    fn ipc_summary(&self, slots: [usize; 2]) -> Option<Distribution<f64>> {
        let mut counters = slots.iter().filter_map(|&slot| self.counters.get(slot));
        Some(Distribution {
            multiplexed: Some(counters.any(|counter| is_multiplexed(&counter.times))),
            ..self.ipc.summary()?.map(|value| value as f64).divided(IPC_SCALE)
        })
    }
}

/// Summarises a metric over `calls` calls. `values` has only the non-zero values, so the zeros are filled in.
fn summary_with_zeros(values: Option<&Accumulator>, calls: u64) -> Option<Distribution> {
    values.unwrap_or(&Accumulator::default()).with_zeros(calls).summary()
}

/// Returns the value, or else the reason why the trace cannot measure it, or else `why_empty`.
fn measured<T>(availability: Result<(), &str>, value: Option<T>, why_empty: &str) -> Measured<T> {
    match availability {
        Ok(()) => Measured::or_because(value, why_empty),
        Err(reason) => Measured::unavailable(reason),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trace::backend::{Availability, CounterName};

    fn metric_set() -> MetricSet {
        let counters =
            CounterName::defaults().into_iter().zip([Ok(0), Ok(1), Ok(2), Err("absent")]).collect();
        MetricSet::new(Availability {
            explanations: Ok(()),
            file_bytes: Ok(()),
            socket_bytes: Ok(()),
            throttling: Ok(()),
            resident_resolution: 1,
            counters,
        })
    }

    #[test]
    fn a_call_with_a_missed_scheduler_event_has_no_counts_and_the_reason_says_so() {
        let metrics = metric_set();
        let mut details = CallDetails::default();
        let mut all = MetricDistributions::default();
        details.telemetry.marks = 1;
        let mut add = |value, has_invalid_counts| {
            details.telemetry.counts.fill(CounterValue { value, enabled_ns: 100, running_ns: 100 });
            details.telemetry.has_invalid_counts = has_invalid_counts;
            all.add(&metrics, &CallEvent::default(), &details, false);
            serde_json::to_value(all.to_usage(&metrics, false, "", "")).unwrap()
        };
        let usage = add(9_000, true);
        assert_eq!(
            [&usage["cycles"]["unavailable"], &usage["ipc"]["unavailable"]],
            [MISSED_SCHEDULER_EVENT; 2]
        );
        let usage = add(400, false);
        assert_eq!([&usage["cycles"]["count"], &usage["cycles"]["total"]], [1, 400]);
    }

    /// The end-to-end tests cannot show this on a machine that has no hardware counters to multiplex.
    #[test]
    fn a_multiplexed_counter_is_scaled_and_marked() {
        let metrics = metric_set();
        let mut details = CallDetails::default();
        let mut all = MetricDistributions::default();
        let count = |value, running_ns| CounterValue { value, enabled_ns: 100, running_ns };
        details.telemetry.marks = 1;
        details.telemetry.counts[..3].copy_from_slice(&[count(400, 100), count(150, 25), count(0, 0)]);
        all.add(&metrics, &CallEvent::default(), &details, false);

        let usage = serde_json::to_value(all.to_usage(&metrics, false, "", "")).unwrap();
        let pick = |key: &str| serde_json::json!([usage[key]["median"], usage[key]["multiplexed"]]);
        assert_eq!(
            serde_json::json!(["cycles", "instructions", "ipc"].map(pick)),
            serde_json::json!([[400, false], [600, true], [1.5, true]])
        );
        assert_eq!(
            (&usage["cache_misses"]["unavailable"], &usage["branch_misses"]["unavailable"]),
            (&NEVER_COUNTED.into(), &"absent".into())
        );
        assert_eq!(metrics.values(&CallEvent::default(), &details).multiplexed, ["instructions"]);
    }
}
