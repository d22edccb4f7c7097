//! Checks that perfx has the capabilities and the open files that tracing needs.

use std::io;

use perfx_results::error::{Context, Error, ErrorKind, MORE_OPEN_FILES, Result};
use rustix::process::Resource;
use rustix::thread::CapabilitySet;

use crate::sys::fcntl;

const FIX: &str = "run perfx with sudo, or give it CAP_BPF, CAP_PERFMON and CAP_SYS_PTRACE";

/// Fails unless perfx can load eBPF programs and open perf events.
pub fn check() -> Result<()> {
    check_open_files()?;
    let held = rustix::thread::capabilities(None).or_fail("read perfx's own capabilities")?.effective;
    let needed = [(CapabilitySet::BPF, "CAP_BPF"), (CapabilitySet::PERFMON, "CAP_PERFMON")];
    let missing: Vec<&str> =
        needed.into_iter().filter(|(right, _)| !held.contains(*right)).map(|(_, name)| name).collect();
    if missing.is_empty() || held.contains(CapabilitySet::SYS_ADMIN) {
        return Ok(());
    }
    Err(Error::refusal(format!("missing privilege: perfx lacks {}", missing.join(" and ")), FIX)
        .with_kind(ErrorKind::MissingPrivilege))
}

/// perfx keeps this many descriptors free for the files that it opens for a moment. Most are in `/proc`,
/// where a failure to open one would be mistaken for a process that has gone.
const SPARE_FILES: u64 = 16;

/// Fails if perfx is near its limit of open files. A new descriptor gets the lowest free number, so only
/// the highest numbers need to be checked.
pub fn check_open_files() -> Result<()> {
    let limit = rustix::process::getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(1 << 30);
    let is_open = |number: u64| fcntl::is_open(number as i32);
    if limit < 2 * SPARE_FILES || (limit - SPARE_FILES..limit).any(is_open) {
        return Err(Error::refusal(
            format!("perfx needs more than its limit of {limit} open files"),
            MORE_OPEN_FILES,
        ));
    }
    Ok(())
}

/// Returns whether perfx has `CAP_SYS_ADMIN`, which recent kernels require for setting a uprobe.
pub fn is_administrator() -> bool {
    rustix::thread::capabilities(None).is_ok_and(|held| held.effective.contains(CapabilitySet::SYS_ADMIN))
}

/// Fails unless perfx may set uprobes, which every engine but the watch engine needs.
pub fn check_for_uprobes() -> Result<()> {
    if is_administrator() {
        return Ok(());
    }
    Err(Error::refusal("missing privilege: uprobes need CAP_SYS_ADMIN", "run perfx with sudo"))
}

/// If `error` says that the kernel did not permit `what`, returns a refusal that names the rights needed.
pub fn denied(error: &io::Error, what: &str) -> Option<Error> {
    // A seccomp filter may pretend that the system call does not exist.
    (error.kind() == io::ErrorKind::PermissionDenied || error.raw_os_error() == Some(libc::ENOSYS)).then(
        || {
            Error::refusal(
                format!("missing privilege: the kernel does not let perfx {what}"),
                format!(
                    "{FIX}, outside any user namespace or seccomp filter; \
                 where kernel.perf_event_paranoid is above 2 it needs CAP_SYS_ADMIN too"
                ),
            )
            .with_kind(ErrorKind::MissingPrivilege)
        },
    )
}
