//! What `perfx top` finds. Every time in it is estimated from samples.

use serde::Serialize;

use super::breakdown::Place;
use super::environment::Environment;
use super::trace::{Ending, Target};
use super::warning::WarningList;

pub const FORMAT: &str = "perfx-top";

#[derive(Debug, Serialize)]
pub struct Profile {
    pub format: &'static str,
    pub version: u32,
    pub duration_ns: u64,
    pub ended_by: Ending,
    pub environment: Environment,
    pub target: Target,
    /// The number of processes that were sampled.
    pub processes: u64,
    pub sample_period_ns: u64,
    /// Whether perfx could use eBPF. That decides which command the report suggests.
    #[serde(skip)]
    pub has_ebpf: bool,
    /// The CPU time of all threads together.
    pub cpu: Sampled,
    /// The wall time of all threads together.
    pub wall: Sampled,
    /// The part of `cpu` in which no Python frame could be read.
    pub cpu_outside_python: Sampled,
    /// The functions, in falling order of their own CPU time.
    pub functions: Vec<Ranked>,
    #[serde(flatten)]
    pub warnings: WarningList,
}

/// A time, and the number of samples that it is estimated from.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Sampled {
    pub time_ns: u64,
    pub samples: u64,
}

impl Sampled {
    /// Adds one sample, which stands for `time_ns`.
    pub fn add(&mut self, time_ns: u64) {
        self.time_ns = self.time_ns.saturating_add(time_ns);
        self.samples += 1;
    }
}

/// One function in the ranking. Its self time includes the standard library and the native code that it
/// calls.
#[derive(Clone, Debug, Serialize)]
pub struct Ranked {
    /// The function, with the line of its `def`.
    #[serde(flatten)]
    pub place: Place,
    /// The name to give to `--func`, if that is known.
    pub selector: Option<String>,
    pub self_cpu: Sampled,
    pub total_cpu: Sampled,
    pub self_wall: Sampled,
    pub total_wall: Sampled,
}
