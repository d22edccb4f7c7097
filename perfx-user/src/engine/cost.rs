//! What the probes cost the target: traps, slower context switches and slower copies.

use std::os::fd::AsRawFd;

use perf_event::events::Software;
use perf_event::{Builder, Counter};
use perfx_common::process::{TRAPS, Trap, Usage};

use super::kernel::Kernel;
use super::watch::Calibration;
use super::{privileges, uprobes};
use crate::error::{Context, Result};

/// Not a round number, so that it does not fall in step with the target's timers.
const SAMPLE_PERIOD_NS: u64 = 2_003_000;

/// As measured on perfx's own thread.
#[derive(Clone, Copy, Debug)]
pub struct Prices {
    /// One hit of each kind, without the program's own time.
    pub trap_ns: [f64; TRAPS],
    pub watchpoints: Option<Calibration>,
}

impl Prices {
    pub fn measure(kernel: &Kernel, watchpoints: bool, uprobes: bool) -> Result<Self> {
        let watchpoints = watchpoints.then(|| Calibration::measure(kernel)).transpose()?;
        let [emulated, stepped] = if uprobes { uprobes::calibrate(kernel)? } else { [0.0; 2] };
        Ok(Self {
            trap_ns: [watchpoints.map_or(0.0, |measured| measured.trap_ns), emulated, stepped],
            watchpoints,
        })
    }

    /// The slowdown that one sample in a bulk copy stands for.
    pub fn copy_sample_ns(&self) -> f64 {
        self.watchpoints
            .map_or(0.0, |measured| SAMPLE_PERIOD_NS as f64 * (1.0 - 1.0 / measured.copy_factor).max(0.0))
    }
}

/// The cost so far. Times are nanoseconds of CPU time.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    pub hits: u64,
    pub watchpoint_hits: u64,
    pub samples: u64,
    pub copy_samples: u64,
    pub hits_ns: f64,
    pub total_ns: f64,
}

impl Cost {
    /// Of what happened between two readings, while so many `watchpoints` were armed.
    pub fn between(before: &Usage, after: &Usage, prices: &Prices, watchpoints: usize) -> Self {
        let grown = |count: fn(&Usage) -> u64| count(after).saturating_sub(count(before));
        let hits: [u64; TRAPS] =
            std::array::from_fn(|trap| after.hits[trap].saturating_sub(before.hits[trap]));
        let traps_ns: f64 = hits.iter().zip(prices.trap_ns).map(|(&hits, price)| hits as f64 * price).sum();
        let hits_ns = traps_ns + grown(|usage| usage.program_ns) as f64;
        let switch_ns = prices.watchpoints.map_or(0.0, |measured| measured.switch_ns) * watchpoints as f64;
        let [samples, copy_samples] = if watchpoints == 0 {
            [0; 2]
        } else {
            [grown(|usage| usage.samples), grown(|usage| usage.copy_samples)]
        };
        Self {
            hits: hits.iter().sum(),
            watchpoint_hits: hits[Trap::Watchpoint as usize],
            samples,
            copy_samples,
            hits_ns,
            total_ns: hits_ns
                + grown(|usage| usage.context_switches) as f64 * switch_ns
                + copy_samples as f64 * prices.copy_sample_ns(),
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.hits += other.hits;
        self.watchpoint_hits += other.watchpoint_hits;
        self.samples += other.samples;
        self.copy_samples += other.copy_samples;
        self.hits_ns += other.hits_ns;
        self.total_ns += other.total_ns;
    }
}

/// Samples each CPU, where there is a copy penalty. Per thread, that would add a timer to each
/// of the target's context switches.
pub struct CopySampler {
    events: Vec<Counter>,
    /// The processes that have watchpoints armed.
    users: usize,
}

impl CopySampler {
    pub fn new(kernel: &Kernel, prices: &Prices) -> Result<Self> {
        let mut sampler = Self { events: Vec::new(), users: 0 };
        if !prices.watchpoints.is_some_and(|measured| measured.has_copy_penalty()) {
            return Ok(sampler);
        }
        let program = kernel.program("sample_copying")?;
        for cpu in aya::util::online_cpus().map_err(|(_, error)| error).or_fail("list the CPUs")? {
            let mut builder = Builder::new(Software::CPU_CLOCK);
            builder
                .any_pid()
                .one_cpu(cpu as usize)
                .include_kernel()
                .exclude_idle(true)
                .sample_period(SAMPLE_PERIOD_NS);
            let opened =
                builder.build().and_then(|mut event| event.set_bpf(program.as_raw_fd()).map(|()| event));
            if let Some(denial) =
                opened.as_ref().err().and_then(|error| privileges::denied(error, "sample the CPUs"))
            {
                return Err(denial);
            }
            sampler.events.push(opened.or_fail("sample the CPUs")?);
        }
        Ok(sampler)
    }

    pub fn count_user(&mut self, is_joining: bool) -> Result<()> {
        self.users = if is_joining { self.users + 1 } else { self.users - 1 };
        if self.users != usize::from(is_joining) {
            return Ok(());
        }
        let switch = |event: &mut Counter| if is_joining { event.enable() } else { event.disable() };
        self.events.iter_mut().try_for_each(switch).or_fail("switch the CPU sampler")
    }
}
