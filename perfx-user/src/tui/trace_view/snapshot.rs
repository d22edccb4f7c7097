//! A copy of everything that the view of a trace draws, so that drawing holds no lock.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use perfx_results::model::Completeness;

use crate::trace::ids::FunctionId;
use crate::trace::pipeline::aggregate::TimeSplit;
use crate::trace::session::Status;
use crate::tui::completeness::completeness;
use crate::tui::slow_call::SlowCall;

/// The latest snapshot. The lock is held only to replace or to clone the inner `Arc`.
pub type SharedSnapshot = Arc<Mutex<Arc<Snapshot>>>;

#[derive(Default)]
pub struct Snapshot {
    pub elapsed: Duration,
    /// The sentence of each finding so far, the most important first.
    pub findings: Vec<String>,
    /// The functions in the order of their total time, the largest first. An entry point's groups follow it, in
    /// the same order.
    pub rows: Vec<Row>,
    /// The number of rows, including those of the functions that are left out for being too many.
    pub row_count: usize,
    pub status: Arc<Status>,
    /// The latest slow calls, the oldest first.
    pub slow_calls: Vec<Arc<SlowCall>>,
    /// The latest message from the session.
    pub message: Option<String>,
}

impl Snapshot {
    pub fn completeness(&self, function: FunctionId) -> Completeness {
        completeness(&self.status, function)
    }

    pub fn has_groups(&self) -> bool {
        self.rows.iter().any(Row::is_group)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct RowId {
    pub function: FunctionId,
    /// The group's index among those of the function. This is `None` in the function's own row.
    pub group: Option<usize>,
}

/// The figures of a function, or of one of its routes or tasks.
pub struct Row {
    pub id: RowId,
    pub name: String,
    /// Whether the calls were put in this group by their stacks.
    pub is_estimate: bool,
    pub calls: u64,
    /// This is `None` if the outcome of some call is not known.
    pub errors: Option<u64>,
    /// The recent calls per second. This is `None` during the first second.
    pub rate: Option<f64>,
    /// The 50th, 90th and 99th percentiles of the wall time, in nanoseconds.
    pub percentiles: [Option<u64>; 3],
    /// The recent whole seconds, the oldest first.
    pub seconds: Vec<SecondStats>,
    pub split: TimeSplit,
}

impl Row {
    pub fn is_group(&self) -> bool {
        self.id.group.is_some()
    }
}

/// The calls that ended in one second of the trace.
#[derive(Clone, Copy, Default)]
pub struct SecondStats {
    pub calls: u64,
    pub slowest_ns: u64,
}
