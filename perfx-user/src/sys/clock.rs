//! Reads the monotonic clock, and the CPU clocks of other processes.

use std::time::Duration;

use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;
use rustix::time::{ClockId, clock_gettime};

/// Reads the monotonic clock. The kernel programs read the same one, so all of perfx's times compare.
pub fn monotonic_ns() -> u64 {
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

/// Returns the CPU time of all of a process's threads, or `None` if the process has been reaped.
pub fn process_cpu_ns(pid: libc::pid_t) -> Option<u64> {
    let clock = clock_getcpuclockid(Pid::from_raw(pid)).ok()?;
    Some(Duration::from(clock.now().ok()?).as_nanos() as u64)
}

/// Returns the CPU time of the calling thread.
pub fn thread_cpu_ns() -> u64 {
    let now = clock_gettime(ClockId::ThreadCPUTime);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}
