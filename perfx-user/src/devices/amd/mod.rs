//! AMD's GPUs, from amdgpu's files in sysfs and hwmon.

mod kfd;

use std::path::{Path, PathBuf};

use self::kfd::Kfd;
use super::backend::{Backend, Identity, Label, Moment, Read, Sheet, Trouble};
use super::cards::Card;
use super::fdinfo::{Flaws, Usage};
use super::open_files::OpenFiles;
use super::sysfs;

pub const DRIVER: &str = "amdgpu";

/// The key, the file, and how many of the file's units make one of the key's.
const OWN_FILES: [(&str, &str, f64); 4] = [
    ("utilization_percent", "gpu_busy_percent", 1.0),
    ("memory_activity_percent", "mem_busy_percent", 1.0),
    ("memory_used_bytes", "mem_info_vram_used", 1.0),
    ("gtt_used_bytes", "mem_info_gtt_used", 1.0),
];
const SENSORS: [(&str, &str, f64); 5] = [
    ("temperature_celsius", "temp1_input", 1e3),
    ("junction_temperature_celsius", "temp2_input", 1e3),
    ("memory_temperature_celsius", "temp3_input", 1e3),
    ("clock_hertz", "freq1_input", 1.0),
    ("memory_clock_hertz", "freq2_input", 1.0),
];
const SUSPENDED: &str = "the device is suspended, and reading it would wake it";

struct Gpu {
    card: Card,
    hwmon: PathBuf,
    kfd: Kfd,
    usage: Usage,
}

impl Gpu {
    fn identity(&self) -> Identity {
        let card = &self.card;
        let is_awake = !card.is_suspended();
        let awake = |path: PathBuf| is_awake.then(|| sysfs::text(path)).flatten();
        let limit =
            awake(self.hwmon.join("power1_cap")).and_then(|microwatts| microwatts.parse::<u64>().ok());
        card.identity(awake(card.folder.join("product_name")).unwrap_or_else(|| "AMD GPU".to_owned()))
            .with("unique_id", awake(card.folder.join("unique_id")))
            .with("memory_total_bytes", sysfs::whole(card.folder.join("mem_info_vram_total")))
            .with("power_limit_watts", limit.map(|microwatts| microwatts as f64 / 1e6))
    }

    /// `pcie_bw` is left alone: reading it may sleep for a second, and gives only a ceiling.
    fn sample_device(&self, is_awake: bool, sheet: &mut Sheet) {
        let read = |folder: &Path, file: &str, scale: f64| -> Read {
            if is_awake {
                sysfs::number(folder.join(file)).map(|value| value / scale)
            } else {
                Err(SUSPENDED.into())
            }
        };
        for (key, file, scale) in OWN_FILES {
            sheet.put(key, read(&self.card.folder, file, scale));
        }
        // A chip has one or the other. The firmware does not say over how long it averages.
        let power = |file| read(&self.hwmon, file, 1e6);
        sheet.put("power_watts", power("power1_average").or_else(|_| power("power1_input")));
        for (key, file, scale) in SENSORS {
            sheet.put(key, read(&self.hwmon, file, scale));
        }
    }
}

pub struct Amd {
    root: PathBuf,
    files: OpenFiles,
    gpus: Vec<Gpu>,
}

impl Amd {
    pub fn new(root: &Path) -> Self {
        Self { root: root.to_owned(), files: OpenFiles::new(root), gpus: Vec::new() }
    }
}

impl Backend for Amd {
    fn label(&self) -> Label {
        Label::new("gpu", "amd", "the amdgpu driver")
    }

    fn discover(&mut self) -> Result<Vec<Identity>, Trouble> {
        let prepare = |card: Card| {
            let hwmon = card.folder.join("hwmon");
            let hwmon = sysfs::numbered(&hwmon, "hwmon").into_iter().next().unwrap_or(hwmon);
            Gpu { hwmon, kfd: Kfd::of(&self.root, &card), card, usage: Usage::default() }
        };
        self.gpus = Card::graphics(&self.root)
            .into_iter()
            .filter(|card| card.driver == DRIVER)
            .map(prepare)
            .collect();
        Trouble::unless_any(
            self.gpus.iter().map(Gpu::identity).collect(),
            "no device in /sys/class/drm has the amdgpu driver",
        )
    }

    fn sample(&mut self, moment: Moment, sheets: &mut [Sheet]) -> Result<(), String> {
        self.files.refresh(moment);
        for (gpu, sheet) in self.gpus.iter_mut().zip(sheets) {
            let is_awake = !gpu.card.is_suspended();
            gpu.sample_device(is_awake, sheet);
            let uses_rocm = self.files.holds("/dev/kfd") || gpu.kfd.knows_any(moment.pids);
            if uses_rocm {
                gpu.kfd.sample(moment, is_awake, sheet);
            }
            let engines =
                uses_rocm.then_some("ROCm's work goes through /dev/kfd, which keeps no time for a process");
            gpu.usage.sample(&gpu.card, &self.files, moment, Flaws { engines, allocated: None }, sheet);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::devices::synthetic::{PID, Tree, look};

    #[test]
    fn rocms_work_is_read_from_kfd_and_never_as_an_idle_engine() {
        let tree = Tree::new();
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

        // Inside a container, KFD files the process under a pid that perfx cannot know.
        let unknown = look(&mut amd, 2, 1).remove(0);
        assert!(unknown["process_memory_bytes"].as_str().unwrap().starts_with("cannot attribute"));

        let process = format!("sys/class/kfd/kfd/proc/{PID}");
        let files = [
            ("vram_111", "5000"),
            ("vram_222", "70"),
            ("stats_111/cu_occupancy", "12"),
            ("stats_111/evicted_ms", "40"),
        ];
        tree.write(&process, &files);
        look(&mut amd, 2, 2);
        tree.write(&process, &[("stats_111/evicted_ms", "290")]);
        let sheets = look(&mut amd, 2, 3);
        let figures = ["memory_bytes", "compute_units_count", "evicted_percent"]
            .map(|key| &sheets[0][format!("process_{key}")]);
        assert_eq!(figures, [5000.0, 12.0, 25.0]);
        assert_eq!(sheets[1]["process_memory_bytes"], 70.0);
        assert_eq!(sheets[1]["process_compute_units_count"], "the driver has no cu_occupancy");
        assert!(sheets[0]["process_engines_percent"].as_str().unwrap().contains("/dev/kfd"));
        assert!(sheets[0].get("process_engine_compute_percent").is_none());
    }
}
