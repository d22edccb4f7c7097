//! What a call executes, for `--metric work`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What a call executes, as `--metric work` counts it.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub struct Work {
    pub instructions: u64,
}
