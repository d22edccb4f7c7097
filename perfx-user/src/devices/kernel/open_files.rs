//! Finds the device nodes that processes hold open.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use crate::devices::source::SampleRequest;
use crate::process::Pid;

const MAX_DESCRIPTORS: usize = 65_536;
const MAX_NODES: usize = 256;
const DEVICE_PREFIXES: [&str; 5] = ["/dev/dri/", "/dev/accel", "/dev/kfd", "/dev/vfio/", "/dev/nvidia"];
/// How long a process's list of nodes is cached. A server may have thousands of sockets, which are too
/// many to list for every sample.
const CACHE_NS: u64 = 2_000_000_000;

#[derive(Clone)]
pub struct OpenNode {
    pub path: String,
    pub fdinfo: PathBuf,
}

/// Lists the device nodes that a process holds open, or returns `None` if its descriptors cannot be
/// listed.
pub fn nodes(root: &Path, pid: impl std::fmt::Display) -> Option<Vec<OpenNode>> {
    let process = root.join(format!("proc/{pid}"));
    let descriptors = fs::read_dir(process.join("fd")).ok()?.take(MAX_DESCRIPTORS).flatten();
    let node = |entry: fs::DirEntry| {
        let path = fs::read_link(entry.path()).ok()?.into_os_string().into_string().ok()?;
        let is_device = DEVICE_PREFIXES.iter().any(|prefix| path.starts_with(prefix));
        is_device.then(|| OpenNode { path, fdinfo: process.join("fdinfo").join(entry.file_name()) })
    };
    Some(descriptors.filter_map(node).take(MAX_NODES).collect())
}

/// The device nodes that the measured processes hold open.
pub struct OpenFiles {
    root: PathBuf,
    /// The nodes of each process, and the time at which they were listed.
    cache: BTreeMap<Pid, (u64, Option<Vec<OpenNode>>)>,
}

impl OpenFiles {
    pub fn new(root: &Path) -> Self {
        Self { root: root.to_owned(), cache: BTreeMap::new() }
    }

    pub fn refresh(&mut self, SampleRequest { now_ns, pids }: SampleRequest) {
        self.cache.retain(|pid, (then_ns, _)| now_ns - *then_ns < CACHE_NS && pids.contains(pid));
        for &pid in pids {
            self.cache.entry(pid).or_insert_with(|| (now_ns, nodes(&self.root, pid)));
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &OpenNode> {
        self.cache.values().flat_map(|(_, nodes)| nodes.iter().flatten())
    }

    pub fn holds(&self, path: &str) -> bool {
        self.all().any(|node| node.path == path)
    }

    /// Returns whether the descriptors of none of the processes could be listed.
    pub fn is_unlistable(&self) -> bool {
        self.cache.values().all(|(_, nodes)| nodes.is_none())
    }
}
