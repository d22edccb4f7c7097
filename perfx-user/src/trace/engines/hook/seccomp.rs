//! Makes sure that a seccomp filter will not kill the target for loading the helper.

use std::collections::HashSet;
use std::io;

use libc::sock_filter;
use perfx_results::error::{Error, Result};

use super::ptrace::{self, Stopped};
use crate::process::{Pid, Process};

const GET_FILTER: libc::c_uint = 0x420c;
const X86_64: u32 = 0xc000_003e;
const MAX_INSTRUCTIONS: usize = 4096;
const MAX_STEPS: usize = 100_000;

macro_rules! calls {
    ($($call:ident)*) => { [$((libc::$call, stringify!($call))),*] };
}

/// What starting a thread, loading a library, reading a script and the helper itself call.
const NEEDED: [(i64, &str); 25] = calls!(
    SYS_clone SYS_clone3 SYS_exit SYS_futex SYS_set_robust_list SYS_rseq SYS_rt_sigprocmask SYS_rt_sigaction
    SYS_mmap SYS_munmap SYS_mprotect SYS_madvise SYS_brk SYS_openat SYS_read SYS_pread64 SYS_fstat
    SYS_newfstatat SYS_lseek SYS_close SYS_getpid SYS_gettid SYS_clock_nanosleep SYS_sched_getaffinity SYS_prlimit64
);

/// Each thread has filters of its own, and passes them to those that it starts.
pub fn check(process: &Process, thread: Pid) -> Result<()> {
    if !thread.has_seccomp() {
        return Ok(());
    }
    let refuse = |why: String| {
        Error::refusal(
            format!("process {} has a seccomp filter {why}", process.pid),
            "use the watch engine, which runs nothing in it",
        )
    };
    // A perfx under a filter may read none. If it has as many as the target, both are taken to
    // be in one container, and perfx lives with all of these calls.
    if Pid::own()
        .status("Seccomp_filters")
        .is_some_and(|own| own != "0" && Some(own) == thread.status("Seccomp_filters"))
    {
        return Ok(());
    }
    let read = (0..10).find_map(|_| ptrace::while_stopped(thread, filters).transpose());
    if thread.status("State").is_none_or(|state| state.starts_with(['Z', 'X'])) {
        return Ok(());
    }
    let Some(Ok(filters)) = read else { return Err(refuse("that perfx cannot read".to_owned())) };
    match NEEDED.iter().find(|(call, _)| filters.iter().any(|filter| may_kill(filter, *call as u32))) {
        Some((_, name)) => {
            Err(refuse(format!("that could kill it for the helper's call of {}", &name["SYS_".len()..])))
        }
        None => Ok(()),
    }
}

fn filters(stopped: &Stopped) -> io::Result<Vec<Vec<sock_filter>>> {
    let mut filters = Vec::new();
    loop {
        let mut filter = vec![sock_filter { code: 0, jt: 0, jf: 0, k: 0 }; MAX_INSTRUCTIONS];
        // SAFETY: no filter is longer than the buffer.
        match unsafe { stopped.request(GET_FILTER, filters.len(), filter.as_mut_ptr().expose_provenance()) } {
            Ok(length) => filters.push(filter[..length].to_vec()),
            Err(error) if error.raw_os_error() == Some(libc::ENOENT) => return Ok(filters),
            Err(error) => return Err(error),
        }
    }
}

/// Follows every path that the call's unknown arguments leave open.
fn may_kill(filter: &[sock_filter], call: u32) -> bool {
    let (mut pending, mut seen) = (vec![(0, None::<u32>)], HashSet::new());
    while let Some((at, value)) = pending.pop() {
        let Some(&sock_filter { code, jt, jf, k }) = filter.get(at).filter(|_| seen.len() < MAX_STEPS) else {
            return true;
        };
        if !seen.insert((at, value)) {
            continue;
        }
        let (code, next) = (u32::from(code), at + 1);
        match code & 7 {
            libc::BPF_RET => {
                let action = if code & libc::BPF_A == 0 { Some(k) } else { value };
                let fatal =
                    [libc::SECCOMP_RET_KILL_PROCESS, libc::SECCOMP_RET_KILL_THREAD, libc::SECCOMP_RET_TRAP];
                if action.is_none_or(|action| fatal.contains(&(action & libc::SECCOMP_RET_ACTION_FULL))) {
                    return true;
                }
            }
            libc::BPF_JMP if code & 0xf0 == libc::BPF_JA => pending.push((next + k as usize, value)),
            libc::BPF_JMP => {
                let holds = value.filter(|_| code & libc::BPF_X == 0).map(|value| match code & 0xf0 {
                    libc::BPF_JEQ => value == k,
                    libc::BPF_JGT => value > k,
                    libc::BPF_JGE => value >= k,
                    _ => value & k != 0,
                });
                let ways = [(true, jt), (false, jf)]
                    .into_iter()
                    .filter(|(way, _)| holds.is_none_or(|holds| holds == *way));
                pending.extend(ways.map(|(_, jump)| (next + usize::from(jump), value)));
            }
            libc::BPF_LD if code & 0xe0 == libc::BPF_ABS => {
                pending.push((next, [call, X86_64].get(k as usize / 4).copied()));
            }
            _ => pending.push((next, None)),
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kill_that_depends_on_an_argument_counts() {
        let step = |code: u32, jt, jf, k| sock_filter { code: code as u16, jt, jf, k };
        let (load, equals) = (libc::BPF_LD | libc::BPF_ABS, libc::BPF_JMP | libc::BPF_JEQ);
        let filter = [
            step(load, 0, 0, 0),
            step(equals, 0, 3, 9),
            step(load, 0, 0, 32),
            step(equals, 0, 1, 7),
            step(libc::BPF_RET, 0, 0, libc::SECCOMP_RET_KILL_PROCESS),
            step(libc::BPF_RET, 0, 0, libc::SECCOMP_RET_ERRNO | 1),
        ];
        assert_eq!([9, 10].map(|call| may_kill(&filter, call)), [true, false]);
    }
}
