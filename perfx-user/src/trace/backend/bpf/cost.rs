//! What the probes cost the target: traps, slower context switches and slower copies.

use perfx_common::process::{TRAPS, Trap, Usage};
use perfx_results::error::Result;

use super::loader::Kernel;
use super::telemetry::sampler;
use super::uprobes;
use crate::trace::engines::watch::Calibration;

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
            .map_or(0.0, |measured| sampler::PERIOD_NS as f64 * (1.0 - 1.0 / measured.copy_factor).max(0.0))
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
                + grown(|usage| usage.telemetry_ns) as f64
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
