//! Which device nodes processes hold open.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::backend::Moment;
use crate::process::Pid;

const MAX_DESCRIPTORS: usize = 65_536;
const MAX_NODES: usize = 256;
const PREFIXES: [&str; 5] = ["/dev/dri/", "/dev/accel", "/dev/kfd", "/dev/vfio/", "/dev/nvidia"];
/// A server may have thousands of sockets, so its descriptors are not listed at every look.
const FRESH_FOR_NS: u64 = 2_000_000_000;

#[derive(Clone)]
pub struct Node {
    pub path: String,
    pub fdinfo: PathBuf,
}

/// `None` if the process's descriptors cannot be listed.
pub fn nodes(root: &Path, pid: impl std::fmt::Display) -> Option<Vec<Node>> {
    let process = root.join(format!("proc/{pid}"));
    let descriptors = fs::read_dir(process.join("fd")).ok()?.take(MAX_DESCRIPTORS).flatten();
    let node = |entry: fs::DirEntry| {
        let path = fs::read_link(entry.path()).ok()?.into_os_string().into_string().ok()?;
        let is_device = PREFIXES.iter().any(|prefix| path.starts_with(prefix));
        is_device.then(|| Node { path, fdinfo: process.join("fdinfo").join(entry.file_name()) })
    };
    Some(descriptors.filter_map(node).take(MAX_NODES).collect())
}

/// Those of the traced processes.
pub struct OpenFiles {
    root: PathBuf,
    listed: BTreeMap<Pid, (u64, Option<Vec<Node>>)>,
}

impl OpenFiles {
    pub fn new(root: &Path) -> Self {
        Self { root: root.to_owned(), listed: BTreeMap::new() }
    }

    pub fn refresh(&mut self, Moment { now_ns, pids }: Moment) {
        self.listed.retain(|pid, (then_ns, _)| now_ns - *then_ns < FRESH_FOR_NS && pids.contains(pid));
        for &pid in pids {
            self.listed.entry(pid).or_insert_with(|| (now_ns, nodes(&self.root, pid)));
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &Node> {
        self.listed.values().flat_map(|(_, nodes)| nodes.iter().flatten())
    }

    pub fn holds(&self, path: &str) -> bool {
        self.all().any(|node| node.path == path)
    }

    pub fn is_hidden(&self) -> bool {
        self.listed.values().all(|(_, nodes)| nodes.is_none())
    }
}
