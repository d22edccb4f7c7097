//! A process's use of the machine, and the machine's load.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use procfs::CurrentSI;
use procfs::process::MountInfo;

use super::{Pid, Process, cgroup};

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
        let allowed =
            rustix::thread::sched_getaffinity(rustix::process::Pid::from_raw(self.pid.raw())).ok()?;
        let vitals = Vitals {
            at: Instant::now(),
            cpu: cpu_time(self.pid)?,
            resident_bytes: number_after(&status, "VmRSS:")? * 1024,
            peak_resident_bytes: number_after(&status, "VmHWM:")? * 1024,
            threads: number_after(&status, "Threads:")?,
            affinity: (0..rustix::thread::CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect(),
            quota: cpu_cgroup(self.pid).and_then(|(mount, folder)| tightest_quota(&mount, &folder)),
        };
        (!self.has_exited()).then_some(vitals)
    }
}

fn number_after(text: &str, label: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(label)?.split_whitespace().next()?.parse().ok())
}

fn cpu_time(pid: Pid) -> Option<Duration> {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: each call writes only the variable that it is given.
    let is_read = unsafe {
        libc::clock_getcpuclockid(pid.raw(), &raw mut clock) == 0
            && libc::clock_gettime(clock, &raw mut time) == 0
    };
    is_read.then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

/// Where the hierarchy that has the CPU controller is mounted, and the process's folder in it.
fn cpu_cgroup(pid: Pid) -> Option<(PathBuf, PathBuf)> {
    static MOUNTS: LazyLock<Vec<MountInfo>> = LazyLock::new(cgroup::mounts);
    let groups = procfs::process::Process::new(pid.raw()).ok()?.cgroups().ok()?.0;
    let first_version = groups.iter().find(|group| group.controllers.iter().any(|name| name == "cpu"));
    let group = first_version.or(groups.iter().find(|group| group.hierarchy == 0))?;
    let fits = |mount: &&MountInfo| {
        if first_version.is_some() {
            mount.super_options.contains_key("cpu")
        } else {
            mount.fs_type == "cgroup2"
        }
    };
    // A group outside perfx's cgroup namespace has a path that climbs.
    let path = Some(PathBuf::from(&group.pathname)).filter(|_| !group.pathname.starts_with("/.."))?;
    MOUNTS.iter().filter(fits).find_map(|mount| {
        Some((mount.mount_point.clone(), mount.mount_point.join(path.strip_prefix(&mount.root).ok()?)))
    })
}

fn tightest_quota(mount: &Path, folder: &Path) -> Option<Quota> {
    let quota = |folder: &Path| {
        let read = |name| fs::read_to_string(folder.join(name)).ok();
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
