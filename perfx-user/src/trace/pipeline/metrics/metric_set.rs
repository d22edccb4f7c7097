//! Knows which metrics one trace measures, and computes them for a call.

use perfx_common::calls::{CallEvent, flag};
use perfx_common::telemetry::Cause;
use perfx_common::telemetry::marks::resource;
use perfx_results::model::Keyed;
use perfx_results::model::comparison::ROUND_TRIPS;
use serde_json::Number;

use super::counters::{is_multiplexed, scaled_count};
use super::gpu::GPU_METRICS;
use super::thread::THREAD_METRICS;
use crate::trace::backend::Availability;
use crate::trace::pipeline::correlate::{CallDetails, CallTelemetry};

pub const COMPILATION_KEY: &str = "compilation_ns";
pub const AWAITED_KEY: &str = "awaited_ns";
pub const LOOP_WAIT_KEY: &str = "loop_wait_ns";

/// The metrics of one call.
pub struct MetricValues {
    /// A metric that is not known for the call is left out.
    pub by_key: Keyed<Number>,
    /// The keys of the counters that were multiplexed, whose values are scaled up.
    pub multiplexed: Vec<String>,
}

#[derive(Clone)]
pub struct MetricSet {
    /// What the kernel and the flags allow this trace to measure.
    pub availability: Availability,
    /// The JSON key of each counter in `availability`.
    counter_keys: Vec<String>,
    /// The slots of the instruction counter and the cycle counter, or why one of them is unavailable.
    /// This is `None` unless both were asked for.
    pub ipc_slots: Option<Result<[usize; 2], &'static str>>,
    page_bytes: i64,
}

impl MetricSet {
    pub fn new(availability: Availability) -> Self {
        let slot_of = |name| {
            availability.counters.iter().find(|(counter, _)| counter.name() == name).map(|(_, slot)| *slot)
        };
        let both = slot_of("instructions").zip(slot_of("cycles"));
        Self {
            counter_keys: availability
                .counters
                .iter()
                .map(|(counter, _)| counter_key(counter.name()))
                .collect(),
            ipc_slots: both.map(|(instructions, cycles)| Ok([instructions?, cycles?])),
            page_bytes: rustix::param::page_size().cast_signed() as i64,
            availability,
        }
    }

    /// Lists the key of each counter, with its slot or the reason why it is unavailable.
    pub fn counters(&self) -> impl Iterator<Item = (&str, Result<usize, &'static str>)> {
        self.counter_keys
            .iter()
            .zip(&self.availability.counters)
            .map(|(key, (_, slot))| (key.as_str(), *slot))
    }

    /// Returns the resident memory of the process at the end of the call.
    pub fn resident_bytes(&self, call: &CallEvent) -> i64 {
        self.page_bytes.saturating_mul(call.resident_pages.into())
    }

    /// Returns by how much the resident memory of the process changed during the call.
    pub fn resident_change_bytes(&self, telemetry: &CallTelemetry) -> i64 {
        self.page_bytes.saturating_mul(telemetry.resources[resource::RESIDENT].cast_signed())
    }

    /// Returns the number of the call's round trips, if all of them were counted.
    pub fn round_trips(&self, details: &CallDetails) -> Option<u64> {
        let is_known = self.availability.socket_bytes.is_ok() && !details.lacks_round_trips;
        is_known.then_some(details.telemetry.round_trips)
    }

    /// Returns the call's instructions per cycle.
    pub fn ipc(&self, telemetry: &CallTelemetry) -> Option<f64> {
        let [instructions_slot, cycles_slot] = self.ipc_slots?.ok()?;
        let instructions = scaled_count(telemetry, instructions_slot)?;
        let cycles = scaled_count(telemetry, cycles_slot)?;
        (cycles > 0).then(|| instructions as f64 / cycles as f64)
    }

    pub fn values(&self, call: &CallEvent, details: &CallDetails) -> MetricValues {
        let telemetry = &details.telemetry;
        let mut values = Vec::with_capacity(THREAD_METRICS.len() + 2);
        for (key, metric) in &THREAD_METRICS {
            if metric.availability(&self.availability).is_ok() && metric.is_known_for(call) {
                values.push(((*key).into(), metric.value(telemetry).into()));
            }
        }
        if let Some(round_trips) = self.round_trips(details) {
            values.push((ROUND_TRIPS.into(), round_trips.into()));
        }
        if call.has(flag::AWAITED) && !details.lacks_loop_wait {
            values.push((AWAITED_KEY.into(), telemetry.times.time_ns(&[Cause::Suspended]).into()));
            values.push((LOOP_WAIT_KEY.into(), telemetry.times.time_ns(&[Cause::EventLoop]).into()));
        }
        let has_resources = !call.has(flag::NO_RESOURCES);
        if has_resources {
            values.push(("rss_bytes".into(), self.resident_bytes(call).into()));
            values.push(("rss_change_bytes".into(), self.resident_change_bytes(telemetry).into()));
        }
        if details.has_gpu_metrics {
            for (key, metric) in &GPU_METRICS {
                values.push(((*key).into(), metric.value(telemetry, call.wall_ns).into()));
            }
        }
        if telemetry.compiler.is_some() {
            values.push((COMPILATION_KEY.into(), telemetry.times.compilation_ns(call.wall_ns).into()));
        }
        let mut multiplexed = Vec::new();
        if !has_resources {
            return MetricValues { by_key: Keyed(values), multiplexed };
        }
        for (key, slot) in self.counters() {
            let Ok(slot) = slot else { continue };
            let Some(value) = scaled_count(telemetry, slot) else { continue };
            values.push((key.to_owned().into(), value.into()));
            if is_multiplexed(&telemetry.counts[slot]) {
                multiplexed.push(key.to_owned());
            }
        }
        if let Some(ipc) = self.ipc(telemetry).and_then(Number::from_f64) {
            values.push(("ipc".into(), ipc));
        }
        MetricValues { by_key: Keyed(values), multiplexed }
    }
}

/// Turns a counter's name into its JSON key. Two of the keys would clash with other metrics, and get a
/// suffix.
fn counter_key(name: &str) -> String {
    let key = name.replace(['-', '/'], "_");
    if ["page_faults", "context_switches"].contains(&key.as_str()) { key + "_counter" } else { key }
}
