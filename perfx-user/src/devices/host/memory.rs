//! The main memory.

use std::path::{Path, PathBuf};

use super::cgroup;
use super::rapl::Rapl;
use crate::devices::backend::{Backend, Identity, Label, Moment, Sheet, Trouble};
use crate::devices::sysfs;

pub struct Memory {
    root: PathBuf,
    needs_meter: bool,
    rapl: Rapl,
}

impl Memory {
    pub fn new(root: &Path) -> Self {
        Self { root: root.to_owned(), needs_meter: false, rapl: Rapl::default() }
    }

    /// It is absent unless its energy can be read.
    pub fn if_metered(root: &Path) -> Self {
        Self { needs_meter: true, ..Self::new(root) }
    }
}

impl Backend for Memory {
    fn label(&self) -> Label {
        Label::new("memory", "memory", "the memory's energy counter")
    }

    fn discover(&mut self) -> Result<Vec<Identity>, Trouble> {
        self.rapl = Rapl::find(&self.root, "dram");
        if self.needs_meter {
            self.rapl.demand()?;
        }
        let summary = sysfs::text(self.root.join("proc/meminfo")).unwrap_or_default();
        let bytes = |key| {
            sysfs::field(&summary, key, ':')?.strip_suffix(" kB")?.parse::<u64>().ok()?.checked_mul(1 << 10)
        };
        let nodes = sysfs::numbered(self.root.join("sys/devices/system/node"), "node").len();
        let identity = Identity::new("memory", "Main memory")
            .with("total_bytes", bytes("MemTotal"))
            .with("available_bytes", bytes("MemAvailable"))
            .with("swap_bytes", bytes("SwapTotal"))
            .with("numa_nodes", Some(nodes).filter(|&nodes| nodes > 0))
            .with("cgroup_limit_bytes", cgroup::memory_bytes(&self.root));
        Ok(vec![identity])
    }

    fn sample(&mut self, moment: Moment, sheets: &mut [Sheet]) -> Result<(), String> {
        self.rapl.sample(moment.now_ns, &mut sheets[0]);
        Ok(())
    }
}
