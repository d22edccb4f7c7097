//! The requests that perfx sends to a worker, and the worker's replies. Each is one line of JSON.
//!
//! Each request is handled by the method of the same name in `perfx_worker/worker.py`.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// In every request, `n` is the size of the input, which only a `--workload` uses.
#[derive(Serialize)]
#[serde(tag = "do", rename_all = "snake_case")]
pub enum Request<'a> {
    Load { name: &'a str, import_paths: Vec<String>, unrepeatable: &'a [String] },
    Prepare { setup: &'a str, arguments: &'a str, workload: Option<&'a str> },
    FirstCall { n: u64 },
    TimeBatch { n: u64, kind: &'a str, calls: u64, is_fresh: bool, cpu: Option<usize> },
    TimeReference,
    TimeEmptyLoop,
    PeakMemory { n: u64, is_fresh: bool },
    PeakRss,
    TimeOnGpu { n: u64, is_fresh: bool, wall_ns: f64 },
    ModuleFiles,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply<T> {
    Value(T),
    /// The request cannot be met as the user gave it.
    Refusal {
        cause: String,
        fix: String,
        is_missing: bool,
    },
    /// The user's code has raised an exception.
    Exception {
        summary: String,
        traceback: String,
        is_missing: bool,
        is_too_large: bool,
    },
}

/// What a worker reports about the function that it has imported, and about its interpreter.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct LoadedFunction {
    pub(super) is_repeatable: bool,
    /// The function's own module and qualified name. The user may have named it by an alias.
    pub(super) defined_as: String,
    /// The names that pyproject.toml marks as not repeatable, but that certainly match nothing in the user's
    /// code. They may be misspelt.
    pub(super) absent_marks: Vec<String>,
    /// The file of the module that the user has named. It differs from `file` if that module only imports the
    /// function.
    pub module_file: Option<PathBuf>,
    /// The file in which the function was written.
    pub file: String,
    pub line: u32,
    /// A checksum of `file`, if it can be read.
    pub digest: Option<String>,
    /// The interpreter's version.
    pub python: String,
    pub implementation: String,
    pub executable: String,
    pub is_debug_build: bool,
}

/// What a worker learns from its first call of the function.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct FirstCall {
    pub wall_ns: f64,
    /// The time that it took to make the arguments.
    pub input_ns: f64,
    /// "function", "generator", "coroutine" or "async generator".
    pub kind: String,
    /// The size of the largest argument, if any argument has a size.
    pub size: Option<i64>,
    pub changes_input: bool,
}

/// The times of a whole batch of calls.
#[derive(Clone, Copy, Debug, Deserialize)]
#[allow(clippy::struct_field_names)]
pub struct BatchTiming {
    pub wall_ns: f64,
    pub cpu_ns: f64,
    /// The time that it took to make fresh arguments, which is not part of the other two.
    pub input_ns: f64,
}

/// What one call costs on the GPU.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct GpuTiming {
    /// The time of the call's kernels.
    pub time_ns: f64,
    pub peak_bytes: f64,
}
