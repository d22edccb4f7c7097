//! Describes the machine that perfx runs on, for a result.

use std::collections::HashSet;

use perfx_results::model::Environment;
use procfs::Current;

/// `python` is the version of the interpreter that was measured.
pub fn environment(python: String) -> Environment {
    let cpus = procfs::CpuInfo::current().ok();
    Environment {
        perfx: env!("CARGO_PKG_VERSION").to_owned(),
        conditions: None,
        python,
        kernel: rustix::system::uname().release().to_string_lossy().into_owned(),
        cpu: cpus.as_ref().and_then(|cpus| cpus.model_name(0)).unwrap_or("unknown").to_owned(),
        cores: cpus.as_ref().and_then(|cpus| {
            let core = |cpu| Some((cpus.physical_id(cpu)?, cpus.get_field(cpu, "core id")?));
            Some((0..cpus.num_cores()).map(core).collect::<Option<HashSet<_>>>()?.len())
        }),
        cpus: cpus.map(|cpus| cpus.num_cores()),
    }
}
