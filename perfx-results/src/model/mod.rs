//! The result format. docs/reference/results.md describes it, and docs/result.schema.json fixes it.
//!
//! Keys may be added, but never removed or given another meaning.

pub mod breakdown;
pub mod completeness;
pub mod device;
pub mod diagnosis;
mod environment;
pub mod explanation;
pub mod listing;
mod metrics;
mod pid;
pub mod profile;
mod ranking;
pub mod run;
pub mod stacks;
pub mod timeline;
mod warning;

use serde::{Deserialize, Serialize};

use self::explanation::{Bottleneck, Explanation, Part, ProcessFigures};
pub use completeness::Completeness;
pub use environment::{Conditions, Environment};
pub use metrics::{Distribution, Histogram, Keyed, Measured, Metrics, Usage};
pub use pid::Pid;
pub use warning::Warning;

pub const FORMAT: &str = "perfx-result";
pub const VERSION: u32 = 1;

#[derive(Debug, Deserialize, Serialize)]
pub struct Trace {
    pub format: String,
    pub version: u32,
    pub kind: String,
    pub run_id: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub merged_from: Vec<String>,
    pub started_at: String,
    pub duration_ns: u64,
    pub ended_by: Ending,
    pub environment: Environment,
    pub target: Target,
    #[serde(serialize_with = "completeness::with_lower_bounds")]
    pub functions: Vec<FunctionResult>,
    pub tree: Vec<Node>,
    #[serde(default)]
    pub processes: Vec<ProcessFigures>,
    #[serde(default)]
    pub devices: Vec<device::Device>,
    #[serde(default)]
    pub stacks: Measured<stacks::Stacks>,
    #[serde(default)]
    pub timeline: Measured<timeline::Timeline>,
    pub overhead: Overhead,
    pub lost: Lost,
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Duration,
    Count,
    Signal,
    TargetExit,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Target {
    pub pid: Pid,
    pub executable: Option<String>,
    /// For a launched command.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<Vec<String>>,
    /// As a shell gives it, if the command ended during the trace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_status: Option<i32>,
    /// The folder, under `--cgroup` or `--container`. `pid` is then the first process that was traced.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cgroup: Option<String>,
    /// The full id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container: Option<String>,
}

impl Target {
    pub fn process(pid: Pid, executable: Option<String>) -> Self {
        Self { pid, executable, command: None, exit_status: None, cgroup: None, container: None }
    }
}

#[derive(Debug, Deserialize, Serialize)]
pub struct FunctionResult {
    pub name: String,
    pub file: String,
    pub line: u32,
    /// It tells two versions of the function apart, under one version of Python.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code_digest: Option<String>,
    pub kind: String,
    pub notes: Vec<String>,
    pub engine: String,
    pub calls: u64,
    pub errors: u64,
    /// Those of `calls` that ran inside another. Totals do not count them again.
    pub recursive_calls: u64,
    pub open_call_count: u64,
    /// The oldest of them.
    pub open_calls: Vec<OpenCall>,
    pub coverage: f64,
    /// The share of its processes' CPU time during which the function was being traced.
    #[serde(default)]
    pub cpu_coverage: Measured<f64>,
    pub censored: Option<Censoring>,
    pub metrics: Metrics,
    #[serde(default)]
    pub bottleneck: Bottleneck,
    #[serde(default)]
    pub explanation: Measured<Explanation>,
    pub slowest_calls: Vec<Call>,
    #[serde(default)]
    pub over_time: Measured<Vec<timeline::Period>>,
    pub processes: Vec<ProcessRow>,
    /// Only under pytest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tests: Vec<run::TestRow>,
}

impl FunctionResult {
    pub fn was_called(&self) -> bool {
        self.calls > 0 || self.open_call_count > 0
    }
}

#[derive(Debug, Deserialize, Serialize)]
pub struct ProcessRow {
    /// `None` for all the processes past the limit on rows.
    pub pid: Option<Pid>,
    pub calls: u64,
    pub errors: u64,
    pub coverage: Option<f64>,
    pub wall_ns: Measured<Distribution>,
}

/// The calls of one function, or block, inside one chain of traced callers.
#[derive(Debug, Deserialize, Serialize)]
pub struct Node {
    pub function: String,
    pub calls: u64,
    pub errors: u64,
    pub wall_ns: u64,
    pub self_ns: u64,
    pub children: Vec<Node>,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct OpenCall {
    pub pid: Pid,
    pub thread: Option<u32>,
    pub age_ns: u64,
    pub age_is_lower_bound: bool,
}

/// The probes were not armed throughout, so long calls are missing more often than short.
#[derive(Debug, Deserialize, Serialize)]
pub struct Censoring {
    pub longest_window_ns: u64,
    pub cut_calls: u64,
    pub longest_cut_ns: u64,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Call {
    pub started_at: String,
    pub pid: Pid,
    pub thread: u32,
    pub error: bool,
    pub wall_ns: u64,
    pub self_ns: u64,
    #[serde(flatten)]
    pub split: Option<Split>,
    #[serde(flatten)]
    pub details: Option<Details>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Details {
    /// Under the keys of [`Usage`].
    #[serde(flatten)]
    pub figures: Keyed<serde_json::Number>,
    /// The keys of the counters that are scaled up.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub multiplexed: Vec<String>,
    /// Only for a call that CPU samples fell in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sampled: Option<SampledSplit>,
    pub mostly: Option<Part>,
}

/// Parts of `cpu_ns`, estimated.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct SampledSplit {
    pub samples: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gc_ns: Option<u64>,
    pub memory_ns: u64,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Split {
    pub cpu_ns: u64,
    pub runqueue_ns: u64,
    pub blocked_ns: u64,
    pub suspended_ns: u64,
    pub context_switches: u32,
}

/// A line of the `--calls` file.
#[derive(Serialize)]
pub struct LoggedCall<'a> {
    pub function: &'a str,
    #[serde(flatten)]
    pub call: Call,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Overhead {
    pub hits: u64,
    pub cost_per_call_ns: u64,
    /// Of one CPU, over the whole trace and all processes.
    pub percent: f64,
    pub budget_percent: Option<f64>,
    pub gaps: u64,
    /// Only where there were watchpoints.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copy_penalty: Option<CopyPenalty>,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct CopyPenalty {
    pub factor: f64,
    /// The share of the target's CPU time that went to bulk copies while armed.
    pub exposure: Measured<f64>,
    pub samples: u64,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Lost {
    pub ring_buffer_full: u64,
    pub table_full: u64,
    pub start_not_seen: u64,
    pub end_not_seen: u64,
    pub cut_by_gap: u64,
    pub unexpected_state: u64,
    pub unhandled_hits: u64,
}

impl Lost {
    pub fn by_cause(&self) -> [(u64, &'static str); 7] {
        [
            (self.ring_buffer_full, "ring buffer full"),
            (self.table_full, "table full"),
            (self.start_not_seen, "start not seen"),
            (self.end_not_seen, "end not seen"),
            (self.cut_by_gap, "cut by a gap"),
            (self.unexpected_state, "unexpected state"),
            (self.unhandled_hits, "unhandled hits"),
        ]
    }
}
