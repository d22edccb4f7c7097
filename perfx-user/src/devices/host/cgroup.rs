//! The limits that perfx's own cgroup, and those above it, set.

use std::path::{Path, PathBuf};

use crate::devices::sysfs;

/// The first version writes "no limit" as a number near 2^63.
const UNLIMITED: u64 = 1 << 62;

/// In a container the path may not exist, and the top of the mount is then the container's group.
fn folders(root: &Path, controller: &str) -> Vec<PathBuf> {
    let mut folders = Vec::new();
    for line in sysfs::text(root.join("proc/self/cgroup")).unwrap_or_default().lines() {
        let [_, controllers, path] = line.splitn(3, ':').collect::<Vec<_>>()[..] else { continue };
        let mount = match controllers {
            "" => root.join("sys/fs/cgroup"),
            _ if controllers.split(',').any(|name| name == controller) => {
                root.join("sys/fs/cgroup").join(controller)
            }
            _ => continue,
        };
        folders.extend(Path::new(path.trim_start_matches('/')).ancestors().map(|group| mount.join(group)));
    }
    folders
}

pub fn cpus(root: &Path) -> Option<f64> {
    let limit = |folder: PathBuf| {
        let old = || {
            Some(
                sysfs::text(folder.join("cpu.cfs_quota_us"))?
                    + " "
                    + &sysfs::text(folder.join("cpu.cfs_period_us"))?,
            )
        };
        let text = sysfs::text(folder.join("cpu.max")).or_else(old)?;
        let (quota, period) = text.split_once(' ')?;
        Some(quota.parse::<u64>().ok()? as f64 / period.parse::<std::num::NonZeroU64>().ok()?.get() as f64)
    };
    folders(root, "cpu").into_iter().filter_map(limit).reduce(f64::min)
}

pub fn memory_bytes(root: &Path) -> Option<u64> {
    let limit = |folder: PathBuf| {
        ["memory.max", "memory.limit_in_bytes"].iter().find_map(|file| sysfs::whole(folder.join(file)))
    };
    folders(root, "memory").into_iter().filter_map(limit).min().filter(|&bytes| bytes < UNLIMITED)
}
