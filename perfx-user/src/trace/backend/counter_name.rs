//! Parses the names of performance counters, and opens a counter by its name.

use std::io;
use std::str::FromStr;

use perf_event::Builder;
use perf_event::events::{Cache, CacheId, CacheOp, CacheResult, Dynamic, Hardware, Raw, Software};
use perfx_results::text;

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

    pub(super) fn open(&self, cpus: &[u32]) -> io::Result<Vec<perf_event::Counter>> {
        let mut builder = self.builder().unwrap_or(Err(io::ErrorKind::NotFound.into()))?;
        builder.any_pid().include_kernel().include_hv().enabled(true);
        cpus.iter().map(|&cpu| builder.one_cpu(cpu as usize).build()).collect()
    }
}

impl FromStr for CounterName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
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
