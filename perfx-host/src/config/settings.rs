//! The settings that both a flag and pyproject.toml can give.

use perfx_results::model::comparison::Thresholds;

pub const MAX_ITERATIONS: u32 = 1_000_000;

/// Says whether to measure something. With `Auto`, it is measured if the machine has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Switch {
    On,
    Off,
    Auto,
}

/// The settings from one source. `None` leaves the choice to the next source, and in the end to the default.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Settings {
    pub cpu: Option<Switch>,
    pub memory: Option<Switch>,
    pub gpu: Option<Switch>,
    pub accelerator: Option<Switch>,
    pub warmup: Option<u32>,
    pub iterations: Option<u32>,
    pub runtime_threshold: Option<f64>,
    pub memory_threshold: Option<f64>,
    pub gpu_threshold: Option<f64>,
    pub repeatable: Option<bool>,
}

impl Settings {
    /// Takes from `other` whatever these settings leave open.
    pub fn or(self, other: Self) -> Self {
        Self {
            cpu: self.cpu.or(other.cpu),
            memory: self.memory.or(other.memory),
            gpu: self.gpu.or(other.gpu),
            accelerator: self.accelerator.or(other.accelerator),
            warmup: self.warmup.or(other.warmup),
            iterations: self.iterations.or(other.iterations),
            runtime_threshold: self.runtime_threshold.or(other.runtime_threshold),
            memory_threshold: self.memory_threshold.or(other.memory_threshold),
            gpu_threshold: self.gpu_threshold.or(other.gpu_threshold),
            repeatable: self.repeatable.or(other.repeatable),
        }
    }

    /// Returns the percentages by which each metric may grow before it counts as a regression.
    pub fn thresholds(self) -> Thresholds {
        Thresholds {
            runtime: self.runtime_threshold.unwrap_or(10.0),
            memory: self.memory_threshold.unwrap_or(15.0),
            gpu: self.gpu_threshold.unwrap_or(10.0),
        }
    }
}
