//! The subject of a benchmark: the function to call, its arguments, and the Python to call it in.

use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::cpython::Selector;

#[derive(Clone, Debug, Default)]
pub struct Subject {
    /// The function's name as the user typed it: `mod:fn`, `mod.fn` or any other form of a selector.
    pub name: String,
    pub python: PathBuf,
    /// The worker's working directory, if it is not perfx's own.
    pub folder: Option<PathBuf>,
    /// Folders that go at the front of `sys.path`, right after the working directory.
    pub import_paths: Vec<PathBuf>,
    /// The Python source of `--setup`.
    pub setup: String,
    /// The Python source of `--args`.
    pub arguments: String,
    /// The Python source of `--workload`, which takes the place of `arguments`.
    pub workload: Option<String>,
    pub has_fresh_arguments: bool,
    pub timeout: Option<Duration>,
    /// The names and globs that pyproject.toml marks as not repeatable.
    pub unrepeatable: Vec<String>,
}

impl Subject {
    /// Returns the function's name in the dotted form that results use.
    pub fn dotted(&self) -> String {
        match self.name.parse::<Selector>() {
            Ok(selector) => selector.name,
            Err(_) => self.name.replacen(':', ".", 1),
        }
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
