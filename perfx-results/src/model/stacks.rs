//! The Python stacks inside the traced calls, for flame graphs.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::breakdown::{Cause, Place};

/// The Python stacks from the outermost traced call inwards, as a tree of frames with weights.
#[derive(Debug, Default, Deserialize, Serialize, JsonSchema)]
pub struct Stacks {
    /// The CPU time that one sample stands for.
    pub sample_period_ns: u64,
    pub places: Vec<Place>,
    /// The frames of the tree. A parent comes before its children.
    pub frames: Vec<Frame>,
    pub weights: Vec<Weight>,
    /// The part of `weights` that is from slow calls: those over `--slower-than`, or else those that took three times
    /// their function's median.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub slow_weights: Vec<Weight>,
    /// Whether there was no room for some frames, so that their time is counted for their callers.
    pub is_truncated: bool,
}

/// One frame in the tree of stacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize, JsonSchema)]
pub struct Frame {
    /// The caller's index in `frames`, or null for an outermost frame.
    pub parent: Option<u32>,
    /// The line's index in `places`.
    pub place: u32,
}

/// The time that one cause took in one stack.
#[derive(Debug, Deserialize, Serialize, JsonSchema)]
pub struct Weight {
    /// The innermost frame's index in `frames`, or null where no Python frame could be read.
    pub frame: Option<u32>,
    #[serde(with = "super::breakdown::by_key")]
    #[schemars(with = "super::breakdown::CauseKey")]
    pub cause: Cause,
    /// The time. For a cause on the CPU, it is estimated from the samples.
    pub time_ns: u64,
    /// The number of samples for a cause on the CPU, and otherwise the number of waits.
    pub count: u64,
}
