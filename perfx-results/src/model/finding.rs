//! What is wrong, which a report says first.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::blocker::Holder;
use super::breakdown::{Cause, Place};

/// One thing that is wrong, with its figures and its place in the user's code.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub struct Finding {
    /// The kind of finding. docs/reference/findings.md has the rules.
    #[schemars(extend("examples" = [
        "slow_group", "bottleneck", "loop_stall", "hung_call", "slow_peer", "repeated_round_trips", "gil_holder",
        "lock_holder", "slow_worker", "memory_peak", "growth",
    ]))]
    pub code: String,
    /// One sentence that names the culprit.
    pub summary: String,
    /// The traced function or the callee that the finding is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub function: Option<String>,
    /// The key of the group that the finding is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// The time at stake over the whole trace, by which findings are ordered after any about a value.
    pub time_ns: u64,
    /// The number of calls that are concerned, or of stalls.
    pub count: u64,
    #[serde(default, skip_serializing_if = "Option::is_none", with = "super::breakdown::by_optional_key")]
    #[schemars(with = "Option<super::breakdown::CauseKey>")]
    pub cause: Option<Cause>,
    /// The lines of the user's code that lead to the culprit, which comes last.
    pub path: Vec<Place>,
    /// The library's function in which the culprit's line spends its time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inside: Option<Place>,
    /// The peer or the file that the culprit's line waits for, or makes its round trips to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peer: Option<String>,
    /// The mean number of those round trips in a call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub round_trips: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub holder: Option<Holder>,
    /// By how much the culprit's line has grown the process.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    /// Whether the group or the times are estimated from stacks.
    pub is_estimate: bool,
}

impl Finding {
    /// A result has at most this many findings.
    pub const MAX: usize = 5;
}

/// The stalls of an event loop at one line. A stall is one callback that keeps the loop from running any other.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct LoopStall {
    /// The lines of the user's code that lead to the one that blocked the loop, which comes last.
    pub path: Vec<Place>,
    /// The library's function that this line was in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inside: Option<Place>,
    /// What the loop's thread was mostly doing.
    #[serde(with = "super::breakdown::by_key")]
    #[schemars(with = "super::breakdown::CauseKey")]
    pub cause: Cause,
    pub count: u64,
    /// The length of all these stalls. Each is measured by polling, to within about 10 ms.
    pub total_ns: u64,
    pub longest_ns: u64,
}
