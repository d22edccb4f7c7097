//! AMD's GPUs, read from the amdgpu driver's files in sysfs and hwmon.

mod kfd;

use std::path::{Path, PathBuf};

use self::kfd::Kfd;
use crate::devices::kernel::cards::{Card, SUSPENDED};
use crate::devices::kernel::fdinfo::{DriverQuirks, ProcessUsage};
use crate::devices::kernel::open_files::OpenFiles;
use crate::devices::kernel::sysfs;
use crate::devices::reading::{DeviceSample, ReadResult};
use crate::devices::source::{DeviceInfo, DeviceSource, SampleRequest, SourceError, SourceInfo};

const DRIVER: &str = "amdgpu";

/// The readings in the device's own folder. Each row has a metric's key, the file to read, and the divisor
/// that converts the file's value to the metric's unit.
const DEVICE_FILES: [(&str, &str, f64); 4] = [
    ("utilization_percent", "gpu_busy_percent", 1.0),
    ("memory_activity_percent", "mem_busy_percent", 1.0),
    ("memory_used_bytes", "mem_info_vram_used", 1.0),
    ("gtt_used_bytes", "mem_info_gtt_used", 1.0),
];
/// The readings in the device's hwmon folder, in the same form.
const HWMON_FILES: [(&str, &str, f64); 5] = [
    ("temperature_celsius", "temp1_input", 1e3),
    ("junction_temperature_celsius", "temp2_input", 1e3),
    ("memory_temperature_celsius", "temp3_input", 1e3),
    ("clock_hertz", "freq1_input", 1.0),
    ("memory_clock_hertz", "freq2_input", 1.0),
];

struct AmdGpu {
    card: Card,
    hwmon: PathBuf,
    kfd: Kfd,
    usage: ProcessUsage,
}

impl AmdGpu {
    fn info(&self) -> DeviceInfo {
        let card = &self.card;
        let is_awake = !card.is_suspended();
        let read_if_awake = |path: PathBuf| if is_awake { sysfs::text(path) } else { None };
        let limit = read_if_awake(self.hwmon.join("power1_cap"))
            .and_then(|microwatts| microwatts.parse::<u64>().ok());
        card.info(read_if_awake(card.folder.join("product_name")).unwrap_or_else(|| "AMD GPU".to_owned()))
            .with("unique_id", read_if_awake(card.folder.join("unique_id")))
            .with("memory_total_bytes", sysfs::integer(card.folder.join("mem_info_vram_total")))
            .with("power_limit_watts", limit.map(|microwatts| microwatts as f64 / 1e6))
    }

    /// Takes the readings of the whole device. It skips `pcie_bw`, because reading that may sleep for a
    /// second and gives only an upper bound.
    fn sample_device(&self, is_awake: bool, sample: &mut DeviceSample) {
        let read = |folder: &Path, file: &str, scale: f64| -> ReadResult {
            if is_awake {
                sysfs::number(folder.join(file)).map(|value| value / scale)
            } else {
                Err(SUSPENDED.into())
            }
        };
        for (key, file, scale) in DEVICE_FILES {
            sample.put(key, read(&self.card.folder, file, scale));
        }
        // A chip has one of these two files. The firmware does not say over what time it averages.
        let power = |file| read(&self.hwmon, file, 1e6);
        sample.put("power_watts", power("power1_average").or_else(|_| power("power1_input")));
        for (key, file, scale) in HWMON_FILES {
            sample.put(key, read(&self.hwmon, file, scale));
        }
    }
}

pub struct Amd {
    root: PathBuf,
    files: OpenFiles,
    gpus: Vec<AmdGpu>,
}

impl Amd {
    pub fn new(root: &Path) -> Self {
        Self { root: root.to_owned(), files: OpenFiles::new(root), gpus: Vec::new() }
    }
}

impl DeviceSource for Amd {
    fn info(&self) -> SourceInfo {
        SourceInfo::new("gpu", "amd", "the amdgpu driver")
    }

    fn drm_driver(&self) -> Option<&'static str> {
        Some(DRIVER)
    }

    fn discover(&mut self) -> Result<Vec<DeviceInfo>, SourceError> {
        let prepare = |card: Card| {
            let hwmon = card.folder.join("hwmon");
            let hwmon = sysfs::numbered(&hwmon, "hwmon").into_iter().next().unwrap_or(hwmon);
            AmdGpu { hwmon, kfd: Kfd::of(&self.root, &card), card, usage: ProcessUsage::default() }
        };
        self.gpus = Card::graphics(&self.root)
            .into_iter()
            .filter(|card| card.driver == DRIVER)
            .map(prepare)
            .collect();
        SourceError::absent_if_empty(
            self.gpus.iter().map(AmdGpu::info).collect(),
            "no device in /sys/class/drm has the amdgpu driver",
        )
    }

    fn sample(&mut self, request: SampleRequest, samples: &mut [DeviceSample]) -> Result<(), String> {
        self.files.refresh(request);
        for (gpu, sample) in self.gpus.iter_mut().zip(samples) {
            let is_awake = !gpu.card.is_suspended();
            gpu.sample_device(is_awake, sample);
            let uses_rocm = self.files.holds("/dev/kfd") || gpu.kfd.knows_any(request.pids);
            if uses_rocm {
                gpu.kfd.sample(request, is_awake, sample);
            }
            let engines =
                uses_rocm.then_some("ROCm's work goes through /dev/kfd, which keeps no time for a process");
            gpu.usage.sample(
                &gpu.card,
                &self.files,
                request,
                DriverQuirks { engines, allocated: None },
                sample,
            );
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::devices::fake_root::{FakeRoot, PID, sample_at};

    #[test]
    fn rocms_work_is_read_from_kfd_and_never_as_an_idle_engine() {
        let tree = FakeRoot::new();
        tree.card("drm", &["card0", "renderD128"], "0000:03:00.0", "amdgpu");
        tree.card("drm", &["card1", "renderD129"], "0000:04:00.0", "amdgpu");
        for (node, id, minor) in [(0, "0", 0), (1, "222", 129), (2, "111", 128)] {
            let properties = format!("simd_count 4\ndrm_render_minor {minor}");
            tree.write(
                &format!("sys/class/kfd/kfd/topology/nodes/{node}"),
                &[("gpu_id", id), ("properties", &properties)],
            );
        }
        tree.descriptor(3, "/dev/dri/renderD128", "drm-pdev:\t0000:03:00.0\ndrm-engine-compute:\t0 ns");
        tree.descriptor(4, "/dev/kfd", "");
        let mut amd = Amd::new(tree.root());
        amd.discover().unwrap();

        // Inside a container, KFD lists the process under a pid that perfx cannot know.
        let unknown = sample_at(&mut amd, 2, 1).remove(0);
        assert!(unknown["process_memory_bytes"].as_str().unwrap().starts_with("cannot attribute"));

        let process = format!("sys/class/kfd/kfd/proc/{PID}");
        let files = [
            ("vram_111", "5000"),
            ("vram_222", "70"),
            ("stats_111/cu_occupancy", "12"),
            ("stats_111/evicted_ms", "40"),
        ];
        tree.write(&process, &files);
        sample_at(&mut amd, 2, 2);
        tree.write(&process, &[("stats_111/evicted_ms", "290")]);
        let samples = sample_at(&mut amd, 2, 3);
        let figures = ["memory_bytes", "compute_units_count", "evicted_percent"]
            .map(|key| &samples[0][format!("process_{key}")]);
        assert_eq!(figures, [5000.0, 12.0, 25.0]);
        assert_eq!(samples[1]["process_memory_bytes"], 70.0);
        assert_eq!(samples[1]["process_compute_units_count"], "the driver has no cu_occupancy");
        assert!(samples[0]["process_engines_percent"].as_str().unwrap().contains("/dev/kfd"));
        assert!(samples[0].get("process_engine_compute_percent").is_none());
    }
}
