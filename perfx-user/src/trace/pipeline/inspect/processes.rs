//! The processes that the inspector reads, and the scan of their threads.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::loop_stalls::{LoopStalls, WatchedLoop};
use crate::cpython::live::{LiveCache, Snapshot, TaskActivity, TaskReading};
use crate::cpython::{CodeKind, frameworks};
use crate::sys::clock::monotonic_ns;
use crate::trace::backend::CallInProgress;
use crate::trace::ids::ProcessKey;
use crate::trace::pipeline::correlate::Correlator;
use crate::trace::pipeline::registry_cache::RegistryCache;
use crate::trace::pipeline::symbolize::{Interpreter, Symbolizer};
use crate::trace::registry::{FunctionEntry, TracedPython};

/// A process is scanned again after half of its time in the trace, within these bounds.
const MIN_SCAN_INTERVAL_NS: u64 = 50_000_000;
const MAX_SCAN_INTERVAL_NS: u64 = 2_000_000_000;
/// A scan is brought forward at most this many times, since a call may be suspended by something that is no loop.
const MAX_EARLY_SCANS: u32 = 16;
const MAX_SCANNED_THREADS: usize = 1_024;
const MAX_SCANNED_TASKS: usize = 1_024;
const MAX_LOOPS_PER_PROCESS: usize = 64;

pub struct InspectedProcess {
    pub python: Arc<TracedPython>,
    pub interpreter: Interpreter,
    pub loops: Vec<WatchedLoop>,
    cache: LiveCache,
    first_scan_ns: Option<u64>,
    /// How many of the traced functions the stacks have been searched for.
    searched_functions: usize,
    next_scan_ns: Cell<u64>,
    early_scans: Cell<u32>,
}

impl InspectedProcess {
    pub fn snapshot(&self) -> Snapshot<'_> {
        Snapshot::new(&self.python.runtime, &self.python.process, &self.cache)
    }

    pub fn poll_loops(&mut self, symbolizer: &mut Symbolizer, stalls: &mut LoopStalls) {
        let snapshot = Snapshot::new(&self.python.runtime, &self.python.process, &self.cache);
        for watched in &mut self.loops {
            watched.poll(&self.python.runtime, &snapshot, self.interpreter, symbolizer, stalls);
        }
    }

    /// Returns whether the event loop of the thread with this id has been in one callback since its last poll.
    pub fn is_stalled(&self, thread: u32) -> bool {
        self.loops.iter().any(|watched| watched.thread == Some(thread) && watched.is_stalled())
    }

    /// Brings the next scan forward, unless the thread with this id is known to run an event loop.
    pub fn expect_loop_on(&self, thread: u32) {
        if self.early_scans.get() < MAX_EARLY_SCANS
            && self.loops.iter().all(|watched| watched.thread != Some(thread))
        {
            self.early_scans.update(|count| count + 1);
            self.next_scan_ns.set(0);
        }
    }

    /// Finds the threads that run an event loop. For each new function, it also finds the calls that are older than
    /// its probes.
    fn scan(
        &mut self,
        registry: &RegistryCache,
        correlator: &mut Correlator,
        mut on_call: impl FnMut(CallInProgress),
    ) {
        let now_ns = monotonic_ns();
        let first_new = std::mem::replace(&mut self.searched_functions, registry.functions.len());
        let new_functions = &registry.functions[first_new..];
        let age_ns = now_ns - *self.first_scan_ns.get_or_insert(now_ns);
        self.next_scan_ns.set(now_ns + (age_ns / 2).clamp(MIN_SCAN_INTERVAL_NS, MAX_SCAN_INTERVAL_NS));

        let process = self.interpreter.process;
        let snapshot = Snapshot::new(&self.python.runtime, &self.python.process, &self.cache);
        let states = snapshot.thread_states();
        self.loops.retain(|watched| states.contains(&watched.state));
        let mut stacks = Vec::new();
        for &state in states.iter().rev().take(MAX_SCANNED_THREADS) {
            let is_watched = self.loops.iter().any(|watched| watched.state == state);
            if is_watched && new_functions.is_empty() {
                continue;
            }
            let Some(thread) = snapshot.stack_of(state) else { continue };
            let places = correlator.symbolizer.places(self.interpreter, &thread.frames);
            if !is_watched
                && frameworks::loop_state(&places).is_some()
                && self.loops.len() < MAX_LOOPS_PER_PROCESS
            {
                self.loops.push(WatchedLoop::new(state, thread.id));
                correlator.add_busy_loop(process, thread.id.unwrap_or(0));
            }
            if !new_functions.is_empty() {
                stacks.push((thread.id.unwrap_or(0), thread.frames));
            }
        }
        let is_async_entry_point =
            |entry: &FunctionEntry| entry.entry_point.is_some() && entry.kind == Some(CodeKind::Coroutine);
        if !self.loops.is_empty() && new_functions.iter().any(is_async_entry_point) {
            let thread = if let [only] = &self.loops[..] { only.thread.unwrap_or(0) } else { 0 };
            for object in snapshot.task_objects().into_iter().take(MAX_SCANNED_TASKS) {
                if let TaskReading::Pending(task) = snapshot.read_task(object)
                    && !matches!(task.activity, TaskActivity::Running(_))
                {
                    stacks.push((thread, task.frames));
                }
            }
        }
        for (thread, frames) in stacks {
            for live in frames {
                let code = correlator.symbolizer.code(self.interpreter, &live.frame);
                if let Some(function) = code.and_then(|code| registry.function_defined_at(&code.place))
                    && function.index() >= first_new
                {
                    on_call(CallInProgress {
                        process,
                        function,
                        frame: live.address,
                        thread,
                        start_ns: now_ns,
                    });
                }
            }
        }
    }
}

#[derive(Default)]
pub struct InspectedProcesses {
    by_key: BTreeMap<ProcessKey, InspectedProcess>,
    /// The registry's version when the processes were last compared with it.
    version: u64,
}

impl InspectedProcesses {
    pub fn get(&self, key: ProcessKey) -> Option<&InspectedProcess> {
        self.by_key.get(&key)
    }

    pub fn iter(&self) -> impl Iterator<Item = &InspectedProcess> {
        self.by_key.values()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut InspectedProcess> {
        self.by_key.values_mut()
    }

    /// Adds the registry's new processes, and returns those that have exited or executed another program.
    pub fn follow(&mut self, registry: &RegistryCache) -> Vec<InspectedProcess> {
        if std::mem::replace(&mut self.version, registry.shared().version()) == self.version {
            return Vec::new();
        }
        let state = registry.shared().lock_to_read();
        let has_ended = |key: &ProcessKey, process: &mut InspectedProcess| {
            state.pythons.get(key).is_none_or(|python| !Arc::ptr_eq(python, &process.python))
        };
        let ended = self.by_key.extract_if(.., has_ended).map(|(_, process)| process).collect();
        for (&key, python) in &state.pythons {
            self.by_key.entry(key).or_insert_with(|| InspectedProcess {
                python: Arc::clone(python),
                interpreter: Interpreter { process: key, version: python.runtime.version.number() },
                loops: Vec::new(),
                cache: LiveCache::default(),
                first_scan_ns: None,
                searched_functions: 0,
                next_scan_ns: Cell::new(0),
                early_scans: Cell::new(0),
            });
        }
        ended
    }

    /// Scans the process that is most overdue, if any is.
    pub fn scan_next(
        &mut self,
        registry: &RegistryCache,
        correlator: &mut Correlator,
        on_call: impl FnMut(CallInProgress),
    ) {
        if let Some(process) = self.by_key.values_mut().min_by_key(|process| process.next_scan_ns.get())
            && process.next_scan_ns.get() <= monotonic_ns()
        {
            process.scan(registry, correlator, on_call);
        }
    }
}
