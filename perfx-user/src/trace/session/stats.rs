//! What the processes leave behind besides their calls, in memory that does not grow with them.

use std::collections::{BTreeMap, HashMap};

use perfx_common::calls::tree::Path;
use perfx_common::process::LOSS_CAUSES;
use perfx_results::model::Warning;

use super::coverage::{Coverage, Times};
pub use super::open_calls::InFlight;
use crate::process::Pid;
use crate::process::usage::{Load, Vitals};
use crate::trace::backend::bpf::cost::{Cost, Prices};

const OPEN_CALLS_KEPT: usize = 1_000;
const PROCESSES_KEPT: usize = 256;
/// Workers come and go without end, and a function's rows in the result go to its first callers.
const EARLY_PROCESSES: usize = 512;
/// Rows of one function and one process.
const MAX_ROWS: usize = 65_536;

/// Time for which a function existed in a process, and the part of it that was seen.
#[derive(Clone, Copy, Debug, Default)]
pub struct Exposure {
    pub life: Times,
    pub seen: Times,
}

impl Exposure {
    pub fn new(life: Times, seen: Times) -> Self {
        Self { life, seen }
    }

    pub fn add(&mut self, other: Self) {
        self.life += other.life;
        self.seen += other.seen;
    }

    /// Processes that used no CPU time are weighted by their lives instead.
    pub fn cpu_coverage(self) -> f64 {
        if self.life.cpu_ns == 0 {
            self.coverage()
        } else {
            (self.seen.cpu_ns as f64 / self.life.cpu_ns as f64).min(1.0)
        }
    }

    pub fn coverage(self) -> f64 {
        if self.life.wall_ns == 0 {
            1.0
        } else {
            (self.seen.wall_ns as f64 / self.life.wall_ns as f64).min(1.0)
        }
    }
}

/// Time in which calls may have been missed, and which counts against every function.
#[derive(Clone, Copy, Debug, Default)]
pub struct Unseen {
    /// The time of processes that may have had any of the functions, without perfx finding it there.
    pub unprobed: Times,
    /// The time of workers that may have run copies of the functions, though none was found on their stacks.
    pub possible_copies: Times,
}

impl Unseen {
    pub fn add(&mut self, other: Self) {
        self.unprobed += other.unprobed;
        self.possible_copies += other.possible_copies;
    }

    /// Adds this time to one function's own exposure. A function that was never called elsewhere is taken
    /// to have run as copies all the time that it may have. Any other may have had some calls there.
    pub fn added_to(self, mut exposure: Exposure, was_called: bool) -> Exposure {
        exposure.life += self.unprobed;
        if self.possible_copies != Times::default() {
            exposure.life += if was_called { Times::INSTANT } else { self.possible_copies };
        }
        exposure
    }
}

#[derive(Clone, Debug, Default)]
pub struct History {
    pub exposure: Exposure,
    pub by_process: BTreeMap<Pid, Exposure>,
    /// Of the youngest of those.
    last_birth_ns: u64,
    pub was_replaced: bool,
    pub was_blind: bool,
    pub gaps: u64,
    pub longest_window_ns: u64,
    pub cut_calls: u64,
    pub longest_cut_ns: u64,
    pub open_call_count: u64,
    /// The oldest first.
    pub open_calls: Vec<InFlight>,
}

/// Two readings of one process that had any function.
pub struct Span {
    pub pid: Pid,
    pub first: Vitals,
    pub last: Vitals,
    /// Otherwise it exited some time after the last.
    pub is_to_the_end: bool,
}

#[derive(Default)]
pub struct Tally {
    pub spans: Vec<Span>,
    pub histories: HashMap<u16, History>,
    /// Of the processes that had any function.
    pub armed: Exposure,
    pub gaps: u64,
    /// How many of those gaps were the guard's. In the others perfx was stopped.
    pub guard_gaps: u64,
    pub unseen: Unseen,
    pub longest_window_ns: u64,
    pub ended_unseen: u64,
    /// Python processes that ended before any of the functions was found in them.
    pub missed_processes: u64,
    pub cost: Cost,
    /// That of the first Python process.
    pub python: Option<crate::cpython::Version>,
    rows: usize,
}

impl Tally {
    /// A process that is still running matters more than one that has come and gone.
    pub fn add_vitals(&mut self, pid: Pid, readings: Option<(Vitals, Vitals)>, is_to_the_end: bool) {
        if is_to_the_end && self.spans.len() >= PROCESSES_KEPT {
            self.spans.iter().position(|span| !span.is_to_the_end).map(|gone| self.spans.remove(gone));
        }
        let kept = readings.filter(|_| self.spans.len() < PROCESSES_KEPT);
        self.spans.extend(kept.map(|(first, last)| Span { pid, first, last, is_to_the_end }));
    }

    pub fn add(&mut self, pid: Pid, coverage: &Coverage, ended: Times, open_calls: &[InFlight]) {
        let Some(since) = coverage.since else { return };
        // That of an idle master, which is never disarmed, would hide its workers' short ones.
        let longest_window_ns = if coverage.gaps > 0 { coverage.longest_window_ns } else { 0 };
        if !coverage.sights.is_empty() {
            self.armed.add(Exposure::new(coverage.life(ended), coverage.armed(ended)));
            self.guard_gaps += coverage.guard_gaps;
            self.gaps += coverage.gaps;
            self.longest_window_ns = self.longest_window_ns.max(longest_window_ns);
        }
        for (&function, sight) in &coverage.sights {
            let history = self.histories.entry(function).or_default();
            let exposure = coverage.exposure(sight, ended);
            history.exposure.add(exposure);
            let is_early =
                history.by_process.len() < EARLY_PROCESSES || since.wall_ns <= history.last_birth_ns;
            if is_early && self.rows < MAX_ROWS {
                history.last_birth_ns = history.last_birth_ns.max(since.wall_ns);
                history.by_process.entry(pid).or_default().add(exposure);
                self.rows += 1;
            }
            history.was_replaced |= sight.was_replaced;
            history.was_blind |= sight.blind.wall_ns > 0;
            history.gaps += coverage.gaps;
            history.longest_window_ns = history.longest_window_ns.max(longest_window_ns);
            history.cut_calls += sight.cut_calls;
            history.longest_cut_ns = history.longest_cut_ns.max(sight.longest_cut_ns);
        }
        for call in open_calls {
            let history = self.histories.entry(call.function).or_default();
            history.open_call_count += 1;
            let rank = history.open_calls.partition_point(|older| older.age_ns >= call.age_ns);
            history.open_calls.insert(rank, *call);
            history.open_calls.truncate(OPEN_CALLS_KEPT);
        }
    }
}

/// All that the engine has to say of a finished trace.
pub struct Summary {
    pub started_ns: u64,
    pub duration_ns: u64,
    pub tally: Tally,
    pub prices: Prices,
    /// At the start and at the end.
    pub load: [Load; 2],
    pub lost: [u64; LOSS_CAUSES],
    /// Watchpoint hits that ran no program.
    pub unhandled_hits: u64,
    pub paths: HashMap<u64, Path>,
    pub warnings: Vec<Warning>,
}

impl Summary {
    /// On the monotonic clock.
    pub fn span(&self) -> std::ops::Range<u64> {
        self.started_ns..self.started_ns + self.duration_ns
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The clocks of a process that has always been running.
    fn busy(wall_ns: u64) -> Times {
        Times { wall_ns, cpu_ns: wall_ns }
    }

    /// Of a process that had function 7, and was armed in each of the `windows`.
    fn coverage(since_ns: u64, windows: &[(u64, u64)]) -> Coverage {
        let mut coverage = Coverage::default();
        coverage.start(busy(since_ns));
        coverage.gaps = windows.len() as u64 - 1;
        coverage.cover([7]);
        for &(opened_ns, closed_ns) in windows {
            coverage.open(busy(opened_ns));
            coverage.close(busy(closed_ns));
        }
        coverage
    }

    #[test]
    fn possible_copies_weigh_in_full_only_for_a_function_that_was_never_called() {
        let unseen = Unseen { unprobed: busy(100), possible_copies: busy(800) };
        let life = |was_called| unseen.added_to(Exposure::new(busy(100), busy(100)), was_called).life;
        assert_eq!([life(false), life(true)], [busy(1_000), busy(201)]);
    }

    #[test]
    fn a_process_that_was_never_disarmed_does_not_set_the_longest_window() {
        let mut tally = Tally::default();
        tally.add(Pid::from_raw(1), &coverage(100, &[(100, 1_100)]), busy(1_100), &[]);
        tally.add(Pid::from_raw(2), &coverage(100, &[(100, 130), (500, 570)]), busy(1_100), &[]);
        assert_eq!([tally.longest_window_ns, tally.histories[&7].longest_window_ns], [70, 70]);
    }

    #[test]
    fn late_workers_count_without_a_row_and_a_master_that_ends_last_keeps_its_own() {
        let (mut tally, workers) = (Tally::default(), EARLY_PROCESSES as u32 + 100);
        for worker in 0..workers {
            let born_ns = 200 + u64::from(worker) * 10;
            let coverage = coverage(born_ns, &[(born_ns + 5, born_ns + 10)]);
            tally.add(Pid::from_raw(worker + 2), &coverage, busy(born_ns + 10), &[]);
        }
        tally.add(Pid::from_raw(1), &coverage(100, &[(100, 10_100)]), busy(10_100), &[]);

        let History { by_process, exposure, .. } = &tally.histories[&7];
        assert_eq!(by_process.len(), EARLY_PROCESSES + 1);
        assert_eq!(by_process[&Pid::from_raw(1)].seen.wall_ns, 10_000);
        assert_eq!(exposure.seen.wall_ns, 10_000 + 5 * u64::from(workers));
    }
}
