//! The types of a result, and their JSON form. Start at [`Report`].
//!
//! A key may be added, but never removed or given another meaning. docs/result.schema.json is generated from
//! these types, and their doc comments become its descriptions. docs/reference/results.md explains the
//! format.

pub mod benchmark;
pub mod blocker;
pub mod breakdown;
pub mod build;
mod call;
pub mod call_profile;
pub mod callees;
pub mod comparison;
pub mod completeness;
pub mod complexity;
pub mod device;
pub mod diagnosis;
pub mod dump;
pub mod engine_cost;
pub(crate) mod entries;
mod environment;
pub mod explanation;
pub mod finding;
mod from_json;
mod function;
pub mod function_view;
pub mod group;
pub mod instrumented;
pub mod listing;
mod metrics;
pub mod origin;
mod pid;
mod place;
pub mod profile;
mod ranking;
pub mod reason;
mod report;
pub mod run;
#[cfg(test)]
mod schema;
pub mod stacks;
pub mod timeline;
mod trace;
pub mod unmeasured;
pub mod value;
mod warning;
pub mod work;

pub use call::{Call, Details, LoggedCall, SampledSplit, Split};
pub use completeness::Completeness;
pub use environment::{Conditions, Environment};
pub use function::{Censoring, FunctionResult, OpenCall, ProcessRow, TestRow};
pub use metrics::{Distribution, Histogram, Keyed, Measured, MetricMap, Metrics, Usage};
pub use pid::Pid;
pub use report::{ComparisonRun, Envelope, FORMAT, Measurements, OverheadRun, Report, ReportKind, VERSION};
pub use trace::{CopyPenalty, Ending, Lost, Node, Overhead, Target, Trace};
pub use warning::{Warning, WarningList};
