//! Runs the command of `--build`, so that it installs only into one side's environment, and reuses nothing
//! that another build has made.

use std::env;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use perfx_results::error::{Context, Error, Result};

use super::build_cache::in_cache;
use crate::benchmark::git::REPOSITORY_VARIABLES;
use crate::benchmark::worker::GroupKiller;
use crate::launch::{as_the_user, users_home};
use crate::output::stderr;
use crate::sys::signals::is_interrupted;

/// The folder of a build in which Cargo works, if the user's own is shared between projects.
pub const CARGO_FOLDER: &str = "cargo";
const MAX_OUTPUT_BYTES: u64 = 8 << 10;
/// These variables would lead an installer to another environment. The environment has the folders of
/// `PYTHONPATH` behind its own.
const REMOVED_VARIABLES: [&str; 9] = [
    "CONDA_PREFIX",
    "PIP_PREFIX",
    "PIP_PYTHON",
    "PIP_ROOT",
    "PIP_TARGET",
    "PYO3_PYTHON",
    "PYTHONPATH",
    "UV_PYTHON",
    "UV_SYSTEM_PYTHON",
];
/// setuptools compares only the times of a few files, and so misses a changed header or flag.
const SETUPTOOLS_CONFIG: &str = "[build]\nforce = 1\n[build_ext]\nforce = 1\n";

pub struct BuildCommand<'a> {
    pub command: &'a str,
    /// What is being built, for messages.
    pub subject: &'a str,
    /// The root of the sources.
    pub root: &'a Path,
    /// The build's folder in the cache.
    pub folder: &'a Path,
    /// The virtual environment.
    pub prefix: &'a Path,
    /// The folders that go first on `PATH`.
    pub programs: [PathBuf; 2],
    /// Whether earlier builds may have run in `root`, on other contents.
    pub is_working_tree: bool,
}

/// Returns whether Cargo is set to build in a folder that other checkouts may use too. It would take one
/// checkout's output for another's, since it goes by relative paths and the times of files.
fn is_cargo_folder_shared(root: &Path) -> bool {
    let variables = ["CARGO_TARGET_DIR", "CARGO_BUILD_TARGET_DIR", "CARGO_BUILD_BUILD_DIR"];
    let home = env::var_os("CARGO_HOME").map_or_else(|| users_home().join(".cargo"), PathBuf::from);
    let folders = root.ancestors().map(|folder| folder.join(".cargo")).chain([home]);
    let mut settings = folders
        .flat_map(|folder| [folder.join("config.toml"), folder.join("config")])
        .filter_map(|file| fs::read_to_string(file).ok());
    variables.iter().any(|name| env::var_os(name).is_some())
        || settings.any(|text| text.contains("target-dir") || text.contains("build-dir"))
}

impl BuildCommand<'_> {
    pub fn run(&self) -> Result<()> {
        stderr::say(&format!("perfx: building {} with `{}`", self.subject, self.command));
        let mut log = in_cache(|| {
            fs::write(self.folder.join("setuptools.cfg"), SETUPTOOLS_CONFIG)?;
            File::options().read(true).append(true).create_new(true).open(self.folder.join("log"))
        })?;
        let Some(status) = wait_for(self.shell()?, &log).or_fail("run the command of --build")? else {
            return Err(Error::failure("interrupted; the build did not finish", "run it again"));
        };
        if status.success() {
            return Ok(());
        }
        let cause = format!("cannot build {}: `{}` ended with {status}", self.subject, self.command);
        let fix = "fix the build, or the command of --build. It runs in the root of the repository";
        Err(Error::failure(cause, fix).with_output(end_of(&mut log).unwrap_or_default()))
    }

    fn shell(&self) -> Result<Command> {
        let mut shell = as_the_user(Path::new("/bin/sh"));
        shell.args(["-c", self.command]).current_dir(self.root).env("PWD", self.root);
        for name in REMOVED_VARIABLES.iter().chain(&REPOSITORY_VARIABLES) {
            shell.env_remove(name);
        }
        let path: OsString = env::var_os("PATH").unwrap_or_default();
        let path = env::join_paths(self.programs.iter().cloned().chain(env::split_paths(&path)));
        shell.env("PATH", path.or_fail("put the build's environment on the PATH")?);
        shell.env("VIRTUAL_ENV", self.prefix).env("UV_PROJECT_ENVIRONMENT", self.prefix).env("PIP_USER", "0");
        if is_cargo_folder_shared(self.root) {
            let own = self.folder.join(CARGO_FOLDER);
            shell.env("CARGO_TARGET_DIR", &own).env("CARGO_BUILD_BUILD_DIR", &own);
        }
        if self.is_working_tree {
            // uv keeps a folder's wheel until its pyproject.toml changes.
            shell.env("UV_NO_CACHE", "1");
        }
        if env::var_os("DIST_EXTRA_CONFIG").is_none() {
            shell.env("DIST_EXTRA_CONFIG", self.folder.join("setuptools.cfg"));
        }
        Ok(shell)
    }
}

/// Returns `None` if perfx is interrupted. Whatever the command has started ends with it, or with perfx.
fn wait_for(mut shell: Command, log: &File) -> io::Result<Option<ExitStatus>> {
    shell.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log.try_clone()?).process_group(0);
    let mut child = shell.spawn()?;
    let killer = GroupKiller::of(&child)?;
    while !is_interrupted() {
        if let Some(status) = child.try_wait()? {
            return Ok(Some(status));
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    drop(killer);
    child.wait().map(|_| None)
}

fn end_of(log: &mut File) -> io::Result<String> {
    log.seek(SeekFrom::Start(log.metadata()?.len().saturating_sub(MAX_OUTPUT_BYTES)))?;
    let mut end = Vec::new();
    log.take(MAX_OUTPUT_BYTES).read_to_end(&mut end)?;
    Ok(String::from_utf8_lossy(&end).into_owned())
}
