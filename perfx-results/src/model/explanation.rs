//! Where a function's time went, and what to do about it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::blocker::{Holder, PeerUse};
use super::breakdown::{Cause, Place};
use super::metrics::Measured;
use super::pid::Pid;

/// What limits a function's speed. docs/reference/bottlenecks.md has the rules.
#[derive(Debug, Default, Deserialize, Serialize, JsonSchema)]
pub struct Bottleneck {
    #[schemars(extend("examples" = [
        "cpu", "gil", "lock", "io", "sleep", "scheduler", "memory", "gc", "gpu", "synchronization", "transfer",
        "compilation", "waiting", "mixed", "unknown",
    ]))]
    pub class: String,
    /// The share of the wall time that the class took, or the largest class of a `mixed` one. It is not stored.
    #[serde(skip)]
    pub share: f64,
    /// The measurements that support the class, as sentences.
    pub evidence: Vec<String>,
    /// What to try, as sentences.
    pub recommendations: Vec<String>,
    /// The measurement that would decide, if the class is `mixed` or `unknown`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub missing: Option<String>,
}

impl Bottleneck {
    /// Returns whether this is the default value, which is what reading gives for an older result that has no
    /// `bottleneck` key.
    pub fn is_absent(&self) -> bool {
        self.class.is_empty()
    }
}

/// What is known of the workers that some calls waited for. It is evidence for the bottleneck.
#[derive(Clone, Copy, Debug, Default)]
#[allow(clippy::struct_field_names)]
pub struct WorkerWaits {
    /// The part of the waits during which a worker thread was computing. A wait's worker is the thread that
    /// woke the waiter.
    pub busy_threads_ns: u64,
    /// The time for which a library slept between polls of its workers, with no sign that the workers were
    /// processes.
    pub polled_ns: u64,
    /// The part of the waits that was for worker processes.
    pub for_processes_ns: u64,
    /// The part of `for_processes_ns` in which those processes were computing.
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

/// Where a function's time went, by cause and by line. Each list has its largest entry first.
#[derive(Debug, Deserialize, Serialize, JsonSchema)]
pub struct Explanation {
    /// The number of calls that are explained. A recursive call is covered by the outermost one.
    pub calls: u64,
    /// The number of calls that were timed, but whose waits and samples are not all known.
    pub unexplained_calls: u64,
    /// The wall time of the explained calls.
    pub wall_ns: u64,
    /// The number of CPU samples that fell in those calls.
    pub samples: u64,
    /// The CPU time that one sample stands for.
    pub sample_period_ns: u64,
    /// The time by cause.
    pub parts: Vec<Part>,
    /// The lines that took most CPU time.
    pub hot_lines: Vec<Line>,
    /// The lines at which the thread waited longest.
    pub waiting_lines: Vec<Line>,
    /// The lines at which a coroutine was suspended longest.
    pub await_lines: Vec<Line>,
    /// The peers and the files, by the lines that use them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub peers: Vec<PeerUse>,
    pub slow_vs_typical: Measured<Contrast>,
    /// The steps that held up the event loop. Only a function that an event loop runs has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocking_steps: Option<BlockingSteps>,
}

/// Why a call that was timed has no waits, lines or other details.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Omission {
    /// The kernel produced the details faster than perfx could read them.
    FellBehind,
    /// Too many calls were in progress at once.
    NoRoom,
    /// The overhead guard did not let perfx walk the stack at each wait.
    OverBudget,
    /// Other greenlets ran on the thread during the call.
    Greenlets,
    /// The details did not add up to the call's time.
    Unknown,
}

/// Some time, with its cause and, where one is known, its line.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct Part {
    #[serde(with = "super::breakdown::by_key")]
    #[schemars(with = "super::breakdown::CauseKey")]
    pub cause: Cause,
    #[serde(flatten)]
    pub place: Option<Place>,
    pub time_ns: u64,
    /// The share of the wall time. In `slow_vs_typical`, it is the share of `extra_ns`.
    #[schemars(range(min = 0))]
    pub share: f64,
    /// The number of samples. It is given if, and only if, the time is estimated from them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub samples: Option<u64>,
    /// The peer or the file that took at least half of a line's waits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peer: Option<String>,
    /// The holder that did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub holder: Option<Box<Holder>>,
}

impl Part {
    /// Names the peer or the holder in a few words.
    pub fn blocker(&self) -> Option<String> {
        let Some(holder) = &self.holder else { return self.peer.clone() };
        holder.command.clone().or_else(|| Some(format!("held at {}", holder.path.last()?)))
    }
}

/// The time that one cause took at one line of the user's code.
#[derive(Debug, Deserialize, Serialize, JsonSchema)]
pub struct Line {
    #[serde(flatten)]
    pub part: Part,
    /// The number of waits, for a cause that is off the CPU.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waits: Option<u64>,
    /// The lines in libraries under this line that took most time.
    pub inside: Vec<Inside>,
}

/// The time at a library's line, under one line of the user's code.
#[derive(Debug, Deserialize, Serialize, JsonSchema)]
pub struct Inside {
    #[serde(flatten)]
    pub place: Place,
    pub time_ns: u64,
}

/// The causes and the lines on which the slow calls spent more time than the typical ones.
#[derive(Debug, Deserialize, Serialize, JsonSchema)]
pub struct Contrast {
    /// The finding, as one sentence.
    pub summary: String,
    pub slow: Group,
    pub typical: Group,
    /// The difference between the means of the two groups.
    pub extra_ns: u64,
    /// The extra time of one slow call, by cause.
    pub differences: Vec<Part>,
    /// The extra time of one slow call, by line.
    pub lines: Vec<Part>,
}

/// The slow calls, or the typical ones.
#[derive(Debug, Deserialize, Serialize, JsonSchema)]
pub struct Group {
    pub calls: u64,
    pub min_ns: u64,
    pub mean_ns: u64,
}

/// The steps of a coroutine that ran for long without giving the event loop a turn.
#[derive(Debug, Deserialize, Serialize, JsonSchema)]
pub struct BlockingSteps {
    /// The length from which a step counts as blocking.
    pub threshold_ns: u64,
    pub count: u64,
    pub longest: Vec<Step>,
}

/// One stretch of a coroutine's work between two suspensions.
#[derive(Debug, Deserialize, Serialize, JsonSchema)]
pub struct Step {
    /// When the step began, in UTC.
    #[schemars(extend("format" = "date-time"))]
    pub started_at: String,
    pub wall_ns: u64,
    /// The cause, and the line, that took most of the step's time.
    pub mostly: Option<Part>,
}

/// The figures that belong to a process, and to none of its calls.
#[derive(Debug, Deserialize, Serialize, JsonSchema)]
pub struct ProcessFigures {
    pub pid: Pid,
    /// The time from the first reading of the process to the last.
    pub span_ns: u64,
    /// Whether the last reading is from the end of the trace. It is earlier if the process exited first.
    pub read_at_end: bool,
    /// The process's CPU time during the span, in percent of one CPU.
    pub cpu_percent: Measured<f64>,
    /// The resident memory at the last reading.
    pub rss_bytes: u64,
    /// The peak resident memory over the process's whole life.
    pub peak_rss_bytes: u64,
    pub threads: u64,
    /// The CPUs that the process may run on.
    pub affinity: Vec<usize>,
    /// The load on those CPUs during the trace, from any process.
    pub affinity_busy_percent: Measured<f64>,
    /// The CPU quota of the process's cgroup, or null if it has none.
    pub cpu_quota: Option<Measured<CpuQuota>>,
}

/// A cgroup's CPU quota, and how much the cgroup was throttled while the process was watched.
#[derive(Debug, Deserialize, Serialize, JsonSchema)]
pub struct CpuQuota {
    /// The quota, as a number of CPUs.
    pub cpus: f64,
    pub throttled_periods: u64,
    pub throttled_ns: u64,
}
