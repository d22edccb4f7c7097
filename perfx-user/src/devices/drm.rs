//! Any other GPU with a DRM driver, such as Intel's.

use std::path::{Path, PathBuf};

use super::backend::{Backend, Identity, Label, Moment, Sheet, Trouble};
use super::cards::Card;
use super::fdinfo::{Flaws, Usage};
use super::open_files::OpenFiles;

/// These have a backend of their own.
const TAKEN: [&str; 3] = ["nvidia", super::amd::DRIVER, super::apple::DRIVER];

pub struct Drm {
    root: PathBuf,
    files: OpenFiles,
    cards: Vec<(Card, Usage)>,
}

impl Drm {
    pub fn new(root: &Path) -> Self {
        Self { root: root.to_owned(), files: OpenFiles::new(root), cards: Vec::new() }
    }
}

impl Backend for Drm {
    fn label(&self) -> Label {
        Label::new("gpu", "drm", "the DRM driver")
    }

    fn discover(&mut self) -> Result<Vec<Identity>, Trouble> {
        let cards = Card::graphics(&self.root).into_iter();
        let cards = cards.filter(|card| card.render_minor().is_some() && !TAKEN.contains(&&*card.driver));
        self.cards = cards.map(|card| (card, Usage::default())).collect();
        let found = self.cards.iter().map(|(card, _)| card.identity(format!("{} GPU", card.driver)));
        Trouble::unless_any(found.collect(), "no other driver has a render node in /sys/class/drm")
    }

    fn sample(&mut self, moment: Moment, sheets: &mut [Sheet]) -> Result<(), String> {
        self.files.refresh(moment);
        for ((card, usage), sheet) in self.cards.iter_mut().zip(sheets) {
            sheet.put_none(
                &["utilization_percent"],
                "DRM reports the use of each process, not of the whole device",
            );
            usage.sample(card, &self.files, moment, Flaws::default(), sheet);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::devices::synthetic::{Tree, look};

    fn tree() -> (Tree, Drm) {
        let tree = Tree::new();
        tree.card("drm", &["card0", "renderD128"], "0000:00:02.0", "i915");
        tree.card("drm", &["card1"], "0000:01:00.0", "ast");
        tree.card("drm", &["renderD129"], "fb000000.gpu", "panthor");
        let mut drm = Drm::new(tree.root());
        let ids: Vec<String> = drm.discover().unwrap().into_iter().map(|found| found.id).collect();
        assert_eq!(ids, ["0000:00:02.0", "fb000000.gpu"], "a display controller is no GPU");
        (tree, drm)
    }

    #[test]
    fn engine_time_counts_each_client_once_and_survives_a_dip() {
        let (tree, mut drm) = tree();
        let mut look_at = |second: u64, render_ms: u64, more: &str| {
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
            look(&mut drm, 2, second).remove(0)
        };
        let first = look_at(1, 100, "");
        assert_eq!(first["process_engine_render_percent"], json!(null));
        let memory = ["resident_vram", "resident_gtt", "allocated_system", "allocated_vram"]
            .map(|region| first[format!("process_{region}_bytes")].as_f64());
        assert_eq!(memory, [Some(6144.0), Some(2_097_152.0), Some(200.0), None]);

        let second = look_at(2, 225, "drm-engine-video:\t500000000 ns\n");
        assert_eq!(
            [&second["process_engine_render_percent"], &second["process_engine_video_percent"]],
            [25.0, 50.0]
        );
        assert!(!second.to_string().contains("capacity"));
        assert_eq!(look_at(3, 50, "")["process_engine_render_percent"], 0.0);
        assert_eq!(look_at(4, 350, "")["process_engine_render_percent"], 25.0);
    }

    #[test]
    fn cycles_serve_as_well_and_a_bare_driver_gives_no_zero() {
        let (tree, mut drm) = tree();
        tree.descriptor(4, "/dev/dri/renderD129", "drm-driver:\tpanthor\n");
        let mut look_at = |second, busy: u64, total: u64| {
            let text =
                format!("drm-pdev:\t0000:00:02.0\ndrm-cycles-rcs:\t{busy}\ndrm-total-cycles-rcs:\t{total}\n");
            tree.descriptor(3, "/dev/dri/renderD200", &text);
            look(&mut drm, 2, second)
        };
        look_at(1, 10, 1_000);
        let sheets = look_at(2, 760, 2_000);
        assert_eq!(sheets[0]["process_engine_rcs_percent"], 75.0);
        assert!(!sheets[0].to_string().contains("_bytes"), "total cycles are no region");
        assert_eq!(sheets[1]["process_engines_percent"], "the driver reports no engine time for the process");
    }
}
