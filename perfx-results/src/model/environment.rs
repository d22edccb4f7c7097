//! The machine that a result was measured on.

use serde::{Deserialize, Serialize};

#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Environment {
    #[serde(default)]
    pub perfx: String,
    pub python: String,
    pub kernel: String,
    pub cpu: String,
    pub cpus: Option<usize>,
    /// Those CPUs, with the threads of one core counted once.
    pub cores: Option<usize>,
    #[serde(flatten)]
    pub conditions: Option<Conditions>,
}

/// What is known besides, when perfx has started the Python itself.
#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Conditions {
    pub os: String,
    pub memory_bytes: Option<u64>,
    /// Within its affinity and its cgroup's quota.
    pub usable_cpus: Option<usize>,
    pub governor: Option<String>,
    pub python_implementation: String,
    pub python_executable: String,
    pub python_debug_build: bool,
    /// The variables that were set, of those that size thread pools.
    pub thread_settings: std::collections::BTreeMap<String, String>,
    pub git_commit: Option<String>,
    pub git_dirty: Option<bool>,
}
