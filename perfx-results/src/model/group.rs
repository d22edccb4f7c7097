//! The calls of one route, task or value.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::blocker::PeerUse;
use super::call::Call;
use super::explanation::Part;
use super::metrics::{Distribution, Measured};

/// The calls of one function that have the same route, task or value of `--group-by`.
#[derive(Debug, Deserialize, Serialize, JsonSchema)]
pub struct CallGroup {
    /// The route's template with its method, the task's name, the view's name or the value. A key in parentheses stands for
    /// the calls that have no such name.
    pub key: String,
    /// Whether the calls were attributed by their stacks. A short call often has no stack, so the counts are then
    /// too low and the times too high.
    pub is_estimate: bool,
    pub calls: u64,
    /// How many of the calls raised an exception, or failed in their framework's terms. It is null if the framework
    /// catches exceptions and perfx could not read the outcome.
    pub errors: Option<u64>,
    pub wall_ns: Measured<Distribution>,
    /// How many of the calls are explained or sampled. `parts`, `lines` and `peers` are their sums.
    #[serde(default)]
    pub explained_calls: u64,
    /// The time of the explained calls, by cause.
    pub parts: Vec<Part>,
    /// The lines that took most of that time.
    pub lines: Vec<Part>,
    /// The round trips of each call whose round trips were counted.
    #[serde(default)]
    pub round_trips: Measured<Distribution>,
    /// The peers and the files, by the lines that use them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub peers: Vec<PeerUse>,
    /// The slowest calls, with the slowest first.
    pub slowest_calls: Vec<Call>,
    /// A call whose wall time is near the median.
    pub typical_call: Option<Call>,
}

impl CallGroup {
    /// The key of the calls that matched no route, or whose route is not known.
    pub const UNKNOWN: &str = "(unknown)";
    /// The key that all further groups share, once a function has too many.
    pub const OTHER: &str = "(other)";
    /// The key of the calls whose value of `--group-by` could not be read.
    pub const UNAVAILABLE: &str = "(unavailable)";
    /// The key of all calls, if that value is redacted.
    pub const REDACTED: &str = "(redacted)";

    /// Returns whether the key names one route, task or value.
    pub fn is_named(&self) -> bool {
        !self.key.starts_with('(')
    }
}
