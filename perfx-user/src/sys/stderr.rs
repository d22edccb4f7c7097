//! Writes to stderr in such a way that a reader who has stopped reading cannot keep perfx from ending.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};

use perfx_results::error::{Error, ErrorKind};
use perfx_results::text::printable;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::sys::signals;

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

/// Prints one line on stderr. A closed stderr must not end a trace.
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

/// Prints an error with its fix, and returns the exit code that it calls for.
pub fn report(error: &Error) -> ExitCode {
    if error.kind == ErrorKind::AlreadyReported {
        return ExitCode::from(error.exit_code());
    }
    error.output.lines().for_each(say);
    let message = format!("perfx: error: {}\n  fix: {}\n", printable(&error.cause), printable(&error.fix));
    // With stderr closed, the exit code is all that is left to say.
    let _ = write(message.as_bytes());
    ExitCode::from(error.exit_code())
}
