//! The traced processes' share of an NVIDIA GPU.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, SystemTime};

use nvml_wrapper::Device;
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::NvmlError;

use super::read;
use crate::devices::backend::{Gap, Read};
use crate::devices::{open_files, sysfs};
use crate::process::Pid;

const NOT_LISTED: &str = "cannot attribute: the driver lists none of the process's pids on this GPU";
const NO_SAMPLE: &str = "the driver had no new sample of the process, as when it is idle";

/// Each process's pid as perfx knows it, and the one in its container. Drivers give either,
/// and one version gives both, by call.
pub struct Targets<'a> {
    root: &'a Path,
    pids: Vec<(u32, Option<u32>)>,
}

impl<'a> Targets<'a> {
    pub fn new(root: &'a Path, pids: &[Pid]) -> Self {
        let both = |pid: &Pid| {
            let status = sysfs::text(root.join(format!("proc/{pid}/status"))).unwrap_or_default();
            let inner = sysfs::field(&status, "NSpid", ':')
                .and_then(|all| all.split_whitespace().skip(1).last()?.parse().ok());
            (pid.raw().cast_unsigned(), inner)
        };
        Self { root, pids: pids.iter().map(both).collect() }
    }

    pub fn is_empty(&self) -> bool {
        self.pids.is_empty()
    }

    /// Those of the `listed` pids that are traced. A container's pid is not taken where it is
    /// also that of a user of a GPU outside.
    fn among(&self, listed: &BTreeSet<u32>) -> BTreeSet<u32> {
        let is_anothers = |pid: u32| {
            open_files::nodes(self.root, pid)
                .into_iter()
                .flatten()
                .any(|node| node.path.starts_with("/dev/nvidia"))
        };
        let choose = |&(outer, inner): &(u32, Option<u32>)| {
            listed
                .get(&outer)
                .copied()
                .or_else(|| inner.filter(|&inner| listed.contains(&inner) && !is_anothers(inner)))
        };
        self.pids.iter().filter_map(choose).collect()
    }
}

pub fn memory(device: &Device, targets: &Targets) -> Read {
    let mut users = read(device.running_compute_processes())?;
    let direct: BTreeSet<u32> = users.iter().map(|user| user.pid).collect();
    let through_mps = device.mps_running_compute_processes().unwrap_or_default();
    users.extend(through_mps.into_iter().filter(|client| !direct.contains(&client.pid)));

    let traced = targets.among(&users.iter().map(|user| user.pid).collect());
    let bytes = |&pid: &u32| {
        let entries: Vec<_> =
            users.iter().filter(|user| user.pid == pid).map(|user| &user.used_gpu_memory).collect();
        match entries[..] {
            // A process with a context always has some memory.
            [UsedGpuMemory::Used(bytes @ 1..)] => Ok(*bytes as f64),
            [_] => Err("cannot attribute: the driver lists the process without its memory".into()),
            _ => Err("cannot attribute: the driver lists several processes with its pid".into()),
        }
    };
    if traced.is_empty() { Err(NOT_LISTED.into()) } else { traced.iter().map(bytes).sum() }
}

/// The driver's samples of each process, which leave out the idle ones.
#[derive(Default)]
pub struct Activity {
    newest_us: Option<u64>,
}

impl Activity {
    pub fn sample(&mut self, device: &Device, targets: &Targets) -> Read {
        let seen_us = self.newest_us;
        let mut samples = match device.process_utilization_stats(seen_us) {
            Err(NvmlError::NotFound) => Vec::new(),
            found => read(found)?,
        };
        // A junk time in the future would hide every later sample.
        let soon = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default() + Duration::from_mins(1);
        let fresh_us = seen_us.unwrap_or(0) + 1..soon.as_micros() as u64;
        samples.retain(|sample| {
            fresh_us.contains(&sample.timestamp)
                && [sample.sm_util, sample.mem_util, sample.enc_util, sample.dec_util]
                    .iter()
                    .all(|&share| share <= 100)
        });
        self.newest_us = samples.iter().map(|sample| sample.timestamp).max().or(seen_us).or(Some(0));
        // The first answer is the driver's whole buffer, from before the measurement.
        seen_us.ok_or(Gap::NotYet)?;

        let traced = targets.among(&samples.iter().map(|sample| sample.pid).collect());
        let mean = |&pid: &u32| {
            let own = || samples.iter().filter(move |sample| sample.pid == pid);
            own().map(|sample| f64::from(sample.sm_util)).sum::<f64>() / own().count() as f64
        };
        if traced.is_empty() {
            Err(NO_SAMPLE.into())
        } else {
            Ok(traced.iter().map(mean).sum::<f64>().min(100.0))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::devices::synthetic::{PID, Tree};

    #[test]
    fn a_containers_pid_is_not_taken_from_a_process_outside() {
        let tree = Tree::new();
        tree.write(&format!("proc/{PID}"), &[("status", &format!("NSpid:\t{PID}\t7"))]);
        let targets = Targets::new(tree.root(), &[Pid::from_raw(PID)]);
        assert_eq!(targets.among(&[7, PID].into()), [PID].into());
        assert_eq!(targets.among(&[7, 8].into()), [7].into());
        tree.link("proc/7/fd/3", "/dev/nvidiactl");
        assert_eq!(targets.among(&[7, 8].into()), [].into());
    }
}
