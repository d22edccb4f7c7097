//! Ends perfx's children when perfx ends, even by SIGKILL.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use rustix::process::Signal;

/// The `fcntl` command that chooses a file's signal, which the libc crate lacks.
const F_SETSIG: libc::c_int = 10;

/// Call this after anything that changes the command's user, since that change clears the setting.
pub fn signal_when_perfx_ends(command: &mut Command, signal: Signal) {
    let prepare = move || Ok(rustix::process::set_parent_process_death_signal(Some(signal))?);
    // SAFETY: the closure makes one system call, and allocates nothing.
    unsafe { command.pre_exec(prepare) };
}

/// Has the kernel kill a process group when this is dropped or perfx ends, which reaches grandchildren too.
///
/// When one end of a pipe closes, the kernel signals the owner of the other end. Both ends are set up for
/// that, since either may close first.
pub struct GroupKiller {
    _pipe: (PipeReader, PipeWriter),
}

impl GroupKiller {
    /// `leader` has a process group of its own.
    pub fn of(leader: &Child) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        let group = -leader.id().cast_signed();
        for end in [reader.as_raw_fd(), writer.as_raw_fd()] {
            for (command, value) in
                [(libc::F_SETOWN, group), (F_SETSIG, libc::SIGKILL), (libc::F_SETFL, libc::O_ASYNC)]
            {
                // SAFETY: the descriptor is open, and each of these commands takes one number.
                if unsafe { libc::fcntl(end, command, value) } < 0 {
                    return Err(io::Error::last_os_error());
                }
            }
        }
        Ok(Self { _pipe: (reader, writer) })
    }
}
