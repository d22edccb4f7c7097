//! Google's TPUs. perfx finds them on the PCI bus. Their readings come from a gRPC service of the TPU
//! runtime, a library that runs inside the program that uses the TPUs.

mod grpc_client;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use self::grpc_client::MetricRows;
use crate::devices::kernel::open_files::{self, OpenFiles};
use crate::devices::kernel::sysfs;
use crate::devices::reading::{DeviceSample, ReadResult};
use crate::devices::source::{DeviceInfo, DeviceSource, SampleRequest, SourceError, SourceInfo};
use crate::process::Pid;

/// Google's PCI vendor id.
pub const VENDOR: &str = "0x1ae0";
pub const PORTS_VARIABLE: &str = "TPU_RUNTIME_METRICS_PORTS";
const DEFAULT_PORT: &str = "8431";
const MAX_PORTS: usize = 8;
const MAX_ENVIRONMENT_BYTES: u64 = 256 << 10;

const DUTY_CYCLE: &str = "duty_cycle_percent";
const KEYS: [&str; 3] = [DUTY_CYCLE, "memory_used_bytes", "memory_total_bytes"];
/// The runtime's name for each of [`KEYS`].
const RUNTIME_METRICS: [&str; 3] = [
    "tpu.runtime.tensorcore.dutycycle.percent",
    "tpu.runtime.hbm.memory.usage.bytes",
    "tpu.runtime.hbm.memory.total.bytes",
];

/// A generation of TPU, and the PCI ids by which it is recognised.
struct TpuModel {
    device: &'static str,
    subsystem: Option<&'static str>,
    name: &'static str,
    /// The number of devices that the runtime presents for one chip.
    cores: usize,
    /// Whether the chip is opened through `/dev/vfio`, and not through `/dev/accelN`.
    uses_vfio: bool,
}

const MODELS: [TpuModel; 7] = [
    TpuModel { device: "0x0027", subsystem: Some("0x004e"), name: "v2", cores: 2, uses_vfio: false },
    TpuModel { device: "0x0027", subsystem: Some("0x004f"), name: "v3", cores: 2, uses_vfio: false },
    TpuModel { device: "0x005e", subsystem: None, name: "v4", cores: 1, uses_vfio: false },
    TpuModel { device: "0x0063", subsystem: None, name: "v5e", cores: 1, uses_vfio: true },
    TpuModel { device: "0x0062", subsystem: None, name: "v5p", cores: 1, uses_vfio: true },
    TpuModel { device: "0x006f", subsystem: None, name: "v6e", cores: 1, uses_vfio: true },
    TpuModel { device: "0x0076", subsystem: None, name: "7x", cores: 2, uses_vfio: true },
];

/// Returns the model of a PCI function, if it is a TPU. The vendor alone does not tell, because
/// Google's network cards and disks have the same one.
fn model_of(function: &Path) -> Option<&'static TpuModel> {
    let text = |file| sysfs::text(function.join(file));
    if text("vendor")? != VENDOR {
        return None;
    }
    let device = text("device")?;
    let subsystem = text("subsystem_device");
    MODELS.iter().find(|model| {
        model.device == device && (model.subsystem.is_none() || model.subsystem == subsystem.as_deref())
    })
}

/// One device as the runtime presents it, which is a whole chip or half of one.
struct Core {
    chip: usize,
    /// The chip's device nodes. The process that holds one of them open owns the chip.
    nodes: Vec<String>,
}

pub struct Tpu {
    root: PathBuf,
    /// The value of [`PORTS_VARIABLE`] in perfx's own environment.
    ports: Option<String>,
    files: OpenFiles,
    cores: Vec<Core>,
}

impl Tpu {
    pub fn new(root: &Path, ports: Option<String>) -> Self {
        Self { root: root.to_owned(), ports, files: OpenFiles::new(root), cores: Vec::new() }
    }

    /// Returns the pid that holds each device node open, among all processes.
    fn owners(&self) -> BTreeMap<String, u32> {
        let mut owners = BTreeMap::new();
        for folder in sysfs::numbered(self.root.join("proc"), "") {
            let Ok(pid) = sysfs::name(&folder).parse() else { continue };
            for node in open_files::nodes(&self.root, pid).unwrap_or_default() {
                owners.insert(node.path, pid);
            }
        }
        owners
    }

    /// Returns the ports on which to ask the runtime. The measured processes' own setting comes first,
    /// since sudo removes the variable from perfx's environment.
    fn ports(&self, pids: &[Pid]) -> ReadResult<Vec<u16>> {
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

    /// Returns a value for each core. The runtime's rows do not say which chip they describe, so they are
    /// assigned in order to a set of cores of the same size. All cores are tried first, and then only those
    /// that the measured processes hold open. With `may_be_per_chip`, a row may also stand for a whole chip.
    fn assign_rows(&self, rows: &MetricRows, may_be_per_chip: bool) -> Vec<ReadResult> {
        let is_held = |core: &Core| core.nodes.iter().any(|node| self.files.holds(node));
        let all: Vec<usize> = (0..self.cores.len()).collect();
        let held: Vec<usize> = all.iter().copied().filter(|&core| is_held(&self.cores[core])).collect();

        // Each candidate is one way to assign the rows. It lists, for each row, the cores that get its value.
        let mut candidates: Vec<Vec<&[usize]>> = Vec::new();
        for cores in [&all, &held] {
            candidates.push(cores.chunks(1).collect());
            if may_be_per_chip {
                candidates.push(cores.chunk_by(|&a, &b| self.cores[a].chip == self.cores[b].chip).collect());
            }
        }
        // Two runtimes may both number their devices from 0. The rows' order then does not identify the
        // cores.
        let has_duplicate_ids = rows.windows(2).any(|pair| pair[0].0 == pair[1].0);
        if !rows.is_empty()
            && !has_duplicate_ids
            && let Some(groups) = candidates.iter().find(|groups| groups.len() == rows.len())
        {
            let mut values = vec![Err("the runtime does not use this chip".into()); self.cores.len()];
            for (group, &(_, value)) in groups.iter().zip(rows) {
                for &core in *group {
                    values[core] = Ok(value);
                }
            }
            return values;
        }
        let reason = format!(
            "cannot attribute: the runtime's {} rows do not match the {} devices",
            rows.len(),
            self.cores.len()
        );
        vec![Err(reason.into()); self.cores.len()]
    }
}

impl DeviceSource for Tpu {
    fn info(&self) -> SourceInfo {
        SourceInfo::new("tpu", "tpu", "the TPU's runtime")
    }

    fn period(&self) -> Duration {
        Duration::from_secs(1)
    }

    fn discover(&mut self) -> Result<Vec<DeviceInfo>, SourceError> {
        // All the functions of one PCI device belong to one chip.
        let mut chips: BTreeMap<String, (&TpuModel, Vec<PathBuf>)> = BTreeMap::new();
        for function in sysfs::entries(self.root.join("sys/bus/pci/devices")) {
            if let Some(model) = model_of(&function)
                && let Some((address, _)) = sysfs::name(&function).rsplit_once('.')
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
                let info = DeviceInfo::new(id, format!("Google TPU {}", model.name))
                    .with("chip", Some(chip))
                    .with("nodes", (!nodes.is_empty()).then(|| nodes.join(", ")))
                    .with("owner_pid", nodes.iter().find_map(|node| owners.get(node).copied()));
                found.push(info);
                self.cores.push(Core { chip, nodes: nodes.clone() });
            }
        }
        SourceError::absent_if_empty(found, "no device on the PCI bus is a TPU")
    }

    fn sample(&mut self, request: SampleRequest, samples: &mut [DeviceSample]) -> Result<(), String> {
        self.files.refresh(request);
        let replies = self.ports(request.pids).and_then(|ports| grpc_client::query(&ports, &RUNTIME_METRICS));
        for (index, key) in KEYS.into_iter().enumerate() {
            let values = match replies.as_ref().and_then(|replies| replies[index].as_ref()) {
                Ok(rows) => self.assign_rows(rows, key == DUTY_CYCLE),
                Err(reason) => vec![Err(reason.clone()); samples.len()],
            };
            for (sample, value) in samples.iter_mut().zip(values) {
                sample.put(key, value);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::devices::fake_root::{FakeRoot, PID};

    #[test]
    fn rows_go_to_all_cores_or_to_the_chips_that_the_process_holds() {
        let tree = FakeRoot::new();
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

        let values_for = |tpu: &Tpu, ids: &[i64]| -> Vec<Option<i64>> {
            let rows = ids.iter().map(|&id| (id, id as f64)).collect();
            tpu.assign_rows(&rows, false)
                .into_iter()
                .map(|value| value.ok().map(|value| value as i64))
                .collect()
        };
        assert_eq!(values_for(&tpu, &[8, 9, 10, 11]), [8, 9, 10, 11].map(Some));
        assert_eq!(values_for(&tpu, &[0, 0, 1, 1]), [None; 4]);
        assert_eq!(values_for(&tpu, &[0, 1]), [None; 4]);
        tpu.files.refresh(SampleRequest { now_ns: 1, pids: &[Pid::from_raw(PID)] });
        assert_eq!(values_for(&tpu, &[0, 1]), [None, None, Some(0), Some(1)]);
    }

    #[test]
    fn the_targets_ports_come_before_perfxs_own_and_those_before_the_default() {
        let tree = FakeRoot::new();
        let pids = [Pid::from_raw(PID)];
        let ports = |own: Option<&str>| Tpu::new(tree.root(), own.map(Into::into)).ports(&pids).ok();
        assert_eq!(
            [ports(None), ports(Some("5, 6,5")), ports(Some("host:5"))],
            [Some(vec![8431]), Some(vec![5, 6]), None]
        );
        tree.write(&format!("proc/{PID}"), &[("environ", "A=1\0TPU_RUNTIME_METRICS_PORTS=7\0")]);
        assert_eq!(ports(Some("5")), Some(vec![7]));
    }
}
