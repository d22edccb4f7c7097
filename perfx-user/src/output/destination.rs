//! Delivers a finished result to a file or to a standard stream.

use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use perfx_results::error::{Error, Result};

use super::pending_file::{PendingFile, ignore_closed_pipe, is_dash};
use super::stderr;

/// Where a result will go. perfx checks that it can write there before the work begins.
pub enum Destination {
    Stdout,
    /// A report for people goes to stderr while stdout carries the stream of calls.
    Stderr,
    File(PendingFile),
}

impl From<PendingFile> for Destination {
    fn from(file: PendingFile) -> Self {
        if file.is_stdout() { Self::Stdout } else { Self::File(file) }
    }
}

impl Destination {
    /// Makes sure that `path` can be written, and is none of the `inputs`. With no path, the destination is stdout.
    pub fn check(path: Option<&Path>, inputs: &[&Path]) -> Result<Self> {
        match path {
            Some(path) => PendingFile::create(path, inputs).map(Self::from),
            None => Ok(Self::Stdout),
        }
    }

    /// Writes the result. If its file cannot be written after all, the result goes to stdout so that it is
    /// not lost, and an error is returned all the same. A binary result is not sent to stdout if stdout is a
    /// terminal.
    pub fn deliver(self, result: impl AsRef<[u8]>) -> Result<()> {
        let result = result.as_ref();
        let mut file = match self {
            Self::Stdout => return print(result),
            Self::Stderr => {
                String::from_utf8_lossy(result).lines().for_each(stderr::say);
                return Ok(());
            }
            Self::File(file) => file,
        };
        let written = file.write_all(result);
        let Err(error) = file.commit(written) else { return Ok(()) };
        if str::from_utf8(result).is_err() && is_terminal(None) {
            return Err(error);
        }
        print(result)?;
        Err(Error::failure(format!("{}; the result went to stdout instead", error.cause), error.fix))
    }
}

/// Returns whether `path` leads to a terminal. With no path, the question is about stdout.
pub fn is_terminal(path: Option<&Path>) -> bool {
    match path {
        Some(path) if !is_dash(path) => {
            path.metadata().is_ok_and(|found| found.file_type().is_char_device())
                && PendingFile::open(path).is_ok_and(|device| device.is_terminal())
        }
        _ => io::stdout().is_terminal(),
    }
}

fn print(result: &[u8]) -> Result<()> {
    let mut stdout = io::stdout().lock();
    let written = stdout.write_all(result).and_then(|()| stdout.flush());
    ignore_closed_pipe(written).map_err(|error| {
        Error::failure(format!("cannot write to stdout: {error}"), "use --output").with_source(error)
    })
}
