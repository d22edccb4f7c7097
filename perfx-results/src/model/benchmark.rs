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
    /// The 95 % interval for the mean time of a call, from the spread between the processes. If there
    /// is only one process, it is from the spread between the iterations.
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
    /// The expression that `--kwargs` gave.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub kwargs: String,
    /// The size of the largest argument, if any argument has a size.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<i64>,
    /// Whether the function's own cache was cleared before each timed call. A result that lacks this key has
    /// timed its function as it was, with no regard to caches, iterators or changed arguments.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cold: Option<bool>,
    /// How many items were taken from the iterator that the function returns, if not all of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_items: Option<u64>,
    /// The type of what the function returns, if that defers work which was not timed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lazy_type: Option<String>,
    /// Whether the benchmark is about the peak memory of its process, so that its time is not judged.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_peak_memory: bool,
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
        self.setup == other.setup
            && self.args == other.args
            && self.kwargs == other.kwargs
            && self.fresh_args == other.fresh_args
    }
}

/// The samples of one process. Each list has a value for each iteration, and times are for one call.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub struct Samples {
    pub calls_per_iteration: u64,
    pub wall_ns: Vec<f64>,
    pub cpu_ns: Vec<f64>,
    /// The CPU time of the processes that the function has started, if they use any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub child_cpu_ns: Vec<f64>,
    /// The time of a call that the function's own cache answers. `wall_ns` is then that of a cold call.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warm_wall_ns: Vec<f64>,
    /// The time of a call after the caches of the functions that it calls were cleared.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cold_wall_ns: Vec<f64>,
    /// The time of the process's first call, unless that imported a module.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_wall_ns: Option<f64>,
    /// The time of the reference work: a fixed piece of work that runs just after each iteration, to show the
    /// machine's speed.
    pub reference_ns: Vec<f64>,
    /// The most memory that one call had allocated at a time.
    pub peak_memory_bytes: Option<f64>,
    /// The peak resident memory of the whole process.
    pub peak_rss_bytes: Option<f64>,
    /// How far the resident memory rose during the process's first call. That includes native allocations.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak_rss_growth_bytes: Option<f64>,
    /// The resident memory from which that growth began. Mapped files count in neither figure.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rss_before_bytes: Option<f64>,
    /// The GPU time of a few more calls, measured between CUDA events.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gpu_time_ns: Vec<f64>,
    /// The most GPU memory that one call had allocated at a time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak_gpu_memory_bytes: Option<f64>,
}

impl Samples {
    /// Returns the CPU time of the process and its children in each iteration.
    pub fn total_cpu_ns(&self) -> Vec<f64> {
        let children = self.child_cpu_ns.iter().chain(std::iter::repeat(&0.0));
        self.cpu_ns.iter().zip(children).map(|(own, children)| own + children).collect()
    }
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
