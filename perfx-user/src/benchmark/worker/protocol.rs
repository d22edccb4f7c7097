//! The requests that perfx sends to a worker, and the worker's replies. Each is one line of JSON.
//!
//! Each request is handled by the method of the same name in `perfx_worker/worker.py`, but for those about
//! suites, which `perfx_worker/server.py` handles.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::batch::Batch;

#[derive(Serialize)]
#[serde(tag = "do", rename_all = "snake_case")]
pub enum Request<'a> {
    Load {
        name: &'a str,
        unrepeatable: &'a [String],
    },
    Prepare {
        setup: &'a str,
        args: &'a str,
        kwargs: &'a str,
        workload: Option<&'a str>,
    },
    Discover {
        paths: &'a [PathBuf],
        keyword: Option<&'a str>,
        scratch: &'a Path,
    },
    /// The worker goes through these benchmarks in order, each from an `Open` to a `Close`.
    RunSuite {
        harness: &'a str,
        paths: &'a [PathBuf],
        names: &'a [&'a str],
        scratch: &'a Path,
    },
    Open {
        unrepeatable: &'a [String],
    },
    Close,
    FirstCall {
        batch: &'a Batch,
        measures_memory: bool,
    },
    /// The first call in a later process.
    Prime {
        batch: &'a Batch,
        measures_memory: bool,
    },
    TimeBatch {
        batch: &'a Batch,
        cpu: Option<usize>,
    },
    TimeReference,
    TimeEmptyLoop,
    PeakMemory {
        batch: &'a Batch,
    },
    PeakRss,
    CountWork {
        batch: &'a Batch,
        by_place: bool,
    },
    TimeOnGpu {
        batch: &'a Batch,
        wall_ns: f64,
    },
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
        kind: FailureKind,
    },
    /// The user's code has raised an exception.
    Exception {
        summary: String,
        traceback: String,
        kind: FailureKind,
    },
    Problem(Problem),
}

/// Tells the failures from which a caller may be able to recover.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FailureKind {
    /// A module that had to be imported does not exist.
    MissingModule,
    /// The code uses a name or a parameter that does not exist.
    MissingApi,
    /// The input was too large for the stack or for memory.
    TooLarge,
    /// The benchmark must not run: its suite skips it, or it is marked as not repeatable.
    Skipped,
    Other,
}

/// Why a harness cannot run one of its benchmarks, or cannot import a file.
#[derive(Debug, Deserialize)]
pub struct Problem {
    pub status: ProblemStatus,
    pub summary: String,
    pub traceback: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProblemStatus {
    Failed,
    Skipped,
    /// This version of the project lacks the benchmark, or something that it uses.
    Missing,
}

/// What a worker has found in the paths of a suite.
#[derive(Debug, Default, Deserialize)]
pub struct Discovery {
    pub benchmarks: Vec<DiscoveredBenchmark>,
    pub problems: Vec<FileProblem>,
}

impl Discovery {
    /// Returns whether a file could not be imported.
    pub fn has_failures(&self) -> bool {
        self.problems.iter().any(|file| file.problem.status != ProblemStatus::Skipped)
    }
}

#[derive(Debug, Deserialize)]
pub struct DiscoveredBenchmark {
    pub name: String,
    pub harness: String,
    pub file: PathBuf,
    /// Whether the benchmark is about the peak memory of its whole process.
    pub is_peak_memory: bool,
}

#[derive(Debug, Deserialize)]
pub struct FileProblem {
    pub name: String,
    #[serde(flatten)]
    pub problem: Problem,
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
    /// Whether the suite allows only one call in a process.
    #[serde(default)]
    pub is_single_call: bool,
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
    pub primed: Primed,
    /// The time that it took to make the arguments.
    pub input_ns: f64,
    /// "function", "generator", "iterator", "coroutine" or "async generator".
    pub kind: String,
    /// How many items were taken from the iterator that the function returned, if it had not ended by then.
    pub max_items: Option<u64>,
    /// The type of the function's result, if that defers work and is no iterator.
    pub lazy_type: Option<String>,
    /// The size of the largest argument, if any argument has a size.
    pub size: Option<i64>,

    pub has_steps: bool,
    pub has_children: bool,
    /// The caches that decorate the function.
    pub own_caches: Vec<String>,
    /// The cached functions that the function itself has called.
    pub called_caches: Vec<String>,
    pub renewal: Renewal,
    /// The places of the changed arguments that only a copy can renew.
    pub copied: Vec<usize>,
}

impl FirstCall {
    /// Returns a batch of one call like this one, with an input of size `n` that all calls share.
    pub fn batch(&self, n: u64) -> Batch {
        Batch {
            n,
            kind: self.kind.clone(),
            max_items: self.max_items,
            calls: 1,
            cleared: self.own_caches.clone(),
            has_steps: self.has_steps,
            has_children: self.has_children,
            ..Batch::default()
        }
    }
}

/// Whether each call can get fresh arguments.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Renewal {
    /// The function leaves its arguments as they were.
    #[default]
    Needless,
    Possible,
    /// The function only fills what looks like a cache in an argument, so a call with a fresh one is cold.
    ForColdCalls,
    /// The function changes an argument that can be neither made again nor copied.
    Impossible,
}

/// What the first call in any process shows, and later calls do not.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
pub struct Primed {
    pub wall_ns: f64,
    /// Whether the call has imported a module, which then accounts for much of its time.
    pub has_imported: bool,
    pub resident: Option<ResidentGrowth>,
}

/// How far the resident memory of a process, apart from mapped files, rose during a call.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct ResidentGrowth {
    pub before_bytes: f64,
    pub growth_bytes: f64,
}

/// What one call costs on the GPU.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct GpuTiming {
    /// The time of the call's kernels.
    pub time_ns: f64,
    pub peak_bytes: f64,
}
