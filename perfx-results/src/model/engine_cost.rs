//! What each engine adds to a call, as `perfx overhead` measures it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::metrics::Measured;

/// What one engine adds to a call, or why that is `unavailable`.
#[derive(Debug, Deserialize, Serialize, JsonSchema)]
pub struct EngineCost {
    pub engine: String,
    #[serde(flatten)]
    pub cost: Measured<Cost>,
}

#[derive(Debug, Deserialize, Serialize, JsonSchema)]
pub struct Cost {
    /// The time of a call that is not traced.
    pub bare_ns: f64,
    /// The time that tracing adds to a call.
    pub added_ns: f64,
    /// The time of a traced call over that of a bare one.
    pub ratio: f64,
    /// The ratio's 95 % interval.
    pub interval: [f64; 2],
}
