//! Learns which test pytest is running, with no plugin: it puts the test's id in its environment.

use perfx_results::error::{Error, Result};

use super::native;
use crate::process::Process;
use crate::trace::backend::bpf::uprobes::Uprobes;
use crate::trace::rig::Rig;

/// Uprobes on the C library's `setenv` and `unsetenv`.
pub fn follow(rig: &Rig, process: &Process) -> Result<Uprobes> {
    let mappings = process.mappings()?;
    let is_libc = |name: &str| ["libc.so", "libc-", "ld-musl"].iter().any(|start| name.starts_with(start));
    let libc = mappings.iter().find(|mapping| mapping.executable && is_libc(mapping.file_name()));
    let found = libc.and_then(|libc| native::entries(process, libc, &["unsetenv", "setenv"]));
    let (file, points) = found.ok_or_else(|| {
        Error::refusal(
            "its calls cannot be split by test, since its C library was not found",
            "use a Python that is linked dynamically",
        )
    })?;
    let mut uprobes = Uprobes::default();
    uprobes.add(&file, &points, Some(process.pid), &*rig.kernel.uprobe_program("current_test")?)?;
    Ok(uprobes)
}
