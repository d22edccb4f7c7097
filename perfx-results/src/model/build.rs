//! How one side of a benchmark was built.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How `--build` has built one side of a benchmark.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub struct Build {
    /// The shell command.
    pub command: String,
    /// The commit that was built. The working tree's build has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
    /// The version of each package that the side could import, by the package's normalized name.
    #[serde(default)]
    pub packages: BTreeMap<String, String>,
}
