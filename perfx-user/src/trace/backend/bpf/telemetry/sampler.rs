//! Samples what each CPU is running and its page faults, with perf events that run eBPF programs.
//!
//! There is one event of each kind for each CPU. An event for each thread would be reprogrammed at every one of
//! the target's context switches.

use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Weak};

use perf_event::events::Software;
use perf_event::{Builder, Counter};
use perfx_common::page_faults;
use perfx_results::error::{Context, Result};

use crate::sys::perf_events;
use crate::trace::backend::bpf::loader::BpfObject;
use crate::trace::{jitter, privileges};

/// The mean time between two samples of a trace on one CPU, which is the time that each sample stands for.
pub const PERIOD_NS: u64 = 2_003_000;

/// The timers run while the sampler has at least one user. The default sampler has no timers.
#[derive(Default)]
pub struct CpuSampler {
    timers: Arc<Timers>,
    users: usize,
    /// Dropping this ends the thread that varies the period.
    _stop_jitter: Option<mpsc::Sender<()>>,
}

#[derive(Default)]
struct Timers {
    events: Vec<Counter>,
    are_running: AtomicBool,
}

pub fn online_cpus() -> Result<Vec<u32>> {
    aya::util::online_cpus().map_err(|(_, error)| error).or_fail("list the CPUs")
}

/// Opens a disabled event on each CPU, which runs `program` at each sample of any process. An error says that
/// perfx could not do `what`.
fn open_on_each_cpu(mut builder: Builder, program: &OwnedFd, what: &str) -> Result<Vec<Counter>> {
    let mut events = Vec::new();
    for cpu in online_cpus()? {
        builder.any_pid().one_cpu(cpu as usize).include_kernel();
        let opened = builder.build().and_then(|mut event| event.set_bpf(program.as_raw_fd()).map(|()| event));
        if let Err(error) = &opened
            && let Some(denial) = privileges::denied(error, what)
        {
            return Err(denial);
        }
        events.push(opened.or_fail(what)?);
    }
    Ok(events)
}

/// Samples the page faults of each CPU for as long as it lives. Its program, like that of the timers, passes over a
/// process whose probes are disarmed.
pub struct PageFaultSampler {
    _events: Vec<Counter>,
}

impl PageFaultSampler {
    pub const PROGRAM: &str = "sample_page_faults";

    pub fn start(kernel: &BpfObject) -> Result<Self> {
        let what = "sample the page faults";
        // Unlike the event for all faults, this one fires once the page is there and has been counted.
        let mut builder = Builder::new(Software::PAGE_FAULTS_MIN);
        builder.sample_period(page_faults::PERIOD);
        let events = open_on_each_cpu(builder, &kernel.program(Self::PROGRAM)?, what)?;
        events.iter().try_for_each(perf_events::enable).or_fail(what)?;
        Ok(Self { _events: events })
    }
}

impl CpuSampler {
    /// Opens a disabled timer on each CPU, which will run the program of this name.
    pub fn new(kernel: &BpfObject, program: &str, mean_period_ns: u64) -> Result<Self> {
        let mut builder = Builder::new(Software::CPU_CLOCK);
        builder.exclude_idle(true).sample_period(mean_period_ns);
        let events = open_on_each_cpu(builder, &kernel.program(program)?, "sample the CPUs")?;
        let timers = Arc::new(Timers { events, are_running: AtomicBool::new(false) });
        let (stop_jitter, stopped) = mpsc::channel();
        let shared = Arc::downgrade(&timers);
        std::thread::Builder::new()
            .name("jitter".into())
            .spawn(move || vary_period(&shared, mean_period_ns, &stopped))
            .or_fail("start the CPU sampler")?;
        Ok(Self { timers, users: 0, _stop_jitter: Some(stop_jitter) })
    }

    /// Counts one more user, and starts the timers for the first.
    pub fn add_user(&mut self) -> Result<()> {
        self.users += 1;
        if self.users == 1 {
            self.timers.set_running(true)?;
        }
        Ok(())
    }

    /// Counts one user less, and stops the timers after the last.
    pub fn remove_user(&mut self) -> Result<()> {
        self.users -= 1;
        if self.users == 0 {
            self.timers.set_running(false)?;
        }
        Ok(())
    }
}

impl Timers {
    fn set_running(&self, is_running: bool) -> Result<()> {
        self.are_running.store(is_running, Ordering::Relaxed);
        let switch = if is_running { perf_events::enable } else { perf_events::disable };
        self.events.iter().try_for_each(switch).or_fail("switch the CPU sampler")
    }
}

fn vary_period(timers: &Weak<Timers>, mean_period_ns: u64, stopped: &mpsc::Receiver<()>) {
    for interval in jitter::intervals(fastrand::Rng::new(), mean_period_ns) {
        if let Some(timers) = timers.upgrade()
            && timers.are_running.load(Ordering::Relaxed)
        {
            // This fails for a CPU that has gone offline. The CPUs after it then keep their last period.
            let _ =
                timers.events.iter().try_for_each(|event| perf_events::set_period(event, interval.period_ns));
        }
        if stopped.recv_timeout(interval.length) != Err(RecvTimeoutError::Timeout) {
            return;
        }
    }
}
