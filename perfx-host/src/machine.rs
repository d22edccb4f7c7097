//! Describes the machine that perfx runs on, for a result.

use std::collections::HashSet;

use perfx_results::model::Environment;
use procfs::{CpuInfo, Current};

/// Describes this machine. `python` is the version of the interpreter that was measured.
pub fn environment(python: String) -> Environment {
    let cpu_info = CpuInfo::current().ok();
    let cpu_info = cpu_info.as_ref();
    Environment {
        perfx: env!("CARGO_PKG_VERSION").to_owned(),
        python,
        kernel: rustix::system::uname().release().to_string_lossy().into_owned(),
        cpu: cpu_info.and_then(|info| info.model_name(0)).unwrap_or("unknown").to_owned(),
        cpus: cpu_info.map(CpuInfo::num_cores),
        cores: cpu_info.and_then(physical_cores),
        conditions: None,
    }
}

/// Counts the physical cores, each once however many hardware threads it has. `CpuInfo::num_cores`, despite
/// its name, counts logical CPUs.
fn physical_cores(info: &CpuInfo) -> Option<usize> {
    let mut cores = HashSet::new();
    for cpu in 0..info.num_cores() {
        cores.insert((info.physical_id(cpu)?, info.get_field(cpu, "core id")?));
    }
    Some(cores.len())
}
