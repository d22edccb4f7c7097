//! The metrics that are measured for each explained call: their keys, and how each is computed.
//!
//! To add one, add a row to [`THREAD_METRICS`] or [`GPU_METRICS`]. It then appears in each described
//! call and in each function's distributions.

mod counters;
mod gpu;
mod metric_set;
mod thread;

pub use self::counters::{is_multiplexed, scaled_count};
pub use self::gpu::{GPU_METRICS, GPU_METRICS_ALWAYS_LISTED};
pub use self::metric_set::{AWAITED_KEY, COMPILATION_KEY, LOOP_WAIT_KEY, MetricSet};
pub use self::thread::{THREAD_METRICS, ThreadMetric};
