//! When calls and waits happened. Each `start_ns` counts from the result's `started_at`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::breakdown::{Cause, Place};
use super::pid::Pid;

/// The latest calls and waits, in the order in which they ended. Times count from the result's `started_at`.
#[derive(Debug, Default, Deserialize, Serialize, JsonSchema)]
pub struct Timeline {
    pub calls: Vec<Span>,
    pub waits: Vec<Wait>,
    /// The number of earlier calls for which there was no room.
    pub omitted_calls: u64,
}

/// One call in the timeline.
#[derive(Debug, Deserialize, Serialize, JsonSchema)]
pub struct Span {
    /// The function's index in the result's `functions`.
    pub function: usize,
    pub pid: Pid,
    pub thread: u32,
    pub start_ns: u64,
    pub wall_ns: u64,
    pub error: bool,
    /// Whether the call may have been suspended. Other calls on its thread can then overlap it without
    /// nesting in it.
    pub was_suspended: bool,
}

/// A time off the CPU, inside a traced call.
#[derive(Debug, Deserialize, Serialize, JsonSchema)]
pub struct Wait {
    pub pid: Pid,
    pub thread: u32,
    pub start_ns: u64,
    pub time_ns: u64,
    #[serde(with = "super::breakdown::by_key")]
    #[schemars(with = "super::breakdown::CauseKey")]
    pub cause: Cause,
    #[serde(flatten)]
    pub place: Option<Place>,
}

/// One function's calls that ended in one period of the trace.
#[derive(Debug, Deserialize, Serialize, JsonSchema)]
pub struct Period {
    pub start_ns: u64,
    pub length_ns: u64,
    pub calls: u64,
    pub errors: u64,
    /// The median wall time, to within 7 %.
    pub median_ns: u64,
    /// The 99th percentile of the wall time, to within 7 %.
    pub p99_ns: u64,
    pub max_ns: u64,
}
