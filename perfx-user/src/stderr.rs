//! Writes to stderr in such a way that a reader who has stopped reading cannot keep perfx from ending.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::signals;

/// How long stderr may take nothing, once perfx has been told to end.
const TIMEOUT: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

static IS_ABANDONED: AtomicBool = AtomicBool::new(false);

/// Waits for as long as it takes, unless perfx has been told to end. Once it has timed out, it
/// writes only what stderr takes at once.
pub fn write(bytes: &[u8]) -> io::Result<()> {
    let mut stderr = io::stderr().lock();
    // A pipe that is ready takes this much without blocking.
    for chunk in bytes.chunks(libc::PIPE_BUF) {
        loop {
            let timeout = if IS_ABANDONED.load(Ordering::Relaxed) { Timespec::default() } else { TIMEOUT };
            match poll(&mut [PollFd::new(&stderr, PollFlags::OUT)], Some(&timeout)) {
                Ok(0) if signals::is_interrupted() => {
                    IS_ABANDONED.store(true, Ordering::Relaxed);
                    return Err(io::ErrorKind::TimedOut.into());
                }
                Ok(0) | Err(rustix::io::Errno::INTR) => {}
                _ => break,
            }
        }
        stderr.write_all(chunk)?;
    }
    Ok(())
}
