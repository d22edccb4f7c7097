//! The conditions under which a benchmark runs.

use std::fs;

use perfx_results::model::{Conditions, Environment};
use procfs::Current;

use super::checkout::git;
use super::worker::Loaded;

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

pub fn environment(loaded: &Loaded) -> Environment {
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
        git_commit: git(&["rev-parse", "--verify", "HEAD"], None).ok(),
        git_dirty: git(&["status", "--porcelain", "--untracked-files=no"], None)
            .ok()
            .map(|changes| !changes.is_empty()),
    };
    Environment { conditions: Some(conditions), ..crate::machine::environment(loaded.python.clone()) }
}

/// How many CPUs other programs keep busy while perfx and its workers run.
pub struct Bystanders {
    start: std::time::Instant,
    busy_s: f64,
}

impl Bystanders {
    pub fn watch() -> Self {
        Self { start: std::time::Instant::now(), busy_s: others_busy_s() }
    }

    /// The workers must have ended.
    pub fn busy_cpus(&self) -> f64 {
        (others_busy_s() - self.busy_s).max(0.0) / self.start.elapsed().as_secs_f64()
    }
}

fn others_busy_s() -> f64 {
    let own = procfs::process::Process::myself().and_then(|own| own.stat());
    let own = own.map_or(0.0, |own| (own.utime + own.stime) as f64 + (own.cutime + own.cstime) as f64);
    (crate::process::usage::Load::now().busy_ticks() as f64 - own) / procfs::ticks_per_second() as f64
}
