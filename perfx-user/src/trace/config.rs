//! What a trace is asked to do, once the flags and pyproject.toml have been read and checked.

use std::time::Duration;

use super::backend::CounterName;
pub use super::engines::CalleeMode;
use super::engines::EngineKind;
use crate::cpython::selection::Selection;

// Each bool is an independent choice of the user's.
#[allow(clippy::struct_excessive_bools)]
pub struct TraceConfig {
    pub engine: EngineKind,
    pub selection: Selection,
    /// Whether the user gave no selector, so that perfx has chosen the `selection`.
    pub is_automatic: bool,
    pub callees: CalleeMode,
    /// Whether the target's descendants are traced too.
    pub follows_children: bool,
    /// Whether the calls are split by pytest's test ids.
    pub splits_by_test: bool,
    /// The share of one CPU that the probes may take in each process. `None` sets no limit.
    pub max_overhead: Option<f64>,
    /// The performance counters to read for each call. `None` means that the calls are only timed.
    pub counters: Option<Vec<CounterName>>,
    /// Whether the user lets perfx probe the GPU drivers that the target loads.
    pub probes_gpu: bool,
    /// The trace ends after this long.
    pub duration: Option<Duration>,
    /// The trace ends after this many calls.
    pub count: Option<u64>,
    /// A call that takes longer than this counts as slow.
    pub slower_than: Option<Duration>,
}
