//! All of the host's processors, as one device.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::cgroup;
use super::rapl::Rapl;
use crate::devices::kernel::sysfs;
use crate::devices::reading::DeviceSample;
use crate::devices::source::{DeviceInfo, DeviceSource, SampleRequest, SourceError, SourceInfo};

pub struct Cpu {
    root: PathBuf,
    requires_rapl: bool,
    rapl: Rapl,
}

impl Cpu {
    pub fn new(root: &Path) -> Self {
        Self { root: root.to_owned(), requires_rapl: false, rapl: Rapl::default() }
    }

    /// Creates a source that reports no device unless it can read the CPU's energy counter (RAPL).
    pub fn requiring_rapl(root: &Path) -> Self {
        Self { requires_rapl: true, ..Self::new(root) }
    }
}

impl DeviceSource for Cpu {
    fn info(&self) -> SourceInfo {
        SourceInfo::new("cpu", "cpu", "the CPU's energy counter")
    }

    fn discover(&mut self) -> Result<Vec<DeviceInfo>, SourceError> {
        self.rapl = Rapl::find(&self.root, "package");
        if self.requires_rapl {
            self.rapl.require_readable()?;
        }
        let cpus = sysfs::numbered(self.root.join("sys/devices/system/cpu"), "cpu");
        let read_all =
            |file: &str| cpus.iter().filter_map(|cpu| sysfs::text(cpu.join(file))).collect::<Vec<_>>();
        let distinct = |file| read_all(file).into_iter().collect::<BTreeSet<_>>();
        let if_positive = |count: usize| (count > 0).then_some(count);
        let governors = Vec::from_iter(distinct("cpufreq/scaling_governor")).join(", ");
        let max_kilohertz = read_all("cpufreq/cpuinfo_max_freq")
            .iter()
            .filter_map(|kilohertz| kilohertz.parse::<u32>().ok())
            .max();

        let cpuinfo = sysfs::text(self.root.join("proc/cpuinfo")).unwrap_or_default();
        let mut info = DeviceInfo::new("cpu", sysfs::field(&cpuinfo, "model name", ':').unwrap_or("CPU"))
            .with("sockets", if_positive(distinct("topology/physical_package_id").len()))
            .with("cores", if_positive(distinct("topology/thread_siblings_list").len()))
            .with("threads", if_positive(read_all("topology/thread_siblings_list").len()))
            .with("governor", (!governors.is_empty()).then_some(governors))
            .with("max_clock_hertz", max_kilohertz.map(|kilohertz| u64::from(kilohertz) * 1_000))
            .with("cgroup_limit_cpus", cgroup::cpus(&self.root));
        let caches = cpus.first().map(|cpu| sysfs::numbered(cpu.join("cache"), "index")).unwrap_or_default();
        for (key, bytes) in caches.iter().filter_map(|folder| cache_property(folder)) {
            info = info.with(key, Some(bytes));
        }
        Ok(vec![info])
    }

    fn sample(&mut self, request: SampleRequest, samples: &mut [DeviceSample]) -> Result<(), String> {
        self.rapl.sample(request.now_ns, &mut samples[0]);
        Ok(())
    }
}

/// Returns the key and the size of one cache, such as `l1d_cache_bytes`.
fn cache_property(folder: &Path) -> Option<(String, u64)> {
    let suffix = match &*sysfs::text(folder.join("type"))? {
        "Data" => "d",
        "Instruction" => "i",
        _ => "",
    };
    let kibibytes: u32 = sysfs::text(folder.join("size"))?.strip_suffix('K')?.parse().ok()?;
    Some((
        format!("l{}{suffix}_cache_bytes", sysfs::integer(folder.join("level"))?),
        u64::from(kibibytes) << 10,
    ))
}
