//! Combines the flags and pyproject.toml into everything that one benchmark needs to know.

use perfx_host::config::{Config, Settings, Switch};
use perfx_results::model::comparison::Thresholds;

use super::subject::Subject;

/// The configuration of `benchmark`, `baseline`, `complexity` and `overhead` for one function.
#[derive(Clone)]
pub struct BenchmarkConfig {
    pub subject: Subject,
    pub plan: TimingPlan,
    pub thresholds: Thresholds,
    /// The merged settings, from which the device monitor takes its `gpu` and `accelerator` switches.
    pub device_settings: Settings,
}

/// What a benchmark judges a function's speed by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Metric {
    /// The time of a call
    #[default]
    Time,
    /// The bytecode instructions of a call, which have no noise, but leave out native code and waiting
    Work,
}

/// How many times the user wants the function called, and what to measure. Where a number is `None`, the
/// [`Schedule`](super::schedule::Schedule) picks it.
#[derive(Clone, Copy, Debug)]
pub struct TimingPlan {
    /// The number of untimed iterations in each process.
    pub warmup: Option<usize>,
    /// The number of timed iterations, in all processes together.
    pub iterations: Option<usize>,
    pub processes: Option<usize>,
    pub metric: Metric,
    /// Whether to report CPU time, and to run extra batches under `perfx trace` for the kernel's metrics.
    pub measures_cpu: bool,
    pub measures_memory: bool,
    pub measures_gpu: bool,
}

impl BenchmarkConfig {
    /// Takes the subject's settings from pyproject.toml, and the names that are marked there as not
    /// repeatable. The `flags` take precedence over the `file`.
    pub fn new(mut subject: Subject, flags: Settings, file: &Config) -> Self {
        subject.unrepeatable = file.unrepeatable();
        let settings = flags.or(file.for_function(&subject.dotted()));
        let plan = TimingPlan {
            warmup: settings.warmup.map(|warmup| warmup as usize),
            iterations: settings.iterations.map(|iterations| iterations as usize),
            processes: None,
            metric: Metric::Time,
            measures_cpu: settings.cpu != Some(Switch::Off),
            measures_memory: settings.memory != Some(Switch::Off),
            measures_gpu: settings.gpu != Some(Switch::Off),
        };
        Self { subject, plan, thresholds: settings.thresholds(), device_settings: settings }
    }
}
