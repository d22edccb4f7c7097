//! NVIDIA's GPUs, through the management library that comes with the driver.

mod processes;

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::{Clock, PcieUtilCounter, TemperatureSensor};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

use self::processes::{Activity, Targets};
use super::backend::{Backend, Gap, Identity, Label, Moment, Read, Sheet, Trouble};
use super::counter::Counter;

pub const LIBRARY: &str = "libnvidia-ml.so.1";

const MAX_GPUS: u32 = 64;
const MAX_INSTANCES: u32 = 16;
/// The driver averages over a sixth of this to all of it, by product.
const WINDOW: Duration = Duration::from_secs(1);
/// The call blocks for this long, so a GPU gets it only at one look in `PCIE_TURNS`.
const PCIE_WINDOW: Duration = Duration::from_millis(20);
const PCIE_TURNS: usize = 8;
const UNDER_MIG: &str = "the driver does not report it under MIG";

/// Being idle, or a clock that someone has set, is no throttling.
const FOR_POWER: ThrottleReasons =
    ThrottleReasons::SW_POWER_CAP.union(ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN);
const FOR_HEAT: ThrottleReasons =
    ThrottleReasons::SW_THERMAL_SLOWDOWN.union(ThrottleReasons::HW_THERMAL_SLOWDOWN);
const THROTTLING: [(&str, ThrottleReasons); 3] = [
    ("throttled_percent", FOR_POWER.union(FOR_HEAT).union(ThrottleReasons::HW_SLOWDOWN)),
    ("power_throttled_percent", FOR_POWER),
    ("heat_throttled_percent", FOR_HEAT),
];
const LOST: &str = "the GPU has fallen off the bus";

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Whole,
    /// It is divided by MIG.
    Parent,
    Instance,
}

struct Gpu {
    device: Device<'static>,
    role: Role,
    power_window: Option<Duration>,
    energy: Counter,
    activity: Activity,
}

impl Gpu {
    fn new(device: Device<'static>, role: Role) -> Self {
        // GA100, which is 8.0, is the last whose power is that of an instant.
        let is_instant =
            device.cuda_compute_capability().is_ok_and(|level| (level.major, level.minor) <= (8, 0));
        let power_window = (!is_instant).then_some(WINDOW);
        Self { device, role, power_window, energy: Counter::default(), activity: Activity::default() }
    }

    /// The index changes with reboots, so it stands in only for a GPU that hides all else.
    fn identity(&self, place: &str) -> Identity {
        let device = &self.device;
        let address = device
            .pci_info()
            .ok()
            .map(|pci| format!("{:04x}:{:02x}:{:02x}.0", pci.domain, pci.bus, pci.device));
        let id = device.uuid().ok().or_else(|| address.clone().filter(|_| self.role != Role::Instance));
        Identity::new(
            id.as_deref().unwrap_or(place),
            device.name().unwrap_or_else(|_| "NVIDIA GPU".to_owned()),
        )
        .with("pci_address", address)
        .with("memory_total_bytes", device.memory_info().ok().map(|memory| memory.total))
        .with(
            "power_limit_watts",
            device.enforced_power_limit().ok().map(|milliwatts| f64::from(milliwatts) / 1e3),
        )
        .with("mig", (self.role == Role::Parent).then_some(true))
    }

    fn sample(&mut self, now_ns: u64, targets: &Targets, has_pcie_turn: bool, sheet: &mut Sheet) {
        let device = &self.device;
        let rates =
            if self.role == Role::Whole { read(device.utilization_rates()) } else { Err(UNDER_MIG.into()) };
        sheet.put_mean("utilization_percent", rates.clone().map(|rates| rates.gpu.into()), Some(WINDOW));
        sheet.put_mean("memory_activity_percent", rates.map(|rates| rates.memory.into()), Some(WINDOW));
        sheet.put("memory_used_bytes", read(device.memory_info()).map(|memory| memory.used as f64));
        if self.role != Role::Instance {
            self.sample_board(now_ns, has_pcie_turn, sheet);
        }
        let activity = match self.role {
            Role::Whole => self.activity.sample(&self.device, targets),
            _ => Err(UNDER_MIG.into()),
        };
        if !targets.is_empty() && self.role != Role::Parent {
            sheet.put("process_memory_bytes", processes::memory(&self.device, targets));
            sheet.put_mean("process_utilization_when_active_percent", activity, Some(WINDOW));
        }
        if sheet.readings.iter().any(|reading| reading.value == Err(LOST.into())) {
            sheet.alarm = Some(LOST.to_owned());
        }
    }

    /// What the instances of one GPU have in common.
    fn sample_board(&mut self, now_ns: u64, has_pcie_turn: bool, sheet: &mut Sheet) {
        let device = &self.device;
        let number = |found: Result<u32, NvmlError>| read(found).map(f64::from);
        sheet.put_mean(
            "power_watts",
            number(device.power_usage()).map(|milliwatts| milliwatts / 1e3),
            self.power_window,
        );
        let millijoules = read(device.total_energy_consumption()).map(|total| total as f64);
        sheet.put_step("energy_joules", &self.energy.advance(now_ns, millijoules), |step| step.amount / 1e3);
        sheet.put("temperature_celsius", number(device.temperature(TemperatureSensor::Gpu)));
        sheet.put("clock_hertz", number(device.clock_info(Clock::SM)).map(|megahertz| megahertz * 1e6));
        let reasons = read(device.current_throttle_reasons());
        for (key, wanted) in THROTTLING {
            sheet.put(
                key,
                reasons.clone().map(|reasons| if reasons.intersects(wanted) { 100.0 } else { 0.0 }),
            );
        }
        for (key, counter) in [
            ("pcie_sent_bytes_per_second", PcieUtilCounter::Send),
            ("pcie_received_bytes_per_second", PcieUtilCounter::Receive),
        ] {
            let kilobytes =
                if has_pcie_turn { number(device.pcie_throughput(counter)) } else { Err(Gap::NotYet) };
            sheet.put_mean(key, kilobytes.map(|kilobytes| kilobytes * 1e3), Some(PCIE_WINDOW));
        }
    }
}

pub struct Nvidia {
    library: OsString,
    root: PathBuf,
    /// `None` for one that gives no handle.
    gpus: Vec<Option<Gpu>>,
    looks: usize,
}

impl Nvidia {
    pub fn new(library: &OsStr, root: &Path) -> Self {
        Self { library: library.to_owned(), root: root.to_owned(), gpus: Vec::new(), looks: 0 }
    }

    fn load(&self) -> Result<&'static Nvml, Trouble> {
        match Nvml::builder().lib_path(&self.library).init() {
            // It is never shut down: that is one more call that can hang, and the exit does as well.
            Ok(nvml) => Ok(Box::leak(Box::new(nvml))),
            Err(NvmlError::LibloadingError(error)) => {
                let cause =
                    std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string);
                Err(Trouble::Absent(format!("NVIDIA's driver library cannot be loaded: {cause}")))
            }
            Err(error @ NvmlError::DriverNotLoaded) => Err(Trouble::Absent(explain(&error))),
            Err(error) => Err(Trouble::Broken(explain(&error))),
        }
    }
}

impl Backend for Nvidia {
    fn label(&self) -> Label {
        Label::new("gpu", "nvidia", "NVIDIA's driver")
    }

    fn discover(&mut self) -> Result<Vec<Identity>, Trouble> {
        let nvml = self.load()?;
        let count = nvml.device_count().map_err(|error| Trouble::Broken(explain(&error)))?;
        let mut found = Vec::new();
        for index in 0..count.min(MAX_GPUS) {
            let place = format!("index {index}");
            let device = match nvml.device_by_index(index) {
                Ok(device) => device,
                Err(error) => {
                    found.push(Identity {
                        obstacle: Some(explain(&error)),
                        ..Identity::new(place, "NVIDIA GPU")
                    });
                    self.gpus.push(None);
                    continue;
                }
            };
            let is_divided = device.mig_mode().is_ok_and(|mode| mode.current == 1);
            // That is the number of places for instances, and any of them may be empty.
            let places =
                if is_divided { device.mig_device_count().unwrap_or(0).min(MAX_INSTANCES) } else { 0 };
            let instances: Vec<_> =
                (0..places).filter_map(|slot| Some((slot, device.mig_device_by_index(slot).ok()?))).collect();
            let gpu = Gpu::new(device, if is_divided { Role::Parent } else { Role::Whole });
            let parent = found
                .push_mut(gpu.identity(&place).with("driver", nvml.sys_driver_version().ok()))
                .id
                .clone();
            self.gpus.push(Some(gpu));
            for (slot, instance) in instances {
                let gpu = Gpu::new(instance, Role::Instance);
                found.push(gpu.identity(&format!("{parent} instance {slot}")).with("parent", Some(&*parent)));
                self.gpus.push(Some(gpu));
            }
        }
        Trouble::unless_any(found, "NVIDIA's driver is loaded, and has no GPU")
    }

    fn sample(&mut self, moment: Moment, sheets: &mut [Sheet]) -> Result<(), String> {
        let targets = Targets::new(&self.root, moment.pids);
        for (index, (gpu, sheet)) in self.gpus.iter_mut().zip(sheets).enumerate() {
            let has_pcie_turn =
                self.looks.checked_sub(1).is_none_or(|look| look % PCIE_TURNS == index % PCIE_TURNS);
            if let Some(gpu) = gpu {
                gpu.sample(moment.now_ns, &targets, has_pcie_turn, sheet);
            }
        }
        self.looks += 1;
        Ok(())
    }
}

fn read<T>(found: Result<T, NvmlError>) -> Read<T> {
    found.map_err(|error| explain(&error).into())
}

fn explain(error: &NvmlError) -> String {
    match error {
        NvmlError::NotSupported => "this GPU does not report it",
        NvmlError::NoPermission => "the driver does not permit this user to read it",
        NvmlError::FailedToLoadSymbol(_) | NvmlError::FunctionNotFound => {
            "the driver's library lacks the function for it"
        }
        NvmlError::GpuLost => LOST,
        NvmlError::DriverNotLoaded => "NVIDIA's library is installed, and its kernel module is not loaded",
        NvmlError::LibRmVersionMismatch => {
            "the library and the kernel module are of different versions; reboot, or reload the module"
        }
        _ => return format!("NVML failed: {error}"),
    }
    .to_owned()
}
