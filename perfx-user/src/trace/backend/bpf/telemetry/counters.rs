//! Performance counters: their names, and one of each on every CPU.

use std::io;
use std::os::fd::AsRawFd;
use std::str::FromStr;

use perf_event::Builder;
use perf_event::events::{Cache, CacheId, CacheOp, CacheResult, Dynamic, Hardware, Raw, Software};
use perfx_results::error::Result;
use perfx_results::text;

use super::sampler::online_cpus;
use crate::trace::backend::bpf::bytecode;
use crate::trace::backend::bpf::loader::Kernel;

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
    // A CPU has no task clock, and its own runs at the same rate while the thread is on it.
    ("task-clock", Software::CPU_CLOCK),
    ("page-faults", Software::PAGE_FAULTS),
    ("minor-faults", Software::PAGE_FAULTS_MIN),
    ("major-faults", Software::PAGE_FAULTS_MAJ),
    ("context-switches", Software::CONTEXT_SWITCHES),
    ("cpu-migrations", Software::CPU_MIGRATIONS),
];

/// One of perf's names, in lower case.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Counter(String);

impl Counter {
    pub fn defaults() -> Vec<Self> {
        HARDWARE[..DEFAULTS].iter().map(|(name, _)| Self((*name).to_owned())).collect()
    }

    pub fn name(&self) -> &str {
        &self.0
    }

    /// `None` if the name has no meaning.
    fn builder(&self) -> Option<io::Result<Builder<'static>>> {
        fn find<T: Copy>(table: &[(&str, T)], wanted: &str) -> Option<T> {
            table.iter().find(|(name, _)| *name == wanted).map(|(_, event)| *event)
        }
        let name = self.name();
        if let Some((unit, event)) = name.trim_end_matches('/').split_once('/') {
            let is_plain = |part: &str| {
                !part.is_empty()
                    && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
            };
            let build =
                || Ok(Builder::new(Dynamic::builder(unit)?.event(event)?.build().map_err(io::Error::other)?));
            return (is_plain(unit) && is_plain(event)).then(build);
        }
        let misses = |which| Cache { which, operation: CacheOp::READ, result: CacheResult::MISS };
        let raw = || Some(Raw::new(u64::from_str_radix(name.strip_prefix('r')?, 16).ok()?));
        (find(&HARDWARE, name).map(Builder::new))
            .or_else(|| find(&SOFTWARE, name).map(Builder::new))
            .or_else(|| find(&CACHES, name).map(misses).map(Builder::new))
            .or_else(|| raw().map(Builder::new))
            .map(Ok)
    }

    fn open(&self, cpus: &[u32]) -> io::Result<Vec<perf_event::Counter>> {
        let mut builder = self.builder().unwrap_or(Err(io::ErrorKind::NotFound.into()))?;
        builder.any_pid().include_kernel().include_hv().enabled(true);
        cpus.iter().map(|&cpu| builder.one_cpu(cpu as usize).build()).collect()
    }
}

impl FromStr for Counter {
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
        let similar = text::near(&counter.0, names.iter().map(|&name| name.to_owned()).collect());
        Err(format!(
            "no such counter; {}the names are {}, a raw code such as r01c2, UNIT/EVENT, or none",
            text::suggestion(&similar),
            names.join(", ")
        ))
    }
}

pub const UNREADABLE: &str = "this kernel lacks bpf_perf_event_read_value, so eBPF cannot read counters";

type Place = std::result::Result<usize, &'static str>;

/// The kernel programs read them for as long as this lives.
#[derive(Default)]
pub struct Counters(Vec<Vec<perf_event::Counter>>);

impl Counters {
    /// One that cannot be had is no error. `wanted` holds no more than the marks have room for.
    pub fn open(
        kernel: &Kernel,
        wanted: &[Counter],
        allowed: std::result::Result<(), &'static str>,
    ) -> Result<(Self, Vec<(Counter, Place)>)> {
        let (cpus, mut counters, mut places) = (online_cpus()?, Self::default(), Vec::new());
        for counter in wanted {
            let place = counters.0.len();
            let opened = allowed.and_then(|()| {
                let events = counter.open(&cpus).map_err(|error| why_not(&error))?;
                if !bytecode::reads_counters() {
                    return Err(UNREADABLE);
                }
                let mut each = cpus.iter().zip(&events);
                each.try_for_each(|(&cpu, event)| kernel.set_counter(place, cpu, event.as_raw_fd()))
                    .map_err(|_| "the kernel does not let eBPF read this counter")?;
                Ok(events)
            });
            places.push((counter.clone(), opened.map(|events| counters.0.push(events)).map(|()| place)));
        }
        Ok((counters, places))
    }

    pub fn count(&self) -> u32 {
        self.0.len() as u32
    }
}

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
    use super::Counter;

    #[test]
    fn names_are_perfs_in_any_case() {
        let parse = |text: &str| text.parse::<Counter>().map(|counter| counter.0);
        let parsed =
            ["LLC-load-misses", " page_faults", "r01C2", "msr/tsc/"].map(|text| parse(text).unwrap());
        assert_eq!(parsed, ["llc-load-misses", "page-faults", "r01c2", "msr/tsc"]);
        assert!(["", "r", "../x", "a/b/c"].map(parse).iter().all(Result::is_err));
        assert!(parse("cycels").unwrap_err().contains("did you mean cycles"));
    }
}
