//! Reads one NVIDIA GPU, or one instance of a GPU that is partitioned with Multi-Instance GPU (MIG).

use std::time::Duration;

use nvml_wrapper::Device;
use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::{Clock, PcieUtilCounter, TemperatureSensor};
use nvml_wrapper::error::NvmlError;

use super::errors::{GPU_LOST, read};
use super::processes::{self, MeasuredPids, ProcessUtilization};
use crate::devices::counter::DeltaCounter;
use crate::devices::reading::{DeviceSample, NoValue};
use crate::devices::source::DeviceInfo;

/// The longest time over which the driver averages a reading. Depending on the GPU, it may be as little
/// as a sixth of this.
const AVERAGING_WINDOW: Duration = Duration::from_secs(1);
/// The time over which the driver measures the PCIe throughput. The NVML call blocks for that whole time.
const PCIE_WINDOW: Duration = Duration::from_millis(20);
const UNDER_MIG: &str = "the driver does not report it under MIG";

/// The reasons for a lower clock that count as throttling for power. Neither being idle nor a clock
/// that someone has set counts as throttling.
const POWER_REASONS: ThrottleReasons =
    ThrottleReasons::SW_POWER_CAP.union(ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN);
const HEAT_REASONS: ThrottleReasons =
    ThrottleReasons::SW_THERMAL_SLOWDOWN.union(ThrottleReasons::HW_THERMAL_SLOWDOWN);
const THROTTLING: [(&str, ThrottleReasons); 3] = [
    ("throttled_percent", POWER_REASONS.union(HEAT_REASONS).union(ThrottleReasons::HW_SLOWDOWN)),
    ("power_throttled_percent", POWER_REASONS),
    ("heat_throttled_percent", HEAT_REASONS),
];

/// A device's part in Multi-Instance GPU (MIG), which divides one GPU into several.
#[derive(Clone, Copy, PartialEq)]
pub enum MigRole {
    Undivided,
    /// The GPU is divided into instances.
    Parent,
    Instance,
}

pub struct NvidiaGpu {
    device: Device<'static>,
    role: MigRole,
    power_window: Option<Duration>,
    energy: DeltaCounter,
    utilization: ProcessUtilization,
}

impl NvidiaGpu {
    pub fn new(device: Device<'static>, role: MigRole) -> Self {
        // Up to the GA100 chip, whose compute capability is 8.0, a power reading is instantaneous. Later GPUs
        // report an average.
        let is_instant =
            device.cuda_compute_capability().is_ok_and(|level| (level.major, level.minor) <= (8, 0));
        let power_window = (!is_instant).then_some(AVERAGING_WINDOW);
        Self {
            device,
            role,
            power_window,
            energy: DeltaCounter::default(),
            utilization: ProcessUtilization::default(),
        }
    }

    /// Describes the GPU. Its id is its UUID, or else its PCI address, or else `fallback_id`.
    pub fn info(&self, fallback_id: &str) -> DeviceInfo {
        let device = &self.device;
        let address = device
            .pci_info()
            .ok()
            .map(|pci| format!("{:04x}:{:02x}:{:02x}.0", pci.domain, pci.bus, pci.device));
        let id = match (device.uuid(), &address) {
            (Ok(uuid), _) => uuid,
            // A MIG instance shares its PCI address with its parent, so the address cannot identify it.
            (Err(_), Some(address)) if self.role != MigRole::Instance => address.clone(),
            (Err(_), _) => fallback_id.to_owned(),
        };
        let name = device.name().unwrap_or_else(|_| "NVIDIA GPU".to_owned());
        let memory_bytes = device.memory_info().ok().map(|memory| memory.total);
        let power_limit_watts =
            device.enforced_power_limit().ok().map(|milliwatts| f64::from(milliwatts) / 1e3);
        DeviceInfo::new(id, name)
            .with("pci_address", address)
            .with("memory_total_bytes", memory_bytes)
            .with("power_limit_watts", power_limit_watts)
            .with("mig", (self.role == MigRole::Parent).then_some(true))
    }

    pub fn sample(&mut self, now_ns: u64, pids: &MeasuredPids, reads_pcie: bool, sample: &mut DeviceSample) {
        let device = &self.device;
        let rates = if self.role == MigRole::Undivided {
            read(device.utilization_rates())
        } else {
            Err(UNDER_MIG.into())
        };
        sample.put_mean(
            "utilization_percent",
            rates.clone().map(|rates| rates.gpu.into()),
            Some(AVERAGING_WINDOW),
        );
        sample.put_mean(
            "memory_activity_percent",
            rates.map(|rates| rates.memory.into()),
            Some(AVERAGING_WINDOW),
        );
        sample.put("memory_used_bytes", read(device.memory_info()).map(|memory| memory.used as f64));
        if self.role != MigRole::Instance {
            self.sample_board(now_ns, reads_pcie, sample);
        }
        let utilization = match self.role {
            MigRole::Undivided => self.utilization.sample(&self.device, pids),
            _ => Err(UNDER_MIG.into()),
        };
        if !pids.is_empty() && self.role != MigRole::Parent {
            sample.put("process_memory_bytes", processes::memory(&self.device, pids));
            sample.put_mean("process_utilization_when_active_percent", utilization, Some(AVERAGING_WINDOW));
        }
        if sample.readings.iter().any(|reading| reading.value == Err(GPU_LOST.into())) {
            sample.alarm = Some(GPU_LOST.to_owned());
        }
    }

    /// Takes the readings of the physical board, which its MIG instances share.
    fn sample_board(&mut self, now_ns: u64, reads_pcie: bool, sample: &mut DeviceSample) {
        let device = &self.device;
        let number = |result: Result<u32, NvmlError>| read(result).map(f64::from);
        sample.put_mean(
            "power_watts",
            number(device.power_usage()).map(|milliwatts| milliwatts / 1e3),
            self.power_window,
        );
        let millijoules = read(device.total_energy_consumption()).map(|total| total as f64);
        sample.put_delta("energy_joules", &self.energy.advance(now_ns, millijoules), |delta| {
            delta.amount / 1e3
        });
        sample.put("temperature_celsius", number(device.temperature(TemperatureSensor::Gpu)));
        sample.put("clock_hertz", number(device.clock_info(Clock::SM)).map(|megahertz| megahertz * 1e6));
        let reasons = read(device.current_throttle_reasons());
        for (key, wanted) in THROTTLING {
            sample.put(
                key,
                reasons.clone().map(|reasons| if reasons.intersects(wanted) { 100.0 } else { 0.0 }),
            );
        }
        for (key, counter) in [
            ("pcie_sent_bytes_per_second", PcieUtilCounter::Send),
            ("pcie_received_bytes_per_second", PcieUtilCounter::Receive),
        ] {
            let kilobytes =
                if reads_pcie { number(device.pcie_throughput(counter)) } else { Err(NoValue::Pending) };
            sample.put_mean(key, kilobytes.map(|kilobytes| kilobytes * 1e3), Some(PCIE_WINDOW));
        }
    }
}
