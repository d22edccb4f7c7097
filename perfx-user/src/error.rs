//! Errors that name their cause and their fix.

use std::fmt::Display;
use std::process::ExitCode;

use crate::stderr;
use crate::text;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug)]
pub struct Error {
    pub cause: String,
    pub fix: String,
    /// What the user's code said, such as a traceback.
    pub output: String,
    exit_code: u8,
    is_vague: bool,
}

pub const MORE_OPEN_FILES: &str = "raise the limit on open files with `ulimit -n`, or trace fewer processes";

impl Error {
    fn new(cause: String, fix: String, exit_code: u8) -> Self {
        // Almost any step can be the one that runs out, and its own advice would mislead.
        let is_out_of_files = cause.contains(&std::io::Error::from_raw_os_error(libc::EMFILE).to_string());
        let fix = if is_out_of_files { MORE_OPEN_FILES.to_owned() } else { fix };
        Self { cause, fix, output: String::new(), exit_code, is_vague: false }
    }

    /// The request cannot be met as given.
    pub fn refusal(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::new(cause.into(), fix.into(), 2)
    }

    /// Something failed while running.
    pub fn failure(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::new(cause.into(), fix.into(), 3)
    }

    /// A refusal that another process reports.
    pub fn told_already() -> Self {
        Self::refusal("", "")
    }

    pub fn with_output(self, output: String) -> Self {
        Self { output, ..self }
    }

    /// Says what the cause is about.
    pub fn within(self, context: &str) -> Self {
        Self { cause: format!("{context}: {}", self.cause), ..self }
    }

    /// Marks a cause that should give way to any other.
    pub fn vague(self) -> Self {
        Self { is_vague: true, ..self }
    }

    pub fn is_vague(&self) -> bool {
        self.is_vague
    }

    pub fn report(&self) -> ExitCode {
        if self.cause.is_empty() {
            return ExitCode::from(self.exit_code);
        }
        self.output.lines().for_each(text::say);
        let message = format!(
            "perfx: error: {}\n  fix: {}\n",
            text::printable(&self.cause),
            text::printable(&self.fix)
        );
        // With stderr closed, the exit code is all that is left to say.
        let _ = stderr::write(message.as_bytes());
        ExitCode::from(self.exit_code)
    }
}

pub trait Context<T> {
    /// Turns an error that no user input explains into a failure to do `what`.
    fn or_fail(self, what: &str) -> Result<T>;
}

impl<T, E: Display> Context<T> for std::result::Result<T, E> {
    fn or_fail(self, what: &str) -> Result<T> {
        self.map_err(|error| {
            Error::failure(
                format!("cannot {what}: {error}"),
                "run `perfx doctor` to see what this machine lacks",
            )
        })
    }
}
