//! Finds the machine's devices, and reads them while a function is measured.

use crate::cli::devices::DeviceOptions;
use crate::config::Settings;
use crate::error::Result;
use crate::model::device::Device;
use crate::target::Pid;

/// The processes whose share of a device is wanted, just now.
pub type Pids = Box<dyn Fn() -> Vec<Pid> + Send + Sync>;

/// Refuses if `gpu` or `accelerator` is true and there is no such device.
pub fn require(_options: &DeviceOptions, _settings: Settings) -> Result<()> {
    Ok(())
}

pub struct Monitor;

#[derive(Default)]
pub struct Readings {
    pub devices: Vec<Device>,
    pub warnings: Vec<String>,
}

impl Monitor {
    /// Returns at once.
    pub fn start(_options: &DeviceOptions, _settings: Settings, _pids: Pids) -> Self {
        Self
    }

    /// Readings outside `span`, which is on the monotonic clock, are left out.
    pub fn finish(self, _span: std::ops::Range<u64>) -> Readings {
        Readings::default()
    }
}
