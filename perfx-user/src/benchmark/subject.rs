//! The subject of a benchmark: the function to call, its arguments, and the Python to call it in.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::python_env::PythonEnv;
use crate::cpython::Selector;

#[derive(Clone, Debug, Default)]
pub struct Subject {
    /// The name of a suite's benchmark, or a function's name as the user typed it: `mod:fn`, `mod.fn` or any
    /// other form of a selector.
    pub name: String,
    pub env: PythonEnv,
    pub suite: Option<SuiteEntry>,
    /// The Python source of `--setup`.
    pub setup: String,
    /// The Python source of `--args`.
    pub args: String,
    /// The Python source of `--kwargs`.
    pub kwargs: String,
    /// The Python source of `--workload`, which takes the place of `args`.
    pub workload: Option<String>,
    pub freshness: Freshness,
    pub timeout: Option<Duration>,
    /// The names and globs that pyproject.toml marks as not repeatable.
    pub unrepeatable: Vec<String>,
}

/// Where a benchmark of a suite was found.
#[derive(Clone, Debug)]
pub struct SuiteEntry {
    /// The name of the harness that runs it, such as `pytest`.
    pub harness: String,
    /// All the paths of the suite.
    pub paths: Arc<[PathBuf]>,
    /// Whether the benchmark is about the peak memory of its whole process.
    pub is_peak_memory: bool,
    pub history: History,
}

/// How a benchmark relates to the suite that the revision of `--against` has itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum History {
    New,
    /// The revision has the benchmark, but its file or a helper has changed.
    Changed,
    Same,
}

/// When each call gets arguments of its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Freshness {
    #[default]
    IfChanged,
    Always,
    Never,
}

impl Subject {
    /// Returns the name that results use. For a function, that is the dotted form.
    pub fn dotted(&self) -> String {
        if self.suite.is_some() {
            return self.name.clone();
        }
        match self.name.parse::<Selector>() {
            Ok(selector) => selector.name,
            Err(_) => self.name.replacen(':', ".", 1),
        }
    }

    pub fn is_peak_memory(&self) -> bool {
        self.suite.as_ref().is_some_and(|suite| suite.is_peak_memory)
    }
}

/// Returns the interpreter that `--python` names, or else the active environment's, or else `python3`.
pub fn find_python(given: Option<&Path>) -> PathBuf {
    match given {
        Some(folder) if folder.is_dir() => std::path::absolute(folder.join("bin/python")).unwrap_or_default(),
        // The path is made absolute because a worker can run in another folder. Links are not followed,
        // because a virtual environment's Python is a link that leads out of the environment.
        Some(path) if path.components().count() > 1 => std::path::absolute(path).unwrap_or_default(),
        Some(name) => name.to_owned(),
        None => python_of_active_environment().unwrap_or("python3".into()),
    }
}

fn python_of_active_environment() -> Option<PathBuf> {
    let folders = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(std::env::var_os);
    let mut pythons = folders.map(|folder| Path::new(&folder).join("bin/python"));
    pythons.find(|python| python.is_absolute() && python.exists())
}
