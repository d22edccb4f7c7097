//! Keeps a copy of what the collector needs from the registry.
//!
//! Locking the registry for each call would be slow. The collector must also not hold that lock when it calls
//! the observer, which may block.

use std::ops::Range;

use perfx_common::calls::CallEvent;

use super::fast_map::FastMap;
use super::symbolize::Symbolizer;
use crate::cpython::CodeKind;
use crate::process::Pid;
use crate::trace::ids::ProcessKey;
use crate::trace::registry::Registry;

/// The cache of processes is emptied when it has this many.
const MAX_PROCESSES: usize = 1_024;

/// What the registry knows of one process.
#[derive(Clone)]
pub struct CachedProcess {
    pub pid: Pid,
    /// The latest span of time in which the process's GPU driver was probed.
    driver_window: Option<Range<u64>>,
}

impl CachedProcess {
    /// Returns whether the GPU driver was probed from the call's start to its end.
    pub fn was_driver_probed_during(&self, call: &CallEvent) -> bool {
        let end_ns = call.start_ns + call.wall_ns;
        self.driver_window
            .as_ref()
            .is_some_and(|window| window.start <= call.start_ns && end_ns <= window.end)
    }
}

pub struct RegistryCache {
    registry: Registry,
    /// The registry's version when the copy was made.
    version: u64,
    /// The name of each function, by its number.
    pub names: Vec<String>,
    /// The kind of each function's code, by its number.
    pub kinds: Vec<Option<CodeKind>>,
    /// How many selectors had matched when the functions were copied.
    matched_selectors: usize,
    /// The processes that have been looked up since the registry last changed.
    processes: FastMap<ProcessKey, CachedProcess>,
}

impl RegistryCache {
    pub fn new(registry: Registry) -> Self {
        Self {
            registry,
            version: 0,
            names: Vec::new(),
            kinds: Vec::new(),
            matched_selectors: 0,
            processes: FastMap::default(),
        }
    }

    /// Brings the copy up to date, and tells the symbolizer of any new traced files.
    #[inline]
    pub fn refresh(&mut self, symbolizer: &mut Symbolizer) {
        if self.registry.version() != self.version {
            self.reload(symbolizer);
        }
    }

    #[cold]
    fn reload(&mut self, symbolizer: &mut Symbolizer) {
        let registry = self.registry.lock_to_read();
        self.version = self.registry.version();
        self.processes.clear();
        let functions = &registry.functions;
        // A block has its entry before it is found, so the number of entries alone would not show that it has
        // been found. The number of matched selectors does.
        if functions.entries.len() == self.names.len() && functions.matched.len() == self.matched_selectors {
            return;
        }
        let new_entries = &functions.entries[self.names.len()..];
        self.names.extend(new_entries.iter().map(|entry| entry.name.clone()));
        self.kinds = functions.entries.iter().map(|entry| entry.kind).collect();
        self.matched_selectors = functions.matched.len();
        for entry in &functions.entries {
            symbolizer.add_traced_file(&entry.file);
        }
    }

    #[inline]
    pub fn process(&mut self, key: ProcessKey) -> CachedProcess {
        match self.processes.get(&key) {
            Some(process) => process.clone(),
            None => self.load_process(key),
        }
    }

    #[cold]
    fn load_process(&mut self, key: ProcessKey) -> CachedProcess {
        if self.processes.len() >= MAX_PROCESSES {
            self.processes.clear();
        }
        let registry = self.registry.lock_to_read();
        let process =
            CachedProcess { pid: registry.pids.get(key), driver_window: registry.drivers.latest(key) };
        self.processes.insert(key, process.clone());
        process
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cpython::selection::SelectorId;
    use crate::trace::registry::FunctionEntry;

    #[test]
    fn each_change_to_the_registry_is_seen_at_the_next_refresh() {
        let registry = Registry::default();
        let mut symbolizer = Symbolizer::new(registry.clone());
        let mut cache = RegistryCache::new(registry.clone());
        let key = ProcessKey(perfx_common::process::key(9, 1));
        let call = CallEvent { start_ns: 20, wall_ns: 10, ..CallEvent::default() };
        let mut look_up = || {
            cache.refresh(&mut symbolizer);
            let process = cache.process(key);
            (cache.names.len(), process.pid.raw(), process.was_driver_probed_during(&call))
        };
        assert_eq!(look_up(), (0, 1, false));

        let entry = FunctionEntry {
            selector_id: SelectorId::Function(0),
            name: "shop.checkout".to_owned(),
            file: "shop.py".to_owned(),
            line: 1,
            kind: None,
            digest: None,
            notes: Vec::new(),
            is_found: true,
        };
        registry.lock().functions.add(entry, None);
        assert_eq!(look_up(), (1, 1, false));
        registry.add_pid(key, Pid::from_raw(700));
        assert_eq!(look_up(), (1, 700, false));
        registry.lock().drivers.open(key, 15);
        assert_eq!(look_up(), (1, 700, true));
        registry.lock().drivers.close(key, 25);
        assert_eq!(look_up(), (1, 700, false));
    }

    #[test]
    fn the_cache_is_bounded_and_does_not_make_itself_stale() {
        let registry = Registry::default();
        let mut cache = RegistryCache::new(registry.clone());
        for key in 0..3 * MAX_PROCESSES as u64 {
            cache.process(ProcessKey(key));
        }
        assert!(cache.processes.len() <= MAX_PROCESSES);
        assert_eq!(registry.version(), cache.version);
    }
}
