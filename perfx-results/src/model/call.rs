//! A single call, as it appears in a result's `slowest_calls` and in the `--calls` file.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use super::call_profile::{CallNode, CallTimeline};
use super::explanation::Part;
use super::metrics::Keyed;
use super::pid::Pid;
use super::value::{Captured, RaisedException};

/// One call. Any key that is not listed here holds the call's value of the metric of that name.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct Call {
    /// When the call began, in UTC.
    #[schemars(extend("format" = "date-time"))]
    pub started_at: String,
    pub pid: Pid,
    pub thread: u32,
    /// Whether the call ended in an exception.
    pub error: bool,
    pub wall_ns: u64,
    /// The wall time without that of the traced calls inside this one.
    pub self_ns: u64,
    /// The key of the call's group.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// The value of each expression of `--capture`, `--group-by` and `--size` that applies to the function.
    #[serde(default, skip_serializing_if = "Keyed::is_empty")]
    pub captured: Captured,
    /// The exception with which the call ended. It is missing if the engine cannot read it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exception: Option<RaisedException>,
    /// The call's own tree, whose one root is the call. Only a kept call of a trace with callees has it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tree: Vec<CallNode>,
    /// The lines that took most of the call's time. Only a kept call has them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lines: Vec<Part>,
    /// Only a kept call has a timeline.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeline: Option<CallTimeline>,
    #[serde(flatten)]
    pub split: Option<Split>,
    #[serde(flatten, deserialize_with = "details_if_any")]
    pub details: Option<Details>,
}

/// A call's wall time, split by what the scheduler was doing with its thread.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct Split {
    /// The time on a CPU.
    pub cpu_ns: u64,
    /// The time spent ready to run, and waiting for a CPU. This key, `blocked_ns` and `context_switches` are
    /// missing if perfx could use neither eBPF nor perf events.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runqueue_ns: Option<u64>,
    /// The time spent asleep in the kernel.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocked_ns: Option<u64>,
    /// The time for which a coroutine or a generator was suspended.
    pub suspended_ns: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context_switches: Option<u32>,
}

/// What the kernel's telemetry adds to a call's times.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct Details {
    /// The call's value of each metric that is known, under the keys of [`Usage`](super::Usage).
    #[serde(flatten)]
    pub figures: Keyed<serde_json::Number>,
    /// The keys of the counters that took turns with others, and whose values are therefore scaled up.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub multiplexed: Vec<String>,
    /// What the CPU samples show, if any fell in the call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sampled: Option<SampledSplit>,
    /// The cause, and the line, that took most of the call's time.
    #[serde(default)]
    pub mostly: Option<Part>,
}

/// Every key of [`Details`] is optional, so serde alone would give empty details to a call that has none.
fn details_if_any<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Details>, D::Error> {
    let details = Option::<Details>::deserialize(deserializer)?;
    Ok(details.filter(|details| !details.figures.0.is_empty() || details.mostly.is_some()))
}

/// The parts of a call's CPU time that are estimated from samples.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct SampledSplit {
    /// The number of samples that fell in the call.
    pub samples: u64,
    /// The time in garbage collection, if the samples can tell it apart.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gc_ns: Option<u64>,
    /// The time in page faults and memory mapping.
    pub memory_ns: u64,
}

/// A line of the `--calls` file.
#[derive(Serialize)]
pub struct LoggedCall<'a> {
    pub function: &'a str,
    /// An id that no other call in the trace has.
    pub id: String,
    /// The id of the traced call that made this one.
    pub parent_id: Option<String>,
    #[serde(flatten)]
    pub call: Call,
}
