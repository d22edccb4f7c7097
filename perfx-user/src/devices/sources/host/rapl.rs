//! Reads RAPL, the energy counters of Intel's and AMD's processors.

use std::path::{Path, PathBuf};

use crate::devices::counter::DeltaCounter;
use crate::devices::kernel::sysfs;
use crate::devices::reading::{CounterDelta, DeviceSample, NoValue, ReadResult};
use crate::devices::source::SourceError;

const NO_COUNTER: &str = "this machine has no RAPL counter for it";

struct Zone {
    energy_file: PathBuf,
    microjoules: DeltaCounter,
}

/// The counters of one RAPL domain, such as `package` or `dram`. A domain has one zone for each socket.
#[derive(Default)]
pub struct Rapl {
    zones: Vec<Zone>,
}

impl Rapl {
    /// Finds the zones of a domain. It skips those of `intel-rapl-mmio`, which show a package a second time.
    pub fn find(root: &Path, domain: &str) -> Self {
        let mut zones = Vec::new();
        for folder in sysfs::entries(root.join("sys/class/powercap")) {
            if sysfs::name(&folder).starts_with("intel-rapl:")
                && sysfs::text(folder.join("name")).is_some_and(|name| name.starts_with(domain))
            {
                let range = sysfs::number(folder.join("max_energy_range_uj")).ok();
                zones.push(Zone {
                    energy_file: folder.join("energy_uj"),
                    microjoules: DeltaCounter::wrapping_at(range),
                });
            }
        }
        Self { zones }
    }

    pub fn require_readable(&self) -> Result<(), SourceError> {
        let is_readable = self.zones.first().is_some_and(|zone| sysfs::number(&zone.energy_file).is_ok());
        if is_readable { Ok(()) } else { Err(SourceError::Absent(NO_COUNTER.to_owned())) }
    }

    pub fn sample(&mut self, now_ns: u64, sample: &mut DeviceSample) {
        let microjoules = self.advance(now_ns);
        sample.put_delta("power_watts", &microjoules, |delta| delta.amount * 1e3 / delta.elapsed_ns as f64);
        sample.put_delta("energy_joules", &microjoules, |delta| delta.amount / 1e6);
    }

    /// Returns the energy of all zones since the previous sample. It has no value if any zone has none.
    fn advance(&mut self, now_ns: u64) -> ReadResult<CounterDelta> {
        // The deltas are collected first, so that every zone's counter advances even if an earlier zone has
        // no value.
        let deltas: Vec<_> = self
            .zones
            .iter_mut()
            .map(|zone| zone.microjoules.advance(now_ns, sysfs::number(&zone.energy_file)))
            .collect();
        let mut deltas = deltas.into_iter();
        let mut total = deltas.next().ok_or(NoValue::from(NO_COUNTER))??;
        for delta in deltas {
            total.amount += delta?.amount;
        }
        Ok(total)
    }
}
