//! Gives Python the settings of `[tool.perfx]`.

use perfx_host::config::{self, Switch, marks};
use pyo3::prelude::*;

use crate::reports::to_exception;

#[pyclass(frozen, module = "perfx._native")]
pub struct Config {
    config: config::Config,
    /// A sentence on each file that was skipped.
    #[pyo3(get)]
    warnings: Vec<String>,
}

/// One function's settings, with the defaults where pyproject.toml has none. Python gets them as a dict.
#[derive(IntoPyObject)]
#[allow(clippy::struct_excessive_bools)]
struct Settings {
    cpu: bool,
    memory: bool,
    gpu: bool,
    accelerator: bool,
    warmup: u32,
    iterations: u32,
}

#[pymethods]
impl Config {
    /// Reads the configuration of the current folder, or gives the defaults.
    #[new]
    fn new(is_read: bool) -> PyResult<Self> {
        let mut warnings = Vec::new();
        let mut config = config::Config::default();
        if is_read {
            config = config::Config::nearest(|warning| warnings.push(warning)).map_err(to_exception)?;
        }
        Ok(Self { config, warnings })
    }

    fn settings(&self, name: &str) -> Settings {
        let settings = self.config.for_function(name);
        let is_on = |switch| switch != Some(Switch::Off);
        Settings {
            cpu: is_on(settings.cpu),
            memory: is_on(settings.memory),
            gpu: is_on(settings.gpu),
            accelerator: is_on(settings.accelerator),
            warmup: settings.warmup.unwrap_or(5),
            iterations: settings.iterations.unwrap_or(30),
        }
    }

    /// Returns the name with `repeatable = false` that covers this function, if there is one.
    fn mark_of(&self, name: &str) -> Option<String> {
        self.config.unrepeatable().into_iter().find(|mark| marks::covers(mark, name))
    }
}
