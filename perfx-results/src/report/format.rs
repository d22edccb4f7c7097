//! The formats of a result: which fit it, and which renderer writes each.

use std::path::Path;

use serde::Serialize;
use serde_json::Value;

use super::document::Document;
use super::stacks::Forest;
use super::{chrome, console, folded, html, json, junit, markdown, pprof};
use crate::error::{Error, Result};
use crate::model::run::Run;
use crate::model::{Envelope, Measurements, Report, ReportKind, Trace};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum RunFormat {
    /// Text, 80 columns wide
    Console,
    /// The whole result, which perfx can read again
    Json,
    /// For a pull request or a job's summary
    Markdown,
    /// One page with charts, which works offline
    Html,
    /// JUnit XML, for a comparison
    Junit,
    /// Trace events for Perfetto, for a trace
    #[value(aliases = ["perfetto", "trace-event"])]
    Chrome,
    /// A profile for pprof, for a trace
    Pprof,
    /// Folded stacks for flame graph tools, for a trace
    Folded,
}

/// A report, and the warnings that its format has no place for.
pub struct Rendered {
    pub bytes: Vec<u8>,
    pub warnings: Vec<&'static str>,
}

/// What a result holds, as far as that decides its formats.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Trace,
    Verdicts,
    Figures,
}

impl Scope {
    pub fn formats(self) -> &'static [RunFormat] {
        use RunFormat::{Chrome, Console, Folded, Html, Json, Junit, Markdown, Pprof};
        match self {
            Self::Trace => &[Console, Json, Markdown, Html, Chrome, Pprof, Folded],
            Self::Verdicts => &[Console, Json, Markdown, Html, Junit],
            Self::Figures => &[Console, Json, Markdown, Html],
        }
    }

    pub fn of(report: &Report) -> Self {
        match report {
            Report::Trace(_) => Self::Trace,
            _ if report.comparisons().is_empty() => Self::Figures,
            _ => Self::Verdicts,
        }
    }
}

#[derive(Clone, Copy)]
enum Subject<'a> {
    Trace(&'a Trace),
    Run { report: &'a Report, run: &'a Run, fails_on_inconclusive: bool },
}

impl Subject<'_> {
    fn document(self) -> Document {
        match self {
            Self::Trace(trace) => Document::of_trace(trace),
            Self::Run { report, run, .. } => Document::of_run(report, run),
        }
    }
}

impl RunFormat {
    pub fn for_file(path: &Path) -> Option<Self> {
        let extension = |path: &Path| Some(path.extension()?.to_str()?.to_ascii_lowercase());
        match extension(path)?.as_str() {
            "txt" => Some(Self::Console),
            "json" => Some(Self::Json),
            "md" | "markdown" => Some(Self::Markdown),
            "html" | "htm" => Some(Self::Html),
            "xml" => Some(Self::Junit),
            "pprof" => Some(Self::Pprof),
            "gz" if extension(&path.with_extension(""))? == "pb" => Some(Self::Pprof),
            "folded" => Some(Self::Folded),
            _ => None,
        }
    }

    /// The format for a file when no `--format` is given. `choices` are those that the command has.
    pub fn implied_by(path: &Path, choices: &[Self]) -> Result<Option<Self>> {
        /// Other programs would take a file with one of these extensions for what perfx cannot write.
        const FOREIGN: [&str; 19] = [
            "bz2", "csv", "gz", "jpg", "jsonl", "ndjson", "parquet", "pdf", "png", "prof", "pstats", "svg",
            "toml", "tsv", "xlsx", "xz", "yaml", "yml", "zip",
        ];
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
        match Self::for_file(path) {
            Some(format) if choices.contains(&format) => Ok(Some(format)),
            Some(format @ (Self::Junit | Self::Pprof | Self::Folded)) => Err(format.misfit()),
            None if !FOREIGN.contains(&extension.as_str()) => Ok(None),
            _ => {
                let extensions: Vec<&str> = choices.iter().filter_map(|format| format.extension()).collect();
                Err(Error::refusal(
                    format!(
                        "{} would not hold what its name says: this command writes no .{extension} file",
                        path.display()
                    ),
                    format!("use one of the extensions {}, or give --format", extensions.join(", ")),
                ))
            }
        }
    }

    fn extension(self) -> Option<&'static str> {
        match self {
            Self::Console => Some(".txt"),
            Self::Json => Some(".json"),
            Self::Markdown => Some(".md"),
            Self::Html => Some(".html"),
            Self::Junit => Some(".xml"),
            Self::Chrome => None,
            Self::Pprof => Some(".pprof"),
            Self::Folded => Some(".folded"),
        }
    }

    /// Whether such a result can be written in this format. `is_terminal` says whether it would go to one.
    pub fn check(self, scope: Scope, is_terminal: impl FnOnce() -> bool) -> Result<()> {
        match self {
            _ if !scope.formats().contains(&self) => Err(self.misfit()),
            Self::Pprof if is_terminal() => Err(Error::refusal(
                "a pprof profile is binary, and would garble the terminal",
                "add --output FILE.pprof, or send it to a pipe",
            )),
            _ => Ok(()),
        }
    }

    fn misfit(self) -> Error {
        if self == Self::Junit {
            return Error::refusal(
                "only a comparison can be written as JUnit XML",
                "use `perfx compare`, --vs or --against, or another --format",
            );
        }
        Error::refusal(
            "only a single trace can be written as trace events, a pprof profile or folded stacks",
            "use `perfx trace`, `perfx report` on a saved trace, or another --format",
        )
    }

    // TEMPORARY
    pub fn render_trace(self, trace: &Trace) -> Result<Rendered> {
        self.write(Subject::Trace(trace), &Envelope::new(ReportKind::Trace, trace))
    }

    pub fn render(self, report: &Report, fails_on_inconclusive: bool) -> Result<Rendered> {
        let subject = match report.measurements() {
            Measurements::Traced(trace) => Subject::Trace(trace),
            Measurements::Timed(run) => Subject::Run { report, run, fails_on_inconclusive },
        };
        self.write(subject, report)
    }

    /// Renders a result that was read from a file. As JSON it is a copy of `original_json`, with the same keys.
    pub fn render_stored(self, report: &Report, original_json: &Value) -> Result<Rendered> {
        if self == Self::Json {
            return Ok(Rendered { bytes: json::render(original_json)?.into(), warnings: Vec::new() });
        }
        self.render(report, false)
    }

    fn write(self, subject: Subject, whole: &impl Serialize) -> Result<Rendered> {
        let bytes = match (self, subject) {
            (Self::Console, Subject::Trace(trace)) => console::render(trace).into(),
            (Self::Console, Subject::Run { report, .. }) => console::render(report).into(),
            (Self::Json, _) => json::render(whole)?.into(),
            (Self::Markdown, _) => markdown::render(&subject.document()).into(),
            (Self::Html, _) => html::render(&subject.document())?.into(),
            (Self::Junit, Subject::Run { report, fails_on_inconclusive, .. }) => {
                junit::render(report, fails_on_inconclusive).into()
            }
            (Self::Chrome, Subject::Trace(trace)) => chrome::render(trace)?.into(),
            (Self::Pprof, Subject::Trace(trace)) => pprof::render(trace)?,
            (Self::Folded, Subject::Trace(trace)) => folded::render(trace)?.into(),
            (Self::Junit | Self::Chrome | Self::Pprof | Self::Folded, _) => return Err(self.misfit()),
        };
        let warnings = match (self, subject) {
            (Self::Pprof | Self::Folded, Subject::Trace(trace)) => Forest::required(trace)?.caveats(),
            _ => Vec::new(),
        };
        Ok(Rendered { bytes, warnings })
    }
}
