//! Handles the steps of `perfx trace` and `perfx top` that depend on the kind of target: a process, a cgroup
//! or a launched command.

mod launched;

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use perfx_results::error::Result;
use perfx_results::model::{self, Ending};

use self::launched::LaunchedCommand;
pub use self::launched::check_launch_output;
use crate::cli::TargetOptions;
use crate::process::{Cgroup, Pid, Process};
use crate::trace::scope::Scope;
use crate::trace::session::{FirstProcess, Target};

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
    /// this blocks signals, and every thread must inherit the signal mask. `raised_by` is the perfx that
    /// will run the command, if that is not this one.
    pub fn find(options: &'a TargetOptions, raised_by: Option<Pid>) -> Result<Self> {
        if let Some(pid) = options.pid {
            let process = Process::open(pid)?;
            return Ok(Self::Process { executable: process.executable(), process });
        }
        Ok(match options.find_group()? {
            Some(group) => Self::Group(group),
            None => Self::Command(Box::new(LaunchedCommand::prepare(&options.command, raised_by))),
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

    /// Describes the subject for the result. `root_exit` is how the process ended, if the backend has
    /// reported that, and `first_process` stands for a cgroup. `ending` is corrected for a launched command
    /// that the user has stopped.
    pub fn describe(
        &mut self,
        ending: &mut Ending,
        root_exit: Option<ExitStatus>,
        first_process: Option<FirstProcess>,
    ) -> model::Target {
        match self {
            Self::Process { process, executable } => {
                let mut target = model::Target::process(process.pid.into(), executable.take());
                if *ending == Ending::TargetExit {
                    target.exit_status =
                        root_exit.map(|exit| exit.code().unwrap_or(128 + exit.signal().unwrap_or(0)));
                }
                target
            }
            Self::Group(group) => {
                // If there was no such process, the pid is 0. Nobody sees that, since no result is written
                // then.
                let (pid, executable) =
                    first_process.map_or((Pid::from_raw(0), None), |first| (first.pid, first.executable));
                model::Target {
                    cgroup: Some(group.folder.display().to_string()),
                    container: group.container.clone(),
                    ..model::Target::process(pid.into(), executable)
                }
            }
            Self::Command(command) => command.describe(ending),
        }
    }

    /// Returns the outcome of the whole run of perfx, given that of observing and reporting. If perfx must
    /// wait for a launched command, it says `if_running`.
    pub fn finish(self, reported: Result<()>, if_running: &str) -> Result<()> {
        match self {
            Self::Command(command) => command.finish(reported, if_running),
            Self::Process { .. } | Self::Group(_) => reported,
        }
    }
}
