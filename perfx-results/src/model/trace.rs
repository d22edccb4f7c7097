//! The result of `perfx trace`, and its parts that describe the trace as a whole.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::mem::take;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::callees::Callees;
use super::device::Device;
use super::environment::Environment;
use super::explanation::ProcessFigures;
use super::finding::{Finding, LoopStall};
use super::function::{self, FunctionResult, WithLowerBounds};
use super::metrics::Measured;
use super::pid::Pid;
use super::stacks::Stacks;
use super::timeline::Timeline;
use super::warning::WarningList;

/// The result of `perfx trace`.
#[derive(Debug, Deserialize, Serialize, JsonSchema)]
pub struct Trace {
    /// An id that no other result has.
    pub run_id: String,
    /// The ids of the runs that were merged into this result.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub merged_from: Vec<String>,
    /// When the trace began, in UTC.
    #[schemars(extend("format" = "date-time"))]
    pub started_at: String,
    pub duration_ns: u64,
    pub ended_by: Ending,
    pub environment: Environment,
    pub target: Target,
    /// What is wrong, with the most time at stake first. The list is empty if nothing stands out. A result of an
    /// earlier perfx lacks it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub findings: Option<Vec<Finding>>,
    #[serde(serialize_with = "function::serialize_with_lower_bounds")]
    #[schemars(with = "Vec<WithLowerBounds>")]
    pub functions: Vec<FunctionResult>,
    /// The roots of the call tree: the calls that ran inside no other traced call.
    pub tree: Vec<Node>,
    /// Only a trace with `--callees` has these.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub callees: Option<Callees>,
    /// The lines that stalled an event loop, with the most time first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub loop_stalls: Vec<LoopStall>,
    /// The figures that belong to a process, and not to one of its calls.
    #[serde(default)]
    pub processes: Vec<ProcessFigures>,
    /// The devices that were read during the trace.
    #[serde(default)]
    pub devices: Vec<Device>,
    #[serde(default)]
    pub stacks: Measured<Stacks>,
    #[serde(default)]
    pub timeline: Measured<Timeline>,
    pub overhead: Overhead,
    pub lost: Lost,
    #[serde(flatten)]
    pub warnings: WarningList,
}

impl Trace {
    /// Returns whether the trace has entry points, and no other function.
    pub fn has_only_entry_points(&self) -> bool {
        !self.functions.is_empty() && self.functions.iter().all(FunctionResult::is_entry_point)
    }

    /// Drops the functions whose names are not wanted, with their findings and their calls in the timeline. The
    /// call tree and the callees go too, since they would cover functions that are no longer there.
    pub fn retain_functions(&mut self, is_wanted: impl Fn(&str) -> bool) {
        let old_indexes: Vec<usize> =
            (0..self.functions.len()).filter(|&index| is_wanted(&self.functions[index].name)).collect();
        self.functions.retain(|function| is_wanted(&function.name));
        self.tree.clear();
        self.callees = None;
        self.retain_findings();
        if let Measured::Value(timeline) = &mut self.timeline {
            timeline.calls.retain_mut(|call| {
                let Ok(new_index) = old_indexes.binary_search(&call.function) else { return false };
                call.function = new_index;
                true
            });
        }
    }

    /// Keeps the findings about the trace's functions and their groups, and those about the whole process.
    fn retain_findings(&mut self) {
        let Some(findings) = self.findings.as_mut().filter(|findings| !findings.is_empty()) else { return };
        findings.retain(|finding| {
            let is_about = |function: &FunctionResult| {
                finding.function.as_ref() == Some(&function.name)
                    || function.groups.iter().any(|group| finding.group.as_ref() == Some(&group.key))
            };
            (finding.function.is_none() && finding.group.is_none()) || self.functions.iter().any(is_about)
        });
        // An empty list says that nothing stands out, but the dropped findings may have crowded others out.
        if findings.is_empty() {
            self.findings = None;
        }
    }
}

/// What ended the trace: `--duration`, `--count`, a signal to perfx, the exit of the target, or the program
/// itself, if that used the Python API.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Duration,
    Count,
    Signal,
    TargetExit,
    Program,
}

/// The process, launched command, cgroup or container that was traced.
#[derive(Debug, Deserialize, Serialize, JsonSchema)]
pub struct Target {
    /// The target's process id. For a cgroup or a container, this is the first process that was traced.
    pub pid: Pid,
    /// The path of that process's executable.
    pub executable: Option<String>,
    /// The command and its arguments, if perfx launched it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<Vec<String>>,
    /// The exit status as a shell gives it, if the process ended during the trace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_status: Option<i32>,
    /// The cgroup's folder, under `--cgroup` or `--container`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cgroup: Option<String>,
    /// The container's full id, under `--container`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container: Option<String>,
}

impl Target {
    pub fn process(pid: Pid, executable: Option<String>) -> Self {
        Self { pid, executable, command: None, exit_status: None, cgroup: None, container: None }
    }
}

/// A node of the call tree: the calls of one function or block inside one chain of traced callers.
#[derive(Debug, Deserialize, Serialize, JsonSchema)]
pub struct Node {
    pub function: String,
    pub calls: u64,
    pub errors: u64,
    /// The wall time of these calls, with that of their children.
    pub wall_ns: u64,
    /// The wall time of these calls, without that of their children.
    pub self_ns: u64,
    pub children: Vec<Node>,
}

impl Node {
    /// Adds up the siblings that have the same function, at every depth. Those with the most wall time come
    /// first, and the name decides a tie.
    pub fn merge_siblings(mut nodes: Vec<Self>) -> Vec<Self> {
        nodes.sort_by(|left, right| left.function.cmp(&right.function));
        nodes.dedup_by(|node, kept| {
            let is_same = node.function == kept.function;
            if is_same {
                kept.absorb(node);
            }
            is_same
        });
        for node in &mut nodes {
            node.children = Self::merge_siblings(take(&mut node.children));
        }
        nodes.sort_by_key(|node| Reverse(node.wall_ns));
        nodes
    }

    /// Adds the other node's figures, and takes its children. The sums saturate, since a damaged file can hold
    /// any number.
    fn absorb(&mut self, other: &mut Self) {
        self.calls = self.calls.saturating_add(other.calls);
        self.errors = self.errors.saturating_add(other.errors);
        self.wall_ns = self.wall_ns.saturating_add(other.wall_ns);
        self.self_ns = self.self_ns.saturating_add(other.self_ns);
        self.children.append(&mut other.children);
    }
}

/// What the probes cost the target. It is estimated from a calibration, and is not subtracted from any time.
#[derive(Debug, Deserialize, Serialize, JsonSchema)]
pub struct Overhead {
    /// How many times a probe fired.
    pub hits: u64,
    /// The cost of the two hits that time one call.
    pub cost_per_call_ns: u64,
    /// The cost over the whole trace and all processes, in percent of one CPU.
    #[schemars(range(min = 0))]
    pub percent: f64,
    /// The limit that `--max-overhead` set, or null if the overhead guard was off.
    pub budget_percent: Option<f64>,
    /// How many times the probes were disarmed.
    pub gaps: u64,
    /// The slowdown of bulk copies. Only a trace that used watchpoints has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copy_penalty: Option<CopyPenalty>,
}

/// On some CPUs, bulk copies of memory run slower while a watchpoint is armed.
#[derive(Debug, Deserialize, Serialize, JsonSchema)]
pub struct CopyPenalty {
    /// How many times slower a bulk copy runs on this CPU.
    #[schemars(range(min = 0))]
    pub factor: f64,
    /// The share of the target's CPU time that went to bulk copies while the watchpoints were armed.
    #[schemars(extend("minimum" = 0, "maximum" = 1))]
    pub exposure: Measured<f64>,
    /// The number of CPU samples that the exposure is estimated from.
    pub samples: u64,
}

/// The number of events that were lost, by cause.
#[derive(Debug, Default, Deserialize, Serialize, JsonSchema)]
pub struct Lost {
    /// Calls that were dropped because perfx fell behind.
    pub ring_buffer_full: u64,
    /// Calls that were dropped because there were too many calls in flight, greenlets or threads.
    pub table_full: u64,
    /// Calls whose start was not seen, usually because they began before the probes were armed.
    pub start_not_seen: u64,
    /// Calls that ended where no probe could see it.
    pub end_not_seen: u64,
    /// Calls that were in progress when the probes were disarmed.
    pub cut_by_gap: u64,
    /// Hits that did not fit the state that perfx was tracking. The calls that were then in progress were
    /// dropped.
    pub unexpected_state: u64,
    /// Hits of a watchpoint for which the kernel did not run perfx's program.
    pub unhandled_hits: u64,
    /// The causes that only a later perfx knows.
    #[serde(flatten)]
    pub other: BTreeMap<String, u64>,
}

impl Lost {
    /// Each count, with its cause in words.
    pub fn by_cause(&self) -> [(u64, &'static str); 7] {
        [
            (self.ring_buffer_full, "ring buffer full"),
            (self.table_full, "table full"),
            (self.start_not_seen, "start not seen"),
            (self.end_not_seen, "end not seen"),
            (self.cut_by_gap, "cut by a gap"),
            (self.unexpected_state, "unexpected state"),
            (self.unhandled_hits, "unhandled hits"),
        ]
    }

    /// The counts by their JSON keys. `start_not_seen` is left out, because it is normal for a call to be
    /// under way when perfx attaches.
    pub fn faults(&self) -> BTreeMap<&str, u64> {
        let mut faults = BTreeMap::from([
            ("ring_buffer_full", self.ring_buffer_full),
            ("table_full", self.table_full),
            ("end_not_seen", self.end_not_seen),
            ("cut_by_gap", self.cut_by_gap),
            ("unexpected_state", self.unexpected_state),
            ("unhandled_hits", self.unhandled_hits),
        ]);
        faults.extend(self.other.iter().map(|(cause, &count)| (cause.as_str(), count)));
        faults
    }
}
