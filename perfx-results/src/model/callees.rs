//! The functions that were timed because a traced function called them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What `--callees` has timed. The call trees have these functions too.
#[derive(Debug, Deserialize, Serialize, JsonSchema)]
pub struct Callees {
    /// The callees that were timed throughout, with the most self time first. The list is cut short if it is long.
    pub functions: Vec<Callee>,
    /// The number of callees that were switched off. Their time counts as their callers' self time.
    pub switched_off: u64,
}

/// The calls of one callee that ran inside a traced call.
#[derive(Debug, Deserialize, Serialize, JsonSchema)]
pub struct Callee {
    pub name: String,
    pub file: String,
    pub line: u32,
    /// Whether the function is the user's own, and not a library's.
    pub is_own: bool,
    pub calls: u64,
    pub errors: u64,
    /// The total wall time of the calls.
    pub wall_ns: u64,
    /// The same, without the time of the other functions in the call tree.
    pub self_ns: u64,
}
