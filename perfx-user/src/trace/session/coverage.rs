//! Records when one process's probes were armed, and for how much of that time each function was probed.

use std::collections::HashMap;

use super::exposure::{Exposure, Unseen};
use super::times::Times;
use crate::process::Pid;
use crate::trace::ids::FunctionId;

/// How well one function has been covered in one process.
#[derive(Clone, Copy, Debug, Default)]
pub struct FunctionCoverage {
    /// The armed time during which the function's name may have led to code that was not probed.
    pub unprobed: Times,
    /// Whether all the code that the name leads to is probed now.
    pub is_covered: bool,
    /// Whether the name has come to lead to other code while the function was covered.
    pub was_replaced: bool,
    /// How many calls were in progress when a window closed.
    pub cut_calls: u64,
    /// The age of the oldest of those calls.
    pub longest_cut_ns: u64,
    /// How many times the guard has stopped admitting the function's calls.
    pub throttlings: u64,
    /// The armed time during which no call was admitted, without a stretch that is still going on.
    throttled: Times,
    /// The armed time at which the present such stretch began.
    throttled_since: Option<Times>,
}

impl FunctionCoverage {
    pub fn is_throttled(&self) -> bool {
        self.throttled_since.is_some()
    }

    fn throttled(&self, armed: Times) -> Times {
        self.throttled + self.throttled_since.map_or(Times::default(), |since| armed - since)
    }
}

/// Whether the process is a worker that runs pickled copies of the traced code, which the probes miss.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Copies {
    #[default]
    None,
    Possible,
    /// A copy was on a thread's stack.
    Seen,
}

#[derive(Debug, Default)]
pub struct Coverage {
    /// When the process was born or the trace began, whichever is later. It is `None` before the trace.
    pub since: Option<Times>,
    /// When the open window was opened. It is `None` while the probes are disarmed.
    pub opened_ns: Option<u64>,
    pub longest_window_ns: u64,
    /// How many times the probes were disarmed, by the guard or because perfx was stopped.
    pub gaps: u64,
    /// How many of those gaps were the guard's.
    pub guard_gaps: u64,
    /// The functions that the process has had.
    pub functions: HashMap<FunctionId, FunctionCoverage>,
    pub copies: Copies,
    /// The process whose CPU clock is read. It is `None` once the process has exited.
    process: Option<Pid>,
    /// The latest reading of the process's CPU clock.
    cpu_ns: u64,
    opened_cpu_ns: u64,
    /// The total length of the windows that have closed.
    closed_windows: Times,
    last_checkpoint: Times,
    /// The armed time up to the last checkpoint.
    armed_at_checkpoint: Times,
    /// The armed time during which the helper was *absent*, which means that it let calls go unseen, as in a
    /// deep recursion. An absence that is still going on is not included.
    absent: Times,
    /// The armed time at which the present absence began.
    absent_since: Option<Times>,
}

impl Coverage {
    pub fn of(process: Pid) -> Self {
        Self { process: Some(process), ..Self::default() }
    }

    /// Pairs `wall_ns` with the present reading of the process's CPU clock.
    pub fn at(&self, wall_ns: u64) -> Times {
        let cpu_ns = self.process.and_then(Pid::cpu_ns).unwrap_or(0);
        Times { wall_ns, cpu_ns: cpu_ns.max(self.cpu_ns) }
    }

    pub fn latest_cpu_ns(&self) -> u64 {
        self.cpu_ns
    }

    /// Stops reading the CPU clock of a process that has exited, since its pid may soon be another's. The
    /// clock then stays at `cpu_ns`, or at the latest reading if that is higher.
    pub fn stop_clock(&mut self, cpu_ns: u64) {
        self.process = None;
        self.cpu_ns = self.cpu_ns.max(cpu_ns);
    }

    /// Starts the process's part in the trace, unless that has begun.
    pub fn start(&mut self, now: Times) {
        if self.since.is_none() {
            self.since = Some(now);
            self.last_checkpoint = now;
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

    /// Records that the helper lets calls go unseen from `start` on, although the probes are armed.
    pub fn begin_absence(&mut self, start: Times) {
        if self.absent_since.is_none() {
            self.absent_since = Some(self.armed(start));
        }
    }

    /// Records that the helper lets calls go unseen, and may have done so since the trace began.
    pub fn begin_absence_from_the_start(&mut self) {
        self.absent = Times::default();
        self.absent_since = Some(Times::default());
    }

    /// Records that the helper sees every call again. However short the absence was, a call may have gone
    /// unseen in it, so it counts as at least [`Times::INSTANT`].
    pub fn end_absence(&mut self, now: Times) {
        self.absent = self.absent(now) + Times::INSTANT;
        self.absent_since = None;
    }

    fn absent(&self, now: Times) -> Times {
        self.absent + self.absent_since.map_or(Times::default(), |since| self.armed(now) - since)
    }

    /// Records that the guard stops admitting a function's calls, or admits them again.
    pub fn set_throttled(&mut self, function: FunctionId, is_throttled: bool, now: Times) {
        let armed = self.armed(now);
        let own = self.functions.entry(function).or_default();
        own.throttled = own.throttled(armed) + Times::INSTANT;
        own.throttled_since = is_throttled.then_some(armed);
        own.throttlings += u64::from(is_throttled);
    }

    /// Accounts for the armed time since the last checkpoint. That time counts as unprobed for each function
    /// that was not covered then, or whose code is `missing` from the probes now.
    pub fn checkpoint(&mut self, now_ns: u64, missing: impl IntoIterator<Item = FunctionId>) {
        for function in missing {
            let own = self.functions.entry(function).or_default();
            own.was_replaced |= std::mem::take(&mut own.is_covered);
        }
        self.last_checkpoint = self.at(now_ns);
        self.cpu_ns = self.last_checkpoint.cpu_ns;
        let armed = self.armed(self.last_checkpoint);
        let interval = armed - std::mem::replace(&mut self.armed_at_checkpoint, armed);
        for own in self.functions.values_mut().filter(|own| !own.is_covered) {
            own.unprobed += interval;
        }
    }

    pub fn since_checkpoint(&self, now: Times) -> Times {
        now - self.last_checkpoint
    }

    /// Marks these functions as covered from the last checkpoint on.
    pub fn cover(&mut self, functions: impl IntoIterator<Item = FunctionId>) {
        for function in functions {
            self.functions.entry(function).or_default().is_covered = true;
        }
    }

    /// Returns the process's time in the trace so far.
    pub fn life(&self, now: Times) -> Times {
        self.since.map_or(Times::default(), |since| now - since)
    }

    /// Returns how much of the process's life one function was seen for.
    pub fn exposure(&self, own: &FunctionCoverage, now: Times) -> Exposure {
        let seen = match self.copies {
            Copies::Seen => Times::default(),
            Copies::None | Copies::Possible => {
                let armed = self.armed(now);
                armed - own.unprobed - own.throttled(armed) - self.absent(now)
            }
        };
        let life = self.life(now);
        if self.process.is_none() && now.cpu_ns == 0 {
            // The process was gone before its CPU clock was read, so it is taken to have kept one CPU busy.
            let busy = |times: Times| Times { cpu_ns: times.wall_ns, ..times };
            return Exposure::new(busy(life), busy(seen));
        }
        Exposure::new(life, seen)
    }

    /// Returns the time in which the process may have run copies, unless the exposures of its own functions
    /// already count that time as unseen. A worker whose probes have had hits runs the functions themselves,
    /// and not copies.
    pub fn unseen_copies(&self, now: Times, has_hits: bool) -> Unseen {
        let mut unseen = Unseen::default();
        match self.copies {
            Copies::Possible if !has_hits => unseen.possible_copies = self.life(now),
            Copies::Seen if self.functions.is_empty() => unseen.unprobed = self.life(now),
            Copies::None | Copies::Possible | Copies::Seen => {}
        }
        unseen
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FUNCTION: FunctionId = FunctionId(7);

    fn idle(wall_ns: u64) -> Times {
        Times { wall_ns, cpu_ns: 0 }
    }

    #[test]
    fn a_gap_in_a_burst_weighs_what_the_burst_did() {
        let mut coverage = Coverage::default();
        coverage.open(Times { wall_ns: 1_000, cpu_ns: 5_000 });
        coverage.cover([FUNCTION]);
        coverage.close(Times { wall_ns: 10_000, cpu_ns: 5_100 });
        let exposure =
            coverage.exposure(&coverage.functions[&FUNCTION], Times { wall_ns: 11_000, cpu_ns: 6_000 });
        assert_eq!(format!("{} {}", exposure.coverage(), exposure.cpu_coverage()), "0.9 0.1");
    }

    #[test]
    fn the_helpers_absence_is_unseen_only_while_the_probes_are_armed() {
        let mut coverage = Coverage::default();
        coverage.open(idle(0));
        coverage.cover([FUNCTION]);
        coverage.begin_absence(idle(10));
        coverage.close(idle(20));
        coverage.open(idle(50));
        coverage.end_absence(idle(60));
        assert_eq!(coverage.exposure(&coverage.functions[&FUNCTION], idle(100)).seen.wall_ns, 10 + 40 - 1);
    }

    #[test]
    fn doubt_reaches_back_to_the_last_checkpoint_and_skips_gaps() {
        let mut coverage = Coverage::default();
        coverage.open(idle(100));
        coverage.checkpoint(110, []);
        coverage.checkpoint(130, [FUNCTION]);
        coverage.close(idle(135));
        coverage.open(idle(200));
        coverage.checkpoint(201, []);
        coverage.cover([FUNCTION]);
        coverage.checkpoint(300, []);
        assert_eq!(
            (coverage.functions[&FUNCTION].unprobed.wall_ns, coverage.functions[&FUNCTION].was_replaced),
            (20 + 5 + 1, false)
        );
        coverage.checkpoint(310, [FUNCTION]);
        assert_eq!(
            (coverage.functions[&FUNCTION].unprobed.wall_ns, coverage.functions[&FUNCTION].was_replaced),
            (36, true)
        );
    }
}
