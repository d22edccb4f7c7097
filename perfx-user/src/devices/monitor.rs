//! Reads the devices throughout a trace or a benchmark.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use perfx_host::config::{Settings, Switch};
use perfx_results::model::Warning;
use perfx_results::model::device::Device;

use super::group::SourceGroup;
use super::poller::{PidProvider, PollMode, Poller};
use super::sources::{Cpu, Memory};

/// How long [`Monitor::finish`] lets a source's current discovery or sample run. It equals the time that a
/// plugin is allowed for each sample.
const FINISH_TIMEOUT: Duration = Duration::from_secs(2);

/// Polls the devices in the background, until it is finished or dropped.
pub struct Monitor {
    pollers: Vec<Poller>,
}

/// What the devices showed during one measurement.
#[derive(Default)]
pub struct Readings {
    pub devices: Vec<Device>,
    pub warnings: Vec<Warning>,
}

impl Monitor {
    /// Starts polling, and returns without waiting for any device.
    pub fn start(plugins: &[PathBuf], settings: Settings, pids: PidProvider) -> Self {
        let mode = PollMode::Continuous(Arc::new(pids));
        let mut pollers = Vec::new();
        for group in SourceGroup::ALL {
            if group.switch(settings) != Switch::Off {
                pollers.extend(group.start_polling(plugins, &mode));
            }
        }
        let root = Path::new("/");
        if settings.cpu != Some(Switch::Off) {
            pollers.push(Poller::start(Box::new(Cpu::requiring_rapl(root)), mode.clone()));
        }
        if settings.memory != Some(Switch::Off) {
            pollers.push(Poller::start(Box::new(Memory::requiring_rapl(root)), mode));
        }
        Self { pollers }
    }

    /// Stops polling, and returns the readings that lie within `span` on the monotonic clock.
    pub fn finish(self, span: Range<u64>) -> Readings {
        for poller in &self.pollers {
            poller.stop();
        }
        let mut readings = Readings::default();
        for poller in &self.pollers {
            poller.wait(FINISH_TIMEOUT);
            let report = poller.report(Some(&span));
            readings.devices.extend(report.devices);
            readings.warnings.extend(report.warnings);
        }
        readings
    }
}
