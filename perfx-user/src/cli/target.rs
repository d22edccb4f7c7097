//! The options that name the target of `perfx trace` and `perfx top`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::{ArgGroup, Args};
use perfx_results::error::Result;

use crate::output;
use crate::process::{Cgroup, Pid};

#[derive(Args)]
#[command(group(ArgGroup::new("target").required(true).args(["pid", "cgroup", "container", "command"])))]
pub struct TargetOptions {
    /// The Python process, or its parent
    #[arg(long)]
    pub pid: Option<Pid>,
    /// Every Python process in this cgroup, such as system.slice/shop.service, through restarts
    #[arg(long, value_name = "PATH", conflicts_with = "no_subprocesses")]
    cgroup: Option<PathBuf>,
    /// Every Python process in this container, by its id or the start of that, while it keeps that id
    #[arg(long, value_name = "ID", conflicts_with = "no_subprocesses")]
    container: Option<String>,
    /// A command to launch, and observe from its start
    #[arg(last = true)]
    pub command: Vec<OsString>,
    /// Observe this process alone, and none of its workers
    #[arg(long)]
    pub no_subprocesses: bool,
}

impl TargetOptions {
    /// Returns whether perfx starts a command. If not, it attaches to processes that are already running.
    pub fn launches(&self) -> bool {
        !self.command.is_empty()
    }

    /// Finds the cgroup that `--cgroup` or `--container` names, if either is given.
    pub fn find_group(&self) -> Result<Option<Cgroup>> {
        if let Some(path) = &self.cgroup {
            return Cgroup::at(path).map(Some);
        }
        self.container.as_deref().map(Cgroup::of_container).transpose()
    }

    /// Lists the files that an output must not replace. Any word of a launched command may name a file that
    /// the command reads. So may a part of a word, as in `--config=FILE` or in the script of `sh -c`.
    pub fn inputs(&self) -> Vec<&Path> {
        let mut inputs = vec![Path::new("/dev/stdin")];
        for word in &self.command {
            inputs.push(Path::new(word));
            inputs.extend(output::paths_in(word.to_str().unwrap_or_default()));
        }
        inputs
    }
}
