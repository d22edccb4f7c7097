//! The options that say where a result goes, and in which format.

use std::path::PathBuf;

use clap::Args;
use perfx_results::error::Result;
use perfx_results::model::Trace;
use perfx_results::report::{Format, RunFormat, Scope};

use crate::output::Destination;

#[derive(Args)]
pub struct OutputOptions {
    /// The result's format [default: by the extension of --output, else console]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// Write the result to this file; - is stdout
    #[arg(long = "output", value_name = "FILE")]
    pub path: Option<PathBuf>,
}

impl OutputOptions {
    pub fn format(&self) -> Format {
        self.format.or(self.path.as_deref().map(Format::for_file)).unwrap_or(Format::Console)
    }

    /// Refuses now what would fail only after the work.
    pub fn destination(&self) -> Result<Destination> {
        if let (None, Some(path)) = (self.format, &self.path) {
            RunFormat::implied_by(path, &[RunFormat::Console, RunFormat::Json])?;
        }
        Destination::check(self.path.as_deref())
    }
}

#[derive(Args)]
pub struct TraceOutput {
    /// The result's format [default: by the extension of --output, else console]
    #[arg(long, value_enum)]
    format: Option<RunFormat>,
    /// Write the result to this file; - is stdout
    #[arg(long = "output", value_name = "FILE")]
    pub path: Option<PathBuf>,
}

impl TraceOutput {
    fn format(&self) -> RunFormat {
        self.format.or(self.path.as_deref().and_then(RunFormat::for_file)).unwrap_or(RunFormat::Console)
    }

    pub fn is_console(&self) -> bool {
        self.format() == RunFormat::Console
    }

    /// Refuses now what would fail only after the trace.
    pub fn check(&self) -> Result<()> {
        if let (None, Some(path)) = (self.format, &self.path) {
            RunFormat::implied_by(path, Scope::Trace.formats())?;
        }
        self.format().check(Scope::Trace, || crate::output::is_terminal(self.path.as_deref()))
    }

    /// How many of the latest calls and waits the result keeps.
    pub fn timeline_room(&self) -> usize {
        if self.format() == RunFormat::Chrome { 100_000 } else { 500 }
    }

    pub fn render(&self, trace: &Trace) -> Result<Vec<u8>> {
        let rendered = self.format().render_trace(trace)?;
        rendered.warnings.into_iter().for_each(crate::sys::stderr::warn);
        Ok(rendered.bytes)
    }
}
