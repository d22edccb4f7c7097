//! Shares the CPU time that the kernel has measured among the samples that found a thread running.
//!
//! A sample is not simply charged the CPU time since the one before it. If it were, then in a thread that
//! works in bursts, the end of each burst would get more than its start. So samples wait in a batch, and get
//! equal parts of the CPU time that was used while the batch filled.

use std::time::{Duration, Instant};

use crate::trace::pipeline::aggregate::{ProfiledStack, Profiler};

/// A batch is charged once it has this many samples.
const FULL_SAMPLES: usize = 32;
/// A batch that has any sample is charged at this age, so that the live view keeps up with quiet threads.
const MAX_AGE: Duration = Duration::from_secs(2);
/// A batch is charged at most twice the time that its samples stand for, and this many samples' time more.
/// CPU time beyond what chance explains was used where the samples did not look, so no function gets it.
const SPARE_SAMPLES: u64 = 6;

pub struct CpuBatch {
    stacks: Vec<ProfiledStack>,
    /// The wall time that the samples stand for.
    wall_ns: u64,
    /// This can be negative for a moment, if it is the difference of clocks that were read in turn.
    cpu_ns: i64,
    started: Instant,
}

impl Default for CpuBatch {
    fn default() -> Self {
        Self { stacks: Vec::new(), wall_ns: 0, cpu_ns: 0, started: Instant::now() }
    }
}

impl CpuBatch {
    pub fn add_sample(&mut self, stack: ProfiledStack, wall_ns: u64) {
        self.stacks.push(stack);
        self.wall_ns += wall_ns;
    }

    pub fn add_cpu(&mut self, cpu_ns: i64) {
        self.cpu_ns += cpu_ns;
    }

    pub fn merge(&mut self, other: Self) {
        self.stacks.extend(other.stacks);
        self.wall_ns += other.wall_ns;
        self.cpu_ns += other.cpu_ns;
    }

    pub fn cpu_ns(&self) -> u64 {
        self.cpu_ns.max(0).cast_unsigned()
    }

    pub fn is_due(&self) -> bool {
        self.stacks.len() >= FULL_SAMPLES || !self.stacks.is_empty() && self.started.elapsed() >= MAX_AGE
    }

    /// Gives the samples and the CPU time to the profiler, and starts a new batch.
    pub fn charge(&mut self, profiler: &mut Profiler) {
        let samples = self.stacks.len() as u64;
        let mut left_ns = self.cpu_ns();
        if let Some(mean_wall_ns) = self.wall_ns.checked_div(samples) {
            let each_ns = left_ns.min(mean_wall_ns * (2 * samples + SPARE_SAMPLES)) / samples;
            self.stacks.iter().for_each(|stack| profiler.add_cpu(stack, each_ns));
            // The remainder of the division is dropped.
            left_ns = (left_ns / samples - each_ns) * samples;
        }
        profiler.add_unsampled_cpu(left_ns);
        *self = Self { cpu_ns: self.cpu_ns.min(0), ..Self::default() };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trace::registry::Registry;

    /// Returns the CPU time that the profiler gets from a batch, and its number of samples.
    fn charge(samples: u64, cpu_ns: i64) -> (u64, u64) {
        let mut profiler = Profiler::new(Registry::default(), Duration::from_nanos(10));
        let mut batch = CpuBatch::default();
        (0..samples).for_each(|_| batch.add_sample(ProfiledStack::default(), 10));
        batch.add_cpu(cpu_ns);
        batch.charge(&mut profiler);
        (profiler.cpu.time_ns, profiler.cpu.samples)
    }

    #[test]
    fn the_profiler_gets_the_measured_time_however_many_samples_there_are() {
        assert_eq!(charge(4, 20), (20, 4));
        assert_eq!(charge(1, 5_000), (5_000, 1));
        assert_eq!(charge(0, 7), (7, 0));
        assert_eq!(charge(2, -7), (0, 2));
    }
}
