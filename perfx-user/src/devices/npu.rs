//! NPUs in the kernel's accel class: Intel's, AMD's XDNA, and any other through fdinfo.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::backend::{Backend, Identity, Label, Moment, Sheet, Trouble};
use super::cards::Card;
use super::counter::Counter;
use super::fdinfo::{Flaws, Usage};
use super::open_files::OpenFiles;
use super::sysfs;

const INTEL: &str = "intel_vpu";

struct Unit {
    card: Card,
    busy: Counter,
    usage: Usage,
}

impl Unit {
    fn is_xdna(&self) -> bool {
        self.card.driver.starts_with("amdxdna")
    }

    fn identity(&self) -> Identity {
        let card = &self.card;
        if card.driver == INTEL {
            let fastest = sysfs::whole(card.folder.join("npu_max_frequency_mhz"));
            card.identity("Intel NPU")
                .with("max_clock_hertz", fastest.and_then(|megahertz| megahertz.checked_mul(1_000_000)))
                .with("scheduler", card.text("sched_mode"))
        } else if self.is_xdna() {
            card.identity("AMD XDNA NPU")
                .with("model", card.text("vbnv"))
                .with("firmware", card.text("fw_version"))
        } else {
            card.identity(format!("{} accelerator", card.driver))
        }
    }
}

pub struct Npu {
    root: PathBuf,
    files: OpenFiles,
    units: Vec<Unit>,
}

impl Npu {
    pub fn new(root: &Path) -> Self {
        Self { root: root.to_owned(), files: OpenFiles::new(root), units: Vec::new() }
    }
}

impl Backend for Npu {
    fn label(&self) -> Label {
        Label::new("npu", "accel", "the NPU's driver")
    }

    /// Reading Intel's busy time takes the lock that submitting a job needs.
    fn period(&self) -> Duration {
        Duration::from_secs(1)
    }

    fn discover(&mut self) -> Result<Vec<Identity>, Trouble> {
        // The driver of the older TPUs has a class of the same name.
        let is_npu = |card: &Card| card.text("vendor").as_deref() != Some(super::tpu::VENDOR);
        let cards = Card::accelerators(&self.root).into_iter().filter(is_npu);
        self.units =
            cards.map(|card| Unit { card, busy: Counter::default(), usage: Usage::default() }).collect();
        Trouble::unless_any(
            self.units.iter().map(Unit::identity).collect(),
            "there is no NPU in /sys/class/accel",
        )
    }

    fn sample(&mut self, moment: Moment, sheets: &mut [Sheet]) -> Result<(), String> {
        self.files.refresh(moment);
        for (unit, sheet) in self.units.iter_mut().zip(sheets) {
            if unit.card.driver == INTEL {
                let read = |file| sysfs::number(unit.card.folder.join(file));
                sheet.put_share(
                    "utilization_percent",
                    &unit.busy.advance(moment.now_ns, read("npu_busy_time_us")),
                    1e3,
                );
                // It is in bytes, whatever its name says.
                sheet.put("memory_used_bytes", read("npu_memory_utilization"));
                sheet.put("clock_hertz", read("npu_current_frequency_mhz").map(|megahertz| megahertz * 1e6));
            } else {
                let lacking = ["utilization_percent", "memory_used_bytes"];
                sheet.put_none(&lacking, "perfx knows no such figure of this driver for the whole device");
            }
            let allocated = unit.is_xdna().then_some("the driver counts some buffers twice");
            unit.usage.sample(&unit.card, &self.files, moment, Flaws { engines: None, allocated }, sheet);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::devices::synthetic::{Tree, look};

    #[test]
    fn busy_time_becomes_a_share_under_either_drivers_names() {
        let tree = Tree::new();
        let intel = tree.card("accel", &["accel0"], "0000:00:0b.0", "intel_vpu");
        for (node, address) in
            [("accel1", "0000:c1:00.1"), ("accel2", "0000:c2:00.1"), ("accel3", "0000:c3:00.1")]
        {
            tree.card("accel", &[node], address, "amdxdna");
        }
        let mut npu = Npu::new(tree.root());
        assert_eq!(npu.discover().unwrap().len(), 4);
        let mut look_at = |second: u64| {
            let busy_us = (7_000_000 + second * 250_000).to_string();
            tree.write(&intel, &[("npu_busy_time_us", &busy_us), ("npu_memory_utilization", "4096")]);
            let busy = format!("{} ns\ndrm-total-memory:\t8 KiB", second * 500_000_000);
            tree.descriptor(3, "/dev/accel/accel1", &format!("drm-engine-npu-amdxdna:\t{busy}"));
            tree.descriptor(4, "/dev/accel/accel2", &format!("drm-engine-amdxdna_accel_driver:\t{busy}"));
            tree.descriptor(5, "/dev/accel/accel3", "pos:\t0");
            look(&mut npu, 4, second)
        };
        look_at(1);
        let sheets = look_at(2);
        assert_eq!([&sheets[0]["utilization_percent"], &sheets[0]["memory_used_bytes"]], [25.0, 4096.0]);
        assert_eq!(sheets[0]["process_engines_percent"], "the process does not have the device open");
        assert_eq!(sheets[1]["process_engine_npu_amdxdna_percent"], 50.0);
        assert_eq!(sheets[2]["process_engine_amdxdna_accel_driver_percent"], 50.0);
        assert_eq!(sheets[2]["process_allocated_memory_bytes"], "the driver counts some buffers twice");
        assert_eq!(sheets[3]["process_engines_percent"], "the driver reports no engine time for the process");
    }
}
