//! Starts a command with the user, the signal mask and the limits that it would have had without perfx.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::JoinHandle;

use perfx_results::error::{Context, Error, Result};
use rustix::process::{Resource, Rlimit};

use super::forwarding::{self, Exit, FORWARDED_SIGNALS};
use super::group_signals::GroupSignalDetector;
use crate::process::Pid;
use crate::sys::pre_exec::PreExec;
use crate::sys::signals::SignalSet;
use crate::sys::users::SudoUser;

/// Returns a command for `program`. Under sudo, it will run as the user who invoked sudo.
pub fn as_the_user(program: &Path) -> Command {
    let mut command = Command::new(program);
    if let Some(user) = SudoUser::find() {
        command.envs(user.environment());
        command.switch_user(user);
    }
    command
}

/// Returns the home folder of the user who invoked sudo, or else that of perfx's own user.
pub fn users_home() -> PathBuf {
    SudoUser::find().and_then(|user| user.home()).or_else(std::env::home_dir).unwrap_or_default()
}

pub struct RunningCommand {
    pub pid: Pid,
    /// The thread that waits for the command. It returns how the command ended, or `None` if it could not
    /// find that out.
    pub waiter: JoinHandle<Option<Exit>>,
}

/// Remembers the signal mask and the limit on open files that perfx started with. perfx changes both for
/// itself, and the command must not inherit those changes.
pub struct Launcher {
    signal_mask: SignalSet,
    open_files_limit: Rlimit,
    detector: GroupSignalDetector,
}

impl Launcher {
    /// Blocks the signals that are meant for the command. Call this before any other thread exists, so
    /// that every thread inherits the mask.
    pub fn new() -> Self {
        let signal_mask = SignalSet::of(&FORWARDED_SIGNALS).block();
        Self {
            signal_mask,
            open_files_limit: rustix::process::getrlimit(Resource::Nofile),
            detector: GroupSignalDetector::start(),
        }
    }

    /// Runs a program with its arguments. `python_path` is put at the front of its `PYTHONPATH`.
    pub fn start(self, words: &[OsString], python_path: Option<&Path>) -> Result<RunningCommand> {
        let mut command = as_the_user(Path::new(&words[0]));
        command.args(&words[1..]);
        if let Some(folder) = python_path {
            let mut path = folder.as_os_str().to_owned();
            if let Some(rest) = std::env::var_os("PYTHONPATH")
                && !rest.is_empty()
            {
                path.push(":");
                path.push(rest);
            }
            command.env("PYTHONPATH", path);
        }
        command.signal_mask(self.signal_mask).open_files_limit(self.open_files_limit);
        let child = command.spawn().map_err(|error| {
            Error::refusal(
                format!("cannot run {}: {error}", words[0].display()),
                "check its name and rights; sudo has a PATH of its own, so start perfx without it",
            )
            .with_source(error)
        })?;
        let pid = Pid::from_raw(child.id());
        tracing::debug!(%pid, ?python_path, "started the command");
        let waiter = std::thread::Builder::new()
            .spawn(move || forwarding::forward_until_exit(child, self.detector).ok())
            .or_fail("wait for the command")?;
        Ok(RunningCommand { pid, waiter })
    }
}
