//! Launches the command that is to be traced, and waits for it.

use std::path::Path;
use std::process::ExitCode;
use std::thread::JoinHandle;

use perfx_results::error::{Error, Result};
use perfx_results::model::{self, Ending};

use super::outputs;
use crate::cli::TraceOptions;
use crate::export::otlp;
use crate::launch::{Exit, Launcher, RunningCommand, sudo};
use crate::output::stderr;
use crate::process::{Pid, Process};
use crate::store::Store;
use crate::trace::config::TraceConfig;
use crate::trace::privileges;
use crate::trace::session::Launch;

/// Refuses options that cannot work, whatever the launched command is. This runs before sudo, so that the
/// user is not asked for a password in vain.
pub fn check(options: &TraceOptions, config: &TraceConfig) -> Result<()> {
    config.engine.check_blocks(&config.selection, None)?;
    if !options.output.is_console() && options.output.path.is_none() {
        return Err(Error::refusal(
            "a launched command keeps its own stdout, which would mix with the result",
            "add --output FILE",
        ));
    }
    Ok(())
}

/// Returns whether the tracer is to run under sudo. The user is asked for a password only if the trace is
/// impossible without root.
pub fn uses_sudo(options: &TraceOptions, config: &TraceConfig) -> bool {
    let lacks_root = options.raised_by.is_none()
        && !privileges::is_administrator()
        && !rustix::process::geteuid().is_root();
    lacks_root && (config.engine.needs_bpf(&config.selection) || sudo::needs_no_password())
}

/// Has a second perfx do the tracing as root, while this one launches the command as the user.
pub fn run_again_with_sudo(options: &TraceOptions) -> Result<ExitCode> {
    // The output files are opened as the user first, so that the perfx that runs as root writes nowhere that
    // the user could not.
    outputs::open_files(options)?;
    let variables = options.export.otlp.is_some().then(otlp::variables);
    sudo::raise(Store::locate(None).path(), &options.command, variables.as_ref())
}

pub struct LaunchedCommand<'a> {
    options: &'a TraceOptions,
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
    pub fn prepare(options: &'a TraceOptions) -> Self {
        Self {
            options,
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

    /// Describes the command for the result. If the trace ended because the user stopped the command with a
    /// signal, `ending` is changed to `Ending::Signal`.
    pub fn describe(&mut self, ending: &mut Ending) -> model::Target {
        if *ending == Ending::TargetExit && self.wait().is_some_and(|exit| exit.was_stopped) {
            *ending = Ending::Signal;
        }
        let pid = self.pid.expect("a trace that has a result has started its command");
        model::Target {
            command: Some(
                self.options.command.iter().map(|word| word.to_string_lossy().into_owned()).collect(),
            ),
            exit_status: self.exit.map(|exit| exit.status),
            ..model::Target::process(pid.into(), self.executable.take())
        }
    }

    /// Waits for the command. `reported` is the outcome of tracing and reporting. If the command has failed,
    /// its failure is returned, and any error in `reported` is only printed.
    pub fn finish(mut self, reported: Result<()>) -> Result<()> {
        if self.exit.is_none() && self.pid.is_some_and(|pid| Process::open(pid).is_ok()) {
            stderr::say("perfx: the trace is over; waiting for the command, which goes on untraced");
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
        self.options.raised_by.unwrap_or(Pid::own())
    }

    fn start(&mut self, python_path: Option<&Path>) -> Result<Pid> {
        // If this perfx was started through sudo by an unprivileged one, that one starts the command, and the
        // `Launcher` here is not needed. It is dropped before the start, because dropping it takes time,
        // during which the command would run without probes.
        let launcher = self.launcher.take().filter(|_| self.options.raised_by.is_none());
        let RunningCommand { pid, waiter } = match launcher {
            Some(launcher) => launcher.start(&self.options.command, python_path)?,
            None => sudo::start_through_launcher(python_path)?,
        };
        self.pid = Some(pid);
        self.waiter = Some(waiter);
        self.executable = Process::open(pid).ok().and_then(|process| process.executable());
        Ok(pid)
    }
}
