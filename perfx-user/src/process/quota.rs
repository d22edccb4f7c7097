//! Finds the limit on CPU time that a process's cgroups impose, in either version of cgroups.

use std::fs;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf};
use std::sync::LazyLock;

use procfs::ProcessCGroup;
use procfs::process::MountInfo;

use super::cgroup;
use super::pid::Pid;

const MAX_FILE_BYTES: u64 = 4_096;
const MAX_MOUNT_TABLE_BYTES: u64 = 1 << 20;

/// The tightest limit on CPU time among a process's cgroup and those above it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quota {
    pub cpus: f64,
    /// In how many periods the processes under this limit have been throttled so far.
    pub throttled_periods: u64,
    /// For how long the processes under this limit have been throttled so far.
    pub throttled_ns: u64,
}

pub struct QuotaLookup {
    pub quota: Option<Quota>,
    /// Whether the process may have a quota that perfx cannot read.
    pub is_hidden: bool,
}

pub fn look_up(pid: Pid) -> QuotaLookup {
    static OWN_MOUNTS: LazyLock<Vec<MountInfo>> = LazyLock::new(cgroup::mounts);
    let Some(group) = cpu_cgroup(pid) else { return QuotaLookup { quota: None, is_hidden: false } };
    if let Some((mount, folder)) = folder_of(&group, &OWN_MOUNTS, Path::new("/")) {
        return QuotaLookup { quota: tightest_quota(&mount, &folder), is_hidden: false };
    }
    // None of perfx's mounts shows the cgroup, so the process's own mounts are tried. A container mounts only
    // its own cgroup, so a limit on a cgroup above that one stays hidden.
    let table = read_bounded(&pid.path("mountinfo"), MAX_MOUNT_TABLE_BYTES).unwrap_or_default();
    let lines = table.lines().filter(|line| line.contains(" - cgroup"));
    let mounts: Vec<MountInfo> = lines.flat_map(MountInfo::from_line).collect();
    let found = folder_of(&group, &mounts, &pid.path("root"));
    let quota = found.and_then(|(mount, folder)| tightest_quota(&mount, &folder));
    QuotaLookup { quota, is_hidden: quota.is_none() }
}

/// Returns the process's cgroup in the hierarchy that has the CPU controller.
fn cpu_cgroup(pid: Pid) -> Option<ProcessCGroup> {
    let groups = procfs::process::Process::new(pid.raw()).ok()?.cgroups().ok()?.0;
    let version_1 = groups.iter().find(|group| group.controllers.iter().any(|name| name == "cpu"));
    let version_2 = groups.iter().find(|group| group.hierarchy == 0);
    version_1.or(version_2).cloned()
}

/// Finds a mount that shows `group`, and returns the mount point and the cgroup's folder. The `mounts` may be
/// another process's, and `root` is the path by which perfx reaches that process's root folder.
///
/// The kernel gives every cgroup's path relative to perfx's cgroup namespace, so a path may hold `..`.
fn folder_of(group: &ProcessCGroup, mounts: &[MountInfo], root: &Path) -> Option<(PathBuf, PathBuf)> {
    let is_same_hierarchy = |mount: &&MountInfo| {
        if group.hierarchy == 0 {
            mount.fs_type == "cgroup2"
        } else {
            mount.super_options.contains_key("cpu")
        }
    };
    mounts.iter().filter(is_same_hierarchy).find_map(|mount| {
        let below = Path::new(&group.pathname).strip_prefix(&mount.root).ok()?;
        if below.components().any(|part| part == Component::ParentDir) {
            return None;
        }
        let mount_point = root.join(mount.mount_point.strip_prefix("/").ok()?);
        let folder = mount_point.join(below);
        Some((mount_point, folder))
    })
}

fn tightest_quota(mount: &Path, folder: &Path) -> Option<Quota> {
    let folders = folder.ancestors().take_while(|above| above.starts_with(mount));
    folders.filter_map(read_quota).min_by(|left, right| left.cpus.total_cmp(&right.cpus))
}

/// Returns the quota of one cgroup, or `None` if it has no limit.
fn read_quota(folder: &Path) -> Option<Quota> {
    let read = |name| read_bounded(&folder.join(name), MAX_FILE_BYTES);
    // Version 2 has the quota and the period in one file. Version 1 has a file for each.
    let limit = match read("cpu.max") {
        Some(both) => both,
        None => read("cpu.cfs_quota_us")? + &read("cpu.cfs_period_us")?,
    };
    let mut words = limit.split_whitespace();
    // No limit is written as `max` or as `-1`, and neither parses.
    let quota_us: u64 = words.next()?.parse().ok()?;
    let period_us: u64 = words.next()?.parse().ok()?;
    let statistics = read("cpu.stat")?;
    let throttled_ns = match number_after(&statistics, "throttled_usec ") {
        Some(microseconds) => microseconds.saturating_mul(1_000),
        None => number_after(&statistics, "throttled_time ")?,
    };
    Some(Quota {
        cpus: quota_us as f64 / period_us.max(1) as f64,
        throttled_periods: number_after(&statistics, "nr_throttled ")?,
        throttled_ns,
    })
}

/// Reads the start of a regular file. The target may have mounted anything over the file, so this
/// neither blocks nor reads without end.
fn read_bounded(path: &Path, max_bytes: u64) -> Option<String> {
    if !path.is_file() {
        return None;
    }
    let file =
        fs::File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOFOLLOW).open(path).ok()?;
    let mut bytes = Vec::new();
    file.take(max_bytes).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// Returns the number that follows `label` at the start of a line.
pub fn number_after(text: &str, label: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(label)?.split_whitespace().next()?.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cgroup_outside_perfxs_namespace_is_found_only_under_a_mount_that_holds_it() {
        let folder = |root: &str, path: &str| {
            let line = format!("36 27 0:32 {root} /cg rw - cgroup2 cgroup2 rw");
            let group = ProcessCGroup { hierarchy: 0, controllers: Vec::new(), pathname: path.to_owned() };
            folder_of(&group, &[MountInfo::from_line(&line).unwrap()], Path::new("/root"))
                .map(|(_, folder)| folder)
        };
        assert_eq!(folder("/", "/../app"), None);
        assert_eq!(folder("/..", "/../app"), Some("/root/cg/app".into()));
        assert_eq!(folder("/../app", "/../app/web"), Some("/root/cg/web".into()));
    }

    #[test]
    fn the_tightest_quota_above_a_process_counts_in_either_version() {
        let mount = tempfile::tempdir().unwrap();
        let folder = mount.path().join("pod/box/leaf");
        fs::create_dir_all(&folder).unwrap();
        let write = |file: &str, text: &str| fs::write(mount.path().join(file), text).unwrap();
        write("pod/box/leaf/cpu.max", "max 100000\n");
        write("pod/box/leaf/cpu.stat", "nr_throttled 0\nthrottled_usec 0\n");
        assert_eq!(tightest_quota(mount.path(), &folder), None);
        write("pod/box/cpu.max", "200000 100000\n");
        write("pod/box/cpu.stat", "nr_periods 9\nnr_throttled 3\nthrottled_usec 7\n");
        assert_eq!(
            tightest_quota(mount.path(), &folder),
            Some(Quota { cpus: 2.0, throttled_periods: 3, throttled_ns: 7_000 })
        );
        write("pod/cpu.cfs_quota_us", "50000\n");
        write("pod/cpu.cfs_period_us", "100000\n");
        write("pod/cpu.stat", "nr_throttled 4\nthrottled_time 8\n");
        assert_eq!(
            tightest_quota(mount.path(), &folder),
            Some(Quota { cpus: 0.5, throttled_periods: 4, throttled_ns: 8 })
        );
    }
}
