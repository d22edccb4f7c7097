//! Combines results of one kind and of the same code, from several workers or hosts.

mod figures;

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use indexmap::IndexSet;
use serde_json::{Value, json};

use super::comparison;
use crate::error::{Error, Result};
use crate::model::Environment;
use crate::model::run::{Input, Measurement, Run};

/// Takes results one at a time, so that a thousand hosts' files need not be in memory together.
#[derive(Default)]
pub struct Merger {
    first: Option<Origin>,
    functions: HashMap<String, Definition>,
    /// The `code_digest` of each function, by its name and the version of Python.
    digests: HashMap<(String, String), String>,
    /// The id of every run so far, and of every earlier merge that was given.
    ids: BTreeSet<String>,
    /// The ids of the runs alone.
    runs: BTreeSet<String>,
    warnings: IndexSet<String>,
    /// The sum so far, followed by the results that are not in it yet.
    results: Vec<Value>,
    sum_size: usize,
    waiting_size: usize,
}

/// What all the results must have in common.
struct Origin {
    kind: String,
    environment: Environment,
    revision: Revision,
}

#[derive(PartialEq)]
struct Revision {
    commit: Option<String>,
    is_dirty: bool,
}

impl Revision {
    fn of(json: &Value) -> Self {
        let environment = &json["environment"];
        Self {
            commit: environment["git_commit"].as_str().map(str::to_owned),
            is_dirty: environment["git_dirty"] == true,
        }
    }

    fn describe(&self) -> String {
        match &self.commit {
            None => "no known commit".to_owned(),
            Some(commit) if self.is_dirty => format!("commit {commit} with uncommitted changes"),
            Some(commit) => format!("commit {commit}"),
        }
    }
}

/// What a function's name stood for in the first result that had it.
struct Definition {
    file: String,
    line: u32,
    engine: String,
    input: Option<Input>,
}

fn unlike(cause: String) -> Error {
    Error::refusal(cause, "merge separate runs of the same command")
}

fn other_code(cause: String) -> Error {
    Error::refusal(cause, "merge runs of the same code; `perfx compare` sets two versions side by side")
}

/// An installed module is the same one wherever each host keeps its Python.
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

/// The number of values in a result, to which the work of merging it is in proportion.
fn size(json: &Value) -> usize {
    1 + match json {
        Value::Array(items) => items.iter().map(size).sum(),
        Value::Object(fields) => fields.values().map(size).sum(),
        _ => 0,
    }
}

impl Merger {
    /// Takes a result as it was read, and as its JSON. It is refused if it is unlike the earlier ones.
    pub fn add(&mut self, mut run: Run, json: Value) -> Result<()> {
        let revision = Revision::of(&json);
        let has_commit = revision.commit.is_some();
        let python = run.environment.python.clone();
        if revision.is_dirty {
            self.warnings.insert(
                "the runs had uncommitted changes, so only the functions' own files are known to have been the same"
                    .to_owned(),
            );
        }
        if let Some(first) = &self.first {
            if run.kind != first.kind || !["trace", "benchmark"].contains(&run.kind.as_str()) {
                return Err(unlike(format!(
                    "only traces, or only benchmarks, can be merged, and these are a {} and a {}",
                    first.kind, run.kind
                )));
            }
            if revision != first.revision {
                let [one, other] = [&revision, &first.revision].map(Revision::describe);
                return Err(other_code(format!("they measured different code, at {one} and at {other}")));
            }
            self.warnings.extend(comparison::differences(&first.environment, &run.environment));
        } else {
            let environment = std::mem::take(&mut run.environment);
            self.first = Some(Origin { kind: run.kind.clone(), environment, revision });
        }
        if let Some(id) = run.ids().find(|&id| !self.ids.insert(id.clone())) {
            return Err(unlike(format!("the run {id} is given twice, so its calls would count twice")));
        }
        for function in run.functions {
            let same_code = self.check_digest(&function, &python);
            self.check_function(function, has_commit).and(same_code)?;
        }
        if run.merged_from.is_empty() {
            self.runs.insert(run.run_id);
        }
        self.runs.extend(run.merged_from);
        self.warnings.extend(run.warnings);

        self.waiting_size += size(&json);
        self.results.push(json);
        // Adding up copies the sum, so it waits for as much new input. The whole merge then takes linear time.
        if self.waiting_size >= self.sum_size {
            self.add_up()?;
        }
        Ok(())
    }

    /// One commit is the same code in whichever folder it is checked out, so `has_commit` lets files differ.
    fn check_function(&mut self, function: Measurement, has_commit: bool) -> Result<()> {
        let Measurement { name, file, line, engine, benchmark, .. } = function;
        let new = Definition { file, line, engine, input: benchmark.map(|benchmark| benchmark.input) };
        let Some(known) = self.functions.get(&name) else {
            self.functions.insert(name, new);
            return Ok(());
        };
        if new.engine != known.engine {
            return Err(unlike(format!(
                "{name} was measured with different engines, {} and {}",
                known.engine, new.engine
            )));
        }
        if new.input.as_ref().zip(known.input.as_ref()).is_some_and(|(new, known)| !new.is_like(known)) {
            return Err(unlike(format!("{name} was run with different --setup, --args or --fresh-args")));
        }
        let is_same_file = has_commit || without_installation(&new.file) == without_installation(&known.file);
        if !is_same_file || new.line != known.line {
            return Err(other_code(format!(
                "{name} is a different function in each, at {}:{} and at {}:{}",
                new.file, new.line, known.file, known.line
            )));
        }
        Ok(())
    }

    /// A trace has no commit, and a commit says nothing of uncommitted changes or of which project in it was run.
    fn check_digest(&mut self, function: &Measurement, python: &str) -> Result<()> {
        let Some(digest) = &function.code_digest else { return Ok(()) };
        let known =
            self.digests.entry((function.name.clone(), python.to_owned())).or_insert_with(|| digest.clone());
        if known == digest {
            Ok(())
        } else {
            Err(other_code(format!("the code of {} is not the same in both", function.name)))
        }
    }

    fn add_up(&mut self) -> Result<()> {
        if self.results.len() > 1 {
            self.results = vec![figures::combine(&self.results.iter().collect::<Vec<_>>())?];
        }
        self.sum_size = self.results.iter().map(size).sum();
        self.waiting_size = 0;
        Ok(())
    }

    /// Returns the merged result. Two or more results must have been added.
    pub fn finish(mut self) -> Result<Value> {
        self.add_up()?;
        let mut merged = self.results.pop().unwrap_or_default();
        merged["run_id"] = uuid::Uuid::new_v4().to_string().into();
        merged["merged_from"] = json!(self.runs);
        merged["warnings"] = self.warnings.into_iter().collect();
        Ok(merged)
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;

    fn add(merger: &mut Merger, id: usize, change: impl FnOnce(&mut Value)) -> Result<()> {
        let mut json: Value = include_str!("../../../../tests/samples/trace-v1.json").parse().unwrap();
        json["run_id"] = id.to_string().into();
        change(&mut json["functions"][0]);
        merger.add(Run::deserialize(&json).unwrap(), json)
    }

    #[test]
    fn the_values_that_a_merge_copies_grow_linearly() {
        let mut merger = Merger::default();
        let mut copied = 0;
        add(&mut merger, 0, |_| ()).unwrap();
        let one = merger.sum_size;
        for id in 1..300 {
            add(&mut merger, id, |_| ()).unwrap();
            if merger.waiting_size == 0 {
                copied += merger.sum_size;
            }
        }
        assert!(copied < 2 * 300 * one, "{copied} values, for results of {one}");
        let merged = merger.finish().unwrap();
        assert_eq!(merged["functions"][0]["calls"], 300);
        assert_eq!(merged["merged_from"].as_array().unwrap().len(), 300);
    }

    #[test]
    fn a_function_is_the_same_in_another_installation_but_not_in_another_project() {
        let can_merge = |places: [(&str, u32); 2]| {
            let mut merger = Merger::default();
            places.into_iter().enumerate().all(|(id, (file, line))| {
                let place = |function: &mut Value| {
                    function["file"] = file.into();
                    function["line"] = line.into();
                };
                add(&mut merger, id, place).is_ok()
            })
        };
        assert!(can_merge([("/a/lib/python3.11/site-packages/m.py", 1), ("/b/dist-packages/m.py", 1)]));
        assert!(can_merge([("/usr/lib/python3.11/m.py", 1), ("/opt/lib/python3.12/m.py", 1)]));
        assert!(!can_merge([("/a/m.py", 1), ("/b/m.py", 1)]));
        assert!(!can_merge([("/a/m.py", 1), ("/a/m.py", 2)]));
    }
}
