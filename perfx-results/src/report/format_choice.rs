//! Chooses a command's format from `--format` or from a file's name, and refuses one that does not fit.

use std::path::Path;

use clap::ValueEnum;
use clap::builder::PossibleValue;

use super::format_definition::Renderer;
use super::formats::ReportFormat;
use crate::error::{Error, Result};
use crate::model::Report;

/// Other programs would take a file with one of these extensions for something that perfx cannot write.
const FOREIGN_EXTENSIONS: [&str; 19] = [
    "bz2", "csv", "gz", "jpg", "jsonl", "ndjson", "parquet", "pdf", "png", "prof", "pstats", "svg", "toml",
    "tsv", "xlsx", "xz", "yaml", "yml", "zip",
];

/// What a result holds, as far as that decides which formats fit it. A command knows this before
/// it measures anything.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Contents {
    Trace,
    Verdicts,
    /// The result is not a trace, and has no verdicts.
    Figures,
}

impl Contents {
    pub fn of(report: &Report) -> Self {
        match report {
            Report::Trace(_) => Self::Trace,
            _ if report.comparisons().is_empty() => Self::Figures,
            _ => Self::Verdicts,
        }
    }

    fn fitting_formats(self) -> Vec<ReportFormat> {
        ReportFormat::ALL.iter().copied().filter(|format| format.fits(self)).collect()
    }
}

impl ValueEnum for ReportFormat {
    fn value_variants<'a>() -> &'a [Self] {
        Self::ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        let definition = self.definition();
        Some(PossibleValue::new(definition.name).aliases(definition.aliases).help(definition.help))
    }
}

impl ReportFormat {
    /// The contents that a result must have for this format. It is `None` if any result fits.
    fn requirement(self) -> Option<Contents> {
        match self.definition().renderer {
            Renderer::View(_) | Renderer::Data(_) => None,
            Renderer::Comparison(_) => Some(Contents::Verdicts),
            Renderer::Trace(_) => Some(Contents::Trace),
        }
    }

    fn fits(self, contents: Contents) -> bool {
        self.requirement().is_none_or(|required| required == contents)
    }

    /// Gives the format whose extension a file has.
    pub fn for_file(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy().to_ascii_lowercase();
        let has_extension =
            |extension: &&str| name.strip_suffix(extension).is_some_and(|stem| !stem.is_empty());
        Self::ALL.iter().copied().find(|format| format.definition().extensions.iter().any(has_extension))
    }

    /// Gives the format for `--output` when there is no `--format`, or `None` if the file's name implies
    /// none. It refuses a name whose extension implies a format that cannot be written for these `contents`.
    pub fn for_output(path: &Path, contents: Contents) -> Result<Option<Self>> {
        Self::for_output_among(path, &contents.fitting_formats())
    }

    /// Does the same as [`Self::for_output`], for a command that writes only the formats in `choices`.
    pub(super) fn for_output_among(path: &Path, choices: &[Self]) -> Result<Option<Self>> {
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
        match Self::for_file(path) {
            Some(format) if choices.contains(&format) => Ok(Some(format)),
            Some(format) if format.requirement().is_some() => Err(format.does_not_fit()),
            None if !FOREIGN_EXTENSIONS.contains(&extension.as_str()) => Ok(None),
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
        self.definition().extensions.first().copied()
    }

    /// Refuses this format if it does not fit the contents, or if it is binary and `is_terminal`
    /// says that the report would go to a terminal.
    pub fn check(self, contents: Contents, is_terminal: impl FnOnce() -> bool) -> Result<()> {
        if !self.fits(contents) {
            return Err(self.does_not_fit());
        }
        if self.definition().is_binary && is_terminal() {
            return Err(Error::refusal(
                format!("{} is binary, and would garble the terminal", self.definition().noun),
                format!("add --output FILE{}, or send it to a pipe", self.extension().unwrap_or_default()),
            ));
        }
        Ok(())
    }

    /// Gives the refusal for a result that lacks what this format requires. It names all the formats
    /// that require the same.
    pub(super) fn does_not_fit(self) -> Error {
        let alike = Self::ALL.iter().filter(|other| other.requirement() == self.requirement());
        let nouns: Vec<&str> = alike.map(|format| format.definition().noun).collect();
        let formats = match nouns.split_last() {
            Some((last, others @ [_, ..])) => format!("{} or {last}", others.join(", ")),
            _ => nouns.concat(),
        };
        let (required, commands) = if self.requirement() == Some(Contents::Verdicts) {
            ("a comparison", "`perfx compare`, --vs or --against")
        } else {
            ("a single trace", "`perfx trace`, `perfx report` on a saved trace")
        };
        Error::refusal(
            format!("only {required} can be written as {formats}"),
            format!("use {commands}, or another --format"),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cause<T>(outcome: Result<T>) -> String {
        outcome.err().expect("it must be refused").cause
    }

    #[test]
    fn an_extension_chooses_the_format() {
        let names = ["a.MD", "a.htm", "a.pb.gz", "a.trace.json", "a.gz", ".json", "json"];
        let expected = [ReportFormat::Markdown, ReportFormat::Html, ReportFormat::Pprof, ReportFormat::Json];
        let found = names.map(|name| ReportFormat::for_file(Path::new(name)));
        assert_eq!(found[..4], expected.map(Some));
        assert_eq!(found[4..], [None; 3]);
    }

    #[test]
    fn no_two_formats_share_a_name_or_an_extension() {
        let mut taken = std::collections::HashSet::new();
        for definition in ReportFormat::ALL.iter().map(|format| format.definition()) {
            for word in [&[definition.name], definition.aliases, definition.extensions].concat() {
                assert!(taken.insert(word), "{word}");
            }
        }
    }

    #[test]
    fn the_refusals_follow_from_the_table() {
        assert_eq!(
            cause(ReportFormat::Chrome.check(Contents::Figures, || false)),
            "only a single trace can be written as trace events, a pprof profile or folded stacks"
        );
        assert_eq!(
            cause(ReportFormat::for_output(Path::new("a.xml"), Contents::Trace)),
            "only a comparison can be written as JUnit XML"
        );
        assert_eq!(
            cause(ReportFormat::Pprof.check(Contents::Trace, || true)),
            "a pprof profile is binary, and would garble the terminal"
        );
        let foreign = ReportFormat::for_output(Path::new("a.csv"), Contents::Trace).unwrap_err();
        assert_eq!(
            foreign.fix,
            "use one of the extensions .txt, .json, .md, .html, .pprof, .folded, or give --format"
        );
    }
}
