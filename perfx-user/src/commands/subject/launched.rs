//! Launches the command that is to be observed, and waits for it.

use std::ffi::OsString;
use std::path::Path;
use std::thread::JoinHandle;

use perfx_results::error::{Error, Result};
use perfx_results::model::{self, Ending};

use crate::launch::{Exit, Launcher, RunningCommand, sudo};
use crate::output::stderr;
use crate::process::{Pid, Process};
use crate::trace::session::Launch;

/// Refuses a result for programs that would go to stdout. `output` is the value of `--output`.
pub fn check_launch_output(is_console: bool, output: Option<&Path>) -> Result<()> {
    if !is_console && output.is_none() {
        return Err(Error::refusal(
            "a launched command keeps its own stdout, which would mix with the result",
            "add --output FILE",
        ));
    }
    Ok(())
}

pub struct LaunchedCommand<'a> {
    words: &'a [OsString],
    /// The unprivileged perfx that has started this one through sudo, and that will run the command.
    raised_by: Option<Pid>,
    launcher: Option<Launcher>,
    /// This is `None` until the command has started.
    pid: Option<Pid>,
    executable: Option<String>,
    /// The thread that waits for the command, until it has been joined.
    waiter: Option<JoinHandle<Option<Exit>>>,
    exit: Option<Exit>,
}

impl<'a> LaunchedCommand<'a> {
    /// Blocks the signals that are to be forwarded to the command. No other thread may exist yet, since every
    /// thread must inherit the signal mask.
    pub fn prepare(words: &'a [OsString], raised_by: Option<Pid>) -> Self {
        Self {
            words,
            raised_by,
            launcher: Some(Launcher::new()),
            pid: None,
            executable: None,
            waiter: None,
            exit: None,
        }
    }

    fn wait(&mut self) -> Option<Exit> {
        if let Some(waiter) = self.waiter.take() {
            self.exit = waiter.join().ok().flatten();
        }
        self.exit
    }

    /// Describes the command for the result. If the observation ended because the user stopped the command with a
    /// signal, `ending` is changed to `Ending::Signal`.
    pub fn describe(&mut self, ending: &mut Ending) -> model::Target {
        if *ending == Ending::TargetExit && self.wait().is_some_and(|exit| exit.was_stopped) {
            *ending = Ending::Signal;
        }
        let pid = self.pid.expect("there is a result only once the command has started");
        model::Target {
            command: Some(self.words.iter().map(|word| word.to_string_lossy().into_owned()).collect()),
            exit_status: self.exit.map(|exit| exit.status),
            ..model::Target::process(pid.into(), self.executable.take())
        }
    }

    /// Waits for the command. `reported` is the outcome of observing and reporting. If the command has failed,
    /// its failure is returned, and any error in `reported` is only printed. If the command is still running,
    /// the user is told `if_running`.
    pub fn finish(mut self, reported: Result<()>, if_running: &str) -> Result<()> {
        if self.exit.is_none() && self.pid.is_some_and(|pid| Process::open(pid).is_ok()) {
            stderr::say(if_running);
        }
        let Some(Exit { status: status @ 1.., was_stopped: false }) = self.wait() else { return reported };
        if let Err(error) = reported {
            stderr::report(&error);
        }
        Err(Error::failure(format!("the command failed, with exit status {status}"), "see what it printed"))
    }
}

impl Launch for LaunchedCommand<'_> {
    fn parent(&self) -> Pid {
        self.raised_by.unwrap_or(Pid::own())
    }

    fn start(&mut self, python_path: Option<&Path>) -> Result<Pid> {
        // If this perfx was started through sudo by an unprivileged one, that one starts the command, and the
        // `Launcher` here is not needed. It is dropped before the start, because dropping it takes time,
        // during which the command would run without probes.
        let launcher = self.launcher.take().filter(|_| self.raised_by.is_none());
        let RunningCommand { pid, waiter } = match launcher {
            Some(launcher) => launcher.start(self.words, python_path)?,
            None => sudo::start_through_launcher(python_path)?,
        };
        self.pid = Some(pid);
        self.waiter = Some(waiter);
        self.executable = Process::open(pid).ok().and_then(|process| process.executable());
        Ok(pid)
    }
}
