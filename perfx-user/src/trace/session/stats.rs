//! Totals the coverage, open calls, probe costs and resource use of the traced processes, in memory that does
//! not grow with the number of processes.

use std::collections::{BTreeMap, HashMap};
use std::process::ExitStatus;

use perfx_common::calls::tree::PathNode;
use perfx_common::process::LOSS_CAUSES;
use perfx_results::model::{Ending, Warning};

use super::coverage::Coverage;
use super::exposure::{Exposure, Unseen};
use super::open_calls::OpenCall;
use super::times::Times;
use crate::cpython::Version;
use crate::process::{CpuLoad, Pid, ResourceUsage};
use crate::trace::backend::{Cost, ProbeCosts};
use crate::trace::ids::FunctionId;
use crate::trace::recorder::{RecorderCosts, ReplayTotals};
use crate::trace::registry::PidTable;

const MAX_OPEN_CALLS: usize = 1_000;
const MAX_USAGE_READINGS: usize = 256;
/// Workers come and go without end, so only this many of a function's earliest processes get a row in the
/// result.
const EARLY_PROCESSES: usize = 512;
/// The limit on rows in the result over all functions. A row is for one function in one process.
const MAX_ROWS: usize = 65_536;

/// What is known of one function over all processes, apart from its completed calls.
#[derive(Clone, Debug, Default)]
pub struct FunctionCoverageStats {
    pub exposure: Exposure,
    pub by_process: BTreeMap<Pid, Exposure>,
    /// When the newest process in `by_process` started.
    last_birth_ns: u64,
    pub was_replaced: bool,
    /// Whether the function's name has ever led to code that was not probed while the probes were armed.
    pub was_unprobed: bool,
    pub gaps: u64,
    /// How many times the guard has stopped admitting the function's calls in some process.
    pub throttlings: u64,
    pub longest_window_ns: u64,
    pub cut_calls: u64,
    pub longest_cut_ns: u64,
    pub open_call_count: u64,
    /// The oldest of the calls that were still open at the end, with the very oldest first.
    pub open_calls: Vec<OpenCall>,
}

impl FunctionCoverageStats {
    fn list_open_call(&mut self, call: OpenCall) {
        let rank = self.open_calls.partition_point(|older| older.age_ns >= call.age_ns);
        self.open_calls.insert(rank, call);
        self.open_calls.truncate(MAX_OPEN_CALLS);
    }
}

/// The first and the last reading of the CPU and memory use of a process that had any function.
pub struct UsageReadings {
    pub pid: Pid,
    pub first: ResourceUsage,
    pub last: ResourceUsage,
    /// Whether the last reading is from the end of the trace. Otherwise the process exited some time after
    /// it.
    pub is_to_the_end: bool,
}

/// The totals over the processes that have been finalized.
#[derive(Default)]
pub struct SessionStats {
    pub usage_readings: Vec<UsageReadings>,
    pub functions: HashMap<FunctionId, FunctionCoverageStats>,
    /// The lives of the processes that had any function, and the part of them in which probes were armed.
    pub armed: Exposure,
    pub gaps: u64,
    /// How many of those gaps were the guard's. In the others perfx was stopped.
    pub guard_gaps: u64,
    pub unseen: Unseen,
    pub longest_window_ns: u64,
    /// How many calls have ended without a hit.
    pub ended_unseen: u64,
    /// How many Python processes ended before any of the functions was found in them.
    pub missed_processes: u64,
    pub cost: Cost,
    /// The version of the first Python that had any function.
    pub python: Option<Version>,
    /// The number of entries in all the functions' `by_process` together.
    rows: usize,
}

impl SessionStats {
    /// Keeps a process's readings if there is room. When there is none, a process that is still running takes
    /// the place of one that has exited.
    pub fn add_readings(&mut self, readings: UsageReadings) {
        if readings.is_to_the_end
            && self.usage_readings.len() >= MAX_USAGE_READINGS
            && let Some(gone) = self.usage_readings.iter().position(|kept| !kept.is_to_the_end)
        {
            self.usage_readings.remove(gone);
        }
        if self.usage_readings.len() < MAX_USAGE_READINGS {
            self.usage_readings.push(readings);
        }
    }

    /// Counts a Python process that has ended before any of the functions was found in it.
    pub fn add_missed_process(&mut self, time_in_doubt: Times) {
        self.missed_processes += 1;
        self.unseen.unprobed += time_in_doubt;
    }

    /// Adds a process whose part in the trace has `ended`.
    pub fn add(&mut self, pid: Pid, coverage: &Coverage, ended: Times, open_calls: &[OpenCall]) {
        let Some(since) = coverage.since else { return };
        // Only a process that had gaps counts. Otherwise the one long window of an idle master, which is
        // never disarmed, would hide its workers' short ones.
        let longest_window_ns = if coverage.gaps > 0 { coverage.longest_window_ns } else { 0 };
        if !coverage.functions.is_empty() {
            self.armed.add(Exposure::new(coverage.life(ended), coverage.armed(ended)));
            self.guard_gaps += coverage.guard_gaps;
            self.gaps += coverage.gaps;
            self.longest_window_ns = self.longest_window_ns.max(longest_window_ns);
        }
        for (&function, own) in &coverage.functions {
            let stats = self.functions.entry(function).or_default();
            let exposure = coverage.exposure(own, ended);
            stats.exposure.add(exposure);
            let is_early = stats.by_process.len() < EARLY_PROCESSES || since.wall_ns <= stats.last_birth_ns;
            if is_early && self.rows < MAX_ROWS {
                stats.last_birth_ns = stats.last_birth_ns.max(since.wall_ns);
                self.rows += usize::from(!stats.by_process.contains_key(&pid));
                stats.by_process.entry(pid).or_default().add(exposure);
            }
            stats.was_replaced |= own.was_replaced;
            stats.was_unprobed |= own.unprobed.wall_ns > 0;
            stats.gaps += coverage.gaps;
            stats.throttlings += own.throttlings;
            stats.longest_window_ns = stats.longest_window_ns.max(longest_window_ns);
            stats.cut_calls += own.cut_calls;
            stats.longest_cut_ns = stats.longest_cut_ns.max(own.longest_cut_ns);
        }
        for call in open_calls {
            let stats = self.functions.entry(call.function).or_default();
            stats.open_call_count += 1;
            stats.list_open_call(*call);
        }
    }
}

pub struct FirstProcess {
    pub pid: Pid,
    /// This is `None` if the process was gone before perfx could read it.
    pub executable: Option<String>,
}

/// All that the session has to say of a finished trace.
pub struct SessionSummary {
    pub ending: Ending,
    /// The first process to have any of the functions.
    pub first_process: Option<FirstProcess>,
    /// How the traced process ended, if it has and the backend has reported that.
    pub root_exit: Option<ExitStatus>,
    pub started_ns: u64,
    pub duration_ns: u64,
    pub stats: SessionStats,
    pub costs: ProbeCosts,
    pub recorder_costs: Option<RecorderCosts>,
    /// The machine's load at the start and at the end.
    pub load: [CpuLoad; 2],
    pub lost: [u64; LOSS_CAUSES],
    /// How many watchpoint hits ran no kernel program.
    pub unhandled_hits: u64,
    pub paths: HashMap<u64, PathNode>,
    pub warnings: Vec<Warning>,
}

impl SessionSummary {
    /// Adds what the recorder has found, which is complete only once the reader has finished.
    pub fn add_replayed(&mut self, replayed: &ReplayTotals, pids: &PidTable) {
        replayed.add_losses_to(&mut self.lost);
        self.paths.extend(&replayed.paths);
        for (&function, counts) in &replayed.unended {
            let stats = self.stats.functions.entry(function).or_default();
            stats.open_call_count += counts.open_calls;
            stats.cut_calls += counts.cut_calls;
            stats.longest_cut_ns = stats.longest_cut_ns.max(counts.longest_cut_ns);
        }
        for call in &replayed.open_calls {
            self.stats.functions.entry(call.function).or_default().list_open_call(OpenCall {
                function: call.function,
                pid: pids.get(call.process),
                frame: call.frame,
                thread: Some(call.thread),
                age_ns: call.age_ns,
                is_lower_bound: false,
            });
        }
    }

    /// Returns the trace's start and end on the monotonic clock.
    pub fn span(&self) -> std::ops::Range<u64> {
        self.started_ns..self.started_ns + self.duration_ns
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FUNCTION: FunctionId = FunctionId(7);

    /// Returns the clocks of a process that has always been running.
    fn busy(wall_ns: u64) -> Times {
        Times { wall_ns, cpu_ns: wall_ns }
    }

    /// Returns the coverage of a process that had `FUNCTION`, and was armed in each of the `windows`.
    fn coverage(since_ns: u64, windows: &[(u64, u64)]) -> Coverage {
        let mut coverage = Coverage::default();
        coverage.start(busy(since_ns));
        coverage.gaps = windows.len() as u64 - 1;
        coverage.cover([FUNCTION]);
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
        let mut stats = SessionStats::default();
        stats.add(Pid::from_raw(1), &coverage(100, &[(100, 1_100)]), busy(1_100), &[]);
        stats.add(Pid::from_raw(2), &coverage(100, &[(100, 130), (500, 570)]), busy(1_100), &[]);
        assert_eq!([stats.longest_window_ns, stats.functions[&FUNCTION].longest_window_ns], [70, 70]);
    }

    #[test]
    fn a_process_keeps_one_row_through_an_exec() {
        let mut stats = SessionStats::default();
        stats.add(Pid::from_raw(1), &coverage(100, &[(100, 200)]), busy(200), &[]);
        stats.add(Pid::from_raw(1), &coverage(200, &[(200, 300)]), busy(300), &[]);
        assert_eq!([stats.rows, stats.functions[&FUNCTION].by_process.len()], [1, 1]);
    }

    #[test]
    fn late_workers_count_without_a_row_and_a_master_that_ends_last_keeps_its_own() {
        let mut stats = SessionStats::default();
        let workers = EARLY_PROCESSES as u32 + 100;
        for worker in 0..workers {
            let born_ns = 200 + u64::from(worker) * 10;
            let coverage = coverage(born_ns, &[(born_ns + 5, born_ns + 10)]);
            stats.add(Pid::from_raw(worker + 2), &coverage, busy(born_ns + 10), &[]);
        }
        stats.add(Pid::from_raw(1), &coverage(100, &[(100, 10_100)]), busy(10_100), &[]);

        let FunctionCoverageStats { by_process, exposure, .. } = &stats.functions[&FUNCTION];
        assert_eq!(by_process.len(), EARLY_PROCESSES + 1);
        assert_eq!(by_process[&Pid::from_raw(1)].seen.wall_ns, 10_000);
        assert_eq!(exposure.seen.wall_ns, 10_000 + 5 * u64::from(workers));
    }
}
