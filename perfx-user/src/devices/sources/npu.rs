//! The neural processing units (NPUs) in `/sys/class/accel`. Intel's driver gives readings for the whole
//! device. For AMD's XDNA driver and all others, perfx has only the readings for each process.

use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::devices::counter::DeltaCounter;
use crate::devices::kernel::cards::Card;
use crate::devices::kernel::fdinfo::{DriverQuirks, ProcessUsage};
use crate::devices::kernel::open_files::OpenFiles;
use crate::devices::kernel::sysfs;
use crate::devices::reading::DeviceSample;
use crate::devices::source::{DeviceInfo, DeviceSource, SampleRequest, SourceError, SourceInfo};

const INTEL_DRIVER: &str = "intel_vpu";

struct NpuDevice {
    card: Card,
    busy: DeltaCounter,
    usage: ProcessUsage,
}

impl NpuDevice {
    fn is_xdna(&self) -> bool {
        self.card.driver.starts_with("amdxdna")
    }

    fn info(&self) -> DeviceInfo {
        let card = &self.card;
        if card.driver == INTEL_DRIVER {
            let max_megahertz = sysfs::integer(card.folder.join("npu_max_frequency_mhz"));
            card.info("Intel NPU")
                .with("max_clock_hertz", max_megahertz.and_then(|megahertz| megahertz.checked_mul(1_000_000)))
                .with("scheduler", card.text("sched_mode"))
        } else if self.is_xdna() {
            card.info("AMD XDNA NPU")
                .with("model", card.text("vbnv"))
                .with("firmware", card.text("fw_version"))
        } else {
            card.info(format!("{} accelerator", card.driver))
        }
    }
}

pub struct Npu {
    root: PathBuf,
    files: OpenFiles,
    devices: Vec<NpuDevice>,
}

impl Npu {
    pub fn new(root: &Path) -> Self {
        Self { root: root.to_owned(), files: OpenFiles::new(root), devices: Vec::new() }
    }
}

impl DeviceSource for Npu {
    fn info(&self) -> SourceInfo {
        SourceInfo::new("npu", "accel", "the NPU's driver")
    }

    /// The period is long because reading Intel's busy time takes the lock that submitting a job needs.
    fn period(&self) -> Duration {
        Duration::from_secs(1)
    }

    fn discover(&mut self) -> Result<Vec<DeviceInfo>, SourceError> {
        // The driver of the older TPUs registers a class that is also named accel, so devices with Google's
        // vendor id are skipped.
        let is_npu = |card: &Card| card.text("vendor").as_deref() != Some(super::tpu::VENDOR);
        let cards = Card::accelerators(&self.root).into_iter().filter(is_npu);
        self.devices = cards
            .map(|card| NpuDevice { card, busy: DeltaCounter::default(), usage: ProcessUsage::default() })
            .collect();
        SourceError::absent_if_empty(
            self.devices.iter().map(NpuDevice::info).collect(),
            "there is no NPU in /sys/class/accel",
        )
    }

    fn sample(&mut self, request: SampleRequest, samples: &mut [DeviceSample]) -> Result<(), String> {
        self.files.refresh(request);
        for (device, sample) in self.devices.iter_mut().zip(samples) {
            if device.card.driver == INTEL_DRIVER {
                let read = |file| sysfs::number(device.card.folder.join(file));
                sample.put_busy_percent(
                    "utilization_percent",
                    &device.busy.advance(request.now_ns, read("npu_busy_time_us")),
                    1e3,
                );
                // Despite its name, this file holds bytes.
                sample.put("memory_used_bytes", read("npu_memory_utilization"));
                sample.put("clock_hertz", read("npu_current_frequency_mhz").map(|megahertz| megahertz * 1e6));
            } else {
                let keys = ["utilization_percent", "memory_used_bytes"];
                sample
                    .put_unavailable(&keys, "perfx knows no such figure of this driver for the whole device");
            }
            let allocated = device.is_xdna().then_some("the driver counts some buffers twice");
            device.usage.sample(
                &device.card,
                &self.files,
                request,
                DriverQuirks { engines: None, allocated },
                sample,
            );
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::devices::fake_root::{FakeRoot, sample_at};

    #[test]
    fn busy_time_becomes_a_share_under_either_drivers_names() {
        let tree = FakeRoot::new();
        let intel = tree.card("accel", &["accel0"], "0000:00:0b.0", "intel_vpu");
        for (node, address) in
            [("accel1", "0000:c1:00.1"), ("accel2", "0000:c2:00.1"), ("accel3", "0000:c3:00.1")]
        {
            tree.card("accel", &[node], address, "amdxdna");
        }
        let mut npu = Npu::new(tree.root());
        assert_eq!(npu.discover().unwrap().len(), 4);
        let mut sample_second = |second: u64| {
            let busy_us = (7_000_000 + second * 250_000).to_string();
            tree.write(&intel, &[("npu_busy_time_us", &busy_us), ("npu_memory_utilization", "4096")]);
            let busy = format!("{} ns\ndrm-total-memory:\t8 KiB", second * 500_000_000);
            tree.descriptor(3, "/dev/accel/accel1", &format!("drm-engine-npu-amdxdna:\t{busy}"));
            tree.descriptor(4, "/dev/accel/accel2", &format!("drm-engine-amdxdna_accel_driver:\t{busy}"));
            tree.descriptor(5, "/dev/accel/accel3", "pos:\t0");
            sample_at(&mut npu, 4, second)
        };
        sample_second(1);
        let samples = sample_second(2);
        assert_eq!([&samples[0]["utilization_percent"], &samples[0]["memory_used_bytes"]], [25.0, 4096.0]);
        assert_eq!(samples[0]["process_engines_percent"], "the process does not have the device open");
        assert_eq!(samples[1]["process_engine_npu_amdxdna_percent"], 50.0);
        assert_eq!(samples[2]["process_engine_amdxdna_accel_driver_percent"], 50.0);
        assert_eq!(samples[2]["process_allocated_memory_bytes"], "the driver counts some buffers twice");
        assert_eq!(
            samples[3]["process_engines_percent"],
            "the driver reports no engine time for the process"
        );
    }
}
