//! The processors, as one device.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::cgroup;
use super::rapl::Rapl;
use crate::devices::backend::{Backend, Identity, Label, Moment, Sheet, Trouble};
use crate::devices::sysfs;

pub struct Cpu {
    root: PathBuf,
    needs_meter: bool,
    rapl: Rapl,
}

impl Cpu {
    pub fn new(root: &Path) -> Self {
        Self { root: root.to_owned(), needs_meter: false, rapl: Rapl::default() }
    }

    /// It is absent unless its energy can be read.
    pub fn if_metered(root: &Path) -> Self {
        Self { needs_meter: true, ..Self::new(root) }
    }
}

impl Backend for Cpu {
    fn label(&self) -> Label {
        Label::new("cpu", "cpu", "the CPU's energy counter")
    }

    fn discover(&mut self) -> Result<Vec<Identity>, Trouble> {
        self.rapl = Rapl::find(&self.root, "package");
        if self.needs_meter {
            self.rapl.demand()?;
        }
        let cpus = sysfs::numbered(self.root.join("sys/devices/system/cpu"), "cpu");
        let each = |file: &str| cpus.iter().filter_map(|cpu| sysfs::text(cpu.join(file))).collect::<Vec<_>>();
        let distinct = |file| each(file).into_iter().collect::<BTreeSet<_>>();
        let some = |count: usize| Some(count).filter(|&count| count > 0);
        let governors = Vec::from_iter(distinct("cpufreq/scaling_governor")).join(", ");
        let fastest = each("cpufreq/cpuinfo_max_freq")
            .iter()
            .filter_map(|kilohertz| kilohertz.parse::<u32>().ok())
            .max();

        let description = sysfs::text(self.root.join("proc/cpuinfo")).unwrap_or_default();
        let mut identity =
            Identity::new("cpu", sysfs::field(&description, "model name", ':').unwrap_or("CPU"))
                .with("sockets", some(distinct("topology/physical_package_id").len()))
                .with("cores", some(distinct("topology/thread_siblings_list").len()))
                .with("threads", some(each("topology/thread_siblings_list").len()))
                .with("governor", Some(governors).filter(|names| !names.is_empty()))
                .with("max_clock_hertz", fastest.map(|kilohertz| u64::from(kilohertz) * 1_000))
                .with("cgroup_limit_cpus", cgroup::cpus(&self.root));
        let caches = cpus.first().map(|cpu| sysfs::numbered(cpu.join("cache"), "index")).unwrap_or_default();
        for (key, bytes) in caches.iter().filter_map(|folder| cache(folder)) {
            identity = identity.with(key, Some(bytes));
        }
        Ok(vec![identity])
    }

    fn sample(&mut self, moment: Moment, sheets: &mut [Sheet]) -> Result<(), String> {
        self.rapl.sample(moment.now_ns, &mut sheets[0]);
        Ok(())
    }
}

fn cache(folder: &Path) -> Option<(String, u64)> {
    let side = match &*sysfs::text(folder.join("type"))? {
        "Data" => "d",
        "Instruction" => "i",
        _ => "",
    };
    let kibibytes: u32 = sysfs::text(folder.join("size"))?.strip_suffix('K')?.parse().ok()?;
    Some((format!("l{}{side}_cache_bytes", sysfs::whole(folder.join("level"))?), u64::from(kibibytes) << 10))
}
