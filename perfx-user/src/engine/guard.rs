//! Keeps the probes' cost within a share of one CPU.
//!
//! A token bucket: the budget flows in and the cost flows out. Probes are disarmed when it
//! is empty, and armed again only when it is full, since a long window sees slow calls that
//! many short ones would cut. While a slow call causes no hits, disarming would save nothing
//! and cut exactly that call, so the probes go only at a moment when they do cost.

use std::time::Duration;

/// The bucket holds this long a flow of budget, which bounds one burst of slowdown.
const BURST: Duration = Duration::from_secs(1);
pub const TICK: Duration = Duration::from_millis(10);
const TICK_IN_DEBT: Duration = Duration::from_millis(1);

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
        let (full, income) = (self.share * BURST.as_nanos() as f64, self.share * elapsed.as_nanos() as f64);
        let runs_deeper_into_debt = self.is_in_debt() && cost_ns > income;
        self.allowance_ns = (self.allowance_ns + income - cost_ns).min(full);
        self.armed = if self.armed { !runs_deeper_into_debt } else { self.allowance_ns >= full };
        self.armed
    }

    fn is_in_debt(&self) -> bool {
        self.armed && self.allowance_ns <= 0.0
    }

    /// How soon to ask again.
    pub fn tick(&self) -> Duration {
        if self.is_in_debt() { TICK_IN_DEBT } else { TICK }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The overhead and coverage of ten minutes with probes that take `load` of a CPU.
    fn simulate(load: f64) -> (f64, f64) {
        let (mut guard, mut armed) = (Guard::new(0.05), true);
        let (mut run, mut armed_for) = (Duration::ZERO, Duration::ZERO);
        while run < Duration::from_mins(10) {
            let tick = guard.tick();
            let costly = if armed { tick } else { Duration::ZERO };
            (run, armed_for) = (run + tick, armed_for + costly);
            armed = guard.allows(tick, load * costly.as_nanos() as f64);
        }
        let coverage = armed_for.div_duration_f64(run);
        (coverage * load, coverage)
    }

    #[test]
    fn a_call_that_costs_nothing_is_not_cut() {
        let mut guard = Guard::new(0.05);
        assert!(guard.allows(TICK, 100e6));
        assert!((0..100).all(|_| guard.allows(guard.tick(), 0.0)));
        assert!(!guard.allows(guard.tick(), 1e6));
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
