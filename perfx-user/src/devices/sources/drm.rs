//! The fallback source for GPUs, such as Intel's, whose driver no other source handles. It reads the usage
//! statistics of each process, which have one format for all drivers of the kernel's DRM subsystem.

use std::path::{Path, PathBuf};

use crate::devices::kernel::cards::Card;
use crate::devices::kernel::fdinfo::{DriverQuirks, ProcessUsage};
use crate::devices::kernel::open_files::OpenFiles;
use crate::devices::reading::DeviceSample;
use crate::devices::source::{DeviceInfo, DeviceSource, SampleRequest, SourceError, SourceInfo};

pub struct Drm {
    root: PathBuf,
    /// The drivers that have a source of their own.
    claimed_drivers: Vec<&'static str>,
    files: OpenFiles,
    cards: Vec<(Card, ProcessUsage)>,
}

impl Drm {
    pub fn new(root: &Path, claimed_drivers: Vec<&'static str>) -> Self {
        Self { root: root.to_owned(), claimed_drivers, files: OpenFiles::new(root), cards: Vec::new() }
    }
}

impl DeviceSource for Drm {
    fn info(&self) -> SourceInfo {
        SourceInfo::new("gpu", "drm", "the DRM driver")
    }

    fn discover(&mut self) -> Result<Vec<DeviceInfo>, SourceError> {
        let cards = Card::graphics(&self.root).into_iter();
        let cards = cards
            .filter(|card| card.render_minor().is_some() && !self.claimed_drivers.contains(&&*card.driver));
        self.cards = cards.map(|card| (card, ProcessUsage::default())).collect();
        let found = self.cards.iter().map(|(card, _)| card.info(format!("{} GPU", card.driver)));
        SourceError::absent_if_empty(found.collect(), "no other driver has a render node in /sys/class/drm")
    }

    fn sample(&mut self, request: SampleRequest, samples: &mut [DeviceSample]) -> Result<(), String> {
        self.files.refresh(request);
        for ((card, usage), sample) in self.cards.iter_mut().zip(samples) {
            sample.put_unavailable(
                &["utilization_percent"],
                "DRM reports the use of each process, not of the whole device",
            );
            usage.sample(card, &self.files, request, DriverQuirks::default(), sample);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::devices::fake_root::{FakeRoot, sample_at};

    fn tree() -> (FakeRoot, Drm) {
        let tree = FakeRoot::new();
        tree.card("drm", &["card0", "renderD128"], "0000:00:02.0", "i915");
        tree.card("drm", &["card1"], "0000:01:00.0", "ast");
        tree.card("drm", &["renderD129"], "fb000000.gpu", "panthor");
        let mut drm = Drm::new(tree.root(), Vec::new());
        let ids: Vec<String> = drm.discover().unwrap().into_iter().map(|found| found.id).collect();
        assert_eq!(ids, ["0000:00:02.0", "fb000000.gpu"], "a display controller is no GPU");
        (tree, drm)
    }

    #[test]
    fn engine_time_counts_each_client_once_and_survives_a_dip() {
        let (tree, mut drm) = tree();
        let mut sample_second = |second: u64, render_ms: u64, more: &str| {
            let client = |id| {
                format!(
                    "pos:\t0\ndrm-driver:\ti915\ndrm-pdev:\t0000:00:02.0\ndrm-client-id:\t{id}\n\
                     drm-engine-render: \t{render_ms}000000 ns\ndrm-engine-capacity-video:\t2\n{more}\
                     drm-memory-vram:\t3 KiB\ndrm-resident-vram:\t3 KiB\ndrm-total-vram:\t9 MiB\n\
                     drm-memory-gtt:\t1 MiB\ndrm-total-system:\t100\n"
                )
            };
            for (descriptor, id) in [(3, 7), (4, 7), (5, 8)] {
                tree.descriptor(descriptor, "/dev/dri/renderD128", &client(id));
            }
            sample_at(&mut drm, 2, second).remove(0)
        };
        let first = sample_second(1, 100, "");
        assert_eq!(first["process_engine_render_percent"], json!(null));
        let memory = ["resident_vram", "resident_gtt", "allocated_system", "allocated_vram"]
            .map(|region| first[format!("process_{region}_bytes")].as_f64());
        assert_eq!(memory, [Some(6144.0), Some(2_097_152.0), Some(200.0), None]);

        let second = sample_second(2, 225, "drm-engine-video:\t500000000 ns\n");
        assert_eq!(
            [&second["process_engine_render_percent"], &second["process_engine_video_percent"]],
            [25.0, 50.0]
        );
        assert!(!second.to_string().contains("capacity"));
        assert_eq!(sample_second(3, 50, "")["process_engine_render_percent"], 0.0);
        assert_eq!(sample_second(4, 350, "")["process_engine_render_percent"], 25.0);
    }

    #[test]
    fn cycles_serve_as_well_and_a_bare_driver_gives_no_zero() {
        let (tree, mut drm) = tree();
        tree.descriptor(4, "/dev/dri/renderD129", "drm-driver:\tpanthor\n");
        let mut sample_second = |second, busy: u64, total: u64| {
            let text =
                format!("drm-pdev:\t0000:00:02.0\ndrm-cycles-rcs:\t{busy}\ndrm-total-cycles-rcs:\t{total}\n");
            tree.descriptor(3, "/dev/dri/renderD200", &text);
            sample_at(&mut drm, 2, second)
        };
        sample_second(1, 10, 1_000);
        let samples = sample_second(2, 760, 2_000);
        assert_eq!(samples[0]["process_engine_rcs_percent"], 75.0);
        assert!(!samples[0].to_string().contains("_bytes"), "total cycles are no region");
        assert_eq!(
            samples[1]["process_engines_percent"],
            "the driver reports no engine time for the process"
        );
    }
}
