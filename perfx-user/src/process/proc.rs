//! What `/proc` says about a process.

use std::collections::BTreeSet;
use std::fmt;
use std::fs::{self, File};
use std::io::{self, Read};
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::str::FromStr;

use perfx_common::process::Namespace;
use perfx_results::error::{Context, Error, Result};
use procfs::process::LimitValue;
use rustix::process::PidfdFlags;

use crate::sys::clock;

/// A process or thread id in perfx's own pid namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Deserialize, serde::Serialize)]
pub struct Pid(i32);

fn share_memory(one: Pid, other: Pid) -> bool {
    const KCMP_VM: libc::c_int = 1;
    // SAFETY: the call takes only numbers.
    unsafe { libc::syscall(libc::SYS_kcmp, one.0, other.0, KCMP_VM, 0, 0) == 0 }
}

impl Pid {
    pub fn own() -> Self {
        Self(std::process::id().cast_signed())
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

    pub fn path(self, file: &str) -> PathBuf {
        format!("/proc/{self}/{file}").into()
    }

    /// Where perfx finds what the process calls `file`, which may be in a container.
    pub fn file_named(self, file: &str) -> PathBuf {
        self.path(&format!("{}/{file}", if file.starts_with('/') { "root" } else { "cwd" }))
    }

    /// A line of the status file. The process's name in there need not be UTF-8.
    pub fn status(self, field: &str) -> Option<String> {
        let status = fs::read(self.path("status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        status.lines().find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.trim().to_owned()))
    }

    pub fn has_seccomp(self) -> bool {
        self.status("Seccomp").is_some_and(|mode| mode != "0")
    }

    /// Its parent, which is 0 if that is out of sight. `None` if the process has no memory of its
    /// own: it is gone, a thread of the kernel, or the child of a `vfork`.
    pub fn parent_if_separate(self) -> Option<Self> {
        let stat = procfs::process::Process::new(self.0).and_then(|process| process.stat()).ok()?;
        Some(Self(stat.ppid)).filter(|parent| stat.vsize != 0 && !share_memory(*parent, self))
    }

    /// The CPU time of all its threads, living and gone. `None` once it has been reaped.
    pub fn cpu_ns(self) -> Option<u64> {
        clock::process_cpu_ns(self.0)
    }

    /// The CPUs that its main thread may run on. There are none once it is gone.
    pub fn affinity(self) -> Vec<usize> {
        let allowed =
            rustix::thread::sched_getaffinity(rustix::process::Pid::from_raw(self.0)).unwrap_or_default();
        (0..rustix::thread::CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect()
    }

    /// The id by which the process or thread knows itself.
    pub fn innermost(self) -> Option<u32> {
        self.status("NSpid").or_else(|| self.status("Pid"))?.split_whitespace().last()?.parse().ok()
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

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        text.parse().ok().filter(|&id| id > 0).map(Self).ok_or("expected one process id, such as 1234")
    }
}

#[derive(Clone)]
pub struct Mapping {
    pub range: Range<u64>,
    pub file_offset: u64,
    pub inode: u64,
    pub executable: bool,
    pub path: String,
}

impl Mapping {
    fn parse(line: &str) -> Option<Self> {
        let hexadecimal = |text| u64::from_str_radix(text, 16).ok();
        let mut fields = line.splitn(6, ' ');
        let (start, end) = fields.next()?.split_once('-')?;
        Some(Self {
            range: hexadecimal(start)?..hexadecimal(end)?,
            executable: fields.next()?.contains('x'),
            file_offset: hexadecimal(fields.next()?)?,
            inode: fields.nth(1)?.parse().ok()?,
            path: fields.next().unwrap_or_default().trim_start().trim_end_matches(" (deleted)").to_owned(),
        })
    }

    pub fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

pub struct Process {
    pub pid: Pid,
    /// Becomes readable at the exit, and never refers to a later process with this pid.
    handle: Option<OwnedFd>,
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
            handle => Self { pid, handle: Some(handle.or_fail("open the process")?) },
        };
        if process.has_exited() {
            return Err(Error::refusal(format!("process {pid} has exited"), FIND_PID));
        }
        Ok(process)
    }

    /// Stands in for a process that came and went before it could be opened.
    pub fn gone(pid: Pid) -> Self {
        Self { pid, handle: None }
    }

    pub fn try_clone(&self) -> Result<Self> {
        let handle = self.handle.as_ref().map(OwnedFd::try_clone).transpose().or_fail("open the process")?;
        Ok(Self { pid: self.pid, handle })
    }

    pub fn has_exited(&self) -> bool {
        use rustix::event::{PollFd, PollFlags, Timespec, poll};
        self.handle.as_ref().is_none_or(|handle| {
            poll(&mut [PollFd::new(handle, PollFlags::IN)], Some(&Timespec::default()))
                .is_ok_and(|ready| ready > 0)
        })
    }

    /// Each thread has filters of its own.
    pub fn has_seccomp(&self) -> bool {
        self.threads().into_iter().any(Pid::has_seccomp)
    }

    /// Whether every number below its limit is taken.
    pub fn is_out_of_descriptors(&self) -> bool {
        let limits = procfs::process::Process::new(self.pid.0).and_then(|process| process.limits());
        let Ok(LimitValue::Value(limit)) = limits.map(|limits| limits.max_open_files.soft_limit) else {
            return false;
        };
        (0..limit).rev().all(|number| self.pid.path(&format!("fd/{number}")).is_symlink())
    }

    /// The top of the main thread's stack, and the size to which it can grow.
    pub fn main_stack(&self) -> Option<[u64; 2]> {
        const TAKEN_FOR_UNLIMITED: u64 = 1 << 30;
        let limits = procfs::process::Process::new(self.pid.0).and_then(|process| process.limits()).ok()?;
        let size = match limits.max_stack_size.soft_limit {
            LimitValue::Value(size) => size,
            LimitValue::Unlimited => TAKEN_FOR_UNLIMITED,
        };
        let stack = self.mappings().ok()?.into_iter().find(|mapping| mapping.path == "[stack]")?;
        Some([stack.range.end, size])
    }

    /// The file behind a mapping, even if it has been deleted or lies in a container.
    pub fn open_mapped(&self, mapping: &Mapping) -> io::Result<File> {
        let link = self.pid.path(&format!("map_files/{:x}-{:x}", mapping.range.start, mapping.range.end));
        // Opening a device can have effects of its own.
        if !fs::metadata(&link)?.is_file() {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        File::open(link)
    }

    pub fn name(&self) -> String {
        self.pid.status("Name").unwrap_or_default()
    }

    pub fn executable(&self) -> Option<String> {
        Some(fs::read_link(self.pid.path("exe")).ok()?.to_string_lossy().into_owned())
    }

    /// Only its start. It is empty half-way through an `exec`.
    pub fn command_line(&self) -> String {
        const MOST_BYTES: u64 = 4096;
        let mut start = Vec::new();
        let _is_gone = File::open(self.pid.path("cmdline"))
            .and_then(|file| file.take(MOST_BYTES).read_to_end(&mut start));
        String::from_utf8_lossy(&start).into_owned()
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

    /// The CPU time of the threads that have ended. `None` if the kernel does not give each thread's.
    pub fn ended_threads_cpu_ns(&self) -> Option<u64> {
        // The living threads are read last, so that what they use meanwhile can only lower the result.
        let all_ns = self.pid.cpu_ns()?;
        let of_thread = |thread: Pid| {
            let statistics = fs::read_to_string(self.pid.path(&format!("task/{thread}/schedstat"))).ok()?;
            statistics.split(' ').next()?.parse::<u64>().ok()
        };
        let living_ns = self.threads().into_iter().filter_map(of_thread).reduce(u64::saturating_add)?;
        Some(all_ns.saturating_sub(living_ns))
    }

    /// The threads that are neither running nor waiting to, as the process numbers them.
    pub fn sleeping_threads(&self) -> BTreeSet<u32> {
        let is_asleep = |thread: &Pid| thread.status("State").is_some_and(|state| !state.starts_with('R'));
        self.threads().into_iter().filter(is_asleep).filter_map(Pid::innermost).collect()
    }

    /// Those that have memory of their own: the child of a `vfork` has none until it executes.
    pub fn children(&self) -> Vec<Pid> {
        let listed = |thread: Pid| fs::read_to_string(self.pid.path(&format!("task/{thread}/children")));
        let children: Vec<Pid> = if listed(self.pid).is_ok() {
            let lists: Vec<String> = self.threads().into_iter().flat_map(listed).collect();
            lists.iter().flat_map(|list| list.split_whitespace()).flat_map(str::parse).collect()
        } else {
            let all = procfs::process::all_processes().into_iter().flatten().flatten();
            let stats = all.filter_map(|process| process.stat().ok());
            stats.filter(|stat| stat.ppid == self.pid.0).map(|stat| Pid(stat.pid)).collect()
        };
        children.into_iter().filter(|&child| child != Pid::own() && !share_memory(self.pid, child)).collect()
    }

    /// The process, and then its descendants, the nearest first.
    pub fn family(self, most: usize) -> Vec<Self> {
        let (mut family, mut next) = (vec![self], 0);
        while let Some(parent) = family.get(next) {
            let room = most - family.len();
            family.extend(parent.children().into_iter().flat_map(Self::open).take(room));
            next += 1;
        }
        family
    }

    /// Its pid namespace, and its pid in there.
    pub fn identity(&self) -> Result<(Namespace, u32)> {
        let file = fs::metadata(self.pid.path("ns/pid")).map_err(|error| self.access_error(&error))?;
        let (major, minor) = (rustix::fs::major(file.dev()), rustix::fs::minor(file.dev()));
        // The kernel's own encoding of a device number, which is not stat's.
        let namespace = Namespace { device: u64::from(major) << 20 | u64::from(minor), inode: file.ino() };
        File::open(self.pid.path("status")).map_err(|error| self.access_error(&error))?;
        Ok((namespace, self.pid.innermost().ok_or_else(|| no_such_process(self.pid))?))
    }
}

const FIND_PID: &str =
    "find the pid with `pgrep -af python`; for a container, use the pid that the host sees";

fn no_such_process(pid: Pid) -> Error {
    Error::refusal(format!("no such process: {pid}"), FIND_PID)
}
