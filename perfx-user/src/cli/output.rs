//! The options that say where a result goes, and in which format.

use std::path::{Path, PathBuf};

use clap::Args;
use perfx_results::error::Result;
use perfx_results::model::Report;
use perfx_results::report::{Contents, InspectionFormat, ReportFormat};

use crate::output::Destination;

// These are the output options of `list`, `top`, `dump`, `doctor` and `devices`. This is not a doc comment,
// because clap would show a doc comment in the help of those commands.
#[derive(Args)]
pub struct OutputOptions {
    /// The result's format [default: by the extension of --output, else console]
    #[arg(long, value_enum)]
    format: Option<InspectionFormat>,
    /// Write the result to this file; - is stdout
    #[arg(long = "output", value_name = "FILE")]
    pub path: Option<PathBuf>,
}

impl OutputOptions {
    pub fn format(&self) -> InspectionFormat {
        self.format
            .or(self.path.as_deref().map(InspectionFormat::for_file))
            .unwrap_or(InspectionFormat::Console)
    }

    /// Opens the destination before the work, so that a bad file name is refused early.
    pub fn destination(&self) -> Result<Destination> {
        self.destination_apart_from(&[])
    }

    /// Opens the destination, and refuses one that would replace any of the `inputs`.
    pub fn destination_apart_from(&self, inputs: &[&Path]) -> Result<Destination> {
        if let (None, Some(path)) = (self.format, &self.path) {
            InspectionFormat::check_output(path)?;
        }
        Destination::check(self.path.as_deref(), inputs)
    }
}

// These are the output options of `perfx trace`.
#[derive(Args)]
pub struct TraceOutput {
    /// The result's format [default: by the extension of --output, else console]
    #[arg(long, value_enum)]
    format: Option<ReportFormat>,
    /// Write the result to this file; - is stdout
    #[arg(long = "output", value_name = "FILE")]
    pub path: Option<PathBuf>,
}

impl TraceOutput {
    fn format(&self) -> ReportFormat {
        self.format.or(self.path.as_deref().and_then(ReportFormat::for_file)).unwrap_or(ReportFormat::Console)
    }

    pub fn is_console(&self) -> bool {
        self.format() == ReportFormat::Console
    }

    /// Refuses a format that does not fit a trace or its destination, before the trace begins.
    pub fn check(&self) -> Result<()> {
        if let (None, Some(path)) = (self.format, &self.path) {
            ReportFormat::for_output(path, Contents::Trace)?;
        }
        self.format().check(Contents::Trace, || crate::output::is_terminal(self.path.as_deref()))
    }

    /// Returns how many of the latest calls and waits the result's timeline keeps. The `chrome` format (trace
    /// events) exists to show the timeline, so it keeps more.
    pub fn timeline_capacity(&self) -> usize {
        if self.format() == ReportFormat::Chrome { 100_000 } else { 500 }
    }

    /// Renders the result, and prints the warnings that its format has no place for.
    pub fn render(&self, report: &Report) -> Result<Vec<u8>> {
        let rendered = self.format().render(report, false)?;
        rendered.warnings.into_iter().for_each(crate::output::stderr::warn);
        Ok(rendered.bytes)
    }
}
