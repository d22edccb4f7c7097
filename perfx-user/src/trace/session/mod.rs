//! Runs one trace: follows the processes, keeps their probes on the right code, and keeps the probes' cost
//! within the overhead budget.
//!
//! The probes of a process are armed in *windows*. Between two windows there is a gap, in which its calls
//! go unseen. A call that is in progress when a window closes is *cut*, and is never reported as complete.

mod context;
mod coverage;
mod exposure;
mod guard;
mod open_calls;
mod processes;
mod run_loop;
mod stats;
mod status;
#[cfg(test)]
mod tests;
mod times;
mod tracee;

pub use self::context::SessionContext;
pub use self::exposure::Exposure;
pub use self::open_calls::OpenCall;
pub use self::run_loop::{Controls, Launch, Target, run};
pub use self::stats::{FirstProcess, FunctionCoverageStats, SessionSummary, UsageReadings};
pub use self::status::{SharedStatus, Status};
#[cfg(test)]
pub use self::times::Times;
