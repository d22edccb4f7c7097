//! Lists the running processes that a target stands for.

use std::fmt;

use perfx_common::process::MAX_PROCESSES;
use perfx_results::error::Result;

use crate::process::{Cgroup, Process};

pub enum Scope {
    /// A process, and its descendants if `follows_children` is set.
    Tree {
        root: Process,
        follows_children: bool,
    },
    Group(Cgroup),
}

impl Scope {
    /// Returns the processes that are there now, whether or not they run Python.
    pub fn list(&self) -> Result<Vec<Process>> {
        let limit = MAX_PROCESSES as usize;
        Ok(match self {
            Self::Tree { root, follows_children } => {
                root.try_clone()?.with_descendants(if *follows_children { limit } else { 1 })
            }
            Self::Group(group) => {
                let pids = group.pids().into_iter().filter(|pid| pid.parent_if_separate().is_some());
                pids.flat_map(Process::open).take(limit).collect()
            }
        })
    }

    /// Returns whether there is nothing more to observe. A cgroup may always get new processes.
    pub fn has_exited(&self) -> bool {
        matches!(self, Self::Tree { root, .. } if root.has_exited())
    }

    /// Returns the flags that name this target on a command line.
    pub fn flags(&self) -> Vec<String> {
        match self {
            Self::Tree { root, follows_children } => {
                let mut flags = vec!["--pid".to_owned(), root.pid.to_string()];
                if !follows_children {
                    flags.push("--no-subprocesses".to_owned());
                }
                flags
            }
            Self::Group(Cgroup { container: Some(id), .. }) => vec!["--container".to_owned(), id.clone()],
            Self::Group(group) => vec!["--cgroup".to_owned(), group.folder.display().to_string()],
        }
    }

    /// Returns the start of the command that traces this target, as it is typed in a shell.
    pub fn trace_command(&self) -> String {
        format!("perfx trace {}", perfx_results::text::shell_words(&self.flags()))
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tree { root, .. } => write!(formatter, "process {}", root.pid),
            Self::Group(group) => group.fmt(formatter),
        }
    }
}
