//! Takes a one-off inventory of the devices. `perfx devices` prints it, and [`require`] checks that a device
//! exists when the settings demand one.

use std::path::{Path, PathBuf};
use std::time::Duration;

use perfx_host::config::{Settings, Switch};
use perfx_results::error::{Error, Result};
use perfx_results::model::device::{Absence, INVENTORY_FORMAT, Inventory};

use super::group::SourceGroup;
use super::poller::{PollMode, Poller, SourceReport};
use super::sources::{Cpu, Memory};

/// How long a source may take to discover its devices, or to sample them. Waking several GPUs takes
/// seconds.
const STEP_TIMEOUT: Duration = Duration::from_secs(5);

/// Refuses to go on if `gpu` or `accelerator` is set to true and there is no such device.
pub fn require(plugins: &[PathBuf], settings: Settings) -> Result<()> {
    for group in SourceGroup::ALL {
        if group.switch(settings) == Switch::On {
            let pollers = group.start_polling(plugins, &PollMode::DiscoverOnly);
            require_readable_device(group, &wait_for_reports(&pollers))?;
        }
    }
    Ok(())
}

/// Lists every device with its present readings. For each source that found no device, it gives the reason.
pub fn inventory(plugins: &[PathBuf], settings: Settings) -> Result<Inventory> {
    // All sources are started before any is waited for, so that they run in parallel.
    let root = Path::new("/");
    let host = [
        Poller::start(Box::new(Cpu::new(root)), PollMode::Once),
        Poller::start(Box::new(Memory::new(root)), PollMode::Once),
    ];
    let (disabled, enabled): (Vec<SourceGroup>, _) =
        SourceGroup::ALL.into_iter().partition(|group| group.switch(settings) == Switch::Off);
    let started: Vec<_> =
        enabled.into_iter().map(|group| (group, group.start_polling(plugins, &PollMode::Once))).collect();

    let mut reports = wait_for_reports(&host);
    for (group, pollers) in started {
        let group_reports = wait_for_reports(&pollers);
        if group.switch(settings) == Switch::On {
            require_readable_device(group, &group_reports)?;
        }
        reports.extend(group_reports);
    }

    let mut inventory = Inventory {
        format: INVENTORY_FORMAT,
        version: 1,
        devices: Vec::new(),
        absent: Vec::new(),
        warnings: reports.iter().flat_map(|report| &report.warnings).cloned().collect(),
    };
    for report in reports {
        inventory.devices.extend(report.devices);
        inventory.absent.extend(report.absence);
    }
    for group in disabled {
        for source in group.sources(plugins) {
            inventory.absent.push(
                source.info().absence(format!("perfx did not look, because `{}` is false", group.key())),
            );
        }
    }
    Ok(inventory)
}

fn wait_for_reports(pollers: &[Poller]) -> Vec<SourceReport> {
    let mut reports = Vec::new();
    for poller in pollers {
        poller.wait(STEP_TIMEOUT);
        reports.push(poller.report(None));
    }
    reports
}

/// Returns an error with each source's reason, unless one of the group's devices can be read.
fn require_readable_device(group: SourceGroup, reports: &[SourceReport]) -> Result<()> {
    let mut reasons = Vec::new();
    for device in reports.iter().flat_map(|report| &report.devices) {
        let Some(reason) = &device.unavailable else { return Ok(()) };
        reasons.push(format!("{}: {reason}", device.name));
    }
    for Absence { backend, reason, .. } in reports.iter().filter_map(|report| report.absence.as_ref()) {
        reasons.push(format!("{backend}: {reason}"));
    }
    let key = group.key();
    Err(Error::refusal(
        format!(
            "`{key}` is true, and there is no {} that perfx can read ({})",
            group.noun(),
            reasons.join("; ")
        ),
        format!("use --{key} auto, or write `{key} = \"auto\"` in pyproject.toml"),
    ))
}
