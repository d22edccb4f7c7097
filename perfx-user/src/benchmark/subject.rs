//! What a worker is to call, and with which Python.

use std::path::{Path, PathBuf};
use std::time::Duration;

use perfx_results::error::{Error, Result};

use crate::cpython::Selector;

/// Which function to call, where, and with what.
#[derive(Clone, Debug, Default)]
pub struct Subject {
    /// As typed: `mod:fn`, `mod.fn` or any other form of a selector.
    pub name: String,
    pub python: PathBuf,
    /// Instead of the current one.
    pub folder: Option<PathBuf>,
    /// They go on `sys.path`, after that.
    pub first_folders: Vec<PathBuf>,
    pub setup: String,
    pub arguments: String,
    pub workload: Option<String>,
    pub has_fresh_arguments: bool,
    pub timeout: Option<Duration>,
    /// The functions that the configuration says must not be repeated.
    pub unrepeatable: Vec<String>,
}

impl Subject {
    pub fn dotted(&self) -> String {
        self.name
            .parse::<Selector>()
            .map_or_else(|_| self.name.replacen(':', ".", 1), |selector| selector.name)
    }

    pub(super) fn check_repeatable(&self, is_repeatable: bool) -> Result<()> {
        if is_repeatable {
            return Ok(());
        }
        Err(Error::refusal(
            format!(
                "{} is marked as not repeatable, and this command would call it many times",
                self.dotted()
            ),
            format!("time the calls that happen anyway, with `perfx trace --func {}`", self.dotted()),
        ))
    }
}

/// The active environment's, or else the one on `PATH`.
pub fn find_python(given: Option<&Path>) -> PathBuf {
    let active = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(std::env::var_os);
    let mut active = active.map(|folder| Path::new(&folder).join("bin/python"));
    match given {
        Some(folder) if folder.is_dir() => std::path::absolute(folder.join("bin/python")).unwrap_or_default(),
        // A worker can run in another folder. Following links would leave a virtual environment.
        Some(path) if path.components().count() > 1 => std::path::absolute(path).unwrap_or_default(),
        Some(name) => name.to_owned(),
        None => active.find(|python| python.is_absolute() && python.exists()).unwrap_or("python3".into()),
    }
}
