//! The metrics of a traced function.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::distribution::Distribution;
use super::keyed::Keyed;
use super::measured::Measured;

/// The distribution of each metric over a traced function's calls. docs/reference/metrics.md lists them all.
#[derive(Debug, Deserialize, Serialize, JsonSchema)]
pub struct Metrics {
    /// The time from the start of a call to its end.
    pub wall_ns: Measured<Distribution>,
    /// The wall time without that of the traced calls inside.
    pub self_ns: Measured<Distribution>,
    /// The time on a CPU.
    pub cpu_ns: Measured<Distribution>,
    /// The time spent ready to run, and waiting for a CPU.
    pub runqueue_ns: Measured<Distribution>,
    /// The time spent asleep in the kernel.
    pub blocked_ns: Measured<Distribution>,
    /// The time spent suspended. Only a coroutine or a generator has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suspended_ns: Option<Measured<Distribution>>,
    pub context_switches: Measured<Distribution>,
    #[serde(flatten)]
    pub usage: Usage,
}

impl Metrics {
    /// Returns the metric with this key, unless it is missing or unavailable. The three metrics of [`Usage`]
    /// that can be negative or fractional are only reached through their fields.
    pub fn value(&self, key: &str) -> Option<&Distribution> {
        match key {
            "wall_ns" => self.wall_ns.value(),
            "self_ns" => self.self_ns.value(),
            "cpu_ns" => self.cpu_ns.value(),
            "runqueue_ns" => self.runqueue_ns.value(),
            "blocked_ns" => self.blocked_ns.value(),
            "suspended_ns" => self.suspended_ns.as_ref()?.value(),
            "context_switches" => self.context_switches.value(),
            _ => self.usage.figures.value(key),
        }
    }
}

/// The metrics that the kernel's telemetry adds to the times.
#[derive(Debug, Deserialize, Serialize, JsonSchema)]
pub struct Usage {
    /// The waits, faults, bytes and hardware counters, by their keys.
    #[serde(flatten)]
    pub figures: Keyed<Measured<Distribution>>,
    /// The resident memory of the process at the end of a call.
    #[serde(default)]
    pub rss_bytes: Measured<Distribution<i64>>,
    /// By how much the resident memory of the process changed during a call.
    #[serde(default)]
    pub rss_change_bytes: Measured<Distribution<i64>>,
    /// The instructions per cycle. It is present only if both the `instructions` and the `cycles` counter
    /// were asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ipc: Option<Measured<Distribution<f64>>>,
}
