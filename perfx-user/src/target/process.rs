//! What `/proc` says about a process.

use std::collections::{BTreeSet, HashMap};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::str::FromStr;
use std::{fmt, fs, io};

use perfx_common::Subject;
use rustix::process::PidfdFlags;

use super::Memory;
use crate::error::{Context, Error, Result};

/// A process or thread id in perfx's own pid namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
pub struct Pid(i32);

impl Pid {
    pub fn own() -> Self {
        Self(std::process::id().cast_signed())
    }

    pub fn own_thread() -> Self {
        Self(rustix::thread::gettid().as_raw_pid())
    }

    pub fn raw(self) -> i32 {
        self.0
    }

    fn path(self, file: &str) -> PathBuf {
        format!("/proc/{self}/{file}").into()
    }

    /// A line of the status file. The process's name in there need not be UTF-8.
    fn status(self, field: &str) -> Option<String> {
        let status = fs::read(self.path("status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        status.lines().find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.trim().to_owned()))
    }

    /// The id by which the process or thread knows itself.
    pub fn innermost(self) -> Option<u32> {
        self.status("NSpid").or_else(|| self.status("Pid"))?.split_whitespace().last()?.parse().ok()
    }
}

impl fmt::Display for Pid {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl FromStr for Pid {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        text.parse().ok().filter(|&id| id > 0).map(Self).ok_or("expected one process id, such as 1234")
    }
}

pub struct Mapping {
    pub start: u64,
    pub file_offset: u64,
    pub inode: u64,
    pub executable: bool,
}

impl Mapping {
    fn parse(line: &str) -> Option<Self> {
        let mut fields = line.split_whitespace();
        let start = u64::from_str_radix(fields.next()?.split_once('-')?.0, 16).ok()?;
        let executable = fields.next()?.contains('x');
        let file_offset = u64::from_str_radix(fields.next()?, 16).ok()?;
        Some(Self { start, file_offset, executable, inode: fields.nth(1)?.parse().ok()? })
    }
}

/// Tells one program from the next that the same process executes.
#[derive(Debug, PartialEq, Eq)]
pub struct Image {
    stack_start: u64,
    /// The kernel's random bytes, which differ even where addresses are not randomised.
    random: Option<Vec<u8>>,
}

pub struct Process {
    pub pid: Pid,
    /// Becomes readable at the exit, and never refers to a later process with this pid.
    handle: OwnedFd,
}

impl Process {
    pub fn open(pid: Pid) -> Result<Self> {
        if let Some(leader) = pid.status("Tgid").filter(|leader| *leader != pid.to_string()) {
            return Err(Error::refusal(
                format!("{pid} is a thread of process {leader}"),
                format!("use --pid {leader}; perfx traces all of its threads"),
            ));
        }
        let handle = rustix::process::Pid::from_raw(pid.0)
            .ok_or(rustix::io::Errno::SRCH)
            .and_then(|pid| rustix::process::pidfd_open(pid, PidfdFlags::empty()));
        let process = match handle {
            Err(rustix::io::Errno::SRCH) => return Err(no_such_process(pid)),
            handle => Self { pid, handle: handle.or_fail("open the process")? },
        };
        if process.has_exited() {
            return Err(Error::refusal(format!("process {pid} has exited"), FIND_PID));
        }
        Ok(process)
    }

    pub fn has_exited(&self) -> bool {
        use rustix::event::{PollFd, PollFlags, Timespec, poll};
        poll(&mut [PollFd::new(&self.handle, PollFlags::IN)], Some(&Timespec::default()))
            .is_ok_and(|ready| ready > 0)
    }

    pub fn name(&self) -> String {
        self.pid.status("Name").unwrap_or_default()
    }

    pub fn executable(&self) -> Option<String> {
        Some(fs::read_link(self.pid.path("exe")).ok()?.to_string_lossy().into_owned())
    }

    pub fn mappings(&self) -> Result<Vec<Mapping>> {
        let maps = fs::read(self.pid.path("maps")).map_err(|error| self.access_error(&error))?;
        Ok(String::from_utf8_lossy(&maps).lines().filter_map(Mapping::parse).collect())
    }

    pub fn access_error(&self, error: &io::Error) -> Error {
        if self.has_exited() {
            return no_such_process(self.pid);
        }
        Error::refusal(
            format!("cannot read the memory of process {}: {error}", self.pid),
            "run perfx with sudo, or give it CAP_SYS_PTRACE",
        )
    }

    /// Empty once the process is gone.
    pub fn threads(&self) -> BTreeSet<Pid> {
        let tasks = fs::read_dir(self.pid.path("task")).into_iter().flatten().flatten();
        tasks.filter_map(|task| task.file_name().to_str()?.parse().ok()).collect()
    }

    /// The threads that are neither running nor waiting to, as the process numbers them.
    pub fn sleeping_threads(&self) -> BTreeSet<u32> {
        let is_asleep = |thread: &Pid| thread.status("State").is_some_and(|state| !state.starts_with('R'));
        self.threads().into_iter().filter(is_asleep).filter_map(Pid::innermost).collect()
    }

    /// Nearest first.
    pub fn descendants(&self) -> Vec<Pid> {
        let mut children: HashMap<Pid, Vec<Pid>> = HashMap::new();
        let all = procfs::process::all_processes().into_iter().flatten().flatten();
        for stat in all.filter_map(|process| process.stat().ok()) {
            children.entry(Pid(stat.ppid)).or_default().push(Pid(stat.pid));
        }
        let mut found = children.remove(&self.pid).unwrap_or_default();
        let mut next = 0;
        while let Some(parent) = found.get(next) {
            found.extend(children.remove(parent).unwrap_or_default());
            next += 1;
        }
        found
    }

    pub fn subject(&self) -> Result<Subject> {
        let namespace = fs::metadata(self.pid.path("ns/pid")).map_err(|error| self.access_error(&error))?;
        let (major, minor) = (rustix::fs::major(namespace.dev()), rustix::fs::minor(namespace.dev()));
        Ok(Subject {
            // The kernel's own encoding of a device number, which is not stat's.
            namespace_device: u64::from(major) << 20 | u64::from(minor),
            namespace_inode: namespace.ino(),
            pid: self.pid.innermost().ok_or_else(|| no_such_process(self.pid))?.into(),
        })
    }

    /// `None` while the process has no memory, as when it exits.
    pub fn image(&self) -> Option<Image> {
        let process = procfs::process::Process::new(self.pid.0).ok()?;
        let random = match process.auxv() {
            Ok(vector) => Some(Memory::new(self.pid, 2).array(*vector.get(&libc::AT_RANDOM)?, 16)?),
            Err(_) => None,
        };
        let stack_start = process.stat().ok()?.startstack;
        (stack_start != 0).then_some(Image { stack_start, random })
    }
}

const FIND_PID: &str =
    "find the pid with `pgrep -af python`; for a container, use the pid that the host sees";

fn no_such_process(pid: Pid) -> Error {
    Error::refusal(format!("no such process: {pid}"), FIND_PID)
}
