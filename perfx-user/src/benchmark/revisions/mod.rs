//! Prepares the code that each side runs, for `--against` and `--build`.
#![allow(dead_code, unused_variables, clippy::all, clippy::pedantic)]

use std::path::{Path, PathBuf};

use perfx_results::error::{Error, Result};
use perfx_results::model::run::Run;

use super::python_env::PythonEnv;
use super::worker::ModuleFiles;

pub struct Revisions {
    /// How to run the working tree's code.
    pub current: PythonEnv,
    /// The revision of `--against`.
    pub baseline: Option<Baseline>,
}

impl Revisions {
    /// Checks out the revision `against`, and runs the `build` command for each side.
    pub fn prepare(python: &Path, against: Option<&str>, build: Option<&str>) -> Result<Self> {
        if against.is_some() || build.is_some() {
            return Err(Error::refusal("this is not written yet", "wait"));
        }
        Ok(Self { current: PythonEnv { python: python.to_owned(), ..PythonEnv::default() }, baseline: None })
    }

    /// Adds the builds and the warnings to the result.
    pub fn describe(self, run: &mut Run) {}
}

pub struct Baseline {
    /// The revision as the user has named it.
    pub name: String,
    pub commit: String,
    /// How to run the revision's code.
    pub env: PythonEnv,
}

impl Baseline {
    /// Returns what to give the revision's worker for a `path` that the user has typed.
    pub fn path_of(&self, path: &Path) -> PathBuf {
        path.to_owned()
    }

    /// Returns the name that a `file` of the revision's worker has in the working tree's worker.
    pub fn original(&self, file: &str) -> String {
        file.to_owned()
    }

    /// Gives the revision the working tree's suite. `files` hold the benchmarks that were found in `paths`.
    pub fn share_suite(&mut self, paths: &[PathBuf], files: &[PathBuf]) -> Result<()> {
        Ok(())
    }

    /// Gives the revision the working tree's `module_file`, if that is benchmark code. `imported` are the
    /// modules of a worker in the working tree that has called the function.
    pub fn share_module(&mut self, module_file: &Path, imported: &ModuleFiles) -> Result<()> {
        Ok(())
    }

    /// Refuses a comparison in which the two workers have run the same files. Each has just run a benchmark.
    pub fn check(&mut self, current: &ModuleFiles, baseline: &ModuleFiles) -> Result<()> {
        Ok(())
    }
}
