//! The inputs and the samples of one benchmarked function.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The inputs and the samples of one benchmarked function.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub struct Benchmark {
    #[serde(flatten)]
    pub input: Input,
    /// The number of timed iterations, in all processes together.
    pub iterations: u64,
    /// The 95 % interval for the mean time of a call, from the spread between the processes.
    pub interval_ns: [f64; 2],
    pub calls_per_second: f64,
    /// The iterations whose times lie far from the others. They count in every figure.
    pub outliers: Vec<Outlier>,
    /// The samples of each process.
    pub samples: Vec<Samples>,
}

/// How the function was called.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub struct Input {
    /// The code that `--setup` gave.
    pub setup: String,
    /// The expression that `--args` gave.
    pub args: String,
    /// Whether the arguments were made anew for each call.
    pub fresh_args: bool,
    /// The number of iterations that ran before the timed ones.
    pub warmup: u64,
    /// The timing loop's own part of each call's time. It is not subtracted.
    pub loop_ns: f64,
}

impl Input {
    /// Returns whether both inputs give the function the same arguments.
    pub fn is_like(&self, other: &Self) -> bool {
        self.setup == other.setup && self.args == other.args && self.fresh_args == other.fresh_args
    }
}

/// The samples of one process. Each list has a value for each iteration, and times are for one call.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub struct Samples {
    pub calls_per_iteration: u64,
    pub wall_ns: Vec<f64>,
    pub cpu_ns: Vec<f64>,
    /// The time of the reference work: a fixed piece of work that runs just after each iteration, to show the
    /// machine's speed.
    pub reference_ns: Vec<f64>,
    /// The most memory that one call had allocated at a time.
    pub peak_memory_bytes: Option<f64>,
    /// The peak resident memory of the whole process.
    pub peak_rss_bytes: Option<f64>,
    /// The GPU time of a few more calls, measured between CUDA events.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gpu_time_ns: Vec<f64>,
    /// The most GPU memory that one call had allocated at a time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak_gpu_memory_bytes: Option<f64>,
}

/// An iteration whose time lies far from the others.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct Outlier {
    /// The index of its process in `samples`.
    pub process: usize,
    /// Its index among that process's iterations.
    pub iteration: usize,
    pub wall_ns: f64,
}
