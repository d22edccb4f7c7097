//! Divides the device sources into two groups, which the settings `gpu` and `accelerator` turn on and off.

use std::path::{Path, PathBuf};

use perfx_host::config::{Settings, Switch};

use super::poller::{PollMode, Poller};
use super::source::DeviceSource;
use super::sources;

#[derive(Clone, Copy)]
pub enum SourceGroup {
    Gpu,
    Accelerator,
}

impl SourceGroup {
    pub const ALL: [Self; 2] = [Self::Gpu, Self::Accelerator];

    /// Returns the name of the group's setting, which is also that of its flag.
    pub fn key(self) -> &'static str {
        match self {
            Self::Gpu => "gpu",
            Self::Accelerator => "accelerator",
        }
    }

    /// Returns the noun that messages use for a device of this group.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Gpu => "GPU",
            Self::Accelerator => "TPU, NPU or plugin's device",
        }
    }

    pub fn switch(self, settings: Settings) -> Switch {
        let switch = match self {
            Self::Gpu => settings.gpu,
            Self::Accelerator => settings.accelerator,
        };
        switch.unwrap_or(Switch::Auto)
    }

    /// Creates the group's sources, without accessing any device.
    pub fn sources(self, plugins: &[PathBuf]) -> Vec<Box<dyn DeviceSource>> {
        let root = Path::new("/");
        match self {
            Self::Gpu => sources::gpus(root),
            Self::Accelerator => sources::accelerators(root, plugins),
        }
    }

    pub fn start_polling(self, plugins: &[PathBuf], mode: &PollMode) -> Vec<Poller> {
        self.sources(plugins).into_iter().map(|source| Poller::start(source, mode.clone())).collect()
    }
}
