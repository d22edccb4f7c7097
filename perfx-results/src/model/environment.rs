//! The machine and the interpreter that a result was measured on.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The machine and the interpreter that a result was measured on. `os` and the keys after it are present only
/// if perfx called the function itself, as in a benchmark.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub struct Environment {
    /// The version of perfx.
    #[serde(default)]
    pub perfx: String,
    /// The version of Python.
    pub python: String,
    /// The release of the Linux kernel.
    pub kernel: String,
    /// The CPU's model.
    pub cpu: String,
    /// The number of logical CPUs.
    #[serde(default)]
    pub cpus: Option<usize>,
    /// The number of physical cores.
    #[serde(default)]
    pub cores: Option<usize>,
    #[serde(flatten)]
    pub conditions: Option<Conditions>,
}

/// What perfx also knows about an interpreter that it started itself.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub struct Conditions {
    /// The name of the operating system.
    pub os: String,
    /// The machine's total memory.
    #[serde(default)]
    pub memory_bytes: Option<u64>,
    /// The number of CPUs that the interpreter's affinity and cgroup quota let it use.
    #[serde(default)]
    pub usable_cpus: Option<usize>,
    /// The CPU's frequency governor.
    #[serde(default)]
    pub governor: Option<String>,
    pub python_implementation: String,
    pub python_executable: String,
    pub python_debug_build: bool,
    /// The environment variables that size thread pools, as far as they were set.
    pub thread_settings: BTreeMap<String, String>,
    /// The commit that was checked out, if the run was in a git repository.
    #[serde(default)]
    pub git_commit: Option<String>,
    /// Whether that repository had uncommitted changes.
    #[serde(default)]
    pub git_dirty: Option<bool>,
}
