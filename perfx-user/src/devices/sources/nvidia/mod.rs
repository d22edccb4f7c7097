//! NVIDIA's GPUs, read through NVML, the management library that comes with the driver.

mod errors;
mod gpu;
mod processes;

use std::path::{Path, PathBuf};

use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

use self::errors::explain;
use self::gpu::{MigRole, NvidiaGpu};
use self::processes::MeasuredPids;
use crate::devices::reading::DeviceSample;
use crate::devices::source::{DeviceInfo, DeviceSource, SampleRequest, SourceError, SourceInfo};

const LIBRARY: &str = "libnvidia-ml.so.1";
const MAX_GPUS: u32 = 64;
const MAX_MIG_INSTANCES: u32 = 16;
/// Reading a GPU's PCIe throughput blocks, so it is read only once in this many samples.
const SAMPLES_PER_PCIE_READING: usize = 8;

pub struct Nvidia {
    root: PathBuf,
    /// The devices in the order of their discovery. An entry is `None` if NVML gave no handle for the device.
    gpus: Vec<Option<NvidiaGpu>>,
    samples_taken: usize,
}

impl Nvidia {
    pub fn new(root: &Path) -> Self {
        Self { root: root.to_owned(), gpus: Vec::new(), samples_taken: 0 }
    }

    /// Adds a GPU and its MIG instances, and describes them. `fallback_id` identifies a GPU that reports
    /// neither a UUID nor a PCI address.
    fn add_gpu(&mut self, nvml: &Nvml, device: Device<'static>, fallback_id: &str) -> Vec<DeviceInfo> {
        let uses_mig = device.mig_mode().is_ok_and(|mode| mode.current == 1);
        // NVML gives the number of slots for instances, and any of them may be empty.
        let slots = if uses_mig { device.mig_device_count().unwrap_or(0).min(MAX_MIG_INSTANCES) } else { 0 };
        let instances: Vec<_> =
            (0..slots).filter_map(|slot| Some((slot, device.mig_device_by_index(slot).ok()?))).collect();

        let gpu = NvidiaGpu::new(device, if uses_mig { MigRole::Parent } else { MigRole::Undivided });
        let info = gpu.info(fallback_id).with("driver", nvml.sys_driver_version().ok());
        let parent_id = info.id.clone();
        let mut found = vec![info];
        self.gpus.push(Some(gpu));
        for (slot, instance) in instances {
            let gpu = NvidiaGpu::new(instance, MigRole::Instance);
            found.push(gpu.info(&format!("{parent_id} instance {slot}")).with("parent", Some(&*parent_id)));
            self.gpus.push(Some(gpu));
        }
        found
    }

    /// Returns whether to read the PCIe throughput of the GPU at `index` in this sample. The first sample
    /// reads it for every GPU, and after that the GPUs take turns.
    fn is_pcie_turn(samples_taken: usize, index: usize) -> bool {
        samples_taken == 0
            || (samples_taken - 1) % SAMPLES_PER_PCIE_READING == index % SAMPLES_PER_PCIE_READING
    }
}

fn load_library() -> Result<&'static Nvml, SourceError> {
    match Nvml::builder().lib_path(LIBRARY.as_ref()).init() {
        // NVML is never shut down. That would be one more call that can hang, and exiting cleans up too.
        Ok(nvml) => Ok(Box::leak(Box::new(nvml))),
        Err(NvmlError::LibloadingError(error)) => {
            let cause =
                std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string);
            Err(SourceError::Absent(format!("NVIDIA's driver library cannot be loaded: {cause}")))
        }
        Err(error @ NvmlError::DriverNotLoaded) => Err(SourceError::Absent(explain(&error))),
        Err(error) => Err(SourceError::Broken(explain(&error))),
    }
}

impl DeviceSource for Nvidia {
    fn info(&self) -> SourceInfo {
        SourceInfo::new("gpu", "nvidia", "NVIDIA's driver")
    }

    fn drm_driver(&self) -> Option<&'static str> {
        Some("nvidia")
    }

    fn discover(&mut self) -> Result<Vec<DeviceInfo>, SourceError> {
        let nvml = load_library()?;
        let count = nvml.device_count().map_err(|error| SourceError::Broken(explain(&error)))?;
        let mut found = Vec::new();
        for index in 0..count.min(MAX_GPUS) {
            // The index can change with a reboot, so it serves as the id only if the GPU has no UUID or
            // address.
            let fallback_id = format!("index {index}");
            match nvml.device_by_index(index) {
                Ok(device) => found.extend(self.add_gpu(nvml, device, &fallback_id)),
                Err(error) => {
                    let unavailable = Some(explain(&error));
                    found.push(DeviceInfo { unavailable, ..DeviceInfo::new(fallback_id, "NVIDIA GPU") });
                    self.gpus.push(None);
                }
            }
        }
        SourceError::absent_if_empty(found, "NVIDIA's driver is loaded, and has no GPU")
    }

    fn sample(&mut self, request: SampleRequest, samples: &mut [DeviceSample]) -> Result<(), String> {
        let pids = MeasuredPids::new(&self.root, request.pids);
        for (index, (gpu, sample)) in self.gpus.iter_mut().zip(samples).enumerate() {
            if let Some(gpu) = gpu {
                gpu.sample(request.now_ns, &pids, Self::is_pcie_turn(self.samples_taken, index), sample);
            }
        }
        self.samples_taken += 1;
        Ok(())
    }
}
