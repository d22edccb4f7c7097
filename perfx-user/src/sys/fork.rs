//! Starts a child process that runs perfx's own code and shares perfx's descriptors.

use std::io;

use rustix::process::Pid;

/// Runs `work` in a child that has a copy of perfx's memory, as after a fork, but shares perfx's table
/// of descriptors. Returns the child's pid, which the caller must reap.
///
/// Only the calling thread is copied. So `work` should neither allocate nor take a lock: it would wait
/// forever for a lock that another thread held at the fork. `work` is borrowed and not moved, so that the
/// child drops nothing that it has captured, which could close one of perfx's descriptors.
pub fn fork_sharing_descriptors(work: &dyn Fn()) -> io::Result<Pid> {
    // SAFETY: without `CLONE_VM` the child has its own copy of the memory, and it never leaves this function.
    let child = unsafe { libc::syscall(libc::SYS_clone, libc::CLONE_FILES | libc::SIGCHLD, 0, 0, 0, 0) };
    if child < 0 {
        return Err(io::Error::last_os_error());
    }
    if let Some(child) = Pid::from_raw(child as i32) {
        return Ok(child);
    }
    // A panic must not unwind into the callers' frames, whose destructors would close perfx's descriptors.
    let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
    // SAFETY: the call ends the child without running any destructor or exit handler.
    unsafe { libc::_exit(0) }
}
