//! Tests, in a child process, whether seccomp filters apply to the system call of return probes.

use std::io;

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter, sock_fprog};
use rustix::process::{Pid, WaitOptions, waitpid};

use crate::arch::SYS_URETPROBE;

/// The error with which the test filter answers. The system call itself never gives it.
const FILTERED: i32 = libc::EHWPOISON;

/// Returns whether the kernel runs the `uretprobe` system call even under a filter that forbids it.
pub fn is_uretprobe_exempt() -> bool {
    is_exempt(SYS_URETPROBE)
}

/// Makes the system call, which must take no arguments, in a child whose filter forbids it.
fn is_exempt(syscall: u32) -> bool {
    let instruction = |code: u32, jf, k| sock_filter { code: code as u16, jt: 0, jf, k };
    let mut instructions = [
        instruction(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        instruction(BPF_JMP | BPF_JEQ | BPF_K, 1, syscall),
        instruction(BPF_RET | BPF_K, 0, libc::SECCOMP_RET_ERRNO | FILTERED.cast_unsigned()),
        instruction(BPF_RET | BPF_K, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let filter = sock_fprog { len: instructions.len() as u16, filter: instructions.as_mut_ptr() };
    // SAFETY: the child makes only system calls, and then exits.
    let child = unsafe { libc::fork() };
    if child == 0 {
        // SAFETY: the only pointer is to `filter`, which is valid, as are its instructions.
        unsafe {
            let is_confined = libc::prctl(libc::PR_SET_DUMPABLE, 0_u64) == 0
                && libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_u64, 0_u64, 0_u64, 0_u64) == 0
                && libc::prctl(libc::PR_SET_SECCOMP, u64::from(libc::SECCOMP_MODE_FILTER), &raw const filter)
                    == 0;
            // If the filter cannot be installed, the test proves nothing, so the call counts as filtered,
            // which is the safe answer.
            let was_filtered = !is_confined
                || libc::syscall(syscall.into()) < 0
                    && io::Error::last_os_error().raw_os_error() == Some(FILTERED);
            libc::_exit(was_filtered.into());
        }
    }
    let Some(child) = Pid::from_raw(child.max(0)) else { return false };
    let waited = rustix::io::retry_on_intr(|| waitpid(Some(child), WaitOptions::empty()));
    let Ok(Some((_, status))) = waited else { return false };
    // SIGILL also shows that the call got past the filter: when `uretprobe` runs outside a return probe, it
    // ends its caller with that signal.
    status.exit_status() == Some(0) || status.terminating_signal() == Some(libc::SIGILL)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ordinary_system_call_is_filtered_and_that_of_return_probes_is_exempt_from_6_14() {
        assert!(!is_exempt(libc::SYS_getppid as u32));
        let kernel = procfs::KernelVersion::current().unwrap();
        assert!(is_uretprobe_exempt() || (kernel.major, kernel.minor) < (6, 14));
    }
}
