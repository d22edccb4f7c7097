//! Opens each performance counter on every CPU, for the kernel programs to read.

use std::io;
use std::os::fd::AsRawFd;

use perf_event::Builder;
use perf_event::events::Hardware;
use perfx_results::error::Result;

use super::sampler::online_cpus;
use crate::trace::backend::bpf::embedded_object;
use crate::trace::backend::bpf::loader::BpfObject;
use crate::trace::backend::{CounterName, CounterSlot};

pub const UNREADABLE: &str = "this kernel lacks bpf_perf_event_read_value, so eBPF cannot read counters";

/// Holds one perf event for each counter and CPU. The kernel programs read them for as long as this lives.
#[derive(Default)]
pub struct OpenCounters(Vec<Vec<perf_event::Counter>>);

impl OpenCounters {
    /// Opens the `wanted` counters, of which there must be no more than a record has room for. A counter
    /// that is unavailable is no error. If `allowed` holds a reason, all are unavailable for that reason.
    pub fn open_all(
        &mut self,
        kernel: &BpfObject,
        wanted: &[CounterName],
        allowed: std::result::Result<(), &'static str>,
    ) -> Result<Vec<(CounterName, CounterSlot)>> {
        let cpus = online_cpus()?;
        let mut slots = Vec::new();
        for counter in wanted {
            slots.push((counter.clone(), allowed.and_then(|()| self.open(kernel, counter, &cpus))));
        }
        Ok(slots)
    }

    fn open(&mut self, kernel: &BpfObject, counter: &CounterName, cpus: &[u32]) -> CounterSlot {
        let events = counter.open(cpus).map_err(|error| why_not(&error))?;
        if !embedded_object::reads_counters() {
            return Err(UNREADABLE);
        }
        let slot = self.0.len();
        for (&cpu, event) in cpus.iter().zip(&events) {
            let stored = kernel.set_counter(slot, cpu, event.as_raw_fd());
            stored.map_err(|_| "the kernel does not let eBPF read this counter")?;
        }
        self.0.push(events);
        Ok(slot)
    }

    pub fn count(&self) -> u32 {
        self.0.len() as u32
    }
}

/// Explains why a counter could not be opened.
fn why_not(error: &io::Error) -> &'static str {
    let has_hardware = || Builder::new(Hardware::INSTRUCTIONS).build().is_ok();
    match error.kind() {
        io::ErrorKind::PermissionDenied => "the kernel does not let perfx count on every CPU",
        _ if error.raw_os_error().is_some() && !has_hardware() => "this machine exposes no hardware counters",
        _ => "this machine lacks this counter, on some or all of its CPUs",
    }
}
