//! What the watchpoints cost the target: traps, slower context switches and slower copies.

use std::os::fd::AsRawFd;

use perf_event::events::Software;
use perf_event::{Builder, Counter};
use perfx_common::counters::Counters;

use super::Calibration;
use crate::engine::kernel::Kernel;
use crate::engine::privileges;
use crate::error::{Context, Result};

/// Not a round number, so that it does not fall in step with the target's timers.
const SAMPLE_PERIOD_NS: u64 = 2_003_000;

/// The cost so far, in nanoseconds of CPU time.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    pub hits: u64,
    pub hits_ns: f64,
    pub switches_ns: f64,
    pub copies_ns: f64,
}

impl Cost {
    pub fn total_ns(&self) -> f64 {
        self.hits_ns + self.switches_ns + self.copies_ns
    }
}

impl Calibration {
    /// The slowdown that one sample in a bulk copy stands for.
    pub fn copy_sample_ns(&self) -> f64 {
        SAMPLE_PERIOD_NS as f64 * (1.0 - 1.0 / self.copy_factor).max(0.0)
    }
}

pub struct Meter {
    pub calibration: Calibration,
    /// One for each CPU, where there is a copy penalty. Per thread, they would add a timer to
    /// each of the target's context switches.
    samplers: Vec<Counter>,
    last: Counters,
    cost: Cost,
}

impl Meter {
    pub fn new(kernel: &mut Kernel, calibration: Calibration) -> Result<Self> {
        let mut samplers = Vec::new();
        if calibration.has_copy_penalty() {
            let program = kernel.perf_program("sample_copying")?;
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
                samplers.push(opened.or_fail("sample the CPUs")?);
            }
        }
        Ok(Self { calibration, samplers, last: kernel.counters()?, cost: Cost::default() })
    }

    pub fn set_sampling(&mut self, enabled: bool) -> Result<()> {
        let switch = |event: &mut Counter| if enabled { event.enable() } else { event.disable() };
        self.samplers.iter_mut().try_for_each(switch).or_fail("switch the CPU sampler")
    }

    /// Adds what happened since the last update, during which `armed` watchpoints were on.
    pub fn update(&mut self, now: Counters, armed: usize) -> Cost {
        let (last, unit) = (std::mem::replace(&mut self.last, now), &self.calibration);
        self.cost.hits += now.hits - last.hits;
        self.cost.hits_ns +=
            (now.hits - last.hits) as f64 * unit.trap_ns + (now.program_ns - last.program_ns) as f64;
        self.cost.switches_ns +=
            (now.context_switches - last.context_switches) as f64 * unit.switch_ns * armed as f64;
        self.cost.copies_ns += (now.copy_samples - last.copy_samples) as f64 * unit.copy_sample_ns();
        self.cost
    }
}
