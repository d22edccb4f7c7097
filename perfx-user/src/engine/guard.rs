//! Keeps the probes' cost within a share of one CPU.
//!
//! A token bucket: the budget flows in and the cost flows out. Probes are disarmed when it
//! is empty, and armed again only when it is full, since a long window sees slow calls that
//! many short ones would cut. A slow call causes no hits, so it lengthens its own window.

use std::time::Duration;

/// The bucket holds this long a flow of budget, which bounds one burst of slowdown.
const BURST: Duration = Duration::from_secs(1);

pub struct Guard {
    share: f64,
    allowance_ns: f64,
    armed: bool,
}

impl Guard {
    pub fn new(share: f64) -> Self {
        Self { share, allowance_ns: share * BURST.as_nanos() as f64, armed: true }
    }

    /// Books what the last `elapsed` cost, and says whether the probes should now be armed.
    pub fn allows(&mut self, elapsed: Duration, cost_ns: f64) -> bool {
        let full = self.share * BURST.as_nanos() as f64;
        self.allowance_ns = (self.allowance_ns + self.share * elapsed.as_nanos() as f64 - cost_ns).min(full);
        self.armed = if self.armed { self.allowance_ns > 0.0 } else { self.allowance_ns >= full };
        self.armed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The overhead and coverage of ten minutes with probes that take `load` of a CPU.
    fn simulate(load: f64) -> (f64, f64) {
        let tick = Duration::from_millis(10);
        let (mut guard, mut armed, mut armed_ticks) = (Guard::new(0.05), true, 0);
        for _ in 0..60_000 {
            armed_ticks += u32::from(armed);
            armed = guard.allows(tick, if armed { load * tick.as_nanos() as f64 } else { 0.0 });
        }
        let coverage = f64::from(armed_ticks) / 60_000.0;
        (coverage * load, coverage)
    }

    #[test]
    fn cheap_probes_are_never_disarmed() {
        assert!(simulate(0.049).1 >= 1.0);
    }

    #[test]
    fn costly_probes_use_the_budget_and_no_more() {
        for load in [0.06, 0.3, 1.0, 8.0] {
            let (overhead, _) = simulate(load);
            assert!((0.047..0.051).contains(&overhead), "{load}: {overhead}");
        }
    }
}
