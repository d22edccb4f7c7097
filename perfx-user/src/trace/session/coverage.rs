//! When one process's probes were armed, and for how much of that each function could be seen.

use std::collections::HashMap;
use std::ops::{Add, AddAssign, Sub};

use super::stats::{Exposure, Unseen};
use crate::process::Pid;
use crate::sys::clock::monotonic_ns;

/// A moment, or a length of time, on the wall clock and on one process's CPU clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Times {
    pub wall_ns: u64,
    pub cpu_ns: u64,
}

impl Times {
    /// The least time that makes a coverage incomplete.
    pub const INSTANT: Self = Self { wall_ns: 1, cpu_ns: 1 };

    /// A process's clocks at a moment in the past. It is taken to have used up to one whole CPU since,
    /// so all the CPU time of one that was born then comes after that moment.
    pub fn at(pid: Pid, wall_ns: u64) -> Self {
        let cpu_ns = pid.cpu_ns().unwrap_or(0).saturating_sub(monotonic_ns().saturating_sub(wall_ns));
        Self { wall_ns, cpu_ns }
    }
}

impl Add for Times {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { wall_ns: self.wall_ns + other.wall_ns, cpu_ns: self.cpu_ns + other.cpu_ns }
    }
}

impl AddAssign for Times {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for Times {
    type Output = Self;

    /// Neither part falls below zero.
    fn sub(self, other: Self) -> Self {
        Self {
            wall_ns: self.wall_ns.saturating_sub(other.wall_ns),
            cpu_ns: self.cpu_ns.saturating_sub(other.cpu_ns),
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Sight {
    /// Armed time during which its name may have led to code that was not probed.
    pub blind: Times,
    pub is_covered: bool,
    pub was_replaced: bool,
    /// Calls that were in progress when a window closed, and the oldest one's age.
    pub cut_calls: u64,
    pub longest_cut_ns: u64,
}

/// Whether the process is a worker that runs copies of the traced code, which the probes miss.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Copies {
    #[default]
    None,
    Possible,
    /// One was on a thread's stack.
    Seen,
}

#[derive(Debug, Default)]
pub struct Coverage {
    /// When the process was born, or the trace began. `None` until then.
    pub since: Option<Times>,
    pub opened_ns: Option<u64>,
    pub longest_window_ns: u64,
    /// How often the probes were disarmed, by the guard or because perfx was stopped.
    pub gaps: u64,
    /// How many of those gaps were the guard's.
    pub guard_gaps: u64,
    /// The functions that the process has had.
    pub sights: HashMap<u16, Sight>,
    pub copies: Copies,
    /// The process whose CPU clock is read, for as long as it runs the same program.
    process: Option<Pid>,
    /// The latest reading of that clock.
    cpu_ns: u64,
    opened_cpu_ns: u64,
    closed_windows: Times,
    /// When the last lap was, and the armed time up to it.
    last_lap: Times,
    lapped: Times,
    /// The armed time during which the helper let calls go unseen, without the present absence.
    absent: Times,
    /// The armed time at which the present absence began.
    absent_since: Option<Times>,
}

impl Coverage {
    pub fn of(process: Pid) -> Self {
        Self { process: Some(process), ..Self::default() }
    }

    /// Adds the present reading of the CPU clock to a time on the wall clock.
    pub fn at(&self, wall_ns: u64) -> Times {
        let cpu_ns = self.process.and_then(Pid::cpu_ns).unwrap_or(0);
        Times { wall_ns, cpu_ns: cpu_ns.max(self.cpu_ns) }
    }

    pub fn latest_cpu_ns(&self) -> u64 {
        self.cpu_ns
    }

    /// The process has exited, with at least this much CPU time. Its pid may soon be another's.
    pub fn stop_clock(&mut self, cpu_ns: u64) {
        self.process = None;
        self.cpu_ns = self.cpu_ns.max(cpu_ns);
    }

    /// Starts the process's part in the trace, unless that has begun.
    pub fn start(&mut self, now: Times) {
        if self.since.is_none() {
            self.since = Some(now);
            self.last_lap = now;
        }
    }

    pub fn open(&mut self, now: Times) {
        self.start(now);
        self.opened_ns = Some(now.wall_ns);
        self.opened_cpu_ns = now.cpu_ns;
    }

    fn open_window(&self, now: Times) -> Times {
        self.opened_ns.map_or(Times::default(), |wall_ns| now - Times { wall_ns, cpu_ns: self.opened_cpu_ns })
    }

    pub fn armed(&self, now: Times) -> Times {
        self.closed_windows + self.open_window(now)
    }

    pub fn close(&mut self, now: Times) {
        let window = self.open_window(now);
        self.opened_ns = None;
        self.cpu_ns = self.cpu_ns.max(now.cpu_ns);
        self.closed_windows += window;
        self.longest_window_ns = self.longest_window_ns.max(window.wall_ns);
    }

    /// From `start` on the armed probes let calls go unseen.
    pub fn begin_absence(&mut self, start: Times) {
        if self.absent_since.is_none() {
            self.absent_since = Some(self.armed(start));
        }
    }

    /// The armed probes let calls go unseen, and may have done so since the trace began.
    pub fn begin_absence_from_the_start(&mut self) {
        self.absent = Times::default();
        self.absent_since = Some(Times::default());
    }

    /// However short the absence was, a call may have gone unseen in it.
    pub fn end_absence(&mut self, now: Times) {
        self.absent = self.absent(now) + Times::INSTANT;
        self.absent_since = None;
    }

    fn absent(&self, now: Times) -> Times {
        self.absent + self.absent_since.map_or(Times::default(), |since| self.armed(now) - since)
    }

    /// Books the armed time since the last lap. It is in doubt for each function that was not
    /// covered then, or is `missing` now.
    pub fn lap(&mut self, now_ns: u64, missing: impl IntoIterator<Item = u16>) {
        for function in missing {
            let sight = self.sights.entry(function).or_default();
            sight.was_replaced |= std::mem::take(&mut sight.is_covered);
        }
        self.last_lap = self.at(now_ns);
        self.cpu_ns = self.last_lap.cpu_ns;
        let armed = self.armed(self.last_lap);
        let lap = armed - std::mem::replace(&mut self.lapped, armed);
        for sight in self.sights.values_mut().filter(|sight| !sight.is_covered) {
            sight.blind += lap;
        }
    }

    pub fn since_last_lap(&self, now: Times) -> Times {
        now - self.last_lap
    }

    /// From the last lap on.
    pub fn cover(&mut self, functions: impl IntoIterator<Item = u16>) {
        for function in functions {
            self.sights.entry(function).or_default().is_covered = true;
        }
    }

    /// The process's time in the trace so far.
    pub fn life(&self, now: Times) -> Times {
        self.since.map_or(Times::default(), |since| now - since)
    }

    /// How much of the process's life one function was seen for.
    pub fn exposure(&self, sight: &Sight, now: Times) -> Exposure {
        let seen = match self.copies {
            Copies::Seen => Times::default(),
            Copies::None | Copies::Possible => self.armed(now) - sight.blind - self.absent(now),
        };
        Exposure::new(self.life(now), seen)
    }

    /// The time in which the process may have run copies, where no function's own exposure has that time.
    /// A worker whose probes have had hits runs the functions themselves.
    pub fn unseen_copies(&self, now: Times, has_hits: bool) -> Unseen {
        let mut unseen = Unseen::default();
        match self.copies {
            Copies::Possible if !has_hits => unseen.possible_copies = self.life(now),
            Copies::Seen if self.sights.is_empty() => unseen.unprobed = self.life(now),
            Copies::None | Copies::Possible | Copies::Seen => {}
        }
        unseen
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn idle(wall_ns: u64) -> Times {
        Times { wall_ns, cpu_ns: 0 }
    }

    #[test]
    fn a_gap_in_a_burst_weighs_what_the_burst_did() {
        let mut coverage = Coverage::default();
        coverage.open(Times { wall_ns: 1_000, cpu_ns: 5_000 });
        coverage.cover([7]);
        coverage.close(Times { wall_ns: 10_000, cpu_ns: 5_100 });
        let exposure = coverage.exposure(&coverage.sights[&7], Times { wall_ns: 11_000, cpu_ns: 6_000 });
        assert_eq!(format!("{} {}", exposure.coverage(), exposure.cpu_coverage()), "0.9 0.1");
    }

    #[test]
    fn the_helpers_absence_is_unseen_only_while_the_probes_are_armed() {
        let mut coverage = Coverage::default();
        coverage.open(idle(0));
        coverage.cover([7]);
        coverage.begin_absence(idle(10));
        coverage.close(idle(20));
        coverage.open(idle(50));
        coverage.end_absence(idle(60));
        assert_eq!(coverage.exposure(&coverage.sights[&7], idle(100)).seen.wall_ns, 10 + 40 - 1);
    }

    #[test]
    fn doubt_reaches_back_to_the_last_look_and_skips_gaps() {
        let mut coverage = Coverage::default();
        coverage.open(idle(100));
        coverage.lap(110, []);
        coverage.lap(130, [7]);
        coverage.close(idle(135));
        coverage.open(idle(200));
        coverage.lap(201, []);
        coverage.cover([7]);
        coverage.lap(300, []);
        assert_eq!(
            (coverage.sights[&7].blind.wall_ns, coverage.sights[&7].was_replaced),
            (20 + 5 + 1, false)
        );
        coverage.lap(310, [7]);
        assert_eq!((coverage.sights[&7].blind.wall_ns, coverage.sights[&7].was_replaced), (36, true));
    }
}
