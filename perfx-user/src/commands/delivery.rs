//! Writes out the result of any command but `trace`, and gives its exit code.

use std::path::Path;
use std::process::ExitCode;

use perfx_results::error::{Context, Result};
use perfx_results::model::run::{Run, Verdict};
use perfx_results::report::{RunFormat, Scope};
use perfx_results::text;
use serde_json::Value;

use crate::cli::measuring::{RunOutput, SubjectOptions};
use crate::output::{self, Destination, PendingFile};
use crate::sys::stderr;

pub struct Delivery {
    destination: Destination,
    format: RunFormat,
    is_to_a_file: bool,
}

impl Delivery {
    /// Refuses now what would fail only after the work. Only what `has_verdicts` can be JUnit XML.
    /// `expression` makes the function's arguments. A file that it or `--setup` names is an input.
    pub fn check(
        output: &RunOutput,
        default: RunFormat,
        has_verdicts: bool,
        subject: &SubjectOptions,
        expression: &str,
    ) -> Result<Self> {
        let code = subject.setup.iter().map(String::as_str).chain([expression]);
        let inputs: Vec<&Path> = code.flat_map(output::paths_in).collect();
        Self::check_for(output, default, if has_verdicts { Scope::Verdicts } else { Scope::Figures }, &inputs)
    }

    /// `inputs` are the files that the command reads, which the result must not replace.
    pub fn check_for(output: &RunOutput, default: RunFormat, scope: Scope, inputs: &[&Path]) -> Result<Self> {
        let format = output.format_or(default, scope)?;
        format.check(scope, || output::is_terminal(output.path.as_deref()))?;
        let destination = match &output.path {
            Some(path) => PendingFile::create(path, inputs)?.into(),
            None => Destination::Stdout,
        };
        Ok(Self { is_to_a_file: matches!(destination, Destination::File(_)), destination, format })
    }

    pub fn deliver(self, run: &Run) -> Result<()> {
        self.deliver_as(run, &serde_json::to_value(run).or_fail("write JSON")?, false)
    }

    /// `json` is the whole of the result, which can be more than `run`.
    pub fn deliver_as(self, run: &Run, json: &Value, fails_on_inconclusive: bool) -> Result<()> {
        if self.is_to_a_file || self.format != RunFormat::Console {
            run.warnings.iter().for_each(|warning| stderr::warn(warning));
        }
        let rendered = self.format.render(run, json, fails_on_inconclusive)?;
        rendered.warnings.into_iter().for_each(stderr::warn);
        self.destination.deliver(rendered.bytes)
    }

    /// The code is 1 if the gate has failed.
    pub fn deliver_verdicts(self, run: &Run, fails_on_inconclusive: bool) -> Result<ExitCode> {
        let is_shown = !self.is_to_a_file && self.format == RunFormat::Console;
        self.deliver_as(run, &serde_json::to_value(run).or_fail("write JSON")?, fails_on_inconclusive)?;
        let failed: Vec<_> =
            run.comparisons.iter().filter(|one| one.verdict.fails(fails_on_inconclusive)).collect();
        for one in failed.iter().filter(|_| !is_shown) {
            stderr::say(&format!(
                "perfx: {}: {}",
                one.verdict.name(),
                perfx_results::report::comparison::sentence(one)
            ));
        }
        Ok(ExitCode::from(u8::from(!failed.is_empty())))
    }
}

pub fn warn_of_inconclusive(run: &mut Run) {
    let open = run.comparisons.iter().filter(|one| one.verdict == Verdict::Inconclusive);
    let names: Vec<String> = open.clone().map(perfx_results::report::comparison::subject).collect();
    if names.is_empty() {
        return;
    }
    let all_have_notes = open.clone().all(|one| one.note.is_some());
    let fix =
        if all_have_notes { "The note on each verdict says why" } else { "Measure more calls or processes" };
    run.warnings.push(format!(
        "inconclusive: {}. The data can neither show a regression nor rule one out. {fix}",
        text::some_of(&names, 5)
    ));
}
