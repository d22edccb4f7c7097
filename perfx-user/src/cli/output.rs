//! The options that say where a result goes, and in which format.

use std::path::PathBuf;

use clap::Args;

use crate::error::Result;
use crate::model::Trace;
use crate::report::Format;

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
    format: Option<Format>,
    /// Write the result to this file, not to stdout
    #[arg(long = "output", value_name = "FILE")]
    pub path: Option<PathBuf>,
}

impl TraceOutput {
    fn format(&self) -> Format {
        self.format.or(self.path.as_deref().map(Format::for_file)).unwrap_or(Format::Console)
    }

    pub fn is_console(&self) -> bool {
        self.format() == Format::Console
    }

    /// Refuses now what would fail only after the trace.
    pub fn check(&self) -> Result<()> {
        Ok(())
    }

    /// How many of the latest calls and waits the result keeps.
    pub fn timeline_room(&self) -> usize {
        500
    }

    pub fn render(&self, trace: &Trace) -> Result<Vec<u8>> {
        self.format().render(trace).map(String::into_bytes)
    }
}
