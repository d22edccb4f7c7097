//! Decides whether a GPU driver's functions may have return probes.
//!
//! Those functions end by jumping through tables, so only return probes see their ends. They run no
//! Python, so no greenlet can switch inside one. But from Linux 6.11 a return probe makes a system call,
//! and until a later fix a seccomp filter could kill the process for it. A process can install a
//! filter at any moment, so on such a kernel no process gets these probes.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::sync::LazyLock;

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter, sock_fprog};
use perfx_results::error::{Error, Result};
use rustix::process::{Pid, WaitOptions, waitpid};

use crate::process::Process;

const URETPROBE: u32 = 335;
/// The test filter's answer, which the system call itself never gives.
const FILTERED: i32 = libc::EHWPOISON;

pub fn check(process: &Process) -> Result<()> {
    static ARE_SAFE: LazyLock<bool> = LazyLock::new(|| {
        // Distributions have given older kernels both the system call and the fix, so those are tried.
        let has_fix =
            procfs::KernelVersion::current().is_ok_and(|kernel| (kernel.major, kernel.minor) >= (6, 14));
        has_fix || lacks_the_system_call() || passes_a_filter(URETPROBE)
    });
    if *ARE_SAFE {
        return Ok(());
    }
    let danger = if process.has_seccomp() { "has" } else { "installs" };
    Err(Error::refusal(
        format!("on this kernel a return probe could kill a process that {danger} a seccomp filter"),
        "update to Linux 6.12.14, 6.13.3, 6.14 or later",
    ))
}

fn lacks_the_system_call() -> bool {
    File::open("/proc/kallsyms").is_ok_and(|symbols| {
        BufReader::new(symbols).lines().all(|line| line.is_ok_and(|line| !line.ends_with("_sys_uretprobe")))
    })
}

/// Whether the kernel runs the system call in a child whose filter forbids it.
fn passes_a_filter(call: u32) -> bool {
    let step = |code: u32, skip_if_false, k| sock_filter { code: code as u16, jt: 0, jf: skip_if_false, k };
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ | BPF_K, 1, call),
        step(BPF_RET | BPF_K, 0, libc::SECCOMP_RET_ERRNO | FILTERED.cast_unsigned()),
        step(BPF_RET | BPF_K, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let filter = sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: the child makes only system calls, and the filter outlives them.
    let child = unsafe { libc::fork() };
    if child == 0 {
        // SAFETY: as above.
        unsafe {
            let is_confined = libc::prctl(libc::PR_SET_DUMPABLE, 0_u64) == 0
                && libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_u64, 0_u64, 0_u64, 0_u64) == 0
                && libc::prctl(libc::PR_SET_SECCOMP, u64::from(libc::SECCOMP_MODE_FILTER), &raw const filter)
                    == 0;
            let was_filtered = !is_confined
                || libc::syscall(call.into()) < 0
                    && io::Error::last_os_error().raw_os_error() == Some(FILTERED);
            libc::_exit(was_filtered.into());
        }
    }
    let Some(child) = Pid::from_raw(child.max(0)) else { return false };
    let ended = rustix::io::retry_on_intr(|| waitpid(Some(child), WaitOptions::empty()));
    // Outside a return probe, the system call ends its caller with SIGILL.
    ended.ok().flatten().is_some_and(|(_, status)| {
        status.exit_status() == Some(0) || status.terminating_signal() == Some(libc::SIGILL)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ordinary_system_call_is_filtered_and_that_of_return_probes_is_exempt_from_6_14() {
        assert!(!passes_a_filter(libc::SYS_getppid as u32));
        let kernel = procfs::KernelVersion::current().unwrap();
        assert!(passes_a_filter(URETPROBE) || (kernel.major, kernel.minor) < (6, 14));
    }
}
