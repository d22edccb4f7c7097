//! Errors that name their cause and their fix.

use std::sync::Arc;
use std::{fmt, io, iter};

pub type Result<T> = std::result::Result<T, Error>;

/// The error of a library or of the system that lies behind one of perfx's own.
pub type Source = dyn std::error::Error + Send + Sync;

pub const MORE_OPEN_FILES: &str = "raise the limit on open files with `ulimit -n`, or trace fewer processes";

/// What sort of thing has gone wrong. Code that handles an error decides by this, never by the text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The request cannot be met as given.
    Refusal,
    /// The request names something that a process has not loaded. Among several processes, one usually lacks
    /// the module, so any other error about the same request is shown in preference to this one.
    NotLoaded,
    /// The process runs an interpreter that perfx cannot trace, and waiting will not change that.
    UnsupportedInterpreter,
    /// The kernel does not let perfx use eBPF or perf events.
    MissingPrivilege,
    /// The request cannot be met, and another process has already said why.
    AlreadyReported,
    /// Something failed while running.
    Failure,
}

#[derive(Clone, Debug)]
pub struct Error {
    pub kind: ErrorKind,
    pub cause: String,
    pub fix: String,
    /// The fix to give in place of `fix` once the process that `fix` names has exited.
    pub fix_after_exit: Option<Box<str>>,
    /// What the user's code printed, such as a traceback.
    pub output: String,
    source: Option<Arc<Source>>,
}

impl Error {
    fn new(kind: ErrorKind, cause: String, fix: String) -> Self {
        Self { kind, cause, fix, fix_after_exit: None, output: String::new(), source: None }
    }

    pub fn refusal(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::new(ErrorKind::Refusal, cause.into(), fix.into())
    }

    pub fn failure(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::new(ErrorKind::Failure, cause.into(), fix.into())
    }

    pub fn already_reported() -> Self {
        Self::new(ErrorKind::AlreadyReported, String::new(), String::new())
    }

    pub fn with_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    pub fn with_fix_after_exit(self, fix: impl Into<String>) -> Self {
        Self { fix_after_exit: Some(fix.into().into()), ..self }
    }

    pub fn with_output(self, output: String) -> Self {
        Self { output, ..self }
    }

    /// Records the lower-level error behind this one, without changing `cause`.
    ///
    /// If `source` says that perfx has run out of file descriptors, `fix` is replaced by advice on that.
    /// Almost any operation can fail in that way, and its usual fix would then mislead.
    pub fn with_source(self, source: impl Into<Box<Source>>) -> Self {
        let source: Arc<Source> = source.into().into();
        let fix = if is_out_of_descriptors(&*source) { MORE_OPEN_FILES.to_owned() } else { self.fix };
        Self { fix, source: Some(source), ..self }
    }

    /// Puts what the error is about in front of its cause.
    pub fn within(self, context: &str) -> Self {
        Self { cause: format!("{context}: {}", self.cause), ..self }
    }

    pub fn exit_code(&self) -> u8 {
        match self.kind {
            ErrorKind::Refusal
            | ErrorKind::NotLoaded
            | ErrorKind::UnsupportedInterpreter
            | ErrorKind::MissingPrivilege
            | ErrorKind::AlreadyReported => 2,
            ErrorKind::Failure => 3,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.cause)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.source.as_deref()?)
    }
}

fn is_out_of_descriptors(error: &(dyn std::error::Error + 'static)) -> bool {
    iter::successors(Some(error), |error| error.source()).any(|error| {
        let of_io = error.downcast_ref::<io::Error>().and_then(rustix::io::Errno::from_io_error);
        of_io.or(error.downcast_ref().copied()) == Some(rustix::io::Errno::MFILE)
    })
}

pub trait Context<T> {
    /// Turns an error that no user input explains into a failure to do `what`.
    fn or_fail(self, what: &str) -> Result<T>;
}

impl<T, E: Into<Box<Source>>> Context<T> for std::result::Result<T, E> {
    fn or_fail(self, what: &str) -> Result<T> {
        self.map_err(|error| {
            let source = error.into();
            let fix = "run `perfx doctor` to see what this machine lacks";
            Error::failure(format!("cannot {what}: {source}"), fix).with_source(source)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, thiserror::Error)]
    #[error("the map cannot be made")]
    struct Outer(#[source] io::Error);

    #[test]
    fn running_out_of_descriptors_replaces_the_fix_wherever_it_is_in_the_chain() {
        let fix = |source: Box<Source>| Err::<(), _>(source).or_fail("start").unwrap_err().fix;
        let out = rustix::io::Errno::MFILE;
        assert_eq!(fix(out.into()), MORE_OPEN_FILES);
        assert_eq!(fix(Outer(out.into()).into()), MORE_OPEN_FILES);
        assert_eq!(fix(Error::failure("inner", "wait").with_source(out).into()), MORE_OPEN_FILES);
        assert_ne!(fix(Outer(rustix::io::Errno::NOENT.into()).into()), MORE_OPEN_FILES);
    }

    #[test]
    fn a_name_that_reads_like_a_system_error_keeps_its_own_fix() {
        let name = io::Error::from(rustix::io::Errno::MFILE).to_string();
        assert_eq!(Error::refusal(format!("no module is named {name}"), "import it").fix, "import it");
    }
}
