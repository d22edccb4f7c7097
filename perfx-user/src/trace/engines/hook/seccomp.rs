//! Makes sure that a seccomp filter will not kill the target for loading the helper.

use std::collections::HashSet;

use libc::sock_filter;
use perfx_results::error::{Error, Result};

use crate::arch::{HELPER_SYSCALLS, SECCOMP_ARCH};
use crate::process::{Pid, Process};
use crate::sys::ptrace::{StoppedThread, while_stopped};

/// How many times perfx tries to stop a thread, in order to read its filters.
const MAX_STOP_ATTEMPTS: usize = 10;
/// A filter whose analysis takes more steps than this is assumed to kill.
const MAX_STEPS: usize = 100_000;
const FATAL_ACTIONS: [u32; 3] =
    [libc::SECCOMP_RET_KILL_PROCESS, libc::SECCOMP_RET_KILL_THREAD, libc::SECCOMP_RET_TRAP];

// These masks select the fields of a classic BPF opcode.
const CLASS_MASK: u32 = 0x07;
const JUMP_MASK: u32 = 0xf0;
const LOAD_MODE_MASK: u32 = 0xe0;

/// Returns whether the thread may make any system call that perfx itself makes.
///
/// If perfx is under a filter, the kernel lets it read no thread's filters. When perfx and the thread have the
/// same number of filters, they are taken to share one container's filters.
pub fn has_no_filter_of_its_own(thread: Pid) -> bool {
    let own_count = Pid::own().status("Seccomp_filters").filter(|count| count != "0");
    !thread.has_seccomp() || own_count.is_some() && own_count == thread.status("Seccomp_filters")
}

/// Fails if a filter of `thread` could kill the process for one of the helper's system calls. Each thread
/// has filters of its own, and passes them on to the threads that it starts.
pub fn check(process: &Process, thread: Pid) -> Result<()> {
    if has_no_filter_of_its_own(thread) {
        return Ok(());
    }
    let refuse = |why: &str| {
        Error::refusal(
            format!("process {} has a seccomp filter {why}", process.pid),
            "use the watch engine, which runs nothing in it",
        )
    };
    let read = (0..MAX_STOP_ATTEMPTS)
        .find_map(|_| while_stopped(thread.raw(), StoppedThread::seccomp_filters).transpose());
    if thread.is_dead() {
        return Ok(());
    }
    let Some(Ok(filters)) = read else { return Err(refuse("that perfx cannot read")) };
    for (syscall, name) in HELPER_SYSCALLS {
        if filters.iter().any(|filter| may_kill(filter, syscall as u32)) {
            return Err(refuse(&format!("that could kill it for the helper's call of {name}")));
        }
    }
    tracing::debug!(%thread, filters = filters.len(), "the seccomp filters allow the helper");
    Ok(())
}

/// Runs a filter on a system call whose arguments are unknown, and returns whether any path can kill.
///
/// The search follows every possible path. Each of its states is an instruction's index together with the
/// accumulator's value, which is `None` where it is unknown.
fn may_kill(filter: &[sock_filter], syscall: u32) -> bool {
    let mut pending = vec![(0, None::<u32>)];
    let mut seen = HashSet::new();
    while let Some((index, accumulator)) = pending.pop() {
        let Some(&sock_filter { code, jt, jf, k }) = filter.get(index) else { return true };
        if seen.len() >= MAX_STEPS {
            return true;
        }
        if !seen.insert((index, accumulator)) {
            continue;
        }
        let code = u32::from(code);
        let next = index + 1;
        match code & CLASS_MASK {
            libc::BPF_RET => {
                let action = if code & libc::BPF_A == 0 { Some(k) } else { accumulator };
                if action
                    .is_none_or(|action| FATAL_ACTIONS.contains(&(action & libc::SECCOMP_RET_ACTION_FULL)))
                {
                    return true;
                }
            }
            libc::BPF_JMP if code & JUMP_MASK == libc::BPF_JA => {
                pending.push((next + k as usize, accumulator));
            }
            libc::BPF_JMP => {
                let condition = evaluate_condition(code, accumulator, k);
                if condition != Some(false) {
                    pending.push((next + usize::from(jt), accumulator));
                }
                if condition != Some(true) {
                    pending.push((next + usize::from(jf), accumulator));
                }
            }
            libc::BPF_LD if code & LOAD_MODE_MASK == libc::BPF_ABS => {
                // Only the first two words of `seccomp_data` are known.
                pending.push((next, [syscall, SECCOMP_ARCH].get(k as usize / 4).copied()));
            }
            _ => pending.push((next, None)),
        }
    }
    false
}

/// Returns whether a conditional jump is taken, or `None` if that depends on an unknown value.
fn evaluate_condition(code: u32, accumulator: Option<u32>, constant: u32) -> Option<bool> {
    if code & libc::BPF_X != 0 {
        return None;
    }
    let value = accumulator?;
    Some(match code & JUMP_MASK {
        libc::BPF_JEQ => value == constant,
        libc::BPF_JGT => value > constant,
        libc::BPF_JGE => value >= constant,
        _ => value & constant != 0,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kill_that_depends_on_an_argument_counts() {
        let step = |code: u32, jt, jf, k| sock_filter { code: code as u16, jt, jf, k };
        let load = libc::BPF_LD | libc::BPF_ABS;
        let equals = libc::BPF_JMP | libc::BPF_JEQ;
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
