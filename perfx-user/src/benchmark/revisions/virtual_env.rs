//! Makes a virtual environment that has the user's packages behind its own, but not the user's project.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use perfx_results::error::{Context, Error, Result};
use rustix::process::Signal;
use serde::Deserialize;

use super::distributions;
use super::project::Project;
use super::tree::{extension, file_name};
use crate::launch::as_the_user;
use crate::sys::pre_exec::PreExec;

const SCRIPT: &str = include_str!("virtual_env.py");

/// The environment in which the user runs perfx.
#[derive(Deserialize)]
pub struct UsersEnv {
    #[serde(skip)]
    python: PathBuf,
    /// The interpreter's path and version.
    pub interpreter: String,
    /// The folder of the environment's programs.
    pub programs: PathBuf,
    /// The folders on `sys.path`, without the standard library and `source_paths`.
    pub paths: Vec<PathBuf>,
    /// The folders of the working tree that are on `sys.path`.
    #[serde(skip)]
    pub source_paths: Vec<PathBuf>,
    /// The .pth files of the project's editable install.
    #[serde(skip)]
    pub editable_hooks: Vec<PathBuf>,
}

fn run_script(python: &Path, arguments: &[&OsStr]) -> Result<String> {
    let unusable = |why: String| {
        let cause = format!("{} cannot make a virtual environment for --build", python.display());
        Error::refusal(cause, "give a Python of 3.8 or later with --python").with_output(why)
    };
    let mut command = as_the_user(python);
    command.args(["-B", "-c", SCRIPT]).args(arguments).stdin(Stdio::null()).parent_death_signal(Signal::KILL);
    let output = command.output().map_err(|error| unusable(error.to_string()))?;
    if !output.status.success() {
        return Err(unusable(String::from_utf8_lossy(&output.stderr).into_owned()));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Returns the version of each package in `folders`. The first of several installations counts.
pub fn package_versions<'a>(folders: impl IntoIterator<Item = &'a PathBuf>) -> BTreeMap<String, String> {
    let mut versions = BTreeMap::new();
    for distribution in folders.into_iter().flat_map(|folder| distributions::list(folder)) {
        versions.entry(distribution.name).or_insert(distribution.version);
    }
    versions
}

/// Finds the folder for packages in the environment at `prefix`.
pub fn site_packages(prefix: &Path) -> Result<PathBuf> {
    let versions = fs::read_dir(prefix.join("lib")).into_iter().flatten().flatten();
    let mut folders = versions.map(|version| version.path().join("site-packages"));
    folders.find(|folder| folder.is_dir()).ok_or_else(|| {
        Error::failure(
            "the build has removed its virtual environment",
            "have --build install into the active one",
        )
    })
}

impl UsersEnv {
    pub fn inspect(python: &Path, project: &Project) -> Result<Self> {
        // Only the last line counts, since code that runs at the interpreter's start may have printed too.
        let output = run_script(python, &[])?;
        let mut env: Self = serde_json::from_str(output.lines().last().unwrap_or_default())
            .or_fail("understand the Python process")?;
        python.clone_into(&mut env.python);
        let is_source = |folder: &PathBuf| {
            project.tree.relative(folder).is_some() && distributions::list(folder).is_empty()
        };
        (env.source_paths, env.paths) = env.paths.into_iter().partition(is_source);
        let installed = env.paths.iter().flat_map(|folder| distributions::list(folder));
        let files = installed.filter(|it| project.owns(it)).flat_map(|it| it.files());
        env.editable_hooks = files.filter(|file| extension(file) == "pth").collect();
        Ok(env)
    }

    pub fn create_in_front(&self, prefix: &Path) -> Result<()> {
        let mut lines: Vec<String> = self.paths.iter().map(|folder| folder.display().to_string()).collect();
        // Python does not read the .pth files of a folder that a .pth file names. Their folders are in
        // `paths` already, and their code is copied. Old namespace packages work without theirs.
        for folder in &self.paths {
            let mut files: Vec<PathBuf> =
                fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
            files.retain(|file| extension(file) == "pth" && !file_name(file).ends_with("-nspkg.pth"));
            files.sort();
            for file in files.iter().filter(|file| !self.editable_hooks.contains(file)) {
                let text = fs::read_to_string(file).unwrap_or_default();
                lines.extend(text.lines().filter(|line| line.starts_with("import ")).map(str::to_owned));
            }
        }
        run_script(&self.python, &[prefix.as_os_str(), lines.join("\n").as_ref()]).map(drop)
    }
}
