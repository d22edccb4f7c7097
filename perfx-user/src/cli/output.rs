//! The options that say where a result goes, and in which format.

use std::path::PathBuf;

use clap::Args;

use crate::error::Result;
use crate::model::Trace;
use crate::report::{Format, RunFormat, Scope};

#[derive(Args)]
pub struct OutputOptions {
    /// The result's format [default: by the extension of --output, else console]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// Write the result to this file, not to stdout
    #[arg(long = "output", value_name = "FILE")]
    pub path: Option<PathBuf>,
}

impl OutputOptions {
    pub fn format(&self) -> Format {
        self.format.or(self.path.as_deref().map(Format::for_file)).unwrap_or(Format::Console)
    }
}

#[derive(Args)]
pub struct TraceOutput {
    /// The result's format [default: by the extension of --output, else console]
    #[arg(long, value_enum)]
    format: Option<RunFormat>,
    /// Write the result to this file, not to stdout
    #[arg(long = "output", value_name = "FILE")]
    pub path: Option<PathBuf>,
}

impl TraceOutput {
    fn format(&self) -> RunFormat {
        // No trace is JUnit XML, so `.xml` says no more than an unknown extension.
        let by_name =
            self.path.as_deref().and_then(RunFormat::for_file).filter(|&format| format != RunFormat::Junit);
        self.format.or(by_name).unwrap_or(RunFormat::Console)
    }

    pub fn is_console(&self) -> bool {
        self.format() == RunFormat::Console
    }

    /// Refuses now what would fail only after the trace.
    pub fn check(&self) -> Result<()> {
        self.format().check(Scope::Trace, self.path.as_deref())
    }

    /// How many of the latest calls and waits the result keeps.
    pub fn timeline_room(&self) -> usize {
        if self.format() == RunFormat::Chrome { 100_000 } else { 500 }
    }

    pub fn render(&self, trace: &Trace) -> Result<Vec<u8>> {
        self.format().render_trace(trace)
    }
}
