//! When things happened. Each `start_ns` is since the result's `started_at`.

use serde::{Deserialize, Serialize};

use super::Pid;
use super::breakdown::{Cause, Place};

/// The latest calls and waits, in the order in which they ended.
#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Timeline {
    pub calls: Vec<Span>,
    pub waits: Vec<Wait>,
    /// Those that came before, and found no room.
    pub omitted_calls: u64,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Span {
    /// In the result's `functions`.
    pub function: usize,
    pub pid: Pid,
    pub thread: u32,
    pub start_ns: u64,
    pub wall_ns: u64,
    pub error: bool,
    /// It may have given up its thread on the way, so others there need not nest in it.
    pub was_suspended: bool,
}

/// A time off the CPU, inside a traced call.
#[derive(Debug, Deserialize, Serialize)]
pub struct Wait {
    pub pid: Pid,
    pub thread: u32,
    pub start_ns: u64,
    pub time_ns: u64,
    #[serde(with = "super::breakdown::by_key")]
    pub cause: Cause,
    #[serde(flatten)]
    pub place: Option<Place>,
}

/// One function's calls that ended in one stretch of the trace.
#[derive(Debug, Deserialize, Serialize)]
pub struct Period {
    pub start_ns: u64,
    pub length_ns: u64,
    pub calls: u64,
    pub errors: u64,
    /// These two are within 7 %.
    pub median_ns: u64,
    pub p99_ns: u64,
    pub max_ns: u64,
}
