//! A timer on each CPU that runs a program. One for each thread would add a timer to each of the
//! target's context switches.

use std::io;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Weak};

use perf_event::events::Software;
use perf_event::{Builder, Counter};
use perfx_results::error::{Context, Result};

use super::jitter;
use crate::trace::backend::bpf::loader::Kernel;
use crate::trace::backend::bpf::privileges;

/// The mean time between two samples of a trace on one CPU, which is what each sample stands for.
pub const PERIOD_NS: u64 = 2_003_000;

/// The requests of `perf_event_open`. `Counter` cannot set a period, or be shared between threads.
const ENABLE: libc::Ioctl = libc::_IO(b'$' as u32, 0);
const DISABLE: libc::Ioctl = libc::_IO(b'$' as u32, 1);
const SET_PERIOD: libc::Ioctl = libc::_IOW::<u64>(b'$' as u32, 4);

/// The sampler runs while it has a user. A thread of its own varies its period.
#[derive(Default)]
pub struct Sampler {
    timers: Arc<Timers>,
    users: usize,
    /// Dropping this ends the thread.
    _lifeline: Option<mpsc::Sender<()>>,
}

#[derive(Default)]
struct Timers {
    events: Vec<Counter>,
    are_running: AtomicBool,
}

pub fn online_cpus() -> Result<Vec<u32>> {
    aya::util::online_cpus().map_err(|(_, error)| error).or_fail("list the CPUs")
}

impl Sampler {
    pub fn new(kernel: &Kernel, program: &str, mean_period_ns: u64) -> Result<Self> {
        let program = kernel.program(program)?;
        let mut timers = Timers::default();
        for cpu in online_cpus()? {
            let mut builder = Builder::new(Software::CPU_CLOCK);
            builder
                .any_pid()
                .one_cpu(cpu as usize)
                .include_kernel()
                .exclude_idle(true)
                .sample_period(mean_period_ns);
            let opened =
                builder.build().and_then(|mut event| event.set_bpf(program.as_raw_fd()).map(|()| event));
            if let Some(denial) =
                opened.as_ref().err().and_then(|error| privileges::denied(error, "sample the CPUs"))
            {
                return Err(denial);
            }
            timers.events.push(opened.or_fail("sample the CPUs")?);
        }
        let timers = Arc::new(timers);
        let (lifeline, ended) = mpsc::channel();
        let shared = Arc::downgrade(&timers);
        std::thread::Builder::new()
            .name("jitter".into())
            .spawn(move || vary_period(&shared, mean_period_ns, &ended))
            .or_fail("start the CPU sampler")?;
        Ok(Self { timers, users: 0, _lifeline: Some(lifeline) })
    }

    pub fn count_user(&mut self, is_joining: bool) -> Result<()> {
        self.users = if is_joining { self.users + 1 } else { self.users - 1 };
        if self.users != usize::from(is_joining) {
            return Ok(());
        }
        self.timers.are_running.store(is_joining, Ordering::Relaxed);
        let request = if is_joining { ENABLE } else { DISABLE };
        self.timers.control(request, None).or_fail("switch the CPU sampler")
    }
}

impl Timers {
    fn control(&self, request: libc::Ioctl, argument: Option<&u64>) -> io::Result<()> {
        let argument = argument.map_or(std::ptr::null(), std::ptr::from_ref);
        for event in &self.events {
            // SAFETY: the descriptor is open, and these requests read at most the one word.
            if unsafe { libc::ioctl(event.as_raw_fd(), request, argument) } != 0 {
                return Err(io::Error::last_os_error());
            }
        }
        Ok(())
    }
}

fn vary_period(timers: &Weak<Timers>, mean_period_ns: u64, ended: &mpsc::Receiver<()>) {
    for stretch in jitter::stretches(fastrand::Rng::new(), mean_period_ns) {
        if let Some(timers) = timers.upgrade()
            && timers.are_running.load(Ordering::Relaxed)
        {
            // This fails for a CPU that has gone offline. The others then keep their last period.
            let _ = timers.control(SET_PERIOD, Some(&stretch.period_ns));
        }
        if ended.recv_timeout(stretch.length) != Err(RecvTimeoutError::Timeout) {
            return;
        }
    }
}
