//! Parses the names of performance counters, and opens each counter on every CPU.

use std::io;
use std::os::fd::AsRawFd;
use std::str::FromStr;

use perf_event::Builder;
use perf_event::events::{Cache, CacheId, CacheOp, CacheResult, Dynamic, Hardware, Raw, Software};
use perfx_results::error::Result;
use perfx_results::text;

use super::sampler::online_cpus;
use crate::trace::backend::bpf::embedded_object;
use crate::trace::backend::bpf::loader::BpfObject;

const HARDWARE: [(&str, Hardware); 10] = [
    ("cycles", Hardware::CPU_CYCLES),
    ("instructions", Hardware::INSTRUCTIONS),
    ("cache-misses", Hardware::CACHE_MISSES),
    ("branch-misses", Hardware::BRANCH_MISSES),
    ("cache-references", Hardware::CACHE_REFERENCES),
    ("branches", Hardware::BRANCH_INSTRUCTIONS),
    ("bus-cycles", Hardware::BUS_CYCLES),
    ("ref-cycles", Hardware::REF_CPU_CYCLES),
    ("stalled-cycles-frontend", Hardware::STALLED_CYCLES_FRONTEND),
    ("stalled-cycles-backend", Hardware::STALLED_CYCLES_BACKEND),
];
/// This many of the first hardware counters are used when the user names none.
const DEFAULTS: usize = 4;
const CACHES: [(&str, CacheId); 5] = [
    ("l1-dcache-load-misses", CacheId::L1D),
    ("l1-icache-load-misses", CacheId::L1I),
    ("llc-load-misses", CacheId::LL),
    ("dtlb-load-misses", CacheId::DTLB),
    ("itlb-load-misses", CacheId::ITLB),
];
const SOFTWARE: [(&str, Software); 7] = [
    ("cpu-clock", Software::CPU_CLOCK),
    // perfx opens its counters on CPUs, and a task clock exists only for a task. The CPU clock advances by
    // the same amount while the thread runs on that CPU.
    ("task-clock", Software::CPU_CLOCK),
    ("page-faults", Software::PAGE_FAULTS),
    ("minor-faults", Software::PAGE_FAULTS_MIN),
    ("major-faults", Software::PAGE_FAULTS_MAJ),
    ("context-switches", Software::CONTEXT_SWITCHES),
    ("cpu-migrations", Software::CPU_MIGRATIONS),
];

/// The name of a counter as `perf` spells it, in lower case.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CounterName(String);

impl CounterName {
    pub fn defaults() -> Vec<Self> {
        HARDWARE[..DEFAULTS].iter().map(|(name, _)| Self((*name).to_owned())).collect()
    }

    pub fn name(&self) -> &str {
        &self.0
    }

    /// Returns `None` if the name has none of the known forms. The inner error is for a name of the form
    /// `UNIT/EVENT` that this machine lacks.
    fn builder(&self) -> Option<io::Result<Builder<'static>>> {
        fn find<T: Copy>(table: &[(&str, T)], wanted: &str) -> Option<T> {
            table.iter().find(|(name, _)| *name == wanted).map(|(_, event)| *event)
        }
        let name = self.name();
        if let Some((unit, event)) = name.trim_end_matches('/').split_once('/') {
            // Both parts become components of a path in sysfs.
            let is_plain = |part: &str| {
                !part.is_empty()
                    && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
            };
            let build =
                || Ok(Builder::new(Dynamic::builder(unit)?.event(event)?.build().map_err(io::Error::other)?));
            return (is_plain(unit) && is_plain(event)).then(build);
        }
        let builder = if let Some(event) = find(&HARDWARE, name) {
            Builder::new(event)
        } else if let Some(event) = find(&SOFTWARE, name) {
            Builder::new(event)
        } else if let Some(which) = find(&CACHES, name) {
            Builder::new(Cache { which, operation: CacheOp::READ, result: CacheResult::MISS })
        } else {
            Builder::new(Raw::new(u64::from_str_radix(name.strip_prefix('r')?, 16).ok()?))
        };
        Some(Ok(builder))
    }

    fn open(&self, cpus: &[u32]) -> io::Result<Vec<perf_event::Counter>> {
        let mut builder = self.builder().unwrap_or(Err(io::ErrorKind::NotFound.into()))?;
        builder.any_pid().include_kernel().include_hv().enabled(true);
        cpus.iter().map(|&cpu| builder.one_cpu(cpu as usize).build()).collect()
    }
}

impl FromStr for CounterName {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        let text = text.trim().to_ascii_lowercase();
        let counter = Self(if text.contains('/') {
            text.trim_end_matches('/').to_owned()
        } else {
            text.replace('_', "-")
        });
        if counter.builder().is_some() || counter.0 == "none" {
            return Ok(counter);
        }
        let names =
            [&HARDWARE.map(|row| row.0)[..], &CACHES.map(|row| row.0), &SOFTWARE.map(|row| row.0)].concat();
        let similar = text::similar_names(&counter.0, names.iter().map(|&name| name.to_owned()).collect());
        Err(format!(
            "no such counter; {}the names are {}, a raw code such as r01c2, UNIT/EVENT, or none",
            text::suggestion(&similar),
            names.join(", ")
        ))
    }
}

pub const UNREADABLE: &str = "this kernel lacks bpf_perf_event_read_value, so eBPF cannot read counters";

/// The index at which the kernel programs report a counter, or the reason why it is unavailable.
pub type CounterSlot = std::result::Result<usize, &'static str>;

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

#[cfg(test)]
mod tests {
    use super::CounterName;

    #[test]
    fn names_are_perfs_in_any_case() {
        let parse = |text: &str| text.parse::<CounterName>().map(|counter| counter.0);
        let parsed =
            ["LLC-load-misses", " page_faults", "r01C2", "msr/tsc/"].map(|text| parse(text).unwrap());
        assert_eq!(parsed, ["llc-load-misses", "page-faults", "r01c2", "msr/tsc"]);
        assert!(["", "r", "../x", "a/b/c"].map(parse).iter().all(Result::is_err));
        assert!(parse("cycels").unwrap_err().contains("did you mean cycles"));
    }
}
