//! What happened inside one call that a result keeps.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::breakdown::{Cause, Place};

/// A node of one call's own tree: the calls of one function inside one chain of callers.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct CallNode {
    pub function: String,
    /// Whether the function is the user's own, and not a library's.
    pub is_own: bool,
    pub calls: u64,
    pub wall_ns: u64,
    /// The wall time without that of the children. A child with less than 1 % of the whole call is left out.
    pub self_ns: u64,
    /// The part of the wall time that was spent off the CPU or suspended, if that is known.
    pub waiting_ns: Option<u64>,
    /// The node's wall time in a typical call of the same group, or null if there is no such call to compare with.
    pub typical_ns: Option<u64>,
    pub children: Vec<CallNode>,
}

/// When the longest callees and waits of one call happened. Times count from the call's start.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub struct CallTimeline {
    /// The calls inside this one, in the order in which they began.
    pub spans: Vec<CallSpan>,
    /// The waits, in the order in which they began.
    pub waits: Vec<CallWait>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct CallSpan {
    pub function: String,
    /// Whether the function is the user's own, and not a library's.
    pub is_own: bool,
    /// The number of listed spans that enclose this one.
    pub depth: u32,
    pub start_ns: u64,
    pub wall_ns: u64,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct CallWait {
    #[serde(with = "super::breakdown::by_key")]
    #[schemars(with = "super::breakdown::CauseKey")]
    pub cause: Cause,
    #[serde(flatten)]
    pub place: Option<Place>,
    pub start_ns: u64,
    pub time_ns: u64,
}
