//! Gives the helper to each Python that a traced process executes, whatever its environment and flags.
//!
//! perfx does not pause the new process, so the process never waits for perfx. An interpreter takes a few
//! milliseconds to start, and in that time a real-time thread of perfx installs the stub of
//! [`super::startup`]. Two such threads do the same work on different CPUs, since a hypervisor or the kernel
//! can keep one CPU busy for longer than the interpreter takes to start.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{PipeReader, PipeWriter};
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use aya::maps::{MapData, RingBuf};
use object::elf::{FileHeader64, SHT_DYNSYM};
use object::read::elf::{FileHeader, SectionHeader};
use object::{LittleEndian as LE, ReadCache};
use perfx_common::process::{self, Notice};
use perfx_results::error::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::startup::Startup;
use crate::process::Pid;
use crate::sys::clock::monotonic_ns;
use crate::sys::locking::lock;
use crate::sys::scheduling::raise_priority;
use crate::trace::backend::bpf::loader::BpfObject;

/// Each listener thread has a ring buffer of its own, in which the kernel programs report every exec.
const RINGS: [&str; 2] = ["EXECS_0", "EXECS_1"];
const POLL_INTERVAL: Duration = Duration::from_micros(250);
/// The pause between polls is at least this long for each interpreter that is still starting. Reading the CPU
/// clock of one such process takes about a third of this time.
const PAUSE_PER_STARTUP: Duration = Duration::from_micros(3);
/// A starting process is checked again once its age or its CPU time has grown by one part in this many.
const BACKOFF: u32 = 16;
/// perfx gives up on a start-up after this. A program that links to Python may start its interpreter much
/// later, or never.
const STARTUP_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_STARTUPS: usize = process::MAX_PROCESSES as usize;
const MAX_PROGRAMS_CACHED: usize = 1024;
const MAX_SYMBOL_NAME_BYTES: u64 = 16 << 20;
/// The inode of the machine's own pid namespace, which the kernel fixes.
const INITIAL_PID_NAMESPACE: u64 = 0xefff_fffc;

/// Owns the two threads, which end when this is dropped. They are not joined, because a read of a
/// target's file can block them.
pub struct ExecListener {
    libraries: Arc<Mutex<Vec<String>>>,
    _stop: PipeWriter,
}

impl ExecListener {
    /// Starts the threads, and returns once they have their priority. `libraries` is as for
    /// [`Self::set_libraries`].
    pub fn start(kernel: &BpfObject, libraries: Vec<String>) -> Result<Self> {
        let (stopped, stop) = std::io::pipe().or_fail("make a pipe")?;
        let libraries = Arc::new(Mutex::new(libraries));
        let namespace = fs::metadata("/proc/self/ns/pid");
        let sees_all_pids = namespace.is_ok_and(|own| own.ino() == INITIAL_PID_NAMESPACE);
        // Each thread drops its sender when it is ready, and the channel closes after the last.
        let (starting, all_started) = std::sync::mpsc::channel::<()>();
        for (ring, cpus) in RINGS.into_iter().zip(split_cpus()?) {
            let listener = ListenerThread {
                ring: kernel.take_ring(ring)?,
                stopped: stopped.try_clone().or_fail("make a pipe")?,
                libraries: Arc::clone(&libraries),
                sees_all_pids,
                programs: HashMap::new(),
                startups: Vec::new(),
            };
            let starting = starting.clone();
            let run = move || {
                // Without the right to real-time priority, the thread is more often too late, which the
                // coverage then shows.
                raise_priority();
                // This fails only if those CPUs have been taken from perfx meanwhile.
                let _ = sched_setaffinity(None, &cpus);
                drop(starting);
                listener.run();
            };
            std::thread::Builder::new().spawn(run).or_fail("start a thread")?;
        }
        drop(starting);
        let _ = all_started.recv();
        Ok(Self { libraries, _stop: stop })
    }

    /// Sets the paths of the helper's copies. A process gets the first copy that it can see.
    pub fn set_libraries(&self, paths: Vec<String>) {
        *lock(&self.libraries) = paths;
    }
}

/// Divides perfx's CPUs among the threads. With one CPU there is only one set, and so only one thread.
fn split_cpus() -> Result<Vec<CpuSet>> {
    let allowed = sched_getaffinity(None).or_fail("read perfx's CPUs")?;
    let mut shares = vec![CpuSet::new(); RINGS.len()];
    for (index, cpu) in (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).enumerate() {
        shares[index % RINGS.len()].set(cpu);
    }
    shares.retain(|share| share.count() > 0);
    Ok(shares)
}

/// The state of one of the two threads.
struct ListenerThread {
    ring: RingBuf<MapData>,
    /// This pipe closes when the thread is to end.
    stopped: PipeReader,
    libraries: Arc<Mutex<Vec<String>>>,
    /// Whether perfx is in the initial pid namespace, and so knows a process by the kernel's own pid.
    sees_all_pids: bool,
    /// Caches whether a program uses Python, by its file's device, inode and time of change.
    programs: HashMap<(u64, u64, i64), bool>,
    /// The processes that do not have the stub yet, with the oldest first.
    startups: Vec<PendingStartup>,
}

struct PendingStartup {
    startup: Startup,
    began: Instant,
    /// The next check is due at this age, or at the CPU time below, whichever comes first.
    next_age: Duration,
    next_cpu_ns: u64,
}

impl PendingStartup {
    /// Tries to install the stub, if a check is due. Returns whether the process still needs the stub.
    fn check_if_due(&mut self, libraries: &[String]) -> bool {
        let age = self.began.elapsed();
        let Some(cpu_ns) = self.startup.process.pid.cpu_ns() else { return false };
        if age < self.next_age && cpu_ns < self.next_cpu_ns {
            return true;
        }
        self.next_age = age + age / BACKOFF;
        self.next_cpu_ns = cpu_ns + cpu_ns / u64::from(BACKOFF) + 1;
        age < STARTUP_TIMEOUT
            && !self.startup.process.has_exited()
            && !try_to_install(&mut self.startup, libraries)
    }
}

impl ListenerThread {
    fn run(mut self) {
        while self.wait() {
            while let Some(Ok(notice)) =
                self.ring.next().map(|bytes| bytemuck::try_pod_read_unaligned(&bytes))
            {
                self.handle_exec(&notice);
            }
            let libraries = lock(&self.libraries).clone();
            self.startups.retain_mut(|pending| pending.check_if_due(&libraries));
            if !self.startups.is_empty() {
                // The interpreters need the CPU too, and a real-time thread would keep it from them.
                std::thread::sleep(POLL_INTERVAL.max(PAUSE_PER_STARTUP * self.startups.len() as u32));
            }
        }
    }

    /// Waits for an exec, unless some start-up is pending. Returns false if the thread is to end.
    fn wait(&self) -> bool {
        let mut sources = [PollFd::new(&self.stopped, PollFlags::IN), PollFd::new(&self.ring, PollFlags::IN)];
        let timeout = (!self.startups.is_empty()).then(Timespec::default);
        matches!(poll(&mut sources, timeout.as_ref()), Ok(_) | Err(rustix::io::Errno::INTR))
            && sources[0].revents().is_empty()
    }

    fn handle_exec(&mut self, notice: &Notice) {
        // A notice older than `STARTUP_TIMEOUT`, such as one that waited while perfx was stopped, is ignored:
        // its pid may belong to another process by now.
        let age = Duration::from_nanos(monotonic_ns().saturating_sub(notice.at_ns));
        let Some(pid) = self.pid_of(notice) else { return };
        self.startups.retain(|pending| pending.startup.process.pid != pid);
        if age < STARTUP_TIMEOUT
            && self.uses_python(pid) == Some(true)
            && let Some(startup) = Startup::open(pid)
        {
            if self.startups.len() == MAX_STARTUPS {
                self.startups.remove(0);
            }
            self.startups.push(PendingStartup {
                startup,
                began: Instant::now(),
                next_age: Duration::ZERO,
                next_cpu_ns: 0,
            });
        }
    }

    /// Returns perfx's pid for the process. Outside the initial namespace, that is known only for a process
    /// in perfx's own namespace.
    fn pid_of(&self, notice: &Notice) -> Option<Pid> {
        let own_pid = notice.process as u32;
        if self.sees_all_pids {
            Some(Pid::from_raw(notice.words[0] as u32))
        } else {
            (own_pid != 0 && notice.process == process::key(0, own_pid)).then(|| Pid::from_raw(own_pid))
        }
    }

    /// Returns whether the process's program has an interpreter in it, or `None` if the process is gone.
    fn uses_python(&mut self, pid: Pid) -> Option<bool> {
        let link = pid.path("exe");
        // Going by the name saves reading a file that may not be in the page cache. The dynamic linker counts
        // too, because it can be run by name and then load any program.
        let path = fs::read_link(&link).ok()?;
        let name = path.file_name()?.as_encoded_bytes();
        if name.starts_with(b"python") || name.starts_with(b"ld-") {
            return Some(true);
        }
        let file = File::open(link).ok()?;
        let metadata = file.metadata().ok()?;
        if self.programs.len() >= MAX_PROGRAMS_CACHED {
            self.programs.clear();
        }
        let known = self.programs.entry((metadata.dev(), metadata.ino(), metadata.ctime()));
        Some(*known.or_insert_with(|| has_python_symbols(file) == Some(true)))
    }
}

/// Installs the stub, and returns false only if it is too early in the interpreter's start-up for that. If
/// the stub cannot be installed at all, the process gets the helper through `PYTHONPATH` or from a later
/// attach.
fn try_to_install(startup: &mut Startup, libraries: &[String]) -> bool {
    let Some(slot) = startup.init_slot() else { return false };
    if let Some(library) = libraries.iter().find(|path| startup.process.pid.resolve_path(path).exists()) {
        startup.install(slot, library);
    }
    true
}

/// Returns whether a program exports or imports any of Python's C API.
fn has_python_symbols(program: File) -> Option<bool> {
    let data = &ReadCache::new(program);
    let header = FileHeader64::<LE>::parse(data).ok()?;
    // An `e_shnum` of zero means that the number of sections is stored elsewhere, in a field that could claim
    // any number. Such a file is not read.
    if header.e_shnum.get(LE) == 0 {
        return None;
    }
    let sections = header.section_headers(LE, data).ok()?;
    let symbols = sections.iter().find(|section| section.sh_type(LE) == SHT_DYNSYM)?;
    let names = sections.get(symbols.sh_link(LE) as usize)?;
    if names.sh_size(LE) > MAX_SYMBOL_NAME_BYTES {
        return None;
    }
    Some(names.data(LE, data).ok()?.windows(4).any(|bytes| bytes == b"\0Py_"))
}
