//! The id of a process, as a result records it.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A process id in the pid namespace of the perfx that made the result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize, JsonSchema)]
#[schemars(inline)]
pub struct Pid(pub i32);

impl fmt::Display for Pid {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}
