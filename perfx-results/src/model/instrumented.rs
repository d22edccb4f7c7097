//! One call of a region, which is a function or a block that a program measures itself, with `import perfx`.
//!
//! The dataclasses in perfx-python/python/perfx/_results.py have the same fields. docs/reference/python-api.md
//! says what each figure means.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// The `engine` of a region in a trace.
pub const ENGINE: &str = "decorator";

/// A decorated function, or a block.
#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Region {
    pub name: String,
    pub kind: String,
    pub file: String,
    pub line: u32,
}

#[derive(Debug, Default, Deserialize, Serialize)]
pub struct RegionCall {
    #[serde(flatten)]
    pub region: Arc<Region>,
    /// The name of the region in which the call began.
    pub parent: Option<String>,
    /// When the call began, in nanoseconds since 1970.
    pub started_at_ns: u64,
    pub pid: i32,
    pub thread: u32,
    /// The `repr` of the exception with which the call ended.
    pub exception: Option<String>,
    pub exception_type: Option<String>,
    pub inclusive_time_ns: u64,
    pub exclusive_time_ns: u64,
    /// Whether a call of the same region is known to have been in progress around this one.
    pub is_recursive: bool,
    /// Whether other tasks or greenlets may have run on the thread, so that its figures include their work.
    pub has_shared_thread: bool,
    pub timing: Timing,
    pub cpu: Cpu,
    pub memory: Memory,
    #[serde(default, skip_serializing)]
    pub gpu: Gpu,
    #[serde(default, skip_serializing)]
    pub accelerator: Accelerator,
}

/// In this group and those below, `reason` says why the figures that are missing were not measured.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Timing {
    pub wall_time_ns: u64,
    pub suspended_time_ns: u64,
    pub process_cpu_time_ns: Option<u64>,
    pub thread_cpu_time_ns: Option<u64>,
    pub reason: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Cpu {
    pub utilization_percent: Option<f64>,
    pub context_switches: Option<u64>,
    /// How often the call blocked in the kernel, or was suspended at an `await`.
    pub waits: Option<u64>,
    /// How often the thread was taken off a CPU that it was using.
    pub preemptions: Option<u64>,
    pub num_logical_cpus: Option<u64>,
    pub reason: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Memory {
    pub python_current_bytes: Option<u64>,
    pub python_peak_bytes: Option<u64>,
    /// The mean number of bytes between two samples of small allocations.
    pub resolution_bytes: Option<u64>,
    pub rss_bytes: Option<i64>,
    pub rss_delta_bytes: Option<i64>,
    pub gc_collections: Option<Collections>,
    pub gc_time_ns: Option<u64>,
    pub reason: Option<String>,
}

/// The number of garbage collections of each generation.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct Collections {
    pub gen0: u64,
    pub gen1: u64,
    pub gen2: u64,
}

#[derive(Debug, Default, Deserialize)]
pub struct Gpu {
    pub availability: Availability,
    pub kernel_time_ns: Option<u64>,
    pub utilization_percent: Option<f64>,
    pub vram_allocated_bytes: Option<u64>,
}

#[derive(Debug, Default, Deserialize)]
pub struct Accelerator {
    pub compilation_time_ns: Option<u64>,
    pub execution_time_ns: Option<u64>,
    /// How many times a framework began to trace or to compile a function.
    pub compilations: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Availability {
    Supported,
    #[default]
    Unavailable,
}
