//! Sends one thread on a detour, as a signal would.
//!
//! Up to one `PTRACE_SETREGS`, the thread is merely stopped, and the kernel resumes it if perfx
//! dies. From then on it finds its own way back. So perfx can be killed at any moment.

use std::io;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use libc::user_regs_struct;
use perfx_results::error::{Error, Result};

use super::seccomp;
use super::trampoline::Visitor;
use crate::process::{Pid, Process};

const STOP_PATIENCE: Duration = Duration::from_millis(200);
const RED_ZONE: u64 = 128;
const THREADS_EXAMINED: usize = 256;
const THREADS_TRIED: usize = 3;

/// What an interrupted system call holds in `rax`.
const RESTART: [i64; 3] = [-512, -513, -514];
const RESTART_WITH_TIME_LEFT: i64 = -516;
const INTERRUPTED: i64 = -(libc::EINTR as i64);

/// Calls in which a thread waits for the outside world, and so holds no lock of libc's.
#[rustfmt::skip]
const WAITS: [i64; 22] = [
    libc::SYS_read, libc::SYS_readv, libc::SYS_recvfrom, libc::SYS_recvmsg, libc::SYS_accept, libc::SYS_accept4,
    libc::SYS_write, libc::SYS_sendto, libc::SYS_poll, libc::SYS_ppoll, libc::SYS_select, libc::SYS_pselect6,
    libc::SYS_epoll_wait, libc::SYS_epoll_pwait, libc::SYS_epoll_pwait2, libc::SYS_nanosleep,
    libc::SYS_clock_nanosleep, libc::SYS_wait4, libc::SYS_waitid, libc::SYS_pause, libc::SYS_rt_sigtimedwait,
    libc::SYS_restart_syscall,
];

fn is_wait(call: i64, second_argument: u64) -> bool {
    // Semaphores and condition variables wait in this way. glibc's own locks do not.
    let is_parked = call == libc::SYS_futex && second_argument & 0x7f == libc::FUTEX_WAIT_BITSET as u64;
    is_parked || WAITS.contains(&call)
}

pub struct Stopped(Pid);

impl Stopped {
    /// # Safety
    /// `data` must be what the request expects.
    pub unsafe fn request(&self, request: libc::c_uint, address: usize, data: usize) -> io::Result<usize> {
        // SAFETY: the caller vouches for `data`.
        usize::try_from(unsafe { libc::ptrace(request, self.0.raw(), address, data) })
            .map_err(|_| io::Error::last_os_error())
    }

    fn plain(&self, request: libc::c_uint, number: usize) -> io::Result<usize> {
        // SAFETY: this is used only for requests that take no pointer.
        unsafe { self.request(request, 0, number) }
    }

    /// The stop's signal and event. It is not reaped: the kernel would forget the signal if perfx died.
    fn wait(&self) -> Option<i32> {
        let start = Instant::now();
        while start.elapsed() < STOP_PATIENCE {
            // SAFETY: all zeros are a valid `siginfo_t`, and `waitid` writes only to that.
            let (status, info) = unsafe {
                let mut info: libc::siginfo_t = std::mem::zeroed();
                let options = libc::WSTOPPED | libc::WNOWAIT | libc::WNOHANG | libc::__WALL;
                (libc::waitid(libc::P_PID, self.0.raw().cast_unsigned(), &raw mut info, options), info)
            };
            if status != 0 {
                return None;
            }
            if info.si_code == libc::CLD_TRAPPED {
                // SAFETY: that code says that the field is set.
                return Some(unsafe { info.si_status() });
            }
            std::thread::sleep(Duration::from_micros(20));
        }
        None
    }
}

/// Runs `work` while `thread` is stopped. `None` if it would not stop, or was about to take a signal.
pub fn while_stopped<T: Send>(
    thread: Pid,
    work: impl FnOnce(&Stopped) -> io::Result<T> + Send,
) -> io::Result<Option<T>> {
    let trace = || {
        let stopped = Stopped(thread);
        stopped.plain(libc::PTRACE_SEIZE, 0)?;
        stopped.plain(libc::PTRACE_INTERRUPT, 0)?;
        let Some(status) = stopped.wait() else { return Ok(None) };
        let (signal, event) = (status & 0xff, status >> 8);
        let done = (event == libc::PTRACE_EVENT_STOP && signal == libc::SIGTRAP).then(|| work(&stopped));
        stopped.plain(libc::PTRACE_DETACH, if event == 0 { signal as usize } else { 0 })?;
        done.transpose()
    };
    // On a thread of its own, whose end lets go of a target that cannot be detached from.
    match std::thread::scope(|scope| scope.spawn(trace).join()).unwrap_or(Ok(None)) {
        Err(error) if error.raw_os_error() == Some(libc::ESRCH) => Ok(None),
        other => other,
    }
}

/// False if no thread is at a safe point just now.
pub fn divert_a_thread(process: &Process, visitor: &Visitor) -> Result<bool> {
    let rank = |thread: Pid| {
        let call = std::fs::read_to_string(process.pid.path(&format!("task/{thread}/syscall"))).ok()?;
        let mut words = call.split_whitespace();
        let Ok(number) = words.next()?.parse() else { return Some((2, thread)) };
        let second = u64::from_str_radix(words.nth(1)?.strip_prefix("0x")?, 16).ok()?;
        // The main thread is the one that signals must be able to wake.
        (number == -1 || is_wait(number, second)).then_some((u8::from(thread == process.pid), thread))
    };
    let mut candidates: Vec<(u8, Pid)> =
        process.threads().into_iter().take(THREADS_EXAMINED).filter_map(rank).collect();
    candidates.sort_unstable();
    for (_, thread) in candidates.into_iter().take(THREADS_TRIED) {
        seccomp::check(process, thread)?;
        match while_stopped(thread, |stopped| divert(stopped, visitor)) {
            Ok(Some(true)) => return Ok(true),
            Ok(_) => {}
            // A thread that is exiting cannot be traced either.
            Err(_) if thread.status("State").is_none_or(|state| state.starts_with(['Z', 'X'])) => {}
            Err(error) => return Err(explain(process, &error)),
        }
    }
    Ok(false)
}

pub fn explain(process: &Process, error: &io::Error) -> Error {
    match process.pid.status("TracerPid").filter(|tracer| tracer != "0") {
        Some(tracer) => Error::refusal(
            format!(
                "process {} is being traced by process {tracer}, and can have only one tracer",
                process.pid
            ),
            "detach that debugger, or use the watch engine",
        ),
        None => Error::refusal(
            format!("cannot load the helper into process {} with ptrace: {error}", process.pid),
            "run perfx with sudo, where kernel.yama.ptrace_scope is below 3, or use the watch engine",
        ),
    }
}

fn divert(stopped: &Stopped, visitor: &Visitor) -> io::Result<bool> {
    // SAFETY: the structure holds only integers.
    let mut registers: user_regs_struct = unsafe { std::mem::zeroed() };
    // SAFETY: the request fills exactly that structure.
    unsafe { stopped.request(libc::PTRACE_GETREGS, 0, (&raw mut registers).expose_provenance()) }?;
    let (call, result) = (registers.orig_rax.cast_signed(), registers.rax.cast_signed());
    let was_waiting = is_wait(call, registers.rsi)
        && (RESTART.contains(&result) || [RESTART_WITH_TIME_LEFT, INTERRUPTED].contains(&result));
    // A signal that is on its way must find the thread in its system call.
    let has_signal = ["SigPnd", "ShdPnd"].iter().any(|field| {
        let mask =
            |field| stopped.0.status(field).and_then(|mask| u64::from_str_radix(&mask, 16).ok()).unwrap_or(0);
        mask(field) & !mask("SigBlk") != 0
    });
    if has_signal || !(was_waiting || call < 0 && visitor.interpreter.contains(&registers.rip)) {
        return Ok(false);
    }
    // The kernel would restart the call on its way out. Now the thread does, on its way back.
    if was_waiting && result != INTERRUPTED {
        registers.rax = if result == RESTART_WITH_TIME_LEFT {
            libc::SYS_restart_syscall as u64
        } else {
            registers.orig_rax
        };
        registers.rip = registers.rip.wrapping_sub(2);
    }
    registers.rsp = registers.rsp.wrapping_sub(RED_ZONE + 8);
    if visitor.memory.write_all_at(&registers.rip.to_le_bytes(), registers.rsp).is_err() {
        return Ok(false);
    }
    visitor.write()?;
    (registers.rip, registers.orig_rax) = (visitor.address, u64::MAX);
    // SAFETY: the request reads exactly that structure.
    unsafe { stopped.request(libc::PTRACE_SETREGS, 0, (&raw const registers).expose_provenance()) }?;
    Ok(true)
}
