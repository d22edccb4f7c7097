//! Keeps a copy of what the collector needs from the registry.
//!
//! Locking the registry for each call would be slow. The collector must also not hold that lock when it calls
//! the observer, which may block.

use std::ops::Range;

use perfx_common::calls::CallEvent;
use perfx_results::model::breakdown::Place;

use super::fast_map::FastMap;
use super::symbolize::Symbolizer;
use crate::cpython::selection::SelectorId;
use crate::process::Pid;
use crate::trace::ids::{FunctionId, ProcessKey};
use crate::trace::registry::{FunctionEntry, Registry};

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
    /// The functions, by their numbers.
    pub functions: Vec<FunctionEntry>,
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
            functions: Vec::new(),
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
        if functions.entries.len() == self.functions.len()
            && functions.matched.len() == self.matched_selectors
        {
            return;
        }
        self.functions.clone_from(&functions.entries);
        self.matched_selectors = functions.matched.len();
        for entry in &functions.entries {
            symbolizer.add_traced_function(entry);
        }
    }

    pub fn shared(&self) -> &Registry {
        &self.registry
    }

    /// Returns the traced Python function whose `def` is at `place`.
    pub fn function_defined_at(&self, place: &Place) -> Option<FunctionId> {
        let is_there = |entry: &FunctionEntry| {
            matches!(entry.selector_id, SelectorId::Function(_))
                && entry.line == place.line
                && entry.file == *place.file
        };
        self.functions.iter().position(is_there).map(FunctionId::from_index)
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
            (cache.functions.len(), process.pid.raw(), process.was_driver_probed_during(&call))
        };
        assert_eq!(look_up(), (0, 1, false));

        registry.lock().functions.add(FunctionEntry::example(), None);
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
