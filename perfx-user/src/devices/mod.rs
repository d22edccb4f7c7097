//! Finds the machine's devices, and reads them while a function is measured.

mod amd;
mod apple;
mod backend;
mod cards;
mod counter;
mod drm;
mod fdinfo;
mod history;
mod host;
mod npu;
mod nvidia;
mod open_files;
mod plugin;
mod sampler;
#[cfg(test)]
mod synthetic;
mod sysfs;
mod tpu;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use perfx_results::error::{Error, Result};
use perfx_results::model::device::{Absence, Device, INVENTORY_FORMAT, Inventory};

use self::backend::Backend;
use self::host::{Cpu, Memory};
use self::sampler::{Errand, Findings, Sampler};
use crate::config::{Settings, Switch};
use crate::process::Pid;

/// How long a driver may take over one step when a user is waiting for just that. Waking
/// several GPUs takes seconds.
const PATIENCE: Duration = Duration::from_secs(5);
/// The same at the end of a measurement. It is what a plugin is allowed for any sample.
const PATIENCE_AT_THE_END: Duration = Duration::from_secs(2);

/// The processes whose share of a device is wanted, just now.
pub type Pids = Box<dyn Fn() -> Vec<Pid> + Send + Sync>;

/// The backends that one setting turns on and off.
#[derive(Clone, Copy, PartialEq)]
enum Group {
    Gpu,
    Accelerator,
}

impl Group {
    const ALL: [Self; 2] = [Self::Gpu, Self::Accelerator];

    fn key(self) -> &'static str {
        match self {
            Self::Gpu => "gpu",
            Self::Accelerator => "accelerator",
        }
    }

    fn switch(self, settings: Settings) -> Switch {
        match self {
            Self::Gpu => settings.gpu,
            Self::Accelerator => settings.accelerator,
        }
        .unwrap_or(Switch::Auto)
    }

    /// Making a backend touches no device.
    fn backends(self, plugins: &[PathBuf]) -> Vec<Box<dyn Backend>> {
        let root = Path::new("/");
        match self {
            Self::Gpu => vec![
                Box::new(nvidia::Nvidia::new(nvidia::LIBRARY.as_ref(), root)),
                Box::new(amd::Amd::new(root)),
                Box::new(apple::Apple::new(root)),
                Box::new(drm::Drm::new(root)),
            ],
            Self::Accelerator => {
                let ports = std::env::var(tpu::PORTS_VARIABLE).ok();
                let own: [Box<dyn Backend>; 2] =
                    [Box::new(tpu::Tpu::new(root, ports)), Box::new(npu::Npu::new(root))];
                own.into_iter().chain(plugin::find(plugins)).collect()
            }
        }
    }

    fn start(self, plugins: &[PathBuf], errand: &Errand) -> Vec<Sampler> {
        self.backends(plugins).into_iter().map(|backend| Sampler::start(backend, errand.clone())).collect()
    }

    /// Refuses unless one of the devices can be read.
    fn demand(self, findings: &[Findings]) -> Result<()> {
        let devices = || findings.iter().flat_map(|found| &found.devices);
        if devices().any(|device| device.unavailable.is_none()) {
            return Ok(());
        }
        let unreadable = devices().filter_map(|device| Some((&device.name, device.unavailable.as_ref()?)));
        let absent = findings.iter().filter_map(|found| found.absence.as_ref());
        let reasons: Vec<String> = unreadable
            .chain(absent.map(|absence| (&absence.backend, &absence.reason)))
            .map(|(name, reason)| format!("{name}: {reason}"))
            .collect();
        let (key, wanted) =
            (self.key(), if self == Self::Gpu { "GPU" } else { "TPU, NPU or plugin's device" });
        Err(Error::refusal(
            format!("`{key}` is true, and there is no {wanted} that perfx can read ({})", reasons.join("; ")),
            format!("use --{key} auto, or write `{key} = \"auto\"` in pyproject.toml"),
        ))
    }
}

fn await_all(samplers: &[Sampler]) -> Vec<Findings> {
    let conclude = |sampler: &Sampler| {
        sampler.wait(PATIENCE);
        sampler.findings(None)
    };
    samplers.iter().map(conclude).collect()
}

/// Refuses if `gpu` or `accelerator` is true and there is no such device.
pub fn require(plugins: &[PathBuf], settings: Settings) -> Result<()> {
    let mut demanded = Group::ALL.into_iter().filter(|group| group.switch(settings) == Switch::On);
    demanded.try_for_each(|group| group.demand(&await_all(&group.start(plugins, &Errand::Discover))))
}

/// Every device with its present readings, and why the others are absent.
pub fn inventory(plugins: &[PathBuf], settings: Settings) -> Result<Inventory> {
    let (root, errand) = (Path::new("/"), Errand::Glance);
    let host: [Box<dyn Backend>; 2] = [Box::new(Cpu::new(root)), Box::new(Memory::new(root))];
    let host = host.map(|backend| Sampler::start(backend, errand.clone()));
    let (off, on): (Vec<Group>, _) =
        Group::ALL.into_iter().partition(|group| group.switch(settings) == Switch::Off);
    let started: Vec<_> = on.into_iter().map(|group| (group, group.start(plugins, &errand))).collect();

    let mut findings = await_all(&host);
    for (group, samplers) in started {
        let found = await_all(&samplers);
        if group.switch(settings) == Switch::On {
            group.demand(&found)?;
        }
        findings.extend(found);
    }
    let (devices, absent, warnings) = (Vec::new(), Vec::new(), Vec::new());
    let mut inventory = Inventory { format: INVENTORY_FORMAT, version: 1, devices, absent, warnings };
    for found in findings {
        inventory.devices.extend(found.devices);
        inventory.absent.extend(found.absence);
        inventory.warnings.extend(found.warnings);
    }
    for group in off {
        inventory.absent.extend(group.backends(plugins).iter().map(|backend| Absence {
            kind: backend.label().kind,
            backend: backend.label().backend.to_owned(),
            reason: format!("perfx did not look, because `{}` is false", group.key()),
        }));
    }
    Ok(inventory)
}

/// Reads the devices until it is finished or dropped.
pub struct Monitor(Vec<Sampler>);

#[derive(Default)]
pub struct Readings {
    pub devices: Vec<Device>,
    pub warnings: Vec<String>,
}

impl Monitor {
    /// Returns at once.
    pub fn start(plugins: &[PathBuf], settings: Settings, pids: Pids) -> Self {
        let (root, errand) = (Path::new("/"), Errand::Watch(Arc::new(pids)));
        let groups = Group::ALL.into_iter().filter(|group| group.switch(settings) != Switch::Off);
        let mut samplers: Vec<Sampler> = groups.flat_map(|group| group.start(plugins, &errand)).collect();
        let host: [(_, Box<dyn Backend>); 2] = [
            (settings.cpu, Box::new(Cpu::if_metered(root))),
            (settings.memory, Box::new(Memory::if_metered(root))),
        ];
        let host = host.into_iter().filter(|(switch, _)| *switch != Some(Switch::Off));
        samplers.extend(host.map(|(_, backend)| Sampler::start(backend, errand.clone())));
        Self(samplers)
    }

    /// Readings outside `span`, which is on the monotonic clock, are left out.
    pub fn finish(self, span: Range<u64>) -> Readings {
        self.0.iter().for_each(Sampler::stop);
        let mut readings = Readings::default();
        for sampler in &self.0 {
            sampler.wait(PATIENCE_AT_THE_END);
            let found = sampler.findings(Some(&span));
            readings.devices.extend(found.devices);
            readings.warnings.extend(found.warnings);
        }
        readings
    }
}
