//! Stops one thread of another process for a moment, with ptrace.
//!
//! The kernel resumes a stopped thread if perfx dies, and no signal of the target's is lost.

use std::io;
use std::time::{Duration, Instant};

use libc::sock_filter;
use nix::sys::ptrace::{self, Options};
use nix::unistd::Pid;

use crate::arch::Registers;

/// How long a thread may take to stop.
const STOP_TIMEOUT: Duration = Duration::from_millis(200);
const STOP_POLL_INTERVAL: Duration = Duration::from_micros(20);
const PTRACE_SECCOMP_GET_FILTER: libc::c_uint = 0x420c;
/// The kernel accepts no seccomp filter that is longer than this.
const MAX_FILTER_INSTRUCTIONS: usize = 4096;

/// Runs `work` while `thread` is stopped. Returns `None` if the thread has gone, would not stop, or was
/// about to take a signal.
pub fn while_stopped<T: Send>(
    thread: libc::pid_t,
    work: impl FnOnce(&StoppedThread) -> io::Result<T> + Send,
) -> io::Result<Option<T>> {
    // ptrace cannot detach from a thread that never stops, but the kernel releases that thread when the
    // thread that traces it ends. So the ptrace calls run on a short-lived thread of their own.
    let joined = std::thread::scope(|scope| scope.spawn(|| trace(Pid::from_raw(thread), work)).join());
    match joined.unwrap_or(Ok(None)) {
        Err(error) if error.raw_os_error() == Some(libc::ESRCH) => Ok(None),
        other => other,
    }
}

fn trace<T>(thread: Pid, work: impl FnOnce(&StoppedThread) -> io::Result<T>) -> io::Result<Option<T>> {
    ptrace::seize(thread, Options::empty())?;
    ptrace::interrupt(thread)?;
    let Some(status) = wait_for_stop(thread) else { return Ok(None) };
    let signal = status & 0xff;
    let event = status >> 8;
    let is_own_interrupt = event == libc::PTRACE_EVENT_STOP && signal == libc::SIGTRAP;
    let outcome = is_own_interrupt.then(|| work(&StoppedThread(thread)));
    // A stop with no event is the delivery of a signal, which the thread must still get.
    detach(thread, if event == 0 { signal } else { 0 })?;
    outcome.transpose()
}

/// Waits for the thread to stop, and returns the status, which holds a signal and a ptrace event. `WNOWAIT`
/// leaves the status unconsumed, because otherwise the kernel would forget the signal if perfx died.
///
/// This and [`detach`] do not use `nix`, which cannot represent a real-time signal.
fn wait_for_stop(thread: Pid) -> Option<i32> {
    let options = libc::WSTOPPED | libc::WNOWAIT | libc::WNOHANG | libc::__WALL;
    let start = Instant::now();
    while start.elapsed() < STOP_TIMEOUT {
        // SAFETY: all zeros are a valid `siginfo_t`.
        let mut info: libc::siginfo_t = unsafe { std::mem::zeroed() };
        // SAFETY: the call writes only to `info`.
        if unsafe { libc::waitid(libc::P_PID, thread.as_raw().cast_unsigned(), &raw mut info, options) } != 0
        {
            return None;
        }
        if info.si_code == libc::CLD_TRAPPED {
            // SAFETY: with this code, the kernel has set the status field.
            return Some(unsafe { info.si_status() });
        }
        std::thread::sleep(STOP_POLL_INTERVAL);
    }
    None
}

/// Resumes the thread, and delivers `signal` to it unless that is zero.
fn detach(thread: Pid, signal: i32) -> io::Result<()> {
    // SAFETY: this request takes no pointer.
    let status = unsafe { libc::ptrace(libc::PTRACE_DETACH, thread.as_raw(), 0_usize, signal as usize) };
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// A thread of another process that perfx is holding in a ptrace stop.
pub struct StoppedThread(Pid);

impl StoppedThread {
    pub fn registers(&self) -> io::Result<Registers> {
        Ok(Registers(ptrace::getregs(self.0)?))
    }

    pub fn set_registers(&self, registers: &Registers) -> io::Result<()> {
        Ok(ptrace::setregs(self.0, registers.0)?)
    }

    /// Returns the classic BPF program of each of the thread's seccomp filters.
    pub fn seccomp_filters(&self) -> io::Result<Vec<Vec<sock_filter>>> {
        let mut filters = Vec::new();
        loop {
            let mut buffer = vec![sock_filter { code: 0, jt: 0, jf: 0, k: 0 }; MAX_FILTER_INSTRUCTIONS];
            let index = filters.len();
            // SAFETY: the request writes one filter to the buffer, and no filter is longer than the buffer.
            let length = unsafe {
                libc::ptrace(PTRACE_SECCOMP_GET_FILTER, self.0.as_raw(), index, buffer.as_mut_ptr())
            };
            let Ok(length) = usize::try_from(length) else {
                let error = io::Error::last_os_error();
                return if error.raw_os_error() == Some(libc::ENOENT) { Ok(filters) } else { Err(error) };
            };
            filters.push(buffer[..length].to_vec());
        }
    }
}
