//! Runs a command as its user would have, and passes signals on to it.

pub mod sudo;
mod witness;

use std::ffi::OsString;
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command};
use std::thread::JoinHandle;

use perfx_results::error::{Context, Error, Result};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{PidfdFlags, Resource, Rlimit, Signal};

use self::witness::Witness;
use crate::output::account::Account;
pub use crate::output::with_the_users_rights;
use crate::process::Pid;
use crate::sys::signals::{self, SignalSet};

const PASSED_ON: [libc::c_int; 7] =
    [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT, libc::SIGUSR1, libc::SIGUSR2, libc::SIGWINCH];

/// Under sudo, it runs as the invoking user.
pub fn as_the_user(program: &Path) -> Command {
    let mut command = Command::new(program);
    if let Some(account) = Account::behind_sudo() {
        command.envs(account.environment());
        // SAFETY: the closure makes only system calls, and allocates nothing.
        unsafe { command.pre_exec(move || account.assume()) };
    }
    command
}

pub fn users_home() -> std::path::PathBuf {
    Account::behind_sudo().and_then(|account| account.home()).or_else(std::env::home_dir).unwrap_or_default()
}

/// How a command ended.
#[derive(Clone, Copy, Debug)]
pub struct Exit {
    /// As a shell gives it.
    pub status: i32,
    /// It ended because its user told it to stop.
    pub was_stopped: bool,
}

pub struct Running {
    pub pid: Pid,
    pub waiter: JoinHandle<Option<Exit>>,
}

/// What perfx was started with, which the command must get too.
pub struct Launcher {
    mask: SignalSet,
    open_files: Rlimit,
    witness: Witness,
}

impl Launcher {
    /// Holds back the signals that are the command's. No other thread may exist yet.
    pub fn new() -> Self {
        let mask = SignalSet::of(&PASSED_ON).block();
        Self { mask, open_files: rustix::process::getrlimit(Resource::Nofile), witness: Witness::start() }
    }

    pub fn start(self, words: &[OsString], python_path: Option<&Path>) -> Result<Running> {
        let mut command = as_the_user(Path::new(&words[0]));
        command.args(&words[1..]);
        if let Some(folder) = python_path {
            let mut path = folder.as_os_str().to_owned();
            if let Some(rest) = std::env::var_os("PYTHONPATH").filter(|rest| !rest.is_empty()) {
                path.extend([":".as_ref(), rest.as_os_str()]);
            }
            command.env("PYTHONPATH", path);
        }
        let (mask, open_files) = (self.mask, self.open_files);
        let restore = move || {
            mask.block_only();
            Ok(rustix::process::setrlimit(Resource::Nofile, open_files)?)
        };
        // SAFETY: the closure makes only system calls, and allocates nothing.
        let child = unsafe { command.pre_exec(restore) }.spawn().map_err(|error| {
            Error::refusal(
                format!("cannot run {}: {error}", words[0].display()),
                "check its name and rights; sudo has a PATH of its own, so start perfx without it",
            )
        })?;
        let pid = Pid::from_raw(child.id());
        let waiter = std::thread::Builder::new()
            .spawn(move || wait(child, self.witness).ok())
            .or_fail("wait for the command")?;
        Ok(Running { pid, waiter })
    }
}

/// It does not call `wait` before the exit, which would swallow the stops that ptrace waits for.
fn wait(mut child: Child, mut witness: Witness) -> io::Result<Exit> {
    let exit = rustix::process::pidfd_open(rustix::process::Pid::from_child(&child), PidfdFlags::empty())?;
    let arrivals = SignalSet::of(&PASSED_ON).arrivals()?;
    let (mut stops, mut has_exited) = (Vec::new(), false);
    while !has_exited {
        let mut both = [PollFd::new(&exit, PollFlags::IN), PollFd::new(&arrivals, PollFlags::IN)];
        has_exited = poll(&mut both, None).is_ok() && !both[0].revents().is_empty();
        // A `signalfd_siginfo`: the number, an error, and who sent it.
        let mut info = [0_i32; 32];
        let mut next = || {
            rustix::io::read(&arrivals, bytemuck::bytes_of_mut(&mut info)).ok().map(|_| (info[0], info[2]))
        };
        let arrived: Vec<(i32, i32)> = std::iter::from_fn(&mut next).take(PASSED_ON.len()).collect();
        let shared = if arrived.is_empty() || has_exited { None } else { witness.take_signals() };
        let is_in_group = rustix::process::getpgid(Some(rustix::process::Pid::from_child(&child)))
            == Ok(rustix::process::getpgrp());
        for (number, origin) in arrived {
            // Without a witness, all that is known is that the terminal signals the whole group.
            let has_had_it =
                is_in_group && shared.map_or(origin == libc::SI_KERNEL, |bits| bits >> (number - 1) & 1 == 1);
            if let Some(signal) = Signal::from_named_raw(number).filter(|_| !has_had_it) {
                let _has_exited = rustix::process::pidfd_send_signal(&exit, signal);
            }
            if [libc::SIGINT, libc::SIGTERM].contains(&number) && !stops.contains(&number) {
                stops.push(number);
                signals::note_interruption();
            }
        }
    }
    let status = child.wait()?;
    let status = status.code().unwrap_or(128 + status.signal().unwrap_or(0));
    Ok(Exit { status, was_stopped: stops.iter().any(|signal| status == 0 || status == 128 + signal) })
}
