//! The energy counters of Intel's and AMD's processors.

use std::path::{Path, PathBuf};

use crate::devices::backend::{Gap, Read, Sheet, Step, Trouble};
use crate::devices::counter::Counter;
use crate::devices::sysfs;

const NONE: &str = "this machine has no RAPL counter for it";

/// The zones of one domain: one for each socket.
#[derive(Default)]
pub struct Rapl(Vec<(PathBuf, Counter)>);

impl Rapl {
    /// `intel-rapl-mmio` is left out, since it shows a package a second time.
    pub fn find(root: &Path, domain: &str) -> Self {
        let is_wanted = |zone: &PathBuf| {
            sysfs::name(zone).starts_with("intel-rapl:")
                && sysfs::text(zone.join("name")).is_some_and(|name| name.starts_with(domain))
        };
        let prepare = |zone: PathBuf| {
            (
                zone.join("energy_uj"),
                Counter::wrapping_at(sysfs::number(zone.join("max_energy_range_uj")).ok()),
            )
        };
        Self(
            sysfs::entries(root.join("sys/class/powercap"))
                .into_iter()
                .filter(is_wanted)
                .map(prepare)
                .collect(),
        )
    }

    pub fn demand(&self) -> Result<(), Trouble> {
        let is_readable = self.0.first().is_some_and(|(file, _)| sysfs::number(file).is_ok());
        if is_readable { Ok(()) } else { Err(Trouble::Absent(NONE.to_owned())) }
    }

    pub fn sample(&mut self, now_ns: u64, sheet: &mut Sheet) {
        let steps: Vec<Read<Step>> =
            self.0.iter_mut().map(|(file, counter)| counter.advance(now_ns, sysfs::number(file))).collect();
        let add = |sum: Read<Step>, step: Read<Step>| {
            let (sum, step) = (sum?, step?);
            Ok(Step { amount: sum.amount + step.amount, ..sum })
        };
        let microjoules = steps.into_iter().reduce(add).unwrap_or_else(|| Err(Gap::from(NONE)));
        sheet.put_step("power_watts", &microjoules, |step| step.amount * 1e3 / step.elapsed_ns as f64);
        sheet.put_step("energy_joules", &microjoules, |step| step.amount / 1e6);
    }
}
