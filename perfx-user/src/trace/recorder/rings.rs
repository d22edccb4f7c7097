//! Finds the rings that the helpers have claimed, and binds each to its process.
//!
//! A ring is read only once it is *bound*, which happens as soon as the backend tracks the process that the
//! ring names. The table is shared by the session, the guard and the reader, and none holds it for long.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use perfx_common::ring::{CHUNKS, state};

use super::arena::{ArenaOrigin, RingHandle, SharedArena};
use super::clock::TickSource;
use crate::sys::arena::MappedArena;
use crate::sys::clock::monotonic_ns;
use crate::sys::locking::lock;
use crate::trace::backend::{EventKind, ProcessEvent, ProcessTable};
use crate::trace::ids::ProcessKey;

/// An arena without rings is kept for this long, since its last process may have forked just before it ended.
const RETENTION: Duration = Duration::from_secs(2);

/// A ring that could not be bound for this long becomes an orphan, whose calls count as lost.
const BINDING_TIMEOUT: Duration = Duration::from_secs(2);

/// Why a process's window has closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WindowEnd {
    /// A gap begins, which cuts the calls in progress.
    Gap,
    /// The trace is over, and the process goes on.
    TraceEnded,
    /// The process has exited or executed another program.
    ProcessEnded,
}

/// What the replay is to do about one process, in the order given.
pub(super) enum Command {
    /// The ring is the process's from now on. The backend has reported the process's context switches since
    /// `followed_since_ns`.
    Read {
        ring: RingHandle,
        followed_since_ns: u64,
    },
    Close {
        at_ns: u64,
        end: WindowEnd,
    },
}

/// What the replay must know before it reads the rings.
pub(super) struct Updates {
    pub commands: Vec<(ProcessKey, Command)>,
    /// The processes whose rings are still to be bound.
    pub unbound: HashSet<ProcessKey>,
    pub orphans: Vec<RingHandle>,
    pub calls_without_ring: u64,
}

struct KnownArena {
    arena: Arc<SharedArena>,
    /// The arena's count of claims when its rings were last searched.
    claims: u32,
    /// The indices of the rings that have been found and not released.
    rings: BTreeSet<usize>,
    last_used: Instant,
}

struct UnboundRing {
    ring: RingHandle,
    /// When the session first failed to bind the ring.
    since: Option<Instant>,
}

#[derive(Default)]
struct RingTable {
    arenas: BTreeMap<u64, KnownArena>,
    arenas_added: u64,
    unbound: Vec<UnboundRing>,
    orphans: Vec<RingHandle>,
    bound: BTreeMap<ProcessKey, RingHandle>,
    commands: Vec<(ProcessKey, Command)>,
}

impl RingTable {
    fn find_new_rings(&mut self) {
        for known in self.arenas.values_mut() {
            let memory = &known.arena.memory;
            let claims = memory.claims.load(Acquire);
            if std::mem::replace(&mut known.claims, claims) == claims {
                continue;
            }
            for (index, found) in memory.states.iter().enumerate() {
                if found.load(Acquire) == state::READY && known.rings.insert(index) {
                    let ring = RingHandle { arena: Arc::clone(&known.arena), index };
                    self.unbound.push(UnboundRing { ring, since: None });
                }
            }
        }
    }

    /// Binds a ring to a process. An earlier ring of that process is from before an exec.
    fn bind(&mut self, process: ProcessKey, ring: RingHandle, followed_since_ns: u64) {
        if self.bound.insert(process, ring.clone()).is_some() {
            self.commands
                .push((process, Command::Close { at_ns: monotonic_ns(), end: WindowEnd::ProcessEnded }));
        }
        self.commands.push((process, Command::Read { ring, followed_since_ns }));
    }
}

#[derive(Clone)]
pub struct SharedRings {
    table: Arc<Mutex<RingTable>>,
    pub(super) clock: TickSource,
}

impl SharedRings {
    pub(super) fn new(clock: TickSource) -> Self {
        Self { table: Arc::default(), clock }
    }

    /// Adds an arena whose first ring is about to be claimed, and returns the arena's number.
    pub fn add_arena(&self, memory: MappedArena, origin: ArenaOrigin) -> u64 {
        let mut table = lock(&self.table);
        table.arenas_added += 1;
        let number = table.arenas_added;
        let process = origin.process;
        let arena = Arc::new(SharedArena { memory, origin, number });
        table.bind(process, RingHandle { arena: Arc::clone(&arena), index: 0 }, 0);
        let rings = BTreeSet::from([0]);
        table.arenas.insert(number, KnownArena { arena, claims: 0, rings, last_used: Instant::now() });
        number
    }

    pub fn get(&self, process: ProcessKey) -> Option<RingHandle> {
        lock(&self.table).bound.get(&process).cloned()
    }

    /// Binds the ring that a process's own mailbox names. This is how a ring finds its process if the pid in
    /// the ring is from another namespace.
    pub fn bind_by_mailbox(&self, process: ProcessKey, arena: u64, index: usize) {
        let mut table = lock(&self.table);
        table.find_new_rings();
        if let Some(position) = table.unbound.iter().position(|unbound| unbound.ring.is(arena, index)) {
            let ring = table.unbound.remove(position).ring;
            let followed_since_ns = if ring.claimed_key() == Some(process) { 0 } else { monotonic_ns() };
            table.bind(process, ring, followed_since_ns);
        }
    }

    /// Binds the new rings, and returns the requests that are waiting. If the backend does not report forks
    /// itself, the events begin with the birth of each process that has a new ring.
    pub fn poll(&self, processes: &dyn ProcessTable) -> Vec<ProcessEvent> {
        let mut events = Vec::new();
        let mut table = lock(&self.table);
        table.find_new_rings();
        for UnboundRing { ring, since } in std::mem::take(&mut table.unbound) {
            let key = ring.claimed_key().filter(|key| !table.bound.contains_key(key));
            if let Some(process) = key
                && since.is_none()
                && !processes.reports_forks()
                && processes.usage(process).is_none()
            {
                processes.track_again(process);
                let at_ns = self.clock.estimate_ns(ring.claimed_ticks.load(Relaxed));
                let parent = ring.key_of(ring.parent_pid.load(Relaxed));
                events.push(ProcessEvent { process, at_ns, kind: EventKind::Born { parent } });
            }
            match key.filter(|&key| processes.usage(key).is_some()) {
                Some(key) => table.bind(key, ring, 0),
                None if since.is_some_and(|since| since.elapsed() > BINDING_TIMEOUT) => {
                    table.orphans.push(ring);
                }
                None => table.unbound.push(UnboundRing { ring, since: since.or(Some(Instant::now())) }),
            }
        }
        for (&process, ring) in &table.bound {
            ring.take_requests(|request, ticks| {
                let at_ns = self.clock.estimate_ns(ticks);
                events.push(ProcessEvent { process, at_ns, kind: EventKind::Request(request) });
            });
        }
        events
    }

    /// Tells the replay that a process's window closed at `at_ns`.
    pub fn close_window(&self, process: ProcessKey, at_ns: u64, end: WindowEnd) {
        let mut table = lock(&self.table);
        if end != WindowEnd::Gap {
            table.bound.remove(&process);
        }
        table.commands.push((process, Command::Close { at_ns, end }));
    }

    /// Makes orphans of the rings that the session has failed to bind, because the trace is over.
    pub fn stop_binding(&self) {
        let table = &mut *lock(&self.table);
        let failed = table.unbound.extract_if(.., |unbound| unbound.since.is_some());
        table.orphans.extend(failed.map(|unbound| unbound.ring));
    }

    pub(super) fn take_updates(&self) -> Updates {
        let mut table = lock(&self.table);
        table.find_new_rings();
        let mut calls_without_ring = 0_u64;
        let now = Instant::now();
        table.arenas.retain(|_, known| {
            let calls = known.arena.memory.calls_without_ring.swap(0, Relaxed);
            calls_without_ring = calls_without_ring.saturating_add(calls);
            if !known.rings.is_empty() {
                known.last_used = now;
            }
            now - known.last_used < RETENTION
        });
        Updates {
            commands: std::mem::take(&mut table.commands),
            unbound: table.unbound.iter().filter_map(|unbound| unbound.ring.claimed_key()).collect(),
            orphans: std::mem::take(&mut table.orphans),
            calls_without_ring,
        }
    }

    /// Frees the ring of a process that has ended, so that another can claim it.
    pub(super) fn release(&self, ring: &RingHandle) {
        let memory = &ring.arena.memory;
        for chunk in 0..CHUNKS {
            if usize::from(memory.holders[chunk].load(Relaxed)) == ring.index + 1 {
                memory.free_chunk(ring.index, chunk);
            }
        }
        memory.clear_ring(ring.index);
        let mut table = lock(&self.table);
        if let Some(known) = table.arenas.get_mut(&ring.arena.number) {
            known.rings.remove(&ring.index);
        }
        memory.states[ring.index].store(state::FREE, Release);
    }
}
