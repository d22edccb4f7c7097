//! Reads the measured processes' share of an NVIDIA GPU.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, SystemTime};

use nvml_wrapper::Device;
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::NvmlError;

use super::errors::read;
use crate::devices::kernel::{open_files, sysfs};
use crate::devices::reading::{NoValue, ReadResult};
use crate::process::Pid;

const NOT_LISTED: &str = "cannot attribute: the driver lists none of the process's pids on this GPU";
const NO_SAMPLE: &str = "the driver had no new sample of the process, as when it is idle";

/// The pids by which the driver may know the measured processes. Some driver versions give the host's
/// pids and some the container's, and one version gives either, depending on the call.
pub struct MeasuredPids<'a> {
    root: &'a Path,
    /// Each process's pid as perfx knows it, and its pid in its container if it is in one.
    pids: Vec<(u32, Option<u32>)>,
}

impl<'a> MeasuredPids<'a> {
    pub fn new(root: &'a Path, pids: &[Pid]) -> Self {
        let both = |pid: &Pid| {
            let status = sysfs::text(root.join(format!("proc/{pid}/status"))).unwrap_or_default();
            let container_pid = sysfs::field(&status, "NSpid", ':')
                .and_then(|all| all.split_whitespace().skip(1).last()?.parse().ok());
            (pid.raw().cast_unsigned(), container_pid)
        };
        Self { root, pids: pids.iter().map(both).collect() }
    }

    pub fn is_empty(&self) -> bool {
        self.pids.is_empty()
    }

    /// Returns those of the driver's `listed` pids that belong to measured processes. A process's pid inside
    /// its container is ignored if a process on the host has the same number and uses a GPU, since the driver
    /// may mean that other process.
    fn among(&self, listed: &BTreeSet<u32>) -> BTreeSet<u32> {
        let uses_gpu_on_host = |pid: u32| {
            open_files::nodes(self.root, pid)
                .into_iter()
                .flatten()
                .any(|node| node.path.starts_with("/dev/nvidia"))
        };
        let choose = |&(host_pid, container_pid): &(u32, Option<u32>)| {
            if listed.contains(&host_pid) {
                return Some(host_pid);
            }
            container_pid.filter(|&pid| listed.contains(&pid) && !uses_gpu_on_host(pid))
        };
        self.pids.iter().filter_map(choose).collect()
    }
}

/// Returns the GPU memory of the measured processes, including any that they use through NVIDIA's
/// Multi-Process Service (MPS).
pub fn memory(device: &Device, pids: &MeasuredPids) -> ReadResult {
    let mut users = read(device.running_compute_processes())?;
    let direct: BTreeSet<u32> = users.iter().map(|user| user.pid).collect();
    let through_mps = device.mps_running_compute_processes().unwrap_or_default();
    users.extend(through_mps.into_iter().filter(|client| !direct.contains(&client.pid)));

    let measured = pids.among(&users.iter().map(|user| user.pid).collect());
    let bytes = |&pid: &u32| {
        let entries: Vec<_> =
            users.iter().filter(|user| user.pid == pid).map(|user| &user.used_gpu_memory).collect();
        match entries[..] {
            // A process with a CUDA context always has some memory, so zero means that it is not known.
            [UsedGpuMemory::Used(bytes @ 1..)] => Ok(*bytes as f64),
            [_] => Err("cannot attribute: the driver lists the process without its memory".into()),
            _ => Err("cannot attribute: the driver lists several processes with its pid".into()),
        }
    };
    if measured.is_empty() { Err(NOT_LISTED.into()) } else { measured.iter().map(bytes).sum() }
}

/// Reads the new entries in the driver's buffer of utilization samples. An idle process gets no entries.
#[derive(Default)]
pub struct ProcessUtilization {
    /// The timestamp of the newest sample so far. It is `None` before the first request.
    newest_us: Option<u64>,
}

impl ProcessUtilization {
    pub fn sample(&mut self, device: &Device, pids: &MeasuredPids) -> ReadResult {
        let seen_us = self.newest_us;
        let mut samples = match device.process_utilization_stats(seen_us) {
            Err(NvmlError::NotFound) => Vec::new(),
            found => read(found)?,
        };
        // Only samples newer than `newest_us` are requested, so a wrong timestamp in the future would hide
        // every later sample. Samples that lie more than a minute ahead are therefore dropped.
        let soon = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default() + Duration::from_mins(1);
        let fresh_us = seen_us.unwrap_or(0) + 1..soon.as_micros() as u64;
        samples.retain(|sample| {
            fresh_us.contains(&sample.timestamp)
                && [sample.sm_util, sample.mem_util, sample.enc_util, sample.dec_util]
                    .iter()
                    .all(|&share| share <= 100)
        });
        self.newest_us = samples.iter().map(|sample| sample.timestamp).max().or(seen_us).or(Some(0));
        // The first answer is the driver's whole buffer, which dates from before the measurement.
        if seen_us.is_none() {
            return Err(NoValue::Pending);
        }

        let measured = pids.among(&samples.iter().map(|sample| sample.pid).collect());
        let mean = |&pid: &u32| {
            let own = || samples.iter().filter(move |sample| sample.pid == pid);
            own().map(|sample| f64::from(sample.sm_util)).sum::<f64>() / own().count() as f64
        };
        if measured.is_empty() {
            Err(NO_SAMPLE.into())
        } else {
            Ok(measured.iter().map(mean).sum::<f64>().min(100.0))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::devices::fake_root::{FakeRoot, PID};

    #[test]
    fn a_containers_pid_is_not_taken_from_a_process_outside() {
        let tree = FakeRoot::new();
        tree.write(&format!("proc/{PID}"), &[("status", &format!("NSpid:\t{PID}\t7"))]);
        let pids = MeasuredPids::new(tree.root(), &[Pid::from_raw(PID)]);
        assert_eq!(pids.among(&[7, PID].into()), [PID].into());
        assert_eq!(pids.among(&[7, 8].into()), [7].into());
        tree.link("proc/7/fd/3", "/dev/nvidiactl");
        assert_eq!(pids.among(&[7, 8].into()), [].into());
    }
}
