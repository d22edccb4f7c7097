//! Turns the helpers' events into completed calls, with the tracker that the kernel programs use under the
//! other engines.
//!
//! The kernel reports waits and samples by thread and time, and knows no call. The replay merges those
//! records with the events, so that each mark reaches the pipeline with the call that it belongs to.
//!
//! The replay works in *passes*. A pass notes the time, copies the rings, and then reads the kernel's records.
//! Whatever the kernel has to say about the time before a copied event has been read by then, with one
//! exception: it reports the end of a wait a little later, and the event waits for that record.

mod callees;
mod lane;
mod orphans;
mod process;
mod query_stacks;
mod tables;
#[cfg(test)]
mod tests;
mod thread;
mod totals;

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashSet};
use std::sync::{Arc, Mutex};

use perfx_common::process::Loss;
use perfx_common::telemetry::marks::{MarkHeader, record};
use tokio::sync::Notify;

use self::orphans::Orphan;
use self::process::{Pass, ProcessReplay, Stop};
use self::tables::SharedTables;
use self::thread::PendingRecord;
pub use self::totals::ReplayTotals;
use super::clock::{Segment, TickConverter};
use super::rings::SharedRings;
use crate::sys::clock::{monotonic_ns, thread_cpu_ns};
use crate::sys::locking::lock;
use crate::trace::backend::{Backlog, CallInProgress, Dropped, RecordStream};
use crate::trace::ids::ProcessKey;
use crate::trace::registry::Registry;

/// A pass replays at most this many events, so that the rings are copied again long before they are full.
const EVENTS_PER_PASS: usize = 16_384;
/// No ring is copied while this many events, which come to 8 MB, are waiting to be replayed.
const MAX_BACKLOG: usize = 1 << 19;
/// The kernel's records are left in its ring buffer while this many bytes of them are waiting.
const MAX_PENDING_BYTES: usize = 2 << 20;
const MAX_RECORDS_PER_PASS: usize = 100_000;
/// The kernel reports the end of a wait within a few milliseconds. After this long the replay goes on
/// without that record, and the calls that were open have only their wall time.
const WAIT_RECORD_TIMEOUT_NS: u64 = 200_000_000;
/// The cost of an event is measured over passes that have at least this many.
const MIN_EVENTS_TO_MEASURE: usize = 1_000;

#[derive(Clone, Default)]
pub struct ReplayOptions {
    /// If perfx has chosen the functions, this is the registry that says which of them are entry points.
    pub chosen_functions: Option<Registry>,
    /// Whether the calls are explained, and so need a mark for each step.
    pub explains: bool,
    /// Whether the events of different processes must stay in order, as they must to be split by test.
    pub keeps_order: bool,
}

pub struct Replay {
    kernel: Box<dyn RecordStream>,
    rings: SharedRings,
    totals: Arc<Mutex<ReplayTotals>>,
    wakeup: Arc<Notify>,
    options: ReplayOptions,
    clock: TickConverter,
    shared: SharedTables,
    processes: BTreeMap<ProcessKey, ProcessReplay>,
    orphans: Vec<Orphan>,
    /// The kernel's records from before this time have all been read.
    kernel_read_until_ns: u64,
    /// The process whose ring is copied first. The rings take turns, in case there is no room for all.
    first_to_copy: ProcessKey,
    wait_record_timeout_ns: u64,
    backlog: Backlog,
}

impl Replay {
    pub(super) fn new(
        kernel: Box<dyn RecordStream>,
        rings: SharedRings,
        totals: Arc<Mutex<ReplayTotals>>,
        wakeup: Arc<Notify>,
        options: ReplayOptions,
    ) -> Self {
        Self {
            clock: TickConverter::new(rings.clock),
            kernel,
            rings,
            totals,
            wakeup,
            options,
            shared: SharedTables::default(),
            processes: BTreeMap::new(),
            orphans: Vec::new(),
            kernel_read_until_ns: 0,
            first_to_copy: ProcessKey(0),
            wait_record_timeout_ns: WAIT_RECORD_TIMEOUT_NS,
            backlog: Backlog::None,
        }
    }

    fn process(&mut self, key: ProcessKey) -> &mut ProcessReplay {
        self.processes.entry(key).or_insert_with(|| ProcessReplay::new(key))
    }

    fn copy_events(&mut self, now_ns: u64) {
        let mut backlog: usize = self.processes.values().map(ProcessReplay::backlog).sum();
        let first = self.first_to_copy;
        let (before, rest): (Vec<_>, Vec<_>) = self.processes.iter_mut().partition(|(key, _)| **key < first);
        for (&key, process) in rest.into_iter().chain(before) {
            if backlog >= MAX_BACKLOG {
                self.first_to_copy = key;
                return;
            }
            backlog -= process.backlog();
            process.copy_events(now_ns, &self.shared);
            backlog += process.backlog();
        }
    }

    /// Reads the kernel's records, which the pass that began at `began_ns` needs, and queues them by thread. Those that
    /// belong to no call of their thread go straight to `handle`.
    fn read_kernel(&mut self, began_ns: u64, handle: &mut dyn FnMut(&[u8])) {
        let mut records = Vec::new();
        if self.processes.values().map(ProcessReplay::pending_bytes).sum::<usize>() < MAX_PENDING_BYTES {
            self.kernel.read(MAX_RECORDS_PER_PASS, &mut |bytes| {
                if bytes
                    .first_chunk()
                    .is_some_and(|kind| record::is_matched_by_time(u32::from_ne_bytes(*kind)))
                {
                    return handle(bytes);
                }
                records.push(
                    bytes.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word)).collect::<Vec<_>>(),
                );
            });
            if self.kernel.backlog() == Backlog::None {
                self.kernel_read_until_ns = began_ns;
            }
        }
        let now = self.clock.source.now();
        self.clock.add_anchor(now);
        let dropped = self.kernel.dropped();
        if dropped >= Dropped::Marks {
            self.shared.marks_lost_until_ns.set(now.ns);
        }
        if dropped == Dropped::Anything {
            self.shared.records_lost_until_ns.set(now.ns);
        }
        let mut recent = Segment::default();
        for words in records {
            let header = words.get(..size_of::<MarkHeader>() / size_of::<u64>()).map(bytemuck::cast_slice);
            let Some(header) = header.map(bytemuck::pod_read_unaligned::<MarkHeader>) else { continue };
            // The records come in the order in which they were begun, so all that precede this one are read.
            self.kernel_read_until_ns = self.kernel_read_until_ns.max(header.at_ns);
            let at_ns = match header.trap_ticks {
                0 => header.at_ns,
                ticks => self.clock.to_ns(ticks, &mut recent).min(header.at_ns),
            };
            let record = PendingRecord { at_ns, words };
            self.process(ProcessKey(header.process)).queue(header.thread, record, header.trap_ticks != 0);
        }
    }

    /// Replays the processes, beginning with the one that is furthest behind. Returns the number of events.
    fn replay(&mut self, unbound: &HashSet<ProcessKey>, handle: &mut dyn FnMut(&[u8])) -> usize {
        let output = RefCell::new(handle);
        let pass = Pass {
            shared: &self.shared,
            output: &output,
            clock: &self.clock,
            rings: &self.rings,
            totals: &self.totals,
            explains: self.options.explains,
            now_ns: monotonic_ns(),
            wait_record_timeout_ns: self.wait_record_timeout_ns,
            events_left: Cell::new(EVENTS_PER_PASS),
        };
        // A time after the latest anchor might be converted differently for a trap's mark and for its event.
        let mut horizon_ns = self.kernel_read_until_ns.min(self.clock.latest.ns);
        let by_time =
            self.processes.iter_mut().map(|(&key, process)| Reverse((process.next_event_ns(&pass), key)));
        let mut queue: BinaryHeap<_> = by_time.collect();
        let mut is_cut_short = false;
        while let Some(Reverse((_, key))) = queue.pop() {
            let Some(process) = self.processes.get_mut(&key) else { continue };
            // The records about a process wait until its ring has been bound, unless an earlier ring is being read.
            if unbound.contains(&key) && !process.has_ring() {
                continue;
            }
            let limit_ns = horizon_ns.min(process.copied_until_ns);
            let until_ns = match queue.peek() {
                Some(&Reverse((others_ns, _))) if self.options.keeps_order => limit_ns.min(others_ns),
                _ => limit_ns,
            };
            match process.advance(until_ns, &pass) {
                Stop::CaughtUp if until_ns < limit_ns => {
                    queue.push(Reverse((process.next_event_ns(&pass).max(until_ns + 1), key)));
                }
                Stop::Waiting if self.options.keeps_order => {
                    horizon_ns = horizon_ns.min(process.next_event_ns(&pass));
                }
                Stop::CaughtUp | Stop::Waiting => {}
                Stop::PassIsOver => {
                    is_cut_short = true;
                    break;
                }
            }
        }
        let has_commands = self.processes.values().any(|process| !process.commands.is_empty());
        self.backlog = if is_cut_short {
            Backlog::Ready
        } else if has_commands {
            Backlog::Delayed
        } else {
            Backlog::None
        };
        EVENTS_PER_PASS - pass.events_left.get()
    }

    fn update_totals(&mut self, events: usize, cpu_ns: u64) {
        let mut totals = lock(&self.totals);
        totals.losses = self.shared.losses.each_ref().map(Cell::get);
        totals.paths.extend(self.shared.new_paths.get_mut().drain(..));
        if events >= MIN_EVENTS_TO_MEASURE {
            let measured_ns = cpu_ns as f64 / events as f64;
            totals.event_ns =
                Some(totals.event_ns.map_or(measured_ns, |known_ns| 0.9 * known_ns + 0.1 * measured_ns));
        }
    }
}

impl RecordStream for Replay {
    /// Makes one pass, which bounds its own work.
    fn read(&mut self, _limit: usize, handle: &mut dyn FnMut(&[u8])) {
        let cpu_before_ns = thread_cpu_ns();
        let began_ns = monotonic_ns();
        let updates = self.rings.take_updates();
        self.shared.add_losses(Loss::TableFull, updates.calls_without_ring);
        for (key, command) in updates.commands {
            self.process(key).commands.push_back(command);
        }
        self.orphans.extend(updates.orphans.into_iter().map(Orphan::new));
        self.orphans.iter_mut().for_each(|orphan| orphan.discard_calls(&self.shared));
        self.copy_events(began_ns);
        self.read_kernel(began_ns, handle);
        if let Some(registry) = &self.options.chosen_functions {
            self.shared.entry_points =
                registry.lock_to_read().functions.entries.iter().map(|entry| entry.entry_point).collect();
        }
        let events = self.replay(&updates.unbound, handle);
        for (_, process) in
            self.processes.extract_if(.., |key, process| process.is_idle() && !updates.unbound.contains(key))
        {
            process.release(&self.shared);
        }
        self.update_totals(events, thread_cpu_ns() - cpu_before_ns);
    }

    fn backlog(&self) -> Backlog {
        self.backlog
    }

    fn open_calls(&self) -> Vec<CallInProgress> {
        self.processes.values().flat_map(ProcessReplay::open_calls).collect()
    }

    fn wakeup(&self) -> Option<Arc<Notify>> {
        Some(Arc::clone(&self.wakeup))
    }
}
