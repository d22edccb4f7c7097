//! Keeps the table of processes without the kernel's help, and notices their execs and children by polling.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use perfx_common::process::{self, MAX_PROCESSES, PidNamespace, ProcessStats};
use perfx_common::telemetry::InterpreterAddresses;
use perfx_results::error::{Error, Result};

use super::switches::SwitchBuffers;
use crate::process::{Mapping, Pid, Process};
use crate::sys::arena;
use crate::sys::clock::monotonic_ns;
use crate::sys::locking::lock;
use crate::trace::backend::{EventKind, EventStream, Gates, ProcessEvent, ProcessTable, SchedulerEvents};
use crate::trace::ids::ProcessKey;

/// The session is asked to look for children at this interval, which grows with the number of processes.
const SCAN_INTERVAL_NS: u64 = 50_000_000;
const SCAN_INTERVAL_PER_PROCESS_NS: u64 = 5_000_000;

/// The program that a process was running when perfx last looked.
struct Program {
    process: Process,
    /// The file reads as empty once the address space that it was opened for is gone.
    memory: File,
}

impl Program {
    fn of(process: &Process) -> Option<Self> {
        Some(Self { process: process.try_clone().ok()?, memory: File::open(process.pid.path("mem")).ok()? })
    }

    /// Returns whether the process has exited or executed another program. Nothing is mapped at the address
    /// zero, so until then a read fails.
    fn has_ended(&self) -> bool {
        self.memory.read_at(&mut [0], 0).is_ok_and(|length| length == 0)
    }
}

#[derive(Default)]
struct Entry {
    window: Option<u32>,
    /// This is `None` if perfx may not read the process's memory.
    program: Option<Program>,
}

struct Table {
    /// A process's key holds the index of its namespace here. The first is perfx's own.
    namespaces: Vec<PidNamespace>,
    entries: BTreeMap<ProcessKey, Entry>,
}

impl Table {
    /// Returns false if the process is running, and has neither a tracked parent nor an inherited arena.
    fn may_be_descendant(&self, process: &Process) -> bool {
        let parent = process.pid.parent_if_separate().map(ProcessKey::in_own_namespace);
        let maps_arena =
            |mappings: Vec<Mapping>| mappings.iter().any(|mapping| mapping.file_name() == arena::MEMFD_NAME);
        parent.is_some_and(|parent| self.entries.contains_key(&parent))
            || process.mappings().is_ok_and(maps_arena)
            || process.has_exited()
    }
}

/// All clones share one table.
#[derive(Clone)]
pub struct PolledProcesses {
    table: Arc<Mutex<Table>>,
    switches: SwitchBuffers,
}

impl PolledProcesses {
    pub fn new(switches: SwitchBuffers) -> Result<Self> {
        let (own, _) = Process::open(Pid::own())?.namespace_and_pid()?;
        Ok(Self {
            table: Arc::new(Mutex::new(Table { namespaces: vec![own], entries: BTreeMap::new() })),
            switches,
        })
    }

    pub fn events(&self) -> PolledEvents {
        PolledEvents { processes: self.clone(), queue: None, last_scan_ns: monotonic_ns() }
    }
}

impl ProcessTable for PolledProcesses {
    fn track(&self, process: &Process) -> Result<ProcessKey> {
        let (namespace, pid) = process.namespace_and_pid()?;
        let mut table = lock(&self.table);
        let index = table.namespaces.iter().position(|&known| known == namespace).unwrap_or_else(|| {
            table.namespaces.push(namespace);
            table.namespaces.len() - 1
        });
        let key = ProcessKey(process::key(index, pid));
        if process.pid == Pid::own() {
            return Ok(key);
        }
        if table.entries.len() >= MAX_PROCESSES as usize && !table.entries.contains_key(&key) {
            return Err(Error::refusal(
                format!("perfx traces at most {MAX_PROCESSES} processes"),
                "trace fewer at a time",
            ));
        }
        let entry = table.entries.entry(key).or_default();
        if entry.program.is_none() {
            entry.program = Program::of(process);
        }
        Ok(key)
    }

    fn track_again(&self, key: ProcessKey) {
        let process = if key.is_in_own_namespace() { Process::open(key.inner_pid()).ok() } else { None };
        let mut table = lock(&self.table);
        // The key may come from a ring, where the target can write any pid.
        let is_unrelated = process.as_ref().is_some_and(|process| !table.may_be_descendant(process));
        if table.entries.len() < MAX_PROCESSES as usize && !is_unrelated {
            table
                .entries
                .insert(key, Entry { window: None, program: process.as_ref().and_then(Program::of) });
        }
    }

    fn untrack(&self, key: ProcessKey) {
        lock(&self.table).entries.remove(&key);
    }

    fn keys(&self) -> Vec<ProcessKey> {
        lock(&self.table).entries.keys().copied().collect()
    }

    fn usage(&self, key: ProcessKey) -> Option<ProcessStats> {
        lock(&self.table).entries.contains_key(&key).then(ProcessStats::default)
    }

    fn reports_forks(&self) -> bool {
        false
    }

    fn add_helper(&self, process: &Process, key: ProcessKey, _threads: u64) -> Option<SchedulerEvents> {
        // A perf event gives the ids of perfx's namespace, and the helper those of its own.
        if !key.is_in_own_namespace() {
            return None;
        }
        Some(Box::new(self.switches.follow(process)?))
    }

    fn add_interpreter(&self, _: ProcessKey, _: &InterpreterAddresses) -> bool {
        true
    }

    fn remove_interpreter(&self, _: ProcessKey) {}
}

impl Gates for PolledProcesses {
    fn usage(&self, process: ProcessKey) -> Option<ProcessStats> {
        ProcessTable::usage(self, process)
    }

    fn window(&self, process: ProcessKey) -> Option<u32> {
        lock(&self.table).entries.get(&process)?.window
    }

    fn set_window(&self, process: ProcessKey, window: u32) -> Result<()> {
        lock(&self.table).entries.entry(process).and_modify(|entry| entry.window = Some(window));
        Ok(())
    }

    fn disarm(&self, _: &BTreeSet<ProcessKey>) {}

    fn send_heartbeat(&self) {}
}

/// Looks for events whenever the session asks for them, which it does at every tick.
pub struct PolledEvents {
    processes: PolledProcesses,
    /// The events of the latest look, until the session has had them all.
    queue: Option<VecDeque<ProcessEvent>>,
    last_scan_ns: u64,
}

impl PolledEvents {
    fn look(&mut self) -> VecDeque<ProcessEvent> {
        let mut events = VecDeque::new();
        let now_ns = monotonic_ns();
        let mut table = lock(&self.processes.table);
        for (&process, entry) in &mut table.entries {
            if let Some(ended) = entry.program.take_if(|program| program.has_ended()) {
                entry.program = Program::of(&ended.process).filter(|program| !program.has_ended());
                if entry.program.is_some() {
                    events.push_back(ProcessEvent { process, at_ns: now_ns, kind: EventKind::Executed });
                }
            }
        }
        if now_ns - self.last_scan_ns
            >= SCAN_INTERVAL_NS + SCAN_INTERVAL_PER_PROCESS_NS * table.entries.len() as u64
        {
            // Any process may have forked since the last scan, and this event makes the session look for its children.
            let at_ns = std::mem::replace(&mut self.last_scan_ns, now_ns);
            events.extend(table.entries.keys().map(|&process| ProcessEvent {
                process,
                at_ns,
                kind: EventKind::Forked,
            }));
        }
        events
    }
}

impl EventStream for PolledEvents {
    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<()>> {
        Poll::Pending
    }

    fn next(&mut self) -> Option<ProcessEvent> {
        let mut queue = self.queue.take().unwrap_or_else(|| self.look());
        let event = queue.pop_front()?;
        self.queue = Some(queue);
        Some(event)
    }
}
