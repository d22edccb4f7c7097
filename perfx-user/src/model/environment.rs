//! The machine that a result was measured on.

use procfs::Current;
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

impl Environment {
    pub fn here(python: String) -> Self {
        let cpus = procfs::CpuInfo::current().ok();
        Self {
            perfx: env!("CARGO_PKG_VERSION").to_owned(),
            conditions: None,
            python,
            kernel: rustix::system::uname().release().to_string_lossy().into_owned(),
            cpu: cpus.as_ref().and_then(|cpus| cpus.model_name(0)).unwrap_or("unknown").to_owned(),
            cores: cpus.as_ref().and_then(|cpus| {
                let core = |cpu| Some((cpus.physical_id(cpu)?, cpus.get_field(cpu, "core id")?));
                Some((0..cpus.num_cores()).map(core).collect::<Option<std::collections::HashSet<_>>>()?.len())
            }),
            cpus: cpus.map(|cpus| cpus.num_cores()),
        }
    }
}
