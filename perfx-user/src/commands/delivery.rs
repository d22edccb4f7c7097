//! Renders and writes the result of a command that calls a function or reads saved results, and turns any
//! verdicts into the exit code.

use std::path::Path;
use std::process::ExitCode;

use perfx_results::error::Result;
use perfx_results::model::comparison::{Comparison, Verdict};
use perfx_results::model::unmeasured::Status;
use perfx_results::model::{ComparisonRun, Report, Warning};
use perfx_results::report::comparison::{sentence, subject};
use perfx_results::report::{Contents, ReportFormat};
use serde_json::Value;

use crate::cli::RunOutput;
use crate::output::{self, Destination, PendingFile, stderr};
use crate::store::ResultFile;

/// Where a result will go, and in which format. A command makes its `Delivery` before it starts its work, so
/// that a bad path or format is refused early.
pub struct Delivery {
    destination: Destination,
    format: ReportFormat,
}

impl Delivery {
    /// Prepares the delivery of a command that calls a function. `code` is the Python that makes the function's
    /// input. Any file that it names counts as an input, which the result must not replace.
    pub fn for_function(
        output: &RunOutput,
        default: ReportFormat,
        contents: Contents,
        code: &[&str],
    ) -> Result<Self> {
        let inputs: Vec<&Path> = code.iter().copied().flat_map(output::paths_in).collect();
        Self::for_files(output, default, contents, &inputs)
    }

    /// Prepares the delivery of a command that reads these `inputs`, which the result must not replace.
    pub fn for_files(
        output: &RunOutput,
        default: ReportFormat,
        contents: Contents,
        inputs: &[&Path],
    ) -> Result<Self> {
        let format = output.format_or(default, contents)?;
        format.check(contents, || output::is_terminal(output.path.as_deref()))?;
        let destination = match &output.path {
            Some(path) => PendingFile::create(path, inputs)?.into(),
            None => Destination::Stdout,
        };
        Ok(Self { destination, format })
    }

    pub fn deliver(self, report: &Report) -> Result<()> {
        self.write(report, None, false)
    }

    pub fn deliver_file(self, file: &ResultFile) -> Result<()> {
        self.write(&file.report, file.original_json.as_ref(), false)
    }

    /// Delivers a result that may have verdicts. The exit code is 3 if a benchmark has failed to run, and otherwise
    /// 1 if a verdict fails.
    pub fn deliver_verdicts(self, report: &Report, fails_on_inconclusive: bool) -> Result<ExitCode> {
        let is_shown = self.is_shown_to_the_user();
        self.write(report, None, fails_on_inconclusive)?;
        let failed: Vec<&Comparison> =
            report.comparisons().iter().filter(|row| row.fails(fails_on_inconclusive)).collect();
        let broken = report.unmeasured(Status::Failed);
        if !is_shown {
            for row in &broken {
                stderr::say(&format!("perfx: failed: {}: {}", row.function, row.reason));
            }
            for row in &failed {
                stderr::say(&format!("perfx: {}: {}", row.verdict.name(), sentence(row)));
            }
        }
        let has_doubts = fails_on_inconclusive && !report.unmeasured(Status::Changed).is_empty();
        Ok(ExitCode::from(if broken.is_empty() { u8::from(!failed.is_empty() || has_doubts) } else { 3 }))
    }

    /// Returns whether the report is printed as console text, where the user will see it. If not, its
    /// warnings and failed verdicts are repeated on stderr.
    fn is_shown_to_the_user(&self) -> bool {
        self.format == ReportFormat::Console && !matches!(self.destination, Destination::File(_))
    }

    fn write(
        self,
        report: &Report,
        original_json: Option<&Value>,
        fails_on_inconclusive: bool,
    ) -> Result<()> {
        if !self.is_shown_to_the_user() {
            for warning in report.warnings().iter() {
                stderr::warn(warning);
            }
        }
        let rendered = match original_json {
            Some(json) => self.format.render_stored(report, json)?,
            None => self.format.render(report, fails_on_inconclusive)?,
        };
        rendered.warnings.into_iter().for_each(stderr::warn);
        self.destination.deliver(rendered.bytes)
    }
}

/// Completes a comparison with a warning that names its inconclusive verdicts, if it has any.
pub fn comparison_report(mut comparison: ComparisonRun) -> Report {
    let inconclusive: Vec<&Comparison> =
        comparison.comparisons.iter().filter(|row| row.verdict == Verdict::Inconclusive).collect();
    if !inconclusive.is_empty() {
        comparison.run.warnings.push(&Warning::Inconclusive {
            figures: inconclusive.iter().map(|row| subject(row)).collect(),
            all_have_notes: inconclusive.iter().all(|row| row.note.is_some()),
        });
    }
    Report::Comparison(comparison)
}
