//! Ends a worker and everything that it has started when perfx ends, even if perfx gets SIGKILL.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::AsFd;
use std::process::Child;

use crate::sys::fcntl::kill_group_when_peer_closes;

/// Has the kernel kill a process group when this value is dropped or perfx ends. Unlike a parent-death
/// signal, this also kills the child's own children.
///
/// The mechanism is a pipe with `O_ASYNC`: when one end closes, the kernel sends `SIGKILL` to the process
/// group that is set as the owner of the other end. Both ends are set up this way, since either may close
/// first.
pub struct GroupKiller {
    _pipe: (PipeReader, PipeWriter),
}

impl GroupKiller {
    /// Creates a killer for a child's process group. `leader` must have a process group of its own.
    pub fn of(leader: &Child) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        kill_group_when_peer_closes(reader.as_fd(), leader)?;
        kill_group_when_peer_closes(writer.as_fd(), leader)?;
        Ok(Self { _pipe: (reader, writer) })
    }
}
