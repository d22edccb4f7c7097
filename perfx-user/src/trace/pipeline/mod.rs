//! Turns the kernel programs' records into aggregates whose size does not grow with the trace.
//!
//! The kernel programs send one record when a call ends. While the call runs, they send *marks*: records of
//! what happened inside the call, such as a wait or a CPU sample. They pass through four stages:
//!
//! 1. [`read`] drains the ring buffer, and hands each record to the [`Collector`], which runs the
//!    other three stages.
//! 2. [`correlate`] gives each call the marks that were made inside it.
//! 3. [`symbolize`] turns the stacks in those marks into functions, files and lines.
//! 4. [`aggregate`] adds the resulting [`CompletedCall`] to its function's statistics. [`metrics`]
//!    defines the numbers that are kept of each call.
//!
//! Between two batches of records, [`inspect`] reads the stacks of the calls in progress from outside.
//!
//! When the trace is over, [`crate::trace::result`] builds the result from the aggregates.

pub mod aggregate;
mod attribution;
pub mod call_logs;
mod collector;
mod completed_call;
pub mod correlate;

mod fast_map;
mod group_keys;
pub mod inspect;
mod memory_peaks;
pub mod metrics;
pub mod read;
mod records;
mod registry_cache;
pub mod symbolize;
mod values;
mod wall_clock;

pub use self::collector::{CalledEntryPoints, Collector, CollectorOptions};
pub use self::completed_call::CompletedCall;
pub use self::fast_map::FastMap;
pub use self::group_keys::GroupLabel;
