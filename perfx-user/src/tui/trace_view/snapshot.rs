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
    /// The functions in the order of their total time, the largest first.
    pub rows: Vec<FunctionRow>,
    /// The number of traced functions, which can exceed that of the rows.
    pub function_count: usize,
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
}

pub struct FunctionRow {
    pub id: FunctionId,
    pub name: String,
    pub calls: u64,
    pub errors: u64,
    /// The recent calls per second. This is `None` during the first second.
    pub rate: Option<f64>,
    /// The 50th, 90th and 99th percentiles of the wall time, in nanoseconds.
    pub percentiles: [Option<u64>; 3],
    /// The recent whole seconds, the oldest first.
    pub seconds: Vec<SecondStats>,
    pub split: TimeSplit,
}

/// The calls that ended in one second of the trace.
#[derive(Clone, Copy, Default)]
pub struct SecondStats {
    pub calls: u64,
    pub slowest_ns: u64,
}
