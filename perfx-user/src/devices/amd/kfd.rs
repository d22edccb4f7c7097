//! A ROCm process's share of a GPU. `sdma_*` is left alone: reading it waits for a kernel worker.

use std::path::{Path, PathBuf};

use crate::devices::backend::{Moment, Read, Sheet};
use crate::devices::cards::Card;
use crate::devices::counter::Counter;
use crate::devices::sysfs;
use crate::process::Pid;

const KEYS: [&str; 3] = ["process_memory_bytes", "process_compute_units_count", "process_evicted_percent"];

pub struct Kfd {
    processes: PathBuf,
    gpu_id: Option<u64>,
    evicted: Counter,
    /// The processes that `evicted` is of.
    counted: Vec<PathBuf>,
}

impl Kfd {
    pub fn of(root: &Path, card: &Card) -> Self {
        let folder = root.join("sys/class/kfd/kfd");
        let is_the_card = |node: &PathBuf| {
            let properties = sysfs::text(node.join("properties")).unwrap_or_default();
            card.render_minor()
                .is_some_and(|minor| sysfs::field(&properties, "drm_render_minor", ' ') == Some(minor))
        };
        let node = sysfs::numbered(folder.join("topology/nodes"), "").into_iter().find(is_the_card);
        let gpu_id = node.and_then(|node| sysfs::whole(node.join("gpu_id")));
        Self { processes: folder.join("proc"), gpu_id, evicted: Counter::default(), counted: Vec::new() }
    }

    fn folders(&self, pids: &[Pid]) -> Vec<PathBuf> {
        pids.iter().map(|pid| self.processes.join(pid.to_string())).filter(|folder| folder.is_dir()).collect()
    }

    pub fn knows_any(&self, pids: &[Pid]) -> bool {
        !self.folders(pids).is_empty()
    }

    pub fn sample(&mut self, moment: Moment, is_awake: bool, sheet: &mut Sheet) {
        let Some(id) = self.gpu_id else {
            return sheet.put_none(&KEYS, "KFD's topology does not list the device");
        };
        let folders = self.folders(moment.pids);
        if folders.is_empty() {
            return sheet.put_none(&KEYS, "cannot attribute: KFD knows the process by its pid on the host");
        }
        let sum = |file: String| folders.iter().map(|folder| sysfs::number(folder.join(&file))).sum::<Read>();
        sheet.put(KEYS[0], sum(format!("vram_{id}")));
        sheet.put(
            KEYS[1],
            if is_awake { sum(format!("stats_{id}/cu_occupancy")) } else { Err(super::SUSPENDED.into()) },
        );
        let mean_evicted_ms = sum(format!("stats_{id}/evicted_ms")).map(|sum| sum / folders.len() as f64);
        if folders != self.counted {
            (self.evicted, self.counted) = (Counter::default(), folders);
        }
        sheet.put_share(KEYS[2], &self.evicted.advance(moment.now_ns, mean_evicted_ms), 1e6);
    }
}
