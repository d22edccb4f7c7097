//! Combines the flags and pyproject.toml into everything that a benchmark needs to know.

use perfx_results::error::Result;
use perfx_results::model::comparison::Thresholds;

use super::subject::Subject;
use crate::config::{Config, Settings, Switch};

const DEFAULT_WARMUP: u32 = 5;
const DEFAULT_ITERATIONS: u32 = 30;

/// The configuration of `benchmark`, `baseline`, `complexity` and `overhead`, with every default applied.
pub struct BenchmarkConfig {
    pub subject: Subject,
    pub plan: TimingPlan,
    /// Whether to report CPU time, and to run extra batches under `perfx trace` for the kernel's metrics.
    pub measures_cpu: bool,
    pub thresholds: Thresholds,
    /// The merged settings, from which the device monitor takes its `gpu` and `accelerator` switches.
    pub device_settings: Settings,
}

/// How many times to call the function, and what to measure besides its time.
#[derive(Clone, Copy, Debug)]
pub struct TimingPlan {
    /// The number of untimed iterations in each process.
    pub warmup: usize,
    /// The number of timed iterations, in all processes together.
    pub iterations: usize,
    /// The number of processes that the user has asked for. If it is `None`, the function's speed decides.
    pub processes: Option<usize>,
    pub measures_memory: bool,
    pub measures_gpu: bool,
}

impl BenchmarkConfig {
    /// Reads the subject's settings from pyproject.toml, and the names that are marked there as not
    /// repeatable. The `flags` take precedence over the file.
    pub fn load(mut subject: Subject, flags: Settings) -> Result<Self> {
        let file = Config::nearest()?;
        subject.unrepeatable = file.unrepeatable();
        let settings = flags.or(file.for_function(&subject.dotted()));
        let plan = TimingPlan {
            warmup: settings.warmup.unwrap_or(DEFAULT_WARMUP) as usize,
            iterations: settings.iterations.unwrap_or(DEFAULT_ITERATIONS) as usize,
            processes: None,
            measures_memory: settings.memory != Some(Switch::Off),
            measures_gpu: settings.gpu != Some(Switch::Off),
        };
        Ok(Self {
            subject,
            plan,
            measures_cpu: settings.cpu != Some(Switch::Off),
            thresholds: settings.thresholds(),
            device_settings: settings,
        })
    }
}
