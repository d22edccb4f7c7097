//! Where a function's time went, and what to do about it.

use serde::{Deserialize, Serialize};

use super::breakdown::{Cause, Place};
use super::{Measured, Pid};

#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Bottleneck {
    pub class: String,
    pub evidence: Vec<String>,
    pub recommendations: Vec<String>,
    /// For `mixed` and `unknown`: the measurement that would decide.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub missing: Option<String>,
}

/// What is known of the workers that some calls waited for. It is evidence for the verdict.
#[derive(Clone, Copy, Debug, Default)]
#[allow(clippy::struct_field_names)]
pub struct WorkerWaits {
    /// The part of the waits in which the thread that ended each was computing.
    pub busy_threads_ns: u64,
    /// The part in which a library polled for workers, and no process showed itself to be one.
    pub polled_ns: u64,
    /// The part that was for processes, and the part of that in which they were computing.
    pub for_processes_ns: u64,
    pub busy_processes_ns: u64,
    /// The CPU time of all those processes during the waits, estimated from samples.
    pub processes_cpu_ns: u64,
}

impl WorkerWaits {
    pub fn merge(&mut self, other: &Self) {
        self.busy_threads_ns += other.busy_threads_ns;
        self.polled_ns += other.polled_ns;
        self.for_processes_ns += other.for_processes_ns;
        self.busy_processes_ns += other.busy_processes_ns;
        self.processes_cpu_ns += other.processes_cpu_ns;
    }
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Explanation {
    /// Those that it covers. A recursive call is covered by the outermost.
    pub calls: u64,
    /// Calls that were timed, but whose waits and samples are not all known.
    pub unexplained_calls: u64,
    pub wall_ns: u64,
    pub samples: u64,
    pub sample_period_ns: u64,
    /// The largest first, as in the lists of lines.
    pub parts: Vec<Part>,
    pub hot_lines: Vec<Line>,
    pub waiting_lines: Vec<Line>,
    pub await_lines: Vec<Line>,
    pub slow_vs_typical: Measured<Contrast>,
    /// Only for what an event loop runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocking_steps: Option<BlockingSteps>,
}

/// Why a call that was timed has no waits, lines or other details.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Omission {
    FellBehind,
    NoRoom,
    Greenlets,
    Unknown,
}

/// Some time, with its cause and, where one is known, its line.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Part {
    #[serde(with = "super::breakdown::by_key")]
    pub cause: Cause,
    #[serde(flatten)]
    pub place: Option<Place>,
    pub time_ns: u64,
    /// Of the wall time.
    pub share: f64,
    /// Given if, and only if, the time is estimated from samples.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub samples: Option<u64>,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Line {
    #[serde(flatten)]
    pub part: Part,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waits: Option<u64>,
    /// The library lines under it that took most.
    pub inside: Vec<Inside>,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Inside {
    #[serde(flatten)]
    pub place: Place,
    pub time_ns: u64,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Contrast {
    pub summary: String,
    pub slow: Group,
    pub typical: Group,
    /// The difference between their means.
    pub extra_ns: u64,
    /// By cause, and the same by line. Times are for one call, and shares are of `extra_ns`.
    pub differences: Vec<Part>,
    pub lines: Vec<Part>,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Group {
    pub calls: u64,
    pub min_ns: u64,
    pub mean_ns: u64,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct BlockingSteps {
    pub threshold_ns: u64,
    pub count: u64,
    pub longest: Vec<Step>,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Step {
    pub started_at: String,
    pub wall_ns: u64,
    pub mostly: Option<Part>,
}

/// What belongs to a process, and to none of its calls.
#[derive(Debug, Deserialize, Serialize)]
pub struct ProcessFigures {
    pub pid: Pid,
    /// From the first reading to the last.
    pub span_ns: u64,
    /// False if it exited first, so that the last reading is from some time before that.
    pub read_at_end: bool,
    /// Of one CPU.
    pub cpu_percent: Measured<f64>,
    pub rss_bytes: u64,
    /// Over its whole life.
    pub peak_rss_bytes: u64,
    pub threads: u64,
    pub affinity: Vec<usize>,
    /// The load on those CPUs during the trace, from any process.
    pub affinity_busy_percent: Measured<f64>,
    /// `None` if it has no quota.
    pub cpu_quota: Option<Measured<CpuQuota>>,
}

/// Of its cgroup, during the span.
#[derive(Debug, Deserialize, Serialize)]
pub struct CpuQuota {
    pub cpus: f64,
    pub throttled_periods: u64,
    pub throttled_ns: u64,
}
