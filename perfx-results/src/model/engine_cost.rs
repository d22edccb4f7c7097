//! What each engine adds to a call, as `perfx overhead` measures it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::metrics::Measured;

/// What one engine adds to a call, or why that is `unavailable`.
#[derive(Debug, Deserialize, Serialize, JsonSchema)]
pub struct EngineCost {
    pub engine: String,
    #[serde(flatten)]
    #[schemars(with = "CostKeys")]
    pub cost: Measured<Cost>,
}

/// Describes a `Measured<Cost>` to the schema as one object with optional keys. The usual schema is a choice
/// between two objects, neither of which has the key `engine`, so a validator that forbids unknown keys would
/// reject every `EngineCost`.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "the type only gives the schema a definition")]
struct CostKeys {
    #[serde(flatten)]
    cost: Option<Cost>,
    /// The reason why the engine cannot be used here.
    #[serde(skip_serializing_if = "Option::is_none")]
    unavailable: Option<String>,
}

#[derive(Debug, Deserialize, Serialize, JsonSchema)]
pub struct Cost {
    /// The time of a call that is not traced.
    pub bare_ns: f64,
    /// The time that tracing adds to a call.
    pub added_ns: f64,
    /// The time of a traced call, divided by `bare_ns`.
    pub ratio: f64,
    /// The ratio's 95 % interval.
    pub interval: [f64; 2],
}
