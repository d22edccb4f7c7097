//! The machine that a result was measured on.

use procfs::Current;
use serde::Serialize;

#[derive(Debug, Serialize)]
pub struct Environment {
    pub perfx: &'static str,
    pub python: String,
    pub kernel: String,
    pub cpu: String,
    pub cpus: Option<usize>,
    /// Those CPUs, with the threads of one core counted once.
    pub cores: Option<usize>,
}

impl Environment {
    pub fn here(python: String) -> Self {
        let cpus = procfs::CpuInfo::current().ok();
        Self {
            perfx: env!("CARGO_PKG_VERSION"),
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
