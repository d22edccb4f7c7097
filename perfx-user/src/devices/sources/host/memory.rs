//! The host's main memory, as one device.

use std::path::{Path, PathBuf};

use super::cgroup;
use super::rapl::Rapl;
use crate::devices::kernel::sysfs;
use crate::devices::reading::DeviceSample;
use crate::devices::source::{DeviceInfo, DeviceSource, SampleRequest, SourceError, SourceInfo};

pub struct Memory {
    root: PathBuf,
    requires_rapl: bool,
    rapl: Rapl,
}

impl Memory {
    pub fn new(root: &Path) -> Self {
        Self { root: root.to_owned(), requires_rapl: false, rapl: Rapl::default() }
    }

    /// Creates a source that reports no device unless it can read the memory's energy counter (RAPL).
    pub fn requiring_rapl(root: &Path) -> Self {
        Self { requires_rapl: true, ..Self::new(root) }
    }
}

impl DeviceSource for Memory {
    fn info(&self) -> SourceInfo {
        SourceInfo::new("memory", "memory", "the memory's energy counter")
    }

    fn discover(&mut self) -> Result<Vec<DeviceInfo>, SourceError> {
        self.rapl = Rapl::find(&self.root, "dram");
        if self.requires_rapl {
            self.rapl.require_readable()?;
        }
        let meminfo = sysfs::text(self.root.join("proc/meminfo")).unwrap_or_default();
        let bytes = |key| {
            sysfs::field(&meminfo, key, ':')?.strip_suffix(" kB")?.parse::<u64>().ok()?.checked_mul(1 << 10)
        };
        let nodes = sysfs::numbered(self.root.join("sys/devices/system/node"), "node").len();
        let info = DeviceInfo::new("memory", "Main memory")
            .with("total_bytes", bytes("MemTotal"))
            .with("available_bytes", bytes("MemAvailable"))
            .with("swap_bytes", bytes("SwapTotal"))
            .with("numa_nodes", (nodes > 0).then_some(nodes))
            .with("cgroup_limit_bytes", cgroup::memory_bytes(&self.root));
        Ok(vec![info])
    }

    fn sample(&mut self, request: SampleRequest, samples: &mut [DeviceSample]) -> Result<(), String> {
        self.rapl.sample(request.now_ns, &mut samples[0]);
        Ok(())
    }
}
