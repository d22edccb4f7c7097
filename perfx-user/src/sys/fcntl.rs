//! The `fcntl` commands that `rustix` lacks.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::process::Child;

use nix::fcntl::{FcntlArg, fcntl};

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

/// Locks one byte of `file` for as long as the file stays open. Returns false if another open file has
/// a lock on that byte.
///
/// An exclusive lock would need a file that is open for writing, and `file` may be read-only. So this takes a
/// shared lock, and releases it again if another open file turns out to hold one too.
pub fn try_lock_byte(file: &File, offset: i64) -> bool {
    let lock = |kind: libc::c_int| libc::flock {
        l_type: kind as i16,
        l_whence: 0,
        l_start: offset,
        l_len: 1,
        l_pid: 0,
    };
    let _ = fcntl(file, FcntlArg::F_OFD_SETLK(&lock(libc::F_RDLCK)));
    let mut conflict = lock(libc::F_WRLCK);
    let is_taken = fcntl(file, FcntlArg::F_OFD_GETLK(&mut conflict)).is_ok()
        && libc::c_int::from(conflict.l_type) != libc::F_UNLCK;
    if is_taken {
        let _ = fcntl(file, FcntlArg::F_OFD_SETLK(&lock(libc::F_UNLCK)));
    }
    !is_taken
}
