//! How a function's time and memory grow with the size of its input.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::metrics::Measured;

/// How a function's time and memory grow with n. The estimate for the time has its keys directly in this
/// object, and that for the memory is under `memory`.
#[derive(Debug, Deserialize, Serialize, JsonSchema)]
pub struct Complexity {
    /// A title which says that this is an estimate from measurements.
    pub label: String,
    #[serde(flatten)]
    pub time: Estimate,
    /// The same estimate for the peak memory.
    pub memory: Measured<Estimate>,
    /// The expression that made the input from n. In a trace it is the expression of `--size`.
    pub workload: String,
    /// Whether the input was made anew for each call.
    pub fresh_args: bool,
    /// The measurements at each n.
    pub points: Vec<Point>,
    /// The growth of the resident memory at some sizes, if native code allocates much that `peak_memory_bytes`
    /// leaves out. `memory` is then fitted to these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub native_points: Vec<NativePoint>,
}

/// The models of growth that fit some measurements.
#[derive(Debug, Deserialize, Serialize, JsonSchema)]
pub struct Estimate {
    /// The model that fits best, such as `O(n log n)`, or null if none fits.
    pub best_model: Option<String>,
    /// The models that the measurements do not rule out, with the best first.
    pub candidates: Vec<String>,
    /// How well the best model fits, and how clearly it beats the others.
    #[schemars(range(min = 0, max = 1))]
    pub confidence: f64,
    /// A sentence on how far the estimate can be trusted.
    pub note: String,
    /// The fit of every model that was tried.
    pub fits: Vec<Fit>,
}

/// One model, fitted as `constant + at_largest * f(n) / f(the largest n)`.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct Fit {
    pub model: String,
    pub constant: f64,
    pub at_largest: f64,
    /// The base of the exponential model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<FitStep>,
    /// The root mean square of ln(fitted / measured) over all sizes, with a penalty if the fit has a step.
    pub error: f64,
}

/// A jump in a fit, as when the data outgrows a cache. From `from_n` on, the fit is `factor` times higher.
#[derive(Clone, Copy, Debug, Deserialize, Serialize, JsonSchema)]
pub struct FitStep {
    pub from_n: f64,
    pub factor: f64,
}

/// The measurements at one n.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct Point {
    pub n: u64,
    /// The size of the input that the workload made, if it has one.
    pub size: Option<i64>,
    /// The time of one call.
    pub time_ns: f64,
    pub peak_memory_bytes: Option<f64>,
    /// In a trace, the number of calls of about this size. `n` and `time_ns` are their medians.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub calls: Option<u64>,
}

/// How far the resident memory rose in a fresh process's first call at one n.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct NativePoint {
    pub n: u64,
    pub peak_rss_growth_bytes: f64,
}
