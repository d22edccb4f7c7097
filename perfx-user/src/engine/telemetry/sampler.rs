//! A timer on each CPU that runs a program. One for each thread would add a timer to each of the
//! target's context switches.

use std::os::fd::AsRawFd;

use perf_event::events::Software;
use perf_event::{Builder, Counter};

use crate::engine::kernel::Kernel;
use crate::engine::privileges;
use crate::error::{Context, Result};

/// For traces. Not a round number, so that it does not fall in step with the target's timers.
pub const PERIOD_NS: u64 = 2_003_000;

/// It runs while it has a user.
#[derive(Default)]
pub struct Sampler {
    events: Vec<Counter>,
    users: usize,
}

pub fn online_cpus() -> Result<Vec<u32>> {
    aya::util::online_cpus().map_err(|(_, error)| error).or_fail("list the CPUs")
}

impl Sampler {
    pub fn new(kernel: &Kernel, program: &str, period_ns: u64) -> Result<Self> {
        let (program, mut sampler) = (kernel.program(program)?, Self::default());
        for cpu in online_cpus()? {
            let mut builder = Builder::new(Software::CPU_CLOCK);
            builder
                .any_pid()
                .one_cpu(cpu as usize)
                .include_kernel()
                .exclude_idle(true)
                .sample_period(period_ns);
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
