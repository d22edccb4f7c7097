//! Process and thread ids, and the queries about a process or a thread that need only its id.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::str::FromStr;
use std::{fmt, fs};

use rustix::thread::CpuSet;

use crate::sys::{clock, remote_memory};

/// A process or thread id in perfx's own pid namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Deserialize, serde::Serialize)]
pub struct Pid(pub(super) i32);

impl Pid {
    pub fn own() -> Self {
        Self(std::process::id().cast_signed())
    }

    /// Returns the ids of all the processes that perfx can see.
    pub fn all() -> BTreeSet<Self> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
    }

    pub fn own_thread() -> Self {
        Self(rustix::thread::gettid().as_raw_pid())
    }

    pub fn from_raw(id: u32) -> Self {
        Self(id.cast_signed())
    }

    pub fn raw(self) -> i32 {
        self.0
    }

    /// Returns the path of `file` in the process's folder in `/proc`.
    pub fn path(self, file: &str) -> PathBuf {
        format!("/proc/{self}/{file}").into()
    }

    /// Returns the path by which perfx reaches what the process calls `file`. The process may be in a
    /// container, and a relative path starts from its working folder.
    pub fn resolve_path(self, file: &str) -> PathBuf {
        let base = if file.starts_with('/') { "root" } else { "cwd" };
        self.path(&format!("{base}/{file}"))
    }

    /// Returns the value of a field in the status file.
    pub fn status(self, field: &str) -> Option<String> {
        let status = fs::read(self.path("status")).ok()?;
        // The file holds the process's name, which need not be UTF-8.
        let status = String::from_utf8_lossy(&status);
        let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
        Some(value.trim().to_owned())
    }

    /// Returns a set of signals from the status file, such as `SigBlk`. Bit 0 stands for signal 1.
    pub fn signal_mask(self, field: &str) -> Option<u64> {
        u64::from_str_radix(&self.status(field)?, 16).ok()
    }

    /// Returns whether this thread is under seccomp.
    pub fn has_seccomp(self) -> bool {
        self.status("Seccomp").is_some_and(|mode| mode != "0")
    }

    /// Returns whether this thread is a zombie, or is gone altogether.
    pub fn is_dead(self) -> bool {
        self.status("State").is_none_or(|state| state.starts_with(['Z', 'X']))
    }

    /// Returns the parent, whose id is 0 if it is outside perfx's pid namespace. Returns `None` if this
    /// process has no memory of its own: it is gone, a kernel thread, or the child of a `vfork`.
    pub fn parent_if_separate(self) -> Option<Self> {
        let stat = procfs::process::Process::new(self.0).ok()?.stat().ok()?;
        let parent = Self(stat.ppid);
        (stat.vsize != 0 && !parent.shares_memory_with(self)).then_some(parent)
    }

    pub(super) fn shares_memory_with(self, other: Self) -> bool {
        remote_memory::is_shared(self.0, other.0)
    }

    /// Returns the CPU time of all the process's threads, including those that have ended. Returns `None`
    /// once the process has been reaped.
    pub fn cpu_ns(self) -> Option<u64> {
        clock::process_cpu_ns(self.0)
    }

    /// Returns the CPUs that the main thread may run on. The list is empty once the process is gone.
    pub fn affinity(self) -> Vec<usize> {
        let allowed =
            rustix::thread::sched_getaffinity(rustix::process::Pid::from_raw(self.0)).unwrap_or_default();
        (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect()
    }

    /// Returns the id that the process or thread has in its own pid namespace.
    pub fn namespace_local_id(self) -> Option<u32> {
        let ids = self.status("NSpid").or_else(|| self.status("Pid"))?;
        ids.split_whitespace().last()?.parse().ok()
    }
}

impl From<Pid> for perfx_results::model::Pid {
    fn from(pid: Pid) -> Self {
        Self(pid.0)
    }
}

impl From<perfx_results::model::Pid> for Pid {
    fn from(pid: perfx_results::model::Pid) -> Self {
        Self(pid.0)
    }
}

impl fmt::Display for Pid {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl FromStr for Pid {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.parse() {
            Ok(id) if id > 0 => Ok(Self(id)),
            _ => Err("expected one process id, such as 1234"),
        }
    }
}
