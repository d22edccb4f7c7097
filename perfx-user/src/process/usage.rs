//! A process's use of the machine, and the machine's load.

use std::fs;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use procfs::process::MountInfo;
use procfs::{CurrentSI, ProcessCGroup};

use super::{Pid, Process, cgroup};

const MAX_FILE_BYTES: u64 = 4_096;
const MAX_MOUNT_TABLE_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug)]
pub struct Vitals {
    pub at: Instant,
    pub cpu: Duration,
    pub resident_bytes: u64,
    pub peak_resident_bytes: u64,
    pub threads: u64,
    /// The CPUs that its main thread may run on.
    pub affinity: Vec<usize>,
    pub quota: Option<Quota>,
    /// A quota may be set on a cgroup that perfx cannot see.
    pub is_quota_hidden: bool,
}

/// The tightest limit on CPU time among a process's cgroup and those above it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quota {
    pub cpus: f64,
    /// These two are running totals, of all the processes under that limit.
    pub throttled_periods: u64,
    pub throttled_ns: u64,
}

impl Process {
    /// The size of its libraries' code.
    pub fn code_bytes(&self) -> Option<u64> {
        Some(number_after(&self.pid.status("VmLib")?, "")? * 1024)
    }

    /// `None` once it has exited.
    pub fn vitals(&self) -> Option<Vitals> {
        let status = fs::read(self.pid.path("status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let (quota, is_quota_hidden) = quota_of(self.pid);
        let vitals = Vitals {
            at: Instant::now(),
            cpu: Duration::from_nanos(self.pid.cpu_ns()?),
            resident_bytes: number_after(&status, "VmRSS:")? * 1024,
            peak_resident_bytes: number_after(&status, "VmHWM:")? * 1024,
            threads: number_after(&status, "Threads:")?,
            affinity: self.pid.affinity(),
            quota,
            is_quota_hidden,
        };
        (!self.has_exited()).then_some(vitals)
    }
}

fn number_after(text: &str, label: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(label)?.split_whitespace().next()?.parse().ok())
}

/// A process's quota, and whether it may have one that cannot be read.
fn quota_of(pid: Pid) -> (Option<Quota>, bool) {
    static MOUNTS: LazyLock<Vec<MountInfo>> = LazyLock::new(cgroup::mounts);
    let Some(group) = cpu_cgroup(pid) else { return (None, false) };
    if let Some((mount, folder)) = folder_of(&group, &MOUNTS, Path::new("/")) {
        return (tightest_quota(&mount, &folder), false);
    }
    // A container has its own cgroup mounted, which shows its limit and none of those above it.
    let table = read_small(&pid.path("mountinfo"), MAX_MOUNT_TABLE_BYTES).unwrap_or_default();
    let lines = table.lines().filter(|line| line.contains(" - cgroup"));
    let mounts: Vec<MountInfo> = lines.flat_map(MountInfo::from_line).collect();
    let found = folder_of(&group, &mounts, &pid.path("root"));
    let quota = found.and_then(|(mount, folder)| tightest_quota(&mount, &folder));
    (quota, quota.is_none())
}

/// A process's cgroup in the hierarchy that has the CPU controller.
fn cpu_cgroup(pid: Pid) -> Option<ProcessCGroup> {
    let groups = procfs::process::Process::new(pid.raw()).ok()?.cgroups().ok()?.0;
    let first_version = groups.iter().find(|group| group.controllers.iter().any(|name| name == "cpu"));
    first_version.or(groups.iter().find(|group| group.hierarchy == 0)).cloned()
}

/// Where one of `mounts`, which lie under `root`, shows a cgroup: the mount point and the folder.
/// The kernel gives all these cgroups' paths from perfx's cgroup namespace, so they may climb.
fn folder_of(group: &ProcessCGroup, mounts: &[MountInfo], root: &Path) -> Option<(PathBuf, PathBuf)> {
    let fits = |mount: &&MountInfo| {
        if group.hierarchy == 0 {
            mount.fs_type == "cgroup2"
        } else {
            mount.super_options.contains_key("cpu")
        }
    };
    mounts.iter().filter(fits).find_map(|mount| {
        let below = Path::new(&group.pathname).strip_prefix(&mount.root).ok()?;
        if below.components().any(|part| part == Component::ParentDir) {
            return None;
        }
        let top = root.join(mount.mount_point.strip_prefix("/").ok()?);
        let folder = top.join(below);
        Some((top, folder))
    })
}

/// The target may have mounted anything over the file, so this neither blocks nor reads without end.
fn read_small(path: &Path, most_bytes: u64) -> Option<String> {
    if !path.is_file() {
        return None;
    }
    let file =
        fs::File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOFOLLOW).open(path).ok()?;
    let mut bytes = Vec::new();
    file.take(most_bytes).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

fn tightest_quota(mount: &Path, folder: &Path) -> Option<Quota> {
    let quota = |folder: &Path| {
        let read = |name| read_small(&folder.join(name), MAX_FILE_BYTES);
        let limit =
            read("cpu.max").or_else(|| Some(read("cpu.cfs_quota_us")? + &read("cpu.cfs_period_us")?))?;
        let mut words = limit.split_whitespace().map(|word| word.parse::<u64>().ok());
        let (cpus, counts) = (words.next()?? as f64 / words.next()??.max(1) as f64, read("cpu.stat")?);
        let microseconds = number_after(&counts, "throttled_usec ").map(|total| total.saturating_mul(1_000));
        Some(Quota {
            cpus,
            throttled_periods: number_after(&counts, "nr_throttled ")?,
            throttled_ns: microseconds.or_else(|| number_after(&counts, "throttled_time "))?,
        })
    };
    let groups = folder.ancestors().take_while(|above| above.starts_with(mount));
    groups.filter_map(quota).min_by(|left, right| left.cpus.total_cmp(&right.cpus))
}

/// Running totals of each CPU's busy and idle ticks.
#[derive(Clone, Debug, Default)]
pub struct Load(Vec<(usize, [u64; 2])>);

impl Load {
    pub fn now() -> Self {
        let times = procfs::KernelStats::current().map(|stats| stats.cpu_time).unwrap_or_default();
        let ticks = times.iter().map(|time| {
            let taken = [time.irq, time.softirq, time.steal].into_iter().flatten().sum::<u64>();
            [time.user + time.nice + time.system + taken, time.idle + time.iowait.unwrap_or(0)]
        });
        let online = aya::util::online_cpus().unwrap_or_default();
        Self(online.into_iter().map(|cpu| cpu as usize).zip(ticks).collect())
    }

    pub fn busy_ticks(&self) -> u64 {
        self.0.iter().map(|(_, [busy, _])| busy).sum()
    }

    /// The share of the time since `earlier` for which these CPUs were busy.
    pub fn busy_since(&self, earlier: &Self, cpus: &[usize]) -> Option<f64> {
        let sum = |load: &Self, part: usize| -> u64 {
            load.0.iter().filter(|(cpu, _)| cpus.contains(cpu)).map(|(_, ticks)| ticks[part]).sum()
        };
        let [busy, idle] = [0, 1].map(|part| sum(self, part).saturating_sub(sum(earlier, part)) as f64);
        (busy + idle > 0.0).then(|| busy / (busy + idle))
    }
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
