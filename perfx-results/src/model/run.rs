//! The result of any command that calls a function itself, or compares. A trace can be read as one.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::explanation::{Bottleneck, Explanation};
use super::timeline::Period;
use super::{Censoring, Distribution, Environment, FORMAT, Keyed, Measured, Node, Target, VERSION};

/// The engine of a function that is timed by a clock around its calls.
pub const TIMER: &str = "timer";

pub type Figures = Keyed<Measured<Distribution<f64>>>;

#[derive(Debug, Default, Deserialize, Serialize)]
#[allow(clippy::struct_field_names)]
pub struct Run {
    pub format: String,
    pub version: u32,
    pub kind: String,
    pub run_id: String,
    /// For a merged result: the runs in it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub merged_from: Vec<String>,
    #[serde(default)]
    pub started_at: String,
    pub environment: Environment,
    pub functions: Vec<Measurement>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub comparisons: Vec<Comparison>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub engines: Vec<EngineCost>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub devices: Vec<super::device::Device>,
    #[serde(default)]
    pub lost: BTreeMap<String, u64>,
    #[serde(default)]
    pub warnings: Vec<String>,
    // The rest is only read, from a trace that is to be compared.
    #[serde(default, skip_serializing)]
    pub duration_ns: u64,
    #[serde(default, skip_serializing)]
    pub ended_by: String,
    #[serde(default, skip_serializing)]
    pub target: Option<Target>,
    #[serde(default, skip_serializing)]
    pub tree: Vec<Node>,
    #[serde(default, skip_serializing)]
    pub overhead: serde_json::Value,
}

impl Run {
    pub fn new(kind: &str, environment: Environment) -> Self {
        Self {
            format: FORMAT.to_owned(),
            version: VERSION,
            kind: kind.to_owned(),
            run_id: uuid::Uuid::new_v4().to_string(),
            started_at: humantime::format_rfc3339_micros(std::time::SystemTime::now()).to_string(),
            environment,
            ..Self::default()
        }
    }

    pub fn ids(&self) -> impl Iterator<Item = &String> {
        self.merged_from.iter().chain([&self.run_id])
    }
}

#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Measurement {
    pub name: String,
    /// For the other side of `--against`: its commit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
    #[serde(default)]
    pub file: String,
    #[serde(default)]
    pub line: u32,
    /// In a benchmark, a checksum of the function's whole file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code_digest: Option<String>,
    #[serde(default)]
    pub kind: String,
    pub engine: String,
    #[serde(default)]
    pub calls: u64,
    #[serde(default)]
    pub errors: u64,
    #[serde(default)]
    pub open_calls: Vec<serde_json::Value>,
    #[serde(default)]
    pub coverage: f64,
    pub metrics: Figures,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub benchmark: Option<Benchmark>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub complexity: Option<Complexity>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bottleneck: Option<Bottleneck>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub explanation: Option<Measured<Explanation>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tests: Vec<TestRow>,
    // The rest is only read, from a trace that is to be compared.
    #[serde(default, skip_serializing)]
    pub recursive_calls: u64,
    #[serde(default, skip_serializing)]
    pub cpu_coverage: Measured<f64>,
    #[serde(default, skip_serializing)]
    pub censored: Option<Censoring>,
    #[serde(default, skip_serializing)]
    pub over_time: Measured<Vec<Period>>,
    #[serde(default, skip_serializing)]
    pub processes: Vec<ProcessCoverage>,
}

/// What a comparison needs of a function's row for one process.
#[derive(Debug, Deserialize)]
pub struct ProcessCoverage {
    pub calls: u64,
    pub coverage: Option<f64>,
}

/// One function's calls during one test.
#[derive(Debug, Deserialize, Serialize)]
pub struct TestRow {
    /// pytest's id; `None` for the calls outside any test.
    pub test: Option<String>,
    pub calls: u64,
    pub errors: u64,
    pub metrics: Figures,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Benchmark {
    #[serde(flatten)]
    pub input: Input,
    pub iterations: u64,
    /// For the mean, at 95 %, from the spread between the processes.
    pub interval_ns: [f64; 2],
    pub calls_per_second: f64,
    pub outliers: Vec<Outlier>,
    pub samples: Vec<Samples>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Input {
    pub setup: String,
    pub args: String,
    pub fresh_args: bool,
    pub warmup: u64,
    /// The timing loop's own part of each call's time.
    pub loop_ns: f64,
}

impl Input {
    pub fn is_like(&self, other: &Self) -> bool {
        (&self.setup, &self.args, self.fresh_args) == (&other.setup, &other.args, other.fresh_args)
    }
}

/// One process's. Times are for one call, and there is one for each iteration.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Samples {
    pub calls_per_iteration: u64,
    pub wall_ns: Vec<f64>,
    pub cpu_ns: Vec<f64>,
    /// Of fixed work, just after the iteration.
    pub reference_ns: Vec<f64>,
    pub peak_memory_bytes: Option<f64>,
    pub peak_rss_bytes: Option<f64>,
    /// Of a few more calls, between CUDA events.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gpu_time_ns: Vec<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak_gpu_memory_bytes: Option<f64>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Outlier {
    pub process: usize,
    pub iteration: usize,
    pub wall_ns: f64,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Complexity {
    pub label: String,
    #[serde(flatten)]
    pub time: Estimate,
    pub memory: Measured<Estimate>,
    pub workload: String,
    pub fresh_args: bool,
    pub points: Vec<Point>,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Estimate {
    pub best_model: Option<String>,
    pub candidates: Vec<String>,
    pub confidence: f64,
    pub note: String,
    pub fits: Vec<Fit>,
}

/// `constant + at_largest * f(n) / f(the largest n)`.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Fit {
    pub model: String,
    pub constant: f64,
    pub at_largest: f64,
    /// For the exponential model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<Step>,
    /// The root mean square of the logarithms of fitted over measured, with the price of the step.
    pub error: f64,
}

/// From this size on, the fit is so many times higher.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Step {
    pub from_n: f64,
    pub factor: f64,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Point {
    pub n: u64,
    /// That of the input as it was made, if it has one.
    pub size: Option<i64>,
    pub time_ns: f64,
    pub peak_memory_bytes: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Regressed,
    Improved,
    Unchanged,
    Inconclusive,
}

impl Verdict {
    pub fn fails(self, fails_on_inconclusive: bool) -> bool {
        self == Self::Regressed || self == Self::Inconclusive && fails_on_inconclusive
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Regressed => "regressed",
            Self::Improved => "improved",
            Self::Unchanged => "unchanged",
            Self::Inconclusive => "inconclusive",
        }
    }
}

/// By how many percent each kind of figure may grow.
#[derive(Clone, Copy)]
pub struct Thresholds {
    pub runtime: f64,
    pub memory: f64,
    pub gpu: f64,
}

impl Thresholds {
    pub fn by_metric(self) -> [(&'static str, f64); 5] {
        [
            ("wall_ns", self.runtime),
            ("peak_memory_bytes", self.memory),
            ("gpu_time_ns", self.gpu),
            ("peak_gpu_memory_bytes", self.gpu),
            ("gpu_sync_ns", self.gpu),
        ]
    }
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Comparison {
    pub function: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub test: Option<String>,
    /// For a side-by-side run: the other function or revision.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub against: Option<String>,
    pub metric: String,
    pub baseline: f64,
    pub current: f64,
    pub ratio: f64,
    /// At 95 %. `None` where there is too little to give one.
    pub interval: Option<[f64; 2]>,
    pub threshold_percent: f64,
    pub verdict: Verdict,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub baseline_is_lower_bound: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub current_is_lower_bound: bool,
    /// The two values are for each call of this traced function.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caller: Option<String>,
    /// For traces: the function's calls in the baseline and in the current result.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub calls: Option<[u64; 2]>,
    /// For traces: the wall time of those calls.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub totals_ns: Option<[f64; 2]>,
    /// The evidence for the verdict, or why there is none, where the figures alone do not say.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

impl Comparison {
    /// Makes it inconclusive, and says why.
    pub fn withhold(&mut self, reason: &str) {
        self.verdict = Verdict::Inconclusive;
        self.note = Some(match &self.note {
            Some(note) => format!("{note}; {reason}"),
            None => reason.to_owned(),
        });
    }
}

#[derive(Debug, Deserialize, Serialize)]
pub struct EngineCost {
    pub engine: String,
    #[serde(flatten)]
    pub cost: Measured<Cost>,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Cost {
    pub bare_ns: f64,
    pub added_ns: f64,
    pub ratio: f64,
    pub interval: [f64; 2],
}
