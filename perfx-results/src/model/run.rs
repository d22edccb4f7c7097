//! The result of a command that calls and times functions itself, such as `benchmark`, `complexity` or
//! `overhead`.

use std::collections::BTreeMap;
use std::time::SystemTime;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::benchmark::{Benchmark, Input};
use super::build::Build;
use super::complexity::Complexity;
use super::device::Device;
use super::environment::Environment;
use super::explanation::{Bottleneck, Explanation};
use super::function::OpenCall;
use super::metrics::{Measured, MetricMap};
use super::reason::Reason;
use super::unmeasured::Unmeasured;
use super::warning::WarningList;
use super::work::Work;

/// The `engine` of a function that is timed by a clock around its calls.
pub const TIMER: &str = "timer";

/// The result of a command that calls functions itself and times them.
#[derive(Debug, Deserialize, Serialize, JsonSchema)]
#[allow(clippy::struct_field_names)]
pub struct Run {
    /// An id that no other result has.
    pub run_id: String,
    /// The ids of the runs that were merged into this result.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub merged_from: Vec<String>,
    /// When the run began, in UTC.
    #[serde(default)]
    #[schemars(extend("format" = "date-time"))]
    pub started_at: String,
    pub environment: Environment,
    pub functions: Vec<TimedFunction>,
    /// The benchmarks that failed, were skipped, or exist on one side only.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unmeasured: Vec<Unmeasured>,
    /// What accounts for each regression under `--vs` or `--against`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reasons: Vec<Reason>,
    /// How each side was built, under `--build`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub builds: Vec<Build>,
    /// The devices that were read while the functions were timed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub devices: Vec<Device>,
    /// The number of lost events, by cause. It is empty, since timing loses none.
    #[serde(default)]
    #[schemars(!default)]
    pub lost: BTreeMap<String, u64>,
    #[serde(flatten)]
    pub warnings: WarningList,
}

impl Run {
    /// Starts an empty result now.
    pub fn new(environment: Environment) -> Self {
        Self {
            run_id: uuid::Uuid::new_v4().to_string(),
            merged_from: Vec::new(),
            started_at: humantime::format_rfc3339_micros(SystemTime::now()).to_string(),
            environment,
            functions: Vec::new(),
            unmeasured: Vec::new(),
            reasons: Vec::new(),
            builds: Vec::new(),
            devices: Vec::new(),
            lost: BTreeMap::new(),
            warnings: WarningList::default(),
        }
    }
}

/// The results for one function that perfx called and timed.
#[derive(Debug, Default, Deserialize, Serialize, JsonSchema)]
pub struct TimedFunction {
    pub name: String,
    /// The commit that the function was taken from, if it is the baseline of `--against`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
    #[serde(default)]
    pub file: String,
    #[serde(default)]
    pub line: u32,
    /// A checksum of the function's whole file, which tells two versions apart.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code_digest: Option<String>,
    #[serde(default)]
    #[schemars(extend("examples" = ["function", "coroutine", "generator", "iterator", "async generator"]))]
    pub kind: String,
    #[schemars(extend("examples" = [TIMER]))]
    pub engine: String,
    /// The number of timed calls.
    #[serde(default)]
    #[schemars(!default)]
    pub calls: u64,
    /// The number of calls that raised. It is zero, since an exception ends the run.
    #[serde(default)]
    #[schemars(!default)]
    pub errors: u64,
    /// The calls that were still in progress. There are none, since perfx waits for each.
    #[serde(default)]
    #[schemars(!default)]
    pub open_calls: Vec<OpenCall>,
    /// The share of the calls that were seen, which is all of them.
    #[serde(default)]
    #[schemars(!default, range(min = 0, max = 1))]
    pub coverage: f64,
    /// The distribution of each metric over the iterations. Values are for one call.
    #[schemars(extend("required" = ["wall_ns"]))]
    pub metrics: MetricMap,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub benchmark: Option<Benchmark>,
    /// What a call executes, under `--metric work`. The function is then not timed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub work: Option<Work>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub complexity: Option<Complexity>,
    /// The bottleneck, from a separate pass under the tracer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bottleneck: Option<Bottleneck>,
    /// Where the time went, from a separate pass under the tracer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub explanation: Option<Measured<Explanation>>,
}

impl TimedFunction {
    /// Returns how a function was called, whether it was timed or its work was counted.
    pub fn input(&self) -> Option<&Input> {
        match &self.benchmark {
            Some(benchmark) => Some(&benchmark.input),
            None => self.work.as_ref()?.input.as_ref(),
        }
    }
}
