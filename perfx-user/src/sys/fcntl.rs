//! The `fcntl` commands that `rustix` lacks.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::process::Child;

/// The command that chooses the signal of an `O_ASYNC` file. The `libc` crate lacks it.
const F_SETSIG: libc::c_int = 10;

/// Returns whether perfx has a descriptor with this number.
pub fn is_open(number: RawFd) -> bool {
    // SAFETY: the command takes no pointer and changes nothing, whoever owns the descriptor.
    unsafe { libc::fcntl(number, libc::F_GETFD) >= 0 }
}

/// Has the kernel send `SIGKILL` to the process group of `leader` when the other end of a pipe closes.
pub fn kill_group_when_peer_closes(pipe_end: BorrowedFd, leader: &Child) -> io::Result<()> {
    let group = -leader.id().cast_signed();
    let commands = [(libc::F_SETOWN, group), (F_SETSIG, libc::SIGKILL), (libc::F_SETFL, libc::O_ASYNC)];
    for (command, value) in commands {
        // SAFETY: the descriptor is open, and each of these commands takes one number.
        if unsafe { libc::fcntl(pipe_end.as_raw_fd(), command, value) } < 0 {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(())
}
