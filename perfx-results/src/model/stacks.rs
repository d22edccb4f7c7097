//! The Python stacks inside the traced calls, for flame graphs.

use serde::{Deserialize, Serialize};

use super::breakdown::{Cause, Place};

#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Stacks {
    pub sample_period_ns: u64,
    pub places: Vec<Place>,
    /// A parent comes before its children.
    pub frames: Vec<Frame>,
    pub weights: Vec<Weight>,
    /// There was no room for some frames, so their time is their callers'.
    pub is_truncated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct Frame {
    /// In `frames`. `None` for the outermost.
    pub parent: Option<u32>,
    /// In `places`.
    pub place: u32,
}

/// The time of one cause, in one stack.
#[derive(Debug, Deserialize, Serialize)]
pub struct Weight {
    /// The innermost. `None` where no Python frame could be read.
    pub frame: Option<u32>,
    #[serde(with = "super::breakdown::by_key")]
    pub cause: Cause,
    /// For a cause on the CPU, that which the samples stand for.
    pub time_ns: u64,
    /// Samples or waits.
    pub count: u64,
}
