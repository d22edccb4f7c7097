//! Every source of device readings.
//!
//! To add one, implement [`DeviceSource`] in a new module here, and add a line to [`gpus`] or
//! [`accelerators`]. Creating a source must not touch a device.
//!
//! A source reads `/sys` and `/proc` under a `root`, which is `/` except in tests.

mod amd;
mod apple;
mod drm;
mod host;
mod npu;
mod nvidia;
mod plugin;
mod tpu;

use std::path::{Path, PathBuf};

pub use self::host::{Cpu, Memory};
use super::source::DeviceSource;

/// Creates the sources that `--gpu` turns on and off.
pub fn gpus(root: &Path) -> Vec<Box<dyn DeviceSource>> {
    let mut sources: Vec<Box<dyn DeviceSource>> = vec![
        Box::new(nvidia::Nvidia::new(root)),
        Box::new(amd::Amd::new(root)),
        Box::new(apple::Apple::new(root)),
    ];
    // The generic DRM source reads every GPU whose driver none of the sources above handles.
    let claimed_drivers = sources.iter().filter_map(|source| source.drm_driver()).collect();
    sources.push(Box::new(drm::Drm::new(root, claimed_drivers)));
    sources
}

/// Creates the sources that `--accelerator` turns on and off. `plugins` are those that the user named.
pub fn accelerators(root: &Path, plugins: &[PathBuf]) -> Vec<Box<dyn DeviceSource>> {
    let mut sources: Vec<Box<dyn DeviceSource>> = vec![
        Box::new(tpu::Tpu::new(root, std::env::var(tpu::PORTS_VARIABLE).ok())),
        Box::new(npu::Npu::new(root)),
    ];
    sources.extend(plugin::find(plugins));
    sources
}
