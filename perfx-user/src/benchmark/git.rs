//! Runs git as the user, without changing their repository.

use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::Signal;

use crate::launch::as_the_user;
use crate::sys::pre_exec::PreExec;

/// Runs git in the current folder. Returns what it has printed, or its error message if it has failed.
pub fn git(arguments: &[&str]) -> Result<String, String> {
    run(as_the_user(Path::new("git")), arguments)
}

/// Runs git at the `root` of a working tree with a separate `index` file, so that the user's own index is not
/// changed.
pub fn git_with_index(root: &Path, index: &Path, arguments: &[&str]) -> Result<String, String> {
    let mut git = as_the_user(Path::new("git"));
    git.current_dir(root).env("GIT_INDEX_FILE", index);
    // With these features on, git would write to the repository or leave files out.
    git.args([
        "-c",
        "core.splitIndex=false",
        "-c",
        "core.sparseCheckout=false",
        "-c",
        "core.fsmonitor=false",
    ]);
    run(git, arguments)
}

fn run(mut git: Command, arguments: &[&str]) -> Result<String, String> {
    tracing::trace!(?arguments, "running git");
    git.parent_death_signal(Signal::KILL);
    let output = git.arg("--no-optional-locks").args(arguments).stdin(Stdio::null()).output();
    let output = output.map_err(|error| format!("cannot run git: {error}"))?;
    let text = |bytes| String::from_utf8_lossy(bytes).trim_end_matches('\n').to_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}
