//! The ids, the clocks and the counters of this process and its threads.

use std::cell::Cell;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicI32, Ordering};

use pyo3::prelude::*;
use rustix::fs::{Mode, OFlags};
use rustix::process::{PTracer, Pid};
use rustix::time::ClockId;

static PID: AtomicI32 = AtomicI32::new(0);

extern "C" fn read_pid() {
    PID.store(std::process::id().cast_signed(), Ordering::Relaxed);
}

/// Keeps [`Thread::current`] right in the child of a fork, with no system call for each use.
pub fn follow_forks() {
    read_pid();
    // SAFETY: The handler only makes a system call and stores a number. Python never unloads this library.
    unsafe { libc::pthread_atfork(None, None, Some(read_pid)) };
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Thread {
    pub pid: i32,
    pub id: u32,
}

impl Thread {
    pub fn current() -> Self {
        thread_local!(static KNOWN: Cell<Thread> = const { Cell::new(Thread { pid: 0, id: 0 }) });
        let pid = PID.load(Ordering::Relaxed);
        KNOWN.with(|known| {
            if known.get().pid != pid {
                known.set(Self { pid, id: rustix::thread::gettid().as_raw_pid().cast_unsigned() });
            }
            known.get()
        })
    }
}

pub fn clock_ns(clock: ClockId) -> u64 {
    let time = rustix::time::clock_gettime(clock);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

pub fn now_ns() -> u64 {
    clock_ns(ClockId::Monotonic)
}

/// Converts a time of [`now_ns`] to nanoseconds since 1970.
pub fn unix_ns(monotonic_ns: u64) -> u64 {
    (clock_ns(ClockId::Realtime) + monotonic_ns).saturating_sub(now_ns())
}

/// Returns the number of CPUs that are online, as `os.cpu_count()` does.
pub fn cpus() -> u64 {
    // SAFETY: The call takes no pointer.
    static CPUS: LazyLock<u64> =
        LazyLock::new(|| unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }.max(1) as u64);
    *CPUS
}

#[derive(Clone, Copy, Default)]
pub struct Switches {
    pub voluntary: u64,
    pub involuntary: u64,
}

/// Returns the calling thread's context switches so far.
pub fn switches() -> Switches {
    // SAFETY: Zeros are a valid `rusage`, and the call writes only to that.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_THREAD, &raw mut usage);
        usage
    };
    Switches { voluntary: usage.ru_nvcsw as u64, involuntary: usage.ru_nivcsw as u64 }
}

/// Returns the process's resident memory. The file is opened each time, since a program may close any descriptor.
pub fn resident_bytes() -> Option<i64> {
    let file = rustix::fs::open(c"/proc/self/statm", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok()?;
    let mut buffer = [0; 128];
    let length = rustix::io::read(file, &mut buffer).ok()?;
    let pages: usize = str::from_utf8(&buffer[..length]).ok()?.split(' ').nth(1)?.parse().ok()?;
    i64::try_from(pages * rustix::param::page_size()).ok()
}

/// Lets the process `pid` trace this one where Yama would forbid it. A `pid` of 0 takes that right back.
#[pyfunction]
pub fn set_ptracer(pid: i32) {
    // A kernel without Yama refuses the request, and needs none.
    let _ = rustix::process::set_ptracer(Pid::from_raw(pid).map_or(PTracer::None, PTracer::ProcessID));
}
