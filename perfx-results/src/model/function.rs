//! What a trace found out about one function.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use super::breakdown::{Cause, Place};
use super::call::Call;
use super::completeness::Completeness;
use super::complexity::Complexity;
use super::explanation::{Bottleneck, Explanation};
use super::group::CallGroup;
use super::instrumented;
use super::metrics::{Distribution, Keyed, Measured, MetricMap, Metrics};
use super::pid::Pid;
use super::timeline::Period;
use super::value::Captured;

/// The results for one traced function or block.
#[derive(Debug, Deserialize, Serialize, JsonSchema)]
pub struct FunctionResult {
    pub name: String,
    pub file: String,
    pub line: u32,
    /// A checksum of the code, which tells two versions of the function apart under one version of Python.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code_digest: Option<String>,
    #[schemars(extend("examples" = ["function", "coroutine", "generator", "async generator", "block", "native"]))]
    pub kind: String,
    /// Remarks on how the name was resolved, such as which wrappers were passed over.
    pub notes: Vec<String>,
    /// The engine that traced the function.
    #[schemars(extend("examples" = ["watch", "hook", "usdt", "uprobe", instrumented::ENGINE]))]
    pub engine: String,
    /// The number of calls that were seen from start to end.
    pub calls: u64,
    /// How many of those calls ended in an exception.
    pub errors: u64,
    /// The number of errors of each type of exception, with the most frequent first.
    #[serde(default)]
    pub exceptions: Measured<Keyed<u64>>,
    /// How many of those calls ran inside another call of the function. Totals do not count their time again.
    pub recursive_calls: u64,
    /// The number of calls that were in progress when the trace or their process ended.
    pub open_call_count: u64,
    /// The oldest of the calls that were still in progress.
    pub open_calls: Vec<OpenCall>,
    /// The share of the time for which the function's probes were armed.
    #[schemars(range(min = 0, max = 1))]
    pub coverage: f64,
    /// The share of its processes' CPU time during which the function was being traced.
    #[serde(default)]
    #[schemars(extend("minimum" = 0, "maximum" = 1))]
    pub cpu_coverage: Measured<f64>,
    /// What the gaps in the trace hid, or null if the probes were never disarmed.
    pub censored: Option<Censoring>,
    /// Whether the trace dropped calls for lack of room, which may have been this function's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_lack_lost_calls: bool,
    pub metrics: Metrics,
    #[serde(default, skip_serializing_if = "Bottleneck::is_absent")]
    pub bottleneck: Bottleneck,
    #[serde(default)]
    pub explanation: Measured<Explanation>,
    /// The slowest calls, with the slowest first.
    pub slowest_calls: Vec<Call>,
    /// The first call to end in each type of exception, for up to ten types.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failed_calls: Vec<Call>,
    /// How the CPU time of a call grows with the value of `--size`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub complexity: Option<Measured<Complexity>>,
    /// What one call is, if the function is a framework's entry point.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("examples" = ["request", "task"]))]
    pub unit_of_work: Option<String>,
    /// The expression of `--group-by`, if the groups are by its values.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grouped_by: Option<String>,
    /// The calls of each value of `grouped_by`, or else of each route or task, with the most wall time first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<CallGroup>,
    /// The calls that ended in each period of the trace.
    #[serde(default)]
    pub over_time: Measured<Vec<Period>>,
    /// The calls in each process.
    pub processes: Vec<ProcessRow>,
    /// The calls in each test, if the target ran pytest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tests: Vec<TestRow>,
}

impl FunctionResult {
    /// A function keeps at most this many `failed_calls`.
    pub const MAX_FAILED_CALLS: usize = 10;

    pub fn was_called(&self) -> bool {
        self.calls > 0 || self.open_call_count > 0
    }

    /// Returns whether the function is a launched script's top-level code.
    pub fn is_script(&self) -> bool {
        self.kind == "script"
    }

    /// Returns whether the program has measured the function itself, with the Python API.
    pub fn is_region(&self) -> bool {
        self.engine == instrumented::ENGINE
    }

    /// Returns whether each call is a request or a task of a framework.
    pub fn is_entry_point(&self) -> bool {
        self.unit_of_work.is_some()
    }

    /// The coverage that reports show. It is `cpu_coverage`, or `coverage` for an older result that lacks
    /// that key.
    pub fn work_seen(&self) -> f64 {
        self.cpu_coverage.value().copied().unwrap_or(self.coverage)
    }

    pub fn completeness(&self) -> Completeness {
        let seen = Completeness::new(self.work_seen(), self.censored.is_some());
        if self.may_lack_lost_calls { seen.max(Completeness::Partial) } else { seen }
    }

    /// Returns how complete the function's figures are in one process. A process that was traced throughout
    /// has exact figures, whatever was missed in the others.
    pub fn completeness_in(&self, process: &ProcessRow) -> Completeness {
        match process.coverage {
            Some(1.0..) if !self.may_lack_lost_calls => Completeness::Whole,
            _ => self.completeness(),
        }
    }

    /// The number of calls that were in progress when the probes were disarmed.
    pub fn cut_calls(&self) -> u64 {
        self.censored.as_ref().map_or(0, |censored| censored.cut_calls)
    }
}

/// The results for one traced function or block.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "TracedFunction")]
pub(super) struct WithLowerBounds<'a> {
    #[serde(flatten)]
    function: &'a FunctionResult,
    /// The keys, in the function and in its distributions of time, whose values are only lower bounds.
    #[schemars(default)]
    lower_bounds: &'static [&'static str],
}

/// Writes each function with its `lower_bounds`. That key is derived from the others, so it is ignored when a
/// result is read.
pub(super) fn serialize_with_lower_bounds<S: Serializer>(
    functions: &[FunctionResult],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let labelled = functions
        .iter()
        .map(|function| WithLowerBounds { function, lower_bounds: function.completeness().lower_bounds() });
    serializer.collect_seq(labelled)
}

/// One function's calls in one process.
#[derive(Debug, Deserialize, Serialize, JsonSchema)]
pub struct ProcessRow {
    /// The process. The number of rows is limited, and all further processes share one row, whose `pid` is
    /// null.
    pub pid: Option<Pid>,
    pub calls: u64,
    pub errors: u64,
    /// The share of the time for which the probes were armed in this process, if that was recorded.
    #[schemars(range(min = 0, max = 1))]
    pub coverage: Option<f64>,
    pub wall_ns: Measured<Distribution>,
}

/// One function's calls during one test.
#[derive(Debug, Deserialize, Serialize, JsonSchema)]
pub struct TestRow {
    /// pytest's id of the test, or null for the calls outside any test.
    pub test: Option<String>,
    pub calls: u64,
    pub errors: u64,
    pub metrics: MetricMap,
}

/// A call that was still in progress when the trace or its process ended.
#[derive(Debug, Deserialize, Serialize, JsonSchema)]
pub struct OpenCall {
    pub pid: Pid,
    pub thread: Option<u32>,
    /// For how long the call had been running.
    pub age_ns: u64,
    /// Whether the call's start was not seen, so that it is older than `age_ns`.
    pub age_is_lower_bound: bool,
    /// Where the call was last seen, from its own frame inwards.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stack: Vec<Place>,
    /// What the call was doing there.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "super::breakdown::by_optional_key")]
    #[schemars(with = "Option<super::breakdown::CauseKey>")]
    pub cause: Option<Cause>,
    /// The values that the call had at its start, if that was seen.
    #[serde(default, skip_serializing_if = "Keyed::is_empty")]
    pub captured: Captured,
}

/// What the gaps in a trace hid. A call is timed only if the probes stay armed throughout it, so long calls
/// are missing more often than short ones.
#[derive(Debug, Deserialize, Serialize, JsonSchema)]
pub struct Censoring {
    /// The longest time for which the probes stayed armed. A call that lasted longer could not have been
    /// timed.
    pub longest_window_ns: u64,
    /// The number of calls that were in progress when the probes were disarmed.
    pub cut_calls: u64,
    /// The age of the oldest of those calls. The tail is at least this long.
    pub longest_cut_ns: u64,
}
