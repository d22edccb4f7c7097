//! Writes messages to stderr. Once perfx has been told to end, a write times out, so a full pipe on stderr
//! cannot keep perfx running.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};

use perfx_results::error::{Error, ErrorKind};
use perfx_results::text::printable;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::sys::signals;

/// How long a write may be blocked, once perfx has been told to end.
const TIMEOUT: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

/// Whether a write has timed out. Later writes then do not wait at all.
static HAS_TIMED_OUT: AtomicBool = AtomicBool::new(false);

/// Writes `bytes`, and waits for as long as that takes, unless perfx has been told to end.
pub fn write(bytes: &[u8]) -> io::Result<()> {
    let mut stderr = io::stderr().lock();
    // A pipe that is ready accepts `PIPE_BUF` bytes without blocking.
    for chunk in bytes.chunks(libc::PIPE_BUF) {
        loop {
            let timeout = if HAS_TIMED_OUT.load(Ordering::Relaxed) { Timespec::default() } else { TIMEOUT };
            match poll(&mut [PollFd::new(&stderr, PollFlags::OUT)], Some(&timeout)) {
                Ok(0) if signals::is_interrupted() => {
                    HAS_TIMED_OUT.store(true, Ordering::Relaxed);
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

/// Prints one line, over any progress line. Errors are ignored, since a closed stderr must not end a trace.
pub fn say(line: &str) {
    let can_erase = io::stderr().is_terminal() && !is_terminal_dumb();
    let erase_progress = if can_erase { "\r\x1b[K" } else { "" };
    let _ = write(format!("{erase_progress}{}\n", printable(line)).as_bytes());
}

pub fn warn(warning: &str) {
    say(&format!("perfx: warning: {warning}"));
}

pub fn is_terminal_dumb() -> bool {
    std::env::var_os("TERM").is_some_and(|name| name == "dumb")
}

/// Prints an error with its fix, and returns the error's exit code.
pub fn report(error: &Error) -> ExitCode {
    if error.kind == ErrorKind::AlreadyReported {
        return ExitCode::from(error.exit_code());
    }
    error.output.lines().for_each(say);
    let message = format!("perfx: error: {}\n  fix: {}\n", printable(&error.cause), printable(&error.fix));
    // If stderr is closed, the exit code alone reports the error.
    let _ = write(message.as_bytes());
    ExitCode::from(error.exit_code())
}
