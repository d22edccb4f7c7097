//! The fourth stage: sums completed calls into statistics of bounded size.
//!
//! [`Aggregates`] is what a trace's result is built from. [`TimeSplit`] and [`SlowCallDetector`] serve
//! the live view and the exporters, and [`Profiler`] serves `perfx top`.

mod aggregates;
mod by_test;
mod call_stats;
mod callees;
mod errors;
mod explained_calls;
mod function_stats;
mod groups;
mod input_stats;
mod kept_calls;
mod latency_cohorts;
mod latency_over_time;
mod metric_distributions;
mod slow_call_detector;
mod time_split;
mod timeline;
mod times_by_size;
mod top_profile;
mod value_table;

pub use self::aggregates::{Aggregates, FUNCTIONS_OVER_TIME, LAST_ON_PATH};
pub use self::by_test::ByTest;
pub use self::call_stats::CallStats;
pub use self::explained_calls::{BLOCKING_STEP_NS, ExplainedCalls, runs_on_event_loop};
pub use self::function_stats::{FunctionStats, NO_CALLS};
pub use self::groups::GroupStats;
pub use self::kept_calls::{KeptCall, MIN_NODE_DIVISOR};
pub use self::latency_cohorts::LatencyCohorts;
pub use self::slow_call_detector::SlowCallDetector;
pub use self::time_split::{TimePart, TimeSplit};
pub use self::timeline::RecentEvents;
pub use self::top_profile::{ProfiledStack, Profiler, selectors_of};
