//! What `perfx top` finds. Every time in it is estimated from samples.

use serde::Serialize;

use super::breakdown::Place;
use super::{Ending, Environment, Target};

pub const FORMAT: &str = "perfx-top";

#[derive(Debug, Serialize)]
pub struct Profile {
    pub format: &'static str,
    pub version: u32,
    pub duration_ns: u64,
    pub ended_by: Ending,
    pub environment: Environment,
    pub target: Target,
    pub processes: u64,
    pub sample_period_ns: u64,
    /// Of all threads together.
    pub cpu: Sampled,
    pub wall: Sampled,
    /// The part of `cpu` in which no Python frame could be read.
    pub cpu_outside_python: Sampled,
    /// The one that has most CPU time of its own first.
    pub functions: Vec<Ranked>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Sampled {
    pub time_ns: u64,
    pub samples: u64,
}

impl Sampled {
    pub fn add(&mut self, time_ns: u64) {
        (self.time_ns, self.samples) = (self.time_ns.saturating_add(time_ns), self.samples + 1);
    }
}

/// Its own time includes that of the standard library and of native code, when it calls them.
#[derive(Clone, Debug, Serialize)]
pub struct Ranked {
    /// With the line of its `def`.
    #[serde(flatten)]
    pub place: Place,
    /// What `--func` takes, if that is known.
    pub selector: Option<String>,
    pub self_cpu: Sampled,
    pub total_cpu: Sampled,
    pub self_wall: Sampled,
    pub total_wall: Sampled,
}
