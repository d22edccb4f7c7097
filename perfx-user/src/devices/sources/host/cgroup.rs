//! Reads the CPU and memory limits of perfx's own cgroup and of those above it.

use std::num::NonZeroU64;
use std::path::{Path, PathBuf};

use crate::devices::kernel::sysfs;

/// cgroup v1 writes "no limit" as a number near 2^63, so anything from this value up means no limit.
const UNLIMITED: u64 = 1 << 62;

/// Lists the folders of perfx's cgroup and its ancestors, for both cgroup versions. In a container the
/// cgroup's path may not exist, and the top of the mount is then the container's own cgroup.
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

/// Returns the tightest CPU quota, as a number of CPUs.
pub fn cpus(root: &Path) -> Option<f64> {
    folders(root, "cpu").iter().filter_map(|folder| cpu_quota(folder)).reduce(f64::min)
}

/// Reads one cgroup's quota. Without a limit the quota reads `max` or `-1`, and does not parse.
fn cpu_quota(folder: &Path) -> Option<f64> {
    let read = |file| sysfs::text(folder.join(file));
    let text = match read("cpu.max") {
        Some(text) => text,
        None => format!("{} {}", read("cpu.cfs_quota_us")?, read("cpu.cfs_period_us")?),
    };
    let (quota, period) = text.split_once(' ')?;
    let quota: u64 = quota.parse().ok()?;
    let period: NonZeroU64 = period.parse().ok()?;
    Some(quota as f64 / period.get() as f64)
}

/// Returns the tightest memory limit.
pub fn memory_bytes(root: &Path) -> Option<u64> {
    let limit = |folder: PathBuf| {
        ["memory.max", "memory.limit_in_bytes"].iter().find_map(|file| sysfs::integer(folder.join(file)))
    };
    folders(root, "memory").into_iter().filter_map(limit).min().filter(|&bytes| bytes < UNLIMITED)
}
