//! Google's TPUs: found on the PCI bus, and read from the runtime of the program that uses them.

mod service;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use self::service::Rows;
use super::backend::{Backend, Identity, Label, Moment, Read, Sheet, Trouble};
use super::open_files::{self, OpenFiles};
use super::sysfs;
use crate::process::Pid;

pub const VENDOR: &str = "0x1ae0";
pub const PORTS_VARIABLE: &str = "TPU_RUNTIME_METRICS_PORTS";
const DEFAULT_PORT: &str = "8431";
const MAX_PORTS: usize = 8;
const MAX_ENVIRONMENT_BYTES: u64 = 256 << 10;

const DUTY_CYCLE: &str = "duty_cycle_percent";
const KEYS: [&str; 3] = [DUTY_CYCLE, "memory_used_bytes", "memory_total_bytes"];
const METRICS: [&str; 3] = [
    "tpu.runtime.tensorcore.dutycycle.percent",
    "tpu.runtime.hbm.memory.usage.bytes",
    "tpu.runtime.hbm.memory.total.bytes",
];

struct Model {
    device: &'static str,
    subsystem: Option<&'static str>,
    name: &'static str,
    /// How many devices the runtime makes of one chip.
    cores: usize,
    uses_vfio: bool,
}

const MODELS: [Model; 7] = [
    Model { device: "0x0027", subsystem: Some("0x004e"), name: "v2", cores: 2, uses_vfio: false },
    Model { device: "0x0027", subsystem: Some("0x004f"), name: "v3", cores: 2, uses_vfio: false },
    Model { device: "0x005e", subsystem: None, name: "v4", cores: 1, uses_vfio: false },
    Model { device: "0x0063", subsystem: None, name: "v5e", cores: 1, uses_vfio: true },
    Model { device: "0x0062", subsystem: None, name: "v5p", cores: 1, uses_vfio: true },
    Model { device: "0x006f", subsystem: None, name: "v6e", cores: 1, uses_vfio: true },
    Model { device: "0x0076", subsystem: None, name: "7x", cores: 2, uses_vfio: true },
];

/// Google's network cards and disks have the same vendor.
fn model_of(function: &Path) -> Option<&'static Model> {
    let text = |file| sysfs::text(function.join(file));
    let device = text("vendor").filter(|vendor| vendor == VENDOR).and_then(|_| text("device"))?;
    let subsystem = text("subsystem_device");
    MODELS.iter().find(|model| {
        model.device == device && (model.subsystem.is_none() || model.subsystem == subsystem.as_deref())
    })
}

struct Core {
    chip: usize,
    /// Whoever holds one of these open owns the chip.
    nodes: Vec<String>,
}

pub struct Tpu {
    root: PathBuf,
    /// From perfx's own environment.
    ports: Option<String>,
    files: OpenFiles,
    cores: Vec<Core>,
}

impl Tpu {
    pub fn new(root: &Path, ports: Option<String>) -> Self {
        Self { root: root.to_owned(), ports, files: OpenFiles::new(root), cores: Vec::new() }
    }

    fn owners(&self) -> BTreeMap<String, u32> {
        let pids = sysfs::numbered(self.root.join("proc"), "")
            .into_iter()
            .filter_map(|folder| sysfs::name(&folder).parse().ok());
        pids.flat_map(|pid: u32| {
            open_files::nodes(&self.root, pid).into_iter().flatten().map(move |node| (node.path, pid))
        })
        .collect()
    }

    /// The traced processes' own setting comes first, since sudo drops perfx's.
    fn ports(&self, pids: &[Pid]) -> Read<Vec<u16>> {
        let of_process = |pid: &Pid| {
            let all =
                sysfs::read_up_to(&self.root.join(format!("proc/{pid}/environ")), MAX_ENVIRONMENT_BYTES)
                    .ok()?;
            all.split('\0')
                .find_map(|entry| Some(entry.strip_prefix(PORTS_VARIABLE)?.strip_prefix('=')?.to_owned()))
        };
        let mut lists: Vec<String> = pids.iter().take(MAX_PORTS).filter_map(of_process).collect();
        if lists.is_empty() {
            lists.push(self.ports.as_deref().unwrap_or(DEFAULT_PORT).to_owned());
        }
        let mut ports = Vec::new();
        for port in lists.iter().flat_map(|list| list.split(',')) {
            let port = port.trim().parse().map_err(|_| format!("{PORTS_VARIABLE} is not a list of ports"))?;
            if ports.len() < MAX_PORTS && !ports.contains(&port) {
                ports.push(port);
            }
        }
        Ok(ports)
    }

    /// A value for each core. The rows do not name their chips: only their order tells.
    fn share_out(&self, rows: &Rows, may_be_per_chip: bool) -> Vec<Read> {
        let is_held = |core: &Core| core.nodes.iter().any(|node| self.files.holds(node));
        let all: Vec<usize> = (0..self.cores.len()).collect();
        let held: Vec<usize> = all.iter().copied().filter(|&index| is_held(&self.cores[index])).collect();
        let is_ambiguous = rows.windows(2).any(|pair| pair[0].0 == pair[1].0);
        for cores in [all, held].iter().filter(|cores| !cores.is_empty() && !is_ambiguous) {
            let by_chip = cores.chunk_by(|&left, &right| self.cores[left].chip == self.cores[right].chip);
            let groupings: [Vec<&[usize]>; 2] =
                [cores.chunks(1).collect(), by_chip.filter(|_| may_be_per_chip).collect()];
            if let Some(groups) =
                groupings.iter().find(|groups| !groups.is_empty() && groups.len() == rows.len())
            {
                let value =
                    |index| groups.iter().position(|group| group.contains(&index)).map(|row| rows[row].1);
                return (0..self.cores.len())
                    .map(|index| value(index).ok_or("the runtime does not use this chip".into()))
                    .collect();
            }
        }
        let reason = format!(
            "cannot attribute: the runtime's {} rows do not match the {} devices",
            rows.len(),
            self.cores.len()
        );
        vec![Err(reason.into()); self.cores.len()]
    }
}

impl Backend for Tpu {
    fn label(&self) -> Label {
        Label::new("tpu", "tpu", "the TPU's runtime")
    }

    fn period(&self) -> Duration {
        Duration::from_secs(1)
    }

    fn discover(&mut self) -> Result<Vec<Identity>, Trouble> {
        // The functions of one PCI device are one chip.
        let mut chips: BTreeMap<String, (&Model, Vec<PathBuf>)> = BTreeMap::new();
        for function in sysfs::entries(self.root.join("sys/bus/pci/devices")) {
            if let (Some(model), Some((address, _))) =
                (model_of(&function), sysfs::name(&function).rsplit_once('.'))
            {
                chips.entry(address.to_owned()).or_insert((model, Vec::new())).1.push(function);
            }
        }
        let owners = if chips.is_empty() { BTreeMap::new() } else { self.owners() };
        let mut found = Vec::new();
        for (chip, (address, (model, functions))) in chips.into_iter().enumerate() {
            let group = |function: &PathBuf| {
                Some(format!("/dev/vfio/{}", sysfs::link_name(function.join("iommu_group"))?))
            };
            let nodes = if model.uses_vfio {
                functions.iter().filter_map(group).collect()
            } else {
                vec![format!("/dev/accel{chip}")]
            };
            for core in 0..model.cores {
                let id = if model.cores == 1 { address.clone() } else { format!("{address}/{core}") };
                let identity = Identity::new(id, format!("Google TPU {}", model.name))
                    .with("chip", Some(chip))
                    .with("nodes", Some(nodes.join(", ")).filter(|nodes| !nodes.is_empty()))
                    .with("owner_pid", nodes.iter().find_map(|node| owners.get(node).copied()));
                found.push(identity);
                self.cores.push(Core { chip, nodes: nodes.clone() });
            }
        }
        Trouble::unless_any(found, "no device on the PCI bus is a TPU")
    }

    fn sample(&mut self, moment: Moment, sheets: &mut [Sheet]) -> Result<(), String> {
        self.files.refresh(moment);
        let answers = self.ports(moment.pids).and_then(|ports| service::ask(&ports, &METRICS));
        for (index, key) in KEYS.into_iter().enumerate() {
            let values = match answers.as_ref().and_then(|answers| answers[index].as_ref()) {
                Ok(rows) => self.share_out(rows, key == DUTY_CYCLE),
                Err(gap) => vec![Err(gap.clone()); sheets.len()],
            };
            for (sheet, value) in sheets.iter_mut().zip(values) {
                sheet.put(key, value);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::devices::synthetic::{PID, Tree};

    #[test]
    fn rows_go_to_all_cores_or_to_the_chips_that_the_process_holds() {
        let tree = Tree::new();
        for (group, function) in ["04.0", "04.1", "05.0", "05.1"].into_iter().enumerate() {
            let folder = format!("sys/bus/pci/devices/0000:00:{function}");
            tree.write(&folder, &[("vendor", VENDOR), ("device", "0x0076")]);
            tree.link(&format!("{folder}/iommu_group"), format!("../groups/{group}"));
        }
        tree.descriptor(3, "/dev/vfio/3", "");
        let mut tpu = Tpu::new(tree.root(), None);
        let found = tpu.discover().unwrap();
        let owners: Vec<_> = found.iter().map(|core| core.properties.get("owner_pid").cloned()).collect();
        assert_eq!(owners, [None, None, Some(PID.into()), Some(PID.into())]);

        let shares = |tpu: &Tpu, ids: &[i64]| -> Vec<Option<i64>> {
            let rows = ids.iter().map(|&id| (id, id as f64)).collect();
            tpu.share_out(&rows, false)
                .into_iter()
                .map(|value| value.ok().map(|value| value as i64))
                .collect()
        };
        assert_eq!(shares(&tpu, &[8, 9, 10, 11]), [8, 9, 10, 11].map(Some));
        assert_eq!(shares(&tpu, &[0, 0, 1, 1]), [None; 4]);
        assert_eq!(shares(&tpu, &[0, 1]), [None; 4]);
        tpu.files.refresh(Moment { now_ns: 1, pids: &[Pid::from_raw(PID)] });
        assert_eq!(shares(&tpu, &[0, 1]), [None, None, Some(0), Some(1)]);
    }

    #[test]
    fn the_targets_ports_come_before_perfxs_own_and_those_before_the_default() {
        let (tree, pids) = (Tree::new(), [Pid::from_raw(PID)]);
        let ports = |own: Option<&str>| Tpu::new(tree.root(), own.map(Into::into)).ports(&pids).ok();
        assert_eq!(
            [ports(None), ports(Some("5, 6,5")), ports(Some("host:5"))],
            [Some(vec![8431]), Some(vec![5, 6]), None]
        );
        tree.write(&format!("proc/{PID}"), &[("environ", "A=1\0TPU_RUNTIME_METRICS_PORTS=7\0")]);
        assert_eq!(ports(Some("5")), Some(vec![7]));
    }
}
