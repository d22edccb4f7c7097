//! Runs git as the user, without changing their repository.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::process::Signal;

use crate::launch::as_the_user;
use crate::sys::pre_exec::PreExec;

/// git sets these variables for its hooks and aliases. They would point a git that runs in another folder at
/// the user's own index and working tree.
pub const REPOSITORY_VARIABLES: [&str; 5] =
    ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX"];

/// Without these settings, git could run hooks, start daemons, write to the repository or leave files out.
const SETTINGS: [&str; 7] = [
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.splitIndex=false",
    "core.sparseCheckout=false",
    "submodule.recurse=false",
    "maintenance.auto=false",
    "gc.auto=0",
];

/// Runs git in the current folder. Returns what it has printed, or its error message if it has failed.
pub fn git(arguments: &[&str]) -> Result<String, String> {
    let output = run(as_the_user(Path::new("git")).args(["--no-optional-locks"]).args(arguments))?;
    Ok(String::from_utf8_lossy(&output).into_owned())
}

/// Makes a git command for the repository that `folder` is in.
pub fn git_in(folder: &Path) -> Command {
    let mut git = as_the_user(Path::new("git"));
    git.current_dir(folder).arg("--no-optional-locks");
    for name in REPOSITORY_VARIABLES {
        git.env_remove(name);
    }
    for setting in SETTINGS {
        git.args(["-c", setting]);
    }
    git
}

/// Runs a git command. Returns its output without the last line's end, or its error message.
pub fn run(git: &mut Command) -> Result<Vec<u8>, String> {
    tracing::trace!(arguments = ?git.get_args(), "running git");
    let output = git.parent_death_signal(Signal::KILL).stdin(Stdio::null()).output();
    let mut output = output.map_err(|error| format!("cannot run git: {error}"))?;
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).trim_end().to_owned());
    }
    output.stdout.pop_if(|byte| *byte == b'\n');
    Ok(output.stdout)
}

/// Splits the output of a command that was given `-z`.
pub fn records(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|byte| *byte == 0).filter(|record| !record.is_empty())
}

pub fn to_path(bytes: &[u8]) -> PathBuf {
    Path::new(OsStr::from_bytes(bytes)).components().collect()
}
