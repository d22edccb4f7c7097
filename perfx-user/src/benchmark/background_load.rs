//! Measures how many CPUs other programs keep busy during a benchmark, since they disturb its times.

use std::time::Instant;

use crate::process::CpuLoad;

pub struct BackgroundLoad {
    start: Instant,
    cpu_seconds_at_start: f64,
}

impl BackgroundLoad {
    /// Starts the measurement.
    pub fn watch() -> Self {
        Self { start: Instant::now(), cpu_seconds_at_start: cpu_seconds_of_others() }
    }

    /// Returns the average number of CPUs that other programs have kept busy so far. The benchmark's workers
    /// must have been reaped, or their CPU time counts as another program's.
    pub fn busy_cpus(&self) -> f64 {
        (cpu_seconds_of_others() - self.cpu_seconds_at_start).max(0.0) / self.start.elapsed().as_secs_f64()
    }
}

/// Returns the machine's CPU time since it booted, less that of perfx and of its reaped children.
fn cpu_seconds_of_others() -> f64 {
    let own_ticks = match procfs::process::Process::myself().and_then(|own| own.stat()) {
        Ok(stat) => (stat.utime + stat.stime) as f64 + (stat.cutime + stat.cstime) as f64,
        Err(_) => 0.0,
    };
    (CpuLoad::now().busy_ticks() as f64 - own_ticks) / procfs::ticks_per_second() as f64
}
