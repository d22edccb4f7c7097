//! What the probes cost the target: traps, slower context switches and slower copies.

use perfx_common::process::{ProcessStats, TRAPS, Trap};

/// The cost of each kind of event, as measured on perfx's own thread. A cost that was not measured is zero.
#[derive(Clone, Copy, Debug, Default)]
pub struct ProbeCosts {
    /// The cost of one hit, indexed by [`Trap`]. It leaves out the kernel program's own time.
    pub trap_ns: [f64; TRAPS],
    /// The cost of one hit on a GPU's driver, as the mean of an entry's cost and a return's.
    pub driver_hit_ns: f64,
    pub watchpoints: Option<WatchpointCosts>,
}

/// What armed watchpoints cost even while they do not fire.
#[derive(Clone, Copy, Debug)]
pub struct WatchpointCosts {
    /// What each watchpoint adds to a context switch.
    pub switch_ns: f64,
    /// How many times longer a bulk copy takes.
    pub copy_factor: f64,
    /// Whether `copy_factor` is large enough to matter.
    pub slows_copies: bool,
    /// The slowdown that one CPU sample in a bulk copy stands for.
    pub copy_sample_ns: f64,
}

/// What the probes have cost over some time. Times are nanoseconds of CPU time.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    /// The hits of all probes but those on GPU drivers, and the events that a helper has recorded.
    pub hits: u64,
    pub watchpoint_hits: u64,
    pub driver_hits: u64,
    /// The CPU samples that were taken while watchpoints were armed.
    pub samples: u64,
    /// The samples among `samples` that fell in a bulk copy.
    pub copy_samples: u64,
    /// The time that the helper's traps took.
    pub helper_traps_ns: f64,
    pub helper_traps: u64,
    /// The time that the kernel programs spent on telemetry between the hits.
    pub telemetry_ns: f64,
    /// The time that `hits` took.
    pub hits_ns: f64,
    pub total_ns: f64,
}

impl Cost {
    /// Returns the cost between two readings of a process's counts. `watchpoints` is how many were armed on
    /// each thread meanwhile.
    pub fn between(
        before: &ProcessStats,
        after: &ProcessStats,
        costs: &ProbeCosts,
        watchpoints: usize,
    ) -> Self {
        let increase = |count: fn(&ProcessStats) -> u64| count(after).saturating_sub(count(before));
        let hits: [u64; TRAPS] =
            std::array::from_fn(|trap| after.hits[trap].saturating_sub(before.hits[trap]));
        let traps_ns: f64 =
            hits.iter().zip(costs.trap_ns).map(|(&hits, each_ns)| hits as f64 * each_ns).sum();
        let mut cost = Self {
            hits: hits.iter().sum(),
            watchpoint_hits: hits[Trap::Watchpoint as usize],
            driver_hits: increase(|usage| usage.driver.hits),
            hits_ns: traps_ns + increase(|usage| usage.program_ns) as f64,
            helper_traps: increase(|usage| usage.helper_traps),
            telemetry_ns: increase(|usage| usage.telemetry_ns) as f64,
            ..Self::default()
        };
        cost.helper_traps_ns = cost.helper_traps as f64 * costs.trap_ns[Trap::Emulated as usize]
            + increase(|usage| usage.helper_program_ns) as f64;
        cost.total_ns = cost.hits_ns
            + cost.helper_traps_ns
            + cost.telemetry_ns
            + cost.driver_hits as f64 * costs.driver_hit_ns;
        if watchpoints > 0
            && let Some(WatchpointCosts { switch_ns, copy_sample_ns, .. }) = costs.watchpoints
        {
            cost.samples = increase(|usage| usage.samples);
            cost.copy_samples = increase(|usage| usage.copy_samples);
            cost.total_ns += increase(|usage| usage.context_switches) as f64 * switch_ns * watchpoints as f64
                + cost.copy_samples as f64 * copy_sample_ns;
        }
        cost
    }

    pub fn add(&mut self, other: &Self) {
        self.hits = self.hits.saturating_add(other.hits);
        self.watchpoint_hits += other.watchpoint_hits;
        self.driver_hits += other.driver_hits;
        self.samples += other.samples;
        self.copy_samples += other.copy_samples;
        self.helper_traps += other.helper_traps;
        self.helper_traps_ns += other.helper_traps_ns;
        self.telemetry_ns += other.telemetry_ns;
        self.hits_ns += other.hits_ns;
        self.total_ns += other.total_ns;
    }
}
