//! Handles the steps of `perfx trace` that depend on the kind of target: a process, a cgroup or a launched
//! command.

use std::os::unix::process::ExitStatusExt;

use perfx_results::error::Result;
use perfx_results::model::{self, Ending, Warning};

use super::launched::LaunchedCommand;
use crate::cli::TraceOptions;
use crate::process::{Cgroup, Pid, Process};
use crate::trace::scope::Scope;
use crate::trace::session::{SessionSummary, Target};

pub enum Subject<'a> {
    Process {
        process: Process,
        /// The executable is read at the start, since the process may be gone by the end.
        executable: Option<String>,
    },
    Group(Cgroup),
    Command(Box<LaunchedCommand<'a>>),
}

impl<'a> Subject<'a> {
    /// Finds the target that the options name. No other thread may exist yet, because for a launched command
    /// this blocks signals, and every thread must inherit the signal mask.
    pub fn find(options: &'a TraceOptions) -> Result<Self> {
        if let Some(pid) = options.pid {
            let process = Process::open(pid)?;
            return Ok(Self::Process { executable: process.executable(), process });
        }
        Ok(match options.group.find()? {
            Some(group) => Self::Group(group),
            None => Self::Command(Box::new(LaunchedCommand::prepare(options))),
        })
    }

    /// Returns a phrase such as "process 7".
    pub fn name(&self) -> String {
        match self {
            Self::Process { process, .. } => format!("process {}", process.pid),
            Self::Group(group) => group.to_string(),
            Self::Command(_) => "the command".to_owned(),
        }
    }

    pub fn group(&self) -> Option<&Cgroup> {
        if let Self::Group(group) = self { Some(group) } else { None }
    }

    pub fn container(&self) -> Option<&str> {
        self.group()?.container.as_deref()
    }

    /// Returns the running processes that the subject stands for. A command that is yet to start has none.
    pub fn scope(&self, follows_children: bool) -> Result<Option<Scope>> {
        Ok(match self {
            Self::Process { process, .. } => {
                Some(Scope::Tree { root: process.try_clone()?, follows_children })
            }
            Self::Group(group) => Some(Scope::Group(group.clone())),
            Self::Command(_) => None,
        })
    }

    pub fn target(&mut self) -> Result<Target<'_>> {
        Ok(match self {
            Self::Process { process, .. } => Target::Process(process.try_clone()?),
            Self::Group(group) => Target::Group(group.clone()),
            Self::Command(command) => Target::Command(&mut **command),
        })
    }

    /// Describes the subject for the result, and adds to the summary what is known of how the subject ended.
    pub fn describe(&mut self, summary: &mut SessionSummary) -> model::Target {
        match self {
            Self::Process { process, executable } => {
                let mut target = model::Target::process(process.pid.into(), executable.take());
                if summary.ending == Ending::TargetExit {
                    let exit = summary.root_exit;
                    target.exit_status =
                        exit.map(|exit| exit.code().unwrap_or(128 + exit.signal().unwrap_or(0)));
                    summary.warnings.insert(0, Warning::ProcessEnded { pid: process.pid.into(), exit });
                }
                target
            }
            Self::Group(group) => {
                // If no process had the functions, the pid is 0. Nobody sees that, since no result is written
                // for a trace without functions.
                let (pid, executable) = summary
                    .first_process
                    .take()
                    .map_or((Pid::from_raw(0), None), |first| (first.pid, first.executable));
                model::Target {
                    cgroup: Some(group.folder.display().to_string()),
                    container: group.container.clone(),
                    ..model::Target::process(pid.into(), executable)
                }
            }
            Self::Command(command) => command.describe(&mut summary.ending),
        }
    }

    /// Returns the outcome of the whole `perfx trace`, given that of tracing and reporting.
    pub fn finish(self, reported: Result<()>) -> Result<()> {
        match self {
            Self::Command(command) => command.finish(reported),
            Self::Process { .. } | Self::Group(_) => reported,
        }
    }
}
