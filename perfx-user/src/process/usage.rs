//! Reads how much of the machine a process is using.

use std::fs;
use std::time::{Duration, Instant};

use super::handle::Process;
use super::quota::{self, Quota, QuotaLookup, number_after};

/// One reading of a process's CPU time, memory, threads and CPU limits.
#[derive(Clone, Debug)]
pub struct ResourceUsage {
    pub at: Instant,
    pub cpu: Duration,
    pub resident_bytes: u64,
    pub peak_resident_bytes: u64,
    pub threads: u64,
    /// The CPUs that the main thread may run on.
    pub affinity: Vec<usize>,
    pub quota: Option<Quota>,
    /// Whether the process may be under a quota on a cgroup that perfx cannot see.
    pub is_quota_hidden: bool,
}

impl Process {
    /// Returns the size of the code of the process's libraries, which changes when it loads one.
    pub fn code_bytes(&self) -> Option<u64> {
        Some(number_after(&self.pid.status("VmLib")?, "")? * 1024)
    }

    /// Takes a reading, or returns `None` if the process has exited.
    pub fn resource_usage(&self) -> Option<ResourceUsage> {
        let status = fs::read(self.pid.path("status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let QuotaLookup { quota, is_hidden } = quota::look_up(self.pid);
        let usage = ResourceUsage {
            at: Instant::now(),
            cpu: Duration::from_nanos(self.pid.cpu_ns()?),
            resident_bytes: number_after(&status, "VmRSS:")? * 1024,
            peak_resident_bytes: number_after(&status, "VmHWM:")? * 1024,
            threads: number_after(&status, "Threads:")?,
            affinity: self.pid.affinity(),
            quota,
            is_quota_hidden: is_hidden,
        };
        (!self.has_exited()).then_some(usage)
    }
}
