//! How one side of a benchmark was built.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How `--build` has built one side of a benchmark.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub struct Build {
    pub command: String,
}
