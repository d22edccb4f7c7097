//! Decides whether a GPU driver's functions may have return probes.
//!
//! A driver's functions end by jumping through tables of pointers, so only a return probe can see them end. A
//! return probe is unsafe if the stack is switched during the call, but these functions run no Python, so no
//! greenlet can do that. One risk remains: from Linux 6.11 a return probe makes a system call, and on kernels
//! without a later fix a seccomp filter can kill the process for making it. A process can install a filter at
//! any moment, so on such a kernel no process gets these probes.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::sync::LazyLock;

use perfx_results::error::{Error, Result};

use crate::process::Process;
use crate::sys::seccomp;

/// Fails on a kernel where a return probe could kill a process.
pub fn check(process: &Process) -> Result<()> {
    static ARE_SAFE: LazyLock<bool> = LazyLock::new(|| {
        let has_fix =
            procfs::KernelVersion::current().is_ok_and(|kernel| (kernel.major, kernel.minor) >= (6, 14));
        // Distributions have backported both the system call and the fix, so an older kernel is tested.
        let are_safe = has_fix || lacks_uretprobe_syscall() || seccomp::is_uretprobe_exempt();
        tracing::debug!(are_safe, "checked whether return probes survive seccomp on this kernel");
        are_safe
    });
    if *ARE_SAFE {
        return Ok(());
    }
    let verb = if process.has_seccomp() { "has" } else { "installs" };
    Err(Error::refusal(
        format!("on this kernel a return probe could kill a process that {verb} a seccomp filter"),
        "update to Linux 6.12.14, 6.13.3, 6.14 or later",
    ))
}

/// Returns true only if all of the kernel's symbols could be read, and the system call is not among them.
fn lacks_uretprobe_syscall() -> bool {
    let Ok(symbols) = File::open("/proc/kallsyms") else { return false };
    BufReader::new(symbols).lines().all(|line| line.is_ok_and(|line| !line.ends_with("_sys_uretprobe")))
}
