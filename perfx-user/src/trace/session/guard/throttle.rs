//! Chooses the functions of one process that must cost less, while the process is over the budget.
//!
//! The hottest function goes first, and only as many follow as it takes for the budget to refill. The others
//! are left alone. Once the budget has refilled, every function gets its full level back.

use std::time::{Duration, Instant};

use perfx_common::ring::level;

use super::budgets::Limits;

/// The functions are ranked by their events in the last one or two periods of this length.
const PERIOD: Duration = Duration::from_millis(100);
/// What is left running may use this part of a limit, so that the rest refills the budget.
const KEPT_PART: f64 = 0.5;
/// The callees may use this part of a limit.
const CALLEES_PART: f64 = 0.25;
/// A callee is switched off only at one of its later calls, so a doubling takes a while to show its effect.
const DOUBLING_INTERVAL: Duration = Duration::from_millis(400);
/// The traps of rarely called functions may use this part of a limit, even if the events use all of it.
const MIN_PART_FOR_DETAILS: f64 = 0.05;

/// A process's running counts at one moment.
#[derive(Clone)]
pub struct Activity {
    pub at: Instant,
    /// The number of events of each function, which wraps around.
    pub events: Vec<u32>,
    /// The number of events of all callees, which wraps around.
    pub callee_events: u32,
    /// The time that the kernel programs have spent on waits and samples.
    pub telemetry_ns: f64,
}

/// What one event costs, in nanoseconds.
#[derive(Clone, Copy, Default)]
pub struct EventCosts {
    pub recording_ns: f64,
    /// This is zero if the helper takes no traps.
    pub trap_ns: f64,
}

pub struct Throttle {
    /// The [`level`] of each function.
    pub levels: Vec<u8>,
    /// Whether `levels` has been given those with which the process's ring began.
    pub has_first_levels: bool,
    pub skips_waits: bool,
    /// How many times the length below which a callee is switched off has been doubled. This is never undone.
    pub callee_doublings: u32,
    next_doubling: Instant,
    older: Activity,
    newer: Activity,
}

impl Throttle {
    pub fn new(now: Instant) -> Self {
        let none = Activity { at: now, events: Vec::new(), callee_events: 0, telemetry_ns: 0.0 };
        Self {
            levels: Vec::new(),
            has_first_levels: false,
            skips_waits: false,
            callee_doublings: 0,
            next_doubling: now,
            older: none.clone(),
            newer: none,
        }
    }

    /// Returns whether [`Self::update`] would do anything.
    pub fn is_due(&self, now: Instant, limits: Limits) -> bool {
        let is_throttling = self.skips_waits || self.levels.iter().any(|&level| level != level::FULL);
        is_throttling || limits != Limits::default() || now - self.newer.at >= PERIOD
    }

    pub fn update(&mut self, now: Activity, limits: Limits, costs: EventCosts) {
        let elapsed_ns = (now.at - self.older.at).max(PERIOD).as_nanos() as f64;
        let rate = |(index, events): (usize, &u32)| {
            f64::from(events.wrapping_sub(self.older.events.get(index).copied().unwrap_or(0))) / elapsed_ns
        };
        let rates: Vec<f64> = now.events.iter().enumerate().map(rate).collect();
        let telemetry = (now.telemetry_ns - self.older.telemetry_ns) / elapsed_ns;
        if now.at - self.newer.at >= PERIOD {
            let callee_events = now.callee_events.wrapping_sub(self.newer.callee_events);
            let callees =
                costs.recording_ns * f64::from(callee_events) / (now.at - self.newer.at).as_nanos() as f64;
            let is_over =
                limits.events.or(limits.details).is_some_and(|limit| callees > CALLEES_PART * limit);
            if is_over && now.at >= self.next_doubling {
                self.callee_doublings += 1;
                self.next_doubling = now.at + DOUBLING_INTERVAL;
            }
            self.older = std::mem::replace(&mut self.newer, now);
        }

        self.levels.resize(rates.len(), level::FULL);
        self.restore(limits);
        if let Some(limit) = limits.events {
            self.demote(&rates, level::OFF, KEPT_PART * limit / costs.recording_ns);
        }
        if let Some(limit) = limits.details {
            let recording = costs.recording_ns * self.undemoted_rate(&rates, level::OFF);
            let allowed = (KEPT_PART * (limit - recording)).max(MIN_PART_FOR_DETAILS * limit);
            self.skips_waits |= telemetry > allowed.max(KEPT_PART * limit);
            self.demote(&rates, level::TIMED, allowed / costs.trap_ns);
        }
    }

    /// Undoes what was done for a limit that has been lifted.
    fn restore(&mut self, limits: Limits) {
        for function in &mut self.levels {
            if *function == level::OFF && limits.events.is_none() {
                *function = level::TIMED;
            }
            if *function == level::TIMED && limits.details.is_none() {
                *function = level::FULL;
            }
        }
        self.skips_waits &= limits.details.is_some();
    }

    /// Returns the rate of events of the functions that have not been demoted as far as `level`.
    fn undemoted_rate(&self, rates: &[f64], level: u8) -> f64 {
        rates.iter().zip(&self.levels).filter(|(_, own)| **own < level).map(|(rate, _)| rate).sum()
    }

    /// Demotes the hottest functions to `level`, until the others have at most `allowed_rate` events together.
    fn demote(&mut self, rates: &[f64], level: u8, allowed_rate: f64) {
        let mut rate = self.undemoted_rate(rates, level);
        if rate <= allowed_rate {
            return;
        }
        let mut candidates: Vec<usize> =
            (0..rates.len()).filter(|&index| self.levels[index] < level).collect();
        candidates.sort_by(|&left, &right| rates[left].total_cmp(&rates[right]));
        while rate > allowed_rate
            && let Some(hottest) = candidates.pop()
        {
            self.levels[hottest] = level;
            rate -= rates[hottest];
        }
    }
}

/// Chooses the levels with which a process's forks begin. A short-lived child ends before it can be throttled
/// itself, so the choice follows the children that have exited.
pub struct ForkThrottle {
    throttle: Throttle,
    /// The number of events of each function in those children, which wraps around.
    events: Vec<u32>,
    costs: EventCosts,
}

impl ForkThrottle {
    pub fn new(now: Instant) -> Self {
        Self { throttle: Throttle::new(now), events: Vec::new(), costs: EventCosts::default() }
    }

    pub fn add_child(&mut self, events: &[u32], costs: EventCosts) {
        self.events.resize(self.events.len().max(events.len()), 0);
        for (sum, &more) in self.events.iter_mut().zip(events) {
            *sum = sum.wrapping_add(more);
        }
        // A child that took no trap says nothing about the cost of one.
        self.costs = EventCosts { trap_ns: costs.trap_ns.max(self.costs.trap_ns), ..costs };
    }

    /// Returns the level of each function, if that may have changed.
    pub fn update(&mut self, now: Instant, limits: Limits) -> Option<&[u8]> {
        if !self.throttle.is_due(now, limits) {
            return None;
        }
        self.throttle.update(
            Activity { at: now, events: self.events.clone(), callee_events: 0, telemetry_ns: 0.0 },
            limits,
            self.costs,
        );
        Some(&self.throttle.levels)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const COSTS: EventCosts = EventCosts { recording_ns: 100.0, trap_ns: 2_000.0 };
    /// In one period, recording these would take 100 %, 1 % and 0.01 % of a CPU.
    const EVENTS: [u32; 3] = [1_000_000, 10_000, 100];

    fn levels_after(steps: &[Limits], telemetry_ns: f64) -> (Vec<u8>, bool) {
        let start = Instant::now();
        let mut throttle = Throttle::new(start);
        for (step, &limits) in (1..).zip(steps) {
            let events = EVENTS.map(|events| events * step).into();
            let telemetry_ns = telemetry_ns * f64::from(step);
            throttle.update(
                Activity { at: start + PERIOD * step, events, callee_events: 0, telemetry_ns },
                limits,
                COSTS,
            );
        }
        (throttle.levels, throttle.skips_waits)
    }

    #[test]
    fn each_function_gives_up_only_what_it_must_and_gets_it_back_in_the_reverse_order() {
        let both = Limits { events: Some(0.05), details: Some(0.05) };
        let details = Limits { events: None, ..both };
        assert_eq!(levels_after(&[both], 0.0), (vec![level::OFF, level::TIMED, level::FULL], false));
        assert_eq!(levels_after(&[both, details], 0.0).0, [level::TIMED, level::TIMED, level::FULL]);
        assert_eq!(levels_after(&[both, Limits::default()], 0.0).0, [level::FULL; 3]);
    }

    #[test]
    fn callees_are_shed_only_while_they_take_much_of_a_budget_that_is_used_up() {
        let doublings = |callee_events, limits| {
            let start = Instant::now();
            let mut throttle = Throttle::new(start);
            let activity =
                Activity { at: start + PERIOD, events: Vec::new(), callee_events, telemetry_ns: 0.0 };
            throttle.update(activity, limits, COSTS);
            throttle.callee_doublings
        };
        let over = Limits { events: None, details: Some(0.05) };
        assert_eq!(
            [doublings(50_000, over), doublings(5_000, over), doublings(50_000, Limits::default())],
            [1, 0, 0]
        );
    }

    #[test]
    fn waits_go_unexplained_only_while_their_stacks_cost_too_much() {
        let details = Limits { events: None, details: Some(0.05) };
        assert!(!levels_after(&[details], 1e6).1);
        assert!(levels_after(&[details], 10e6).1);
        assert!(!levels_after(&[details, Limits::default()], 10e6).1);
    }
}
