//! What accounts for a regression.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The functions and lines that account for one regression.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub struct Reason {
    pub function: String,
}
