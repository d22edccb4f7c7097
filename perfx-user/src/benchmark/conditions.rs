//! Records the conditions under which a benchmark runs: the machine, the interpreter and the git commit.

use std::fs;

use perfx_results::model::{Conditions, Environment};
use procfs::Current;

use super::git::git;
use super::worker::LoadedFunction;

/// These environment variables decide how many threads a function can use.
const THREAD_SETTINGS: [&str; 9] = [
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "RAYON_NUM_THREADS",
    "POLARS_MAX_THREADS",
    "PYTHON_GIL",
];

pub fn environment(loaded: &LoadedFunction) -> Environment {
    let release = fs::read_to_string("/etc/os-release").unwrap_or_default();
    let os = release.lines().find_map(|line| line.strip_prefix("PRETTY_NAME="));
    let conditions = Conditions {
        os: os.unwrap_or("Linux").trim_matches('"').to_owned(),
        memory_bytes: procfs::Meminfo::current().ok().map(|memory| memory.mem_total),
        usable_cpus: std::thread::available_parallelism().ok().map(Into::into),
        governor: fs::read_to_string("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor")
            .ok()
            .map(|name| name.trim().to_owned()),
        python_implementation: loaded.implementation.clone(),
        python_executable: loaded.executable.clone(),
        python_debug_build: loaded.is_debug_build,
        thread_settings: THREAD_SETTINGS
            .iter()
            .filter_map(|&name| Some((name.to_owned(), std::env::var(name).ok()?)))
            .collect(),
        git_commit: git(&["rev-parse", "--verify", "HEAD"]).ok(),
        git_dirty: git(&["status", "--porcelain", "--untracked-files=no"])
            .ok()
            .map(|changes| !changes.is_empty()),
    };
    Environment { conditions: Some(conditions), ..perfx_host::machine::environment(loaded.python.clone()) }
}
