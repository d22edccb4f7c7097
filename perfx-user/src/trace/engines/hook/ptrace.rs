//! Diverts one thread of the target through the trampoline, as a signal handler would divert it.
//!
//! Until perfx sets the thread's registers, the thread is merely stopped, and the kernel resumes it if perfx
//! dies. Once they are set, the trampoline itself restores them and returns to the interrupted code, with no
//! help from perfx. So perfx can be killed at any moment.

use std::io;

use perfx_results::error::{Error, Result};

use super::seccomp;
use super::trampoline::Trampoline;
use crate::arch::BLOCKING_SYSCALLS;
use crate::process::{Pid, Process};
use crate::sys::ptrace::{StoppedThread, while_stopped};

const MAX_THREADS_EXAMINED: usize = 256;
const MAX_THREADS_TRIED: usize = 3;

/// What a thread seems to be doing before it is stopped. The best thread to divert comes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Preference {
    Waiting,
    /// The main thread is the one that signals must be able to wake, so others are preferred.
    WaitingMainThread,
    Running,
}

/// Diverts a thread that is at a safe point. Returns false if no thread is at one just now.
pub fn divert_a_thread(process: &Process, trampoline: &Trampoline) -> Result<bool> {
    let threads = process.threads().into_iter().take(MAX_THREADS_EXAMINED);
    let mut candidates: Vec<(Preference, Pid)> =
        threads.filter_map(|thread| Some((preference(process, thread)?, thread))).collect();
    candidates.sort_unstable();
    for (_, thread) in candidates.into_iter().take(MAX_THREADS_TRIED) {
        seccomp::check(process, thread)?;
        match while_stopped(thread.raw(), |stopped| divert(thread, stopped, trampoline)) {
            Ok(Some(true)) => {
                tracing::debug!(pid = %process.pid, %thread, "diverted a thread to the trampoline");
                return Ok(true);
            }
            Ok(_) => {}
            // A thread that is exiting cannot be traced, and that says nothing about the others.
            Err(_) if thread.is_dead() => {}
            Err(error) => return Err(explain(process, &error).with_source(error)),
        }
    }
    Ok(false)
}

/// Ranks a thread by its current system call. Returns `None` if it is in a call that is no safe point.
fn preference(process: &Process, thread: Pid) -> Option<Preference> {
    let line = std::fs::read_to_string(process.pid.path(&format!("task/{thread}/syscall"))).ok()?;
    // The line is `running`, or a call's number and arguments. The number is -1 for a thread that is
    // blocked outside any system call.
    let mut words = line.split_whitespace();
    let Ok(syscall) = words.next()?.parse() else { return Some(Preference::Running) };
    let second_argument = u64::from_str_radix(words.nth(1)?.strip_prefix("0x")?, 16).ok()?;
    if syscall != -1 && !is_safe_wait(syscall, second_argument) {
        return None;
    }
    Some(if thread == process.pid { Preference::WaitingMainThread } else { Preference::Waiting })
}

/// Returns whether a thread in this system call is waiting, and holds none of libc's locks.
fn is_safe_wait(syscall: i64, second_argument: u64) -> bool {
    const FUTEX_OPERATION_MASK: u64 = 0x7f;
    // Semaphores and condition variables wait with this operation. glibc's own locks do not.
    let is_parked = syscall == libc::SYS_futex
        && second_argument & FUTEX_OPERATION_MASK == libc::FUTEX_WAIT_BITSET as u64;
    is_parked || BLOCKING_SYSCALLS.contains(&syscall)
}

/// Sends a stopped thread to the trampoline, if it is at a safe point. Returns whether it did so.
fn divert(thread: Pid, stopped: &StoppedThread, trampoline: &Trampoline) -> io::Result<bool> {
    let mut registers = stopped.registers()?;
    let is_at_safe_point = match registers.syscall() {
        Some(syscall) => {
            is_safe_wait(syscall, registers.second_syscall_argument()) && registers.was_syscall_interrupted()
        }
        None => trampoline.interpreter.contains(&registers.instruction_pointer()),
    };
    // A thread with a pending signal is left alone. The signal must interrupt the thread's system call, and
    // would not if it were handled during the trampoline.
    if !is_at_safe_point || has_pending_signal(thread) {
        return Ok(false);
    }
    if registers.syscall().is_some() {
        // The kernel would have restarted the interrupted system call. The registers are rewound so that the
        // thread makes the call again when the trampoline returns.
        registers.rewind_syscall();
    }
    if registers.call_trampoline(trampoline.address, &trampoline.memory).is_err() {
        return Ok(false);
    }
    trampoline.write()?;
    stopped.set_registers(&registers)?;
    Ok(true)
}

/// Returns whether a signal that the thread does not block is pending, for it or for its process.
fn has_pending_signal(thread: Pid) -> bool {
    let mask = |field| thread.signal_mask(field).unwrap_or(0);
    (mask("SigPnd") | mask("ShdPnd")) & !mask("SigBlk") != 0
}

fn explain(process: &Process, error: &io::Error) -> Error {
    match process.pid.status("TracerPid") {
        Some(tracer) if tracer != "0" => Error::refusal(
            format!(
                "process {} is being traced by process {tracer}, and can have only one tracer",
                process.pid
            ),
            "detach that debugger, or use the watch engine",
        ),
        _ => Error::refusal(
            format!("cannot load the helper into process {} with ptrace: {error}", process.pid),
            "run perfx with sudo, where kernel.yama.ptrace_scope is below 3, or use the watch engine",
        ),
    }
}
