//! Sorts the targets of `perfx benchmark` into functions and paths of suites.

use std::path::{Path, PathBuf};

use perfx_results::error::{Error, Result};

use crate::benchmark::python_env::PythonEnv;
use crate::benchmark::worker::Worker;
use crate::cli::{BenchmarkOptions, function_name};

#[derive(Default)]
pub struct Targets {
    pub functions: Vec<String>,
    /// Files, folders, and pytest's names of tests in a file.
    pub paths: Vec<PathBuf>,
    /// Names such as `tests/test_cart.py::test_total`. Each is a path if it names a benchmark, and is
    /// otherwise a selector of a function.
    tests: Vec<String>,
}

/// Returns whether a target may name a benchmark that only its suite can call: a test, a method, or one with
/// parameters.
fn may_be_in_a_suite(target: &str) -> bool {
    let Some((_, node)) = target.split_once(".py::") else { return false };
    node.to_lowercase().starts_with("test") || node.contains("::") || node.contains('[')
}

fn is_python_file(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "py")
}

impl Targets {
    pub fn new(options: &BenchmarkOptions) -> Result<Self> {
        let mut targets = Self::default();
        for (index, target) in options.targets.iter().enumerate() {
            let path = Path::new(target);

            if options.targets[..index].contains(target) {
                continue;
            }
            if path.is_dir() || path.is_file() && is_python_file(path) {
                targets.paths.push(path.to_owned());
            } else if may_be_in_a_suite(target) && options.vs.is_empty() && options.timing.code().is_empty() {
                targets.tests.push(target.clone());
            } else {
                targets.add_function(target)?;
            }
        }
        Ok(targets)
    }

    fn add_function(&mut self, target: &str) -> Result<()> {
        let looks_like_a_path = !target.contains(':')
            && (target.contains('/') || !target.contains('.') || is_python_file(Path::new(target)));
        if looks_like_a_path {
            return Err(Error::refusal(
                format!("{target} is no folder and no Python file"),
                "give a path from the current folder, or name a function as MODULE:FUNCTION",
            ));
        }
        let name = function_name(target)
            .map_err(|fix| Error::refusal(format!("{target} is not the name of a function"), fix))?;
        self.functions.push(name);
        Ok(())
    }

    /// Decides what each name of a test is, which needs the project's Python. Then it refuses the options that do
    /// not fit the targets.
    pub fn resolve(&mut self, options: &BenchmarkOptions, env: &PythonEnv) -> Result<()> {
        for test in std::mem::take(&mut self.tests) {
            let path = PathBuf::from(&test);
            match Worker::discover(env, std::slice::from_ref(&path), None) {
                Ok(found) if !found.benchmarks.is_empty() => self.paths.push(path),
                _ => self.add_function(&test)?,
            }
        }
        if !options.vs.is_empty() && !self.is_one_function() {
            return Err(Error::refusal(
                "--vs compares one function with others",
                "name one function, or compare a suite with a revision by --against",
            ));
        }
        if self.functions.is_empty() && !options.timing.code().is_empty() {
            return Err(Error::refusal(
                "--args, --kwargs and --setup are for a function, and a suite makes its own input",
                "leave them out, or name a function as MODULE:FUNCTION",
            ));
        }
        if self.paths.is_empty() && options.keyword.is_some() {
            return Err(Error::refusal(
                "-k selects among the benchmarks of a file or folder",
                "give one, or leave -k out",
            ));
        }
        Ok(())
    }

    pub fn is_one_function(&self) -> bool {
        self.functions.len() == 1 && self.paths.is_empty()
    }
}
