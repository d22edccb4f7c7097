//! A handle on a running process, through which perfx reads its entry in `/proc`.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;

use perfx_common::process::PidNamespace;
use perfx_results::error::{Context, Error, Result};
use procfs::process::{LimitValue, Limits};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::PidfdFlags;

use super::mapping::Mapping;
use super::pid::Pid;

const MAX_COMMAND_LINE_BYTES: u64 = 4096;
/// The size that perfx assumes for a stack that has no limit.
const UNLIMITED_STACK_BYTES: u64 = 1 << 30;
const FIND_PID: &str =
    "find the pid with `pgrep -af python`; for a container, use the pid that the host sees";

pub struct Process {
    pub pid: Pid,
    /// The pidfd becomes readable when the process exits, and never refers to a later process with the same
    /// pid. This is `None` for a process that had exited before it could be opened.
    pidfd: Option<OwnedFd>,
}

impl Process {
    /// Fails unless `pid` is a running process. A thread's id is refused too.
    pub fn open(pid: Pid) -> Result<Self> {
        if let Some(leader) = pid.status("Tgid")
            && leader != pid.to_string()
        {
            return Err(Error::refusal(
                format!("{pid} is a thread of process {leader}"),
                format!("use --pid {leader}; perfx traces all of its threads"),
            ));
        }
        let raw_pid = rustix::process::Pid::from_raw(pid.raw()).ok_or_else(|| no_such_process(pid))?;
        let pidfd = match rustix::process::pidfd_open(raw_pid, PidfdFlags::empty()) {
            Err(Errno::SRCH) => return Err(no_such_process(pid)),
            opened => opened.or_fail("open the process")?,
        };
        let process = Self { pid, pidfd: Some(pidfd) };
        if process.has_exited() {
            return Err(Error::refusal(format!("process {pid} has exited"), FIND_PID));
        }
        Ok(process)
    }

    /// Returns a handle for a process that started and exited before it could be opened.
    pub fn gone(pid: Pid) -> Self {
        Self { pid, pidfd: None }
    }

    pub fn try_clone(&self) -> Result<Self> {
        let pidfd = self.pidfd.as_ref().map(OwnedFd::try_clone).transpose().or_fail("open the process")?;
        Ok(Self { pid: self.pid, pidfd })
    }

    pub fn has_exited(&self) -> bool {
        let Some(pidfd) = &self.pidfd else { return true };
        let no_wait = Timespec::default();
        poll(&mut [PollFd::new(pidfd, PollFlags::IN)], Some(&no_wait)).is_ok_and(|ready| ready > 0)
    }

    /// Returns whether any thread is under seccomp. Each thread has filters of its own.
    pub fn has_seccomp(&self) -> bool {
        self.threads().into_iter().any(Pid::has_seccomp)
    }

    fn limits(&self) -> Option<Limits> {
        procfs::process::Process::new(self.pid.raw()).ok()?.limits().ok()
    }

    /// Returns whether every descriptor number below the process's limit is taken.
    pub fn is_out_of_descriptors(&self) -> bool {
        let Some(LimitValue::Value(limit)) = self.limits().map(|limits| limits.max_open_files.soft_limit)
        else {
            return false;
        };
        (0..limit).rev().all(|number| self.pid.path(&format!("fd/{number}")).is_symlink())
    }

    /// Returns how many more bytes the process may map, or `None` if it has no limit.
    pub fn free_address_space(&self) -> Option<u64> {
        let LimitValue::Value(limit) = self.limits()?.max_address_space.soft_limit else { return None };
        let mapped = procfs::process::Process::new(self.pid.raw()).ok()?.stat().ok()?.vsize;
        Some(limit.saturating_sub(mapped))
    }

    /// Returns the top of the main thread's stack, and the size to which that stack can grow.
    pub fn main_stack(&self) -> Option<[u64; 2]> {
        let size = match self.limits()?.max_stack_size.soft_limit {
            LimitValue::Value(size) => size,
            LimitValue::Unlimited => UNLIMITED_STACK_BYTES,
        };
        let stack = self.mappings().ok()?.into_iter().find(|mapping| mapping.path == "[stack]")?;
        Some([stack.range.end, size])
    }

    /// Returns by how much the process's monotonic clock is ahead, if it has a time namespace of its own. The
    /// value wraps around if the clock is behind.
    pub fn clock_offset_ns(&self) -> u64 {
        let read = |pid: Pid| {
            let offsets = fs::read_to_string(pid.path("timens_offsets")).ok()?;
            let mut numbers = offsets.strip_prefix("monotonic")?.split_whitespace().map(str::parse::<i64>);
            Some(numbers.next()?.ok()?.wrapping_mul(1_000_000_000).wrapping_add(numbers.next()?.ok()?))
        };
        read(self.pid).unwrap_or(0).wrapping_sub(read(Pid::own()).unwrap_or(0)).cast_unsigned()
    }

    /// Opens the file behind a mapping, even if the file has been deleted or lies in a container.
    pub fn open_mapped(&self, mapping: &Mapping) -> io::Result<File> {
        let link = self.pid.path(&format!("map_files/{:x}-{:x}", mapping.range.start, mapping.range.end));
        // Only a regular file is opened, since opening a device can have side effects.
        if !fs::metadata(&link)?.is_file() {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        File::open(link)
    }

    /// Opens the process's memory for reading and writing. The file stays tied to the current address space,
    /// so if the process executes another program, no write through the file can reach that program.
    pub fn open_memory(&self) -> io::Result<File> {
        File::options().read(true).write(true).open(self.pid.path("mem"))
    }

    pub fn name(&self) -> String {
        self.pid.status("Name").unwrap_or_default()
    }

    pub fn executable(&self) -> Option<String> {
        Some(fs::read_link(self.pid.path("exe")).ok()?.to_string_lossy().into_owned())
    }

    /// Returns the start of the command line, with a NUL after each argument. It is empty half-way
    /// through an exec, and once the process is gone.
    pub fn command_line(&self) -> String {
        let mut start = Vec::new();
        if let Ok(file) = File::open(self.pid.path("cmdline")) {
            let _ = file.take(MAX_COMMAND_LINE_BYTES).read_to_end(&mut start);
        }
        String::from_utf8_lossy(&start).into_owned()
    }

    /// Returns the mappings, in the order of their addresses.
    pub fn mappings(&self) -> Result<Vec<Mapping>> {
        let maps = fs::read(self.pid.path("maps")).map_err(|error| self.access_error(&error))?;
        Ok(String::from_utf8_lossy(&maps).lines().filter_map(Mapping::parse).collect())
    }

    /// Explains why a read of the process has failed.
    pub fn access_error(&self, error: &io::Error) -> Error {
        if self.has_exited() {
            return no_such_process(self.pid);
        }
        let refusal = Error::refusal(
            format!("cannot read the memory of process {}: {error}", self.pid),
            "run perfx with sudo, or give it CAP_SYS_PTRACE",
        );
        match Errno::from_io_error(error) {
            Some(errno) => refusal.with_source(errno),
            None => refusal,
        }
    }

    /// Returns the ids of the threads. There are none once the process is gone.
    pub fn threads(&self) -> BTreeSet<Pid> {
        let Ok(tasks) = fs::read_dir(self.pid.path("task")) else { return BTreeSet::new() };
        tasks.flatten().filter_map(|task| task.file_name().to_str()?.parse().ok()).collect()
    }

    /// Returns the CPU time of one thread, or `None` if it is gone or the kernel does not give that.
    pub fn thread_cpu_ns(&self, thread: Pid) -> Option<u64> {
        let statistics = fs::read_to_string(self.pid.path(&format!("task/{thread}/schedstat"))).ok()?;
        statistics.split(' ').next()?.parse().ok()
    }

    /// Returns the CPU time of the threads that have ended, or `None` if the kernel does not give the
    /// time of each thread.
    pub fn ended_threads_cpu_ns(&self) -> Option<u64> {
        // The living threads are read after the total, so the CPU time that they use in between can only
        // lower the result, and is never counted as that of ended threads.
        let total_ns = self.pid.cpu_ns()?;
        let living = self.threads().into_iter().filter_map(|thread| self.thread_cpu_ns(thread));
        Some(total_ns.saturating_sub(living.reduce(u64::saturating_add)?))
    }

    /// Returns the threads that are neither running nor runnable, by their ids in the process's own
    /// pid namespace.
    pub fn sleeping_threads(&self) -> BTreeSet<u32> {
        let is_asleep = |thread: &Pid| thread.status("State").is_some_and(|state| !state.starts_with('R'));
        self.threads().into_iter().filter(is_asleep).filter_map(Pid::namespace_local_id).collect()
    }

    /// Returns the children that have memory of their own, except for perfx. The child of a `vfork` has
    /// none until it executes a program.
    pub fn children(&self) -> Vec<Pid> {
        let read_list = |thread: Pid| fs::read_to_string(self.pid.path(&format!("task/{thread}/children")));
        let mut children: Vec<Pid> = Vec::new();
        if read_list(self.pid).is_ok() {
            for list in self.threads().into_iter().flat_map(read_list) {
                children.extend(list.split_whitespace().flat_map(str::parse::<Pid>));
            }
        } else if let Ok(all) = procfs::process::all_processes() {
            // This kernel keeps no lists of children, so every process is asked for its parent.
            let stats = all.flatten().flat_map(|process| process.stat());
            children.extend(stats.filter(|stat| stat.ppid == self.pid.raw()).map(|stat| Pid(stat.pid)));
        }
        children.retain(|&child| child != Pid::own() && !self.pid.shares_memory_with(child));
        children
    }

    /// Returns this process and then its descendants, breadth first, up to `limit` in all.
    pub fn with_descendants(self, limit: usize) -> Vec<Self> {
        let mut processes = vec![self];
        let mut next = 0;
        while let Some(parent) = processes.get(next) {
            let room = limit - processes.len();
            processes.extend(parent.children().into_iter().flat_map(Self::open).take(room));
            next += 1;
        }
        processes
    }

    /// Returns the process's pid namespace, and the pid that it has there.
    pub fn namespace_and_pid(&self) -> Result<(PidNamespace, u32)> {
        let file = fs::metadata(self.pid.path("ns/pid")).map_err(|error| self.access_error(&error))?;
        // The kernel programs need the kernel's own encoding of a device number, which is not that of `stat`.
        let device =
            u64::from(rustix::fs::major(file.dev())) << 20 | u64::from(rustix::fs::minor(file.dev()));
        // The status file is opened first so that a failure to open it gets its own error. Otherwise that
        // failure would be reported below as "no such process".
        File::open(self.pid.path("status")).map_err(|error| self.access_error(&error))?;
        let local_pid = self.pid.namespace_local_id().ok_or_else(|| no_such_process(self.pid))?;
        Ok((PidNamespace { device, inode: file.ino() }, local_pid))
    }
}

fn no_such_process(pid: Pid) -> Error {
    Error::refusal(format!("no such process: {pid}"), FIND_PID)
}
