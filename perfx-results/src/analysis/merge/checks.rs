//! Refuses to merge results that are of different kinds, of different code, or of the same run.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::path::Path;

use crate::analysis::comparison::environment_differences;
use crate::error::{Error, Result};
use crate::model::benchmark::Input;
use crate::model::function_view::FunctionView;
use crate::model::{Environment, Report, ReportKind, Warning};

/// Remembers enough of the results so far to tell whether another is like them.
#[derive(Default)]
pub struct MergeChecks {
    first: Option<FirstResult>,
    /// The id of every run so far, and of every earlier merge that was given.
    ids: HashSet<String>,
    definitions: HashMap<String, Definition>,
    /// The `code_digest` of each function, by its name and the version of Python.
    digests: HashMap<(String, String), String>,
}

struct FirstResult {
    kind: ReportKind,
    environment: Environment,
}

/// Where a function was defined and how it was measured, according to the first result that had its name.
struct Definition {
    file: String,
    line: u32,
    engine: String,
    input: Option<Input>,
    /// Whether its work was counted, under `--metric work`.
    is_counted: bool,
}

#[derive(PartialEq)]
struct Revision<'a> {
    commit: Option<&'a str>,
    is_dirty: bool,
}

impl<'a> Revision<'a> {
    fn of(environment: &'a Environment) -> Self {
        let conditions = environment.conditions.as_ref();
        Self {
            commit: conditions.and_then(|known| known.git_commit.as_deref()),
            is_dirty: conditions.is_some_and(|known| known.git_dirty == Some(true)),
        }
    }
}

impl fmt::Display for Revision<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.commit {
            None => write!(out, "no known commit"),
            Some(commit) if self.is_dirty => write!(out, "commit {commit} with uncommitted changes"),
            Some(commit) => write!(out, "commit {commit}"),
        }
    }
}

fn different_runs(cause: String) -> Error {
    Error::refusal(cause, "merge separate runs of the same command")
}

fn different_code(cause: String) -> Error {
    Error::refusal(cause, "merge runs of the same code; `perfx compare` sets two versions side by side")
}

/// Strips the folder of Python's libraries from a path. An installed module is the same one wherever each
/// host keeps its Python.
fn without_installation(file: &str) -> &Path {
    let is_library = |folder: &&Path| {
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        let is_standard =
            name.starts_with("python3.") && folder.parent().is_some_and(|lib| lib.ends_with("lib"));
        is_standard || name == "site-packages" || name == "dist-packages"
    };
    let file = Path::new(file);
    file.ancestors().find(is_library).and_then(|library| file.strip_prefix(library).ok()).unwrap_or(file)
}

impl MergeChecks {
    /// Refuses a result that is unlike the earlier ones, and warns of the differences that a merge tolerates.
    pub fn check(&mut self, report: &Report) -> Result<Vec<Warning>> {
        let environment = report.environment();
        let revision = Revision::of(environment);
        let mut warnings = Vec::new();
        if revision.is_dirty {
            warnings.push(Warning::UncommittedChanges);
        }
        if let Some(first) = &self.first {
            if report.kind() != first.kind || !first.kind.is_comparable() {
                return Err(different_runs(format!(
                    "only traces, or only benchmarks, can be merged, and these are a {} and a {}",
                    first.kind,
                    report.kind()
                )));
            }
            let first_revision = Revision::of(&first.environment);
            if revision != first_revision {
                return Err(different_code(format!(
                    "they measured different code, at {revision} and at {first_revision}"
                )));
            }
            warnings.extend(environment_differences(&first.environment, environment));
        } else {
            self.first = Some(FirstResult { kind: report.kind(), environment: environment.clone() });
        }
        for id in report.all_run_ids() {
            if !self.ids.insert(id.to_owned()) {
                return Err(different_runs(format!(
                    "the run {id} is given twice, so its calls would count twice"
                )));
            }
        }
        for function in report.functions() {
            self.check_definition(&function, revision.commit.is_some())?;
            self.check_digest(&function, &environment.python)?;
        }
        Ok(warnings)
    }

    /// Refuses a function whose engine, input, file or line differs from that in the earlier results. If
    /// `has_commit`, the file's path may differ, since one commit is the same code in whichever folder it is
    /// checked out.
    fn check_definition(&mut self, function: &FunctionView, has_commit: bool) -> Result<()> {
        let FunctionView { name, file, line, engine, .. } = *function;
        let input = function.input();
        let is_counted = function.metric("work").is_some();
        let Some(known) = self.definitions.get(name) else {
            let definition = Definition {
                file: file.to_owned(),
                line,
                engine: engine.to_owned(),
                input: input.cloned(),
                is_counted,
            };
            self.definitions.insert(name.to_owned(), definition);
            return Ok(());
        };
        if engine != known.engine {
            return Err(different_runs(format!(
                "{name} was measured with different engines, {} and {engine}",
                known.engine
            )));
        }
        if is_counted != known.is_counted {
            return Err(different_runs(format!("{name} was run with different values of --metric")));
        }
        if let (Some(input), Some(known_input)) = (input, &known.input)
            && !input.is_like(known_input)
        {
            return Err(different_runs(format!(
                "{name} was run with different --setup, --args or --fresh-args"
            )));
        }
        let what_is_timed = |input: &Input| (input.cold == Some(true), input.max_items);
        if input.map(what_is_timed) != known.input.as_ref().map(what_is_timed) {
            return Err(different_runs(format!(
                "{name} was timed with its cache cleared, or its iterator cut, in only one"
            )));
        }
        let is_same_file = has_commit || without_installation(file) == without_installation(&known.file);
        if !is_same_file || line != known.line {
            return Err(different_code(format!(
                "{name} is a different function in each, at {file}:{line} and at {}:{}",
                known.file, known.line
            )));
        }
        Ok(())
    }

    /// Refuses a function whose `code_digest` differs from that in the earlier results. Comparing commits is
    /// not enough: a trace has no commit, and a commit says nothing of uncommitted changes, or of which
    /// project in the repository was run.
    fn check_digest(&mut self, function: &FunctionView, python: &str) -> Result<()> {
        let Some(digest) = function.code_digest else { return Ok(()) };
        let key = (function.name.to_owned(), python.to_owned());
        if self.digests.entry(key).or_insert_with(|| digest.to_owned()) != digest {
            return Err(different_code(format!("the code of {} is not the same in both", function.name)));
        }
        Ok(())
    }
}
