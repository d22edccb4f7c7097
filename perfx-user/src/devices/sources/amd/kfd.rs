//! Reads how much of a GPU is used by processes that compute with ROCm, AMD's counterpart of CUDA. The
//! figures come from KFD, the compute part of the amdgpu driver. KFD's `sdma_*` files are skipped, because
//! reading one waits for a kernel worker.

use std::path::{Path, PathBuf};

use crate::devices::counter::DeltaCounter;
use crate::devices::kernel::cards::{Card, SUSPENDED};
use crate::devices::kernel::sysfs;
use crate::devices::reading::{DeviceSample, ReadResult};
use crate::devices::source::SampleRequest;
use crate::process::Pid;

const MEMORY_KEY: &str = "process_memory_bytes";
const COMPUTE_UNITS_KEY: &str = "process_compute_units_count";
const EVICTED_KEY: &str = "process_evicted_percent";
const KEYS: [&str; 3] = [MEMORY_KEY, COMPUTE_UNITS_KEY, EVICTED_KEY];

pub struct Kfd {
    /// The folder in which KFD has a folder for each process.
    processes: PathBuf,
    gpu_id: Option<u64>,
    /// The time for which the processes' queues have been evicted from the GPU.
    evicted: DeltaCounter,
    /// The folders of the processes that `evicted` covers. When this list changes, `evicted` is reset.
    counted_folders: Vec<PathBuf>,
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
        let gpu_id = node.and_then(|node| sysfs::integer(node.join("gpu_id")));
        Self {
            processes: folder.join("proc"),
            gpu_id,
            evicted: DeltaCounter::default(),
            counted_folders: Vec::new(),
        }
    }

    fn folders(&self, pids: &[Pid]) -> Vec<PathBuf> {
        pids.iter().map(|pid| self.processes.join(pid.to_string())).filter(|folder| folder.is_dir()).collect()
    }

    /// Returns whether any of the processes has opened KFD.
    pub fn knows_any(&self, pids: &[Pid]) -> bool {
        !self.folders(pids).is_empty()
    }

    pub fn sample(&mut self, request: SampleRequest, is_awake: bool, sample: &mut DeviceSample) {
        let Some(id) = self.gpu_id else {
            return sample.put_unavailable(&KEYS, "KFD's topology does not list the device");
        };
        let folders = self.folders(request.pids);
        if folders.is_empty() {
            return sample
                .put_unavailable(&KEYS, "cannot attribute: KFD knows the process by its pid on the host");
        }
        let sum =
            |file: String| folders.iter().map(|folder| sysfs::number(folder.join(&file))).sum::<ReadResult>();
        sample.put(MEMORY_KEY, sum(format!("vram_{id}")));
        sample.put(
            COMPUTE_UNITS_KEY,
            if is_awake { sum(format!("stats_{id}/cu_occupancy")) } else { Err(SUSPENDED.into()) },
        );
        let mean_evicted_ms = sum(format!("stats_{id}/evicted_ms")).map(|sum| sum / folders.len() as f64);
        if folders != self.counted_folders {
            self.evicted = DeltaCounter::default();
            self.counted_folders = folders;
        }
        sample.put_busy_percent(EVICTED_KEY, &self.evicted.advance(request.now_ns, mean_evicted_ms), 1e6);
    }
}
