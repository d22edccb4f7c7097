//! Replays one process: merges the lanes of its ring by time, and closes its windows.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Acquire;

use foldhash::HashMap;
use perfx_common::calls::{self, flag};
use perfx_common::hook::{FIRST_CALLEE, action};
use perfx_common::process::Loss;
use perfx_common::ring::Event;

use super::lane::{LaneReader, RingCopy};
use super::tables::{Output, ProcessTables, ReplayTables, SharedTables};
use super::thread::{PendingRecord, ThreadReplay};
use super::totals::{ReplayTotals, UnendedCall};
use crate::sys::locking::lock;
use crate::trace::backend::CallInProgress;
use crate::trace::ids::{FunctionId, ProcessKey};
use crate::trace::recorder::arena::TimeSource;
use crate::trace::recorder::clock::{Segment, TickConverter};
use crate::trace::recorder::rings::{Command, SharedRings, WindowEnd};

/// An event cannot be from further in the future than this.
const MAX_FUTURE_NS: u64 = 100_000_000;
/// Idle threads are forgotten once a process has had this many, and no more than twice as many are kept.
const MAX_IDLE_THREADS: usize = 4_096;

/// What the replays of all processes share during one pass.
pub struct Pass<'a, 'b> {
    pub shared: &'a SharedTables,
    pub output: &'a Output<'b>,
    pub clock: &'a TickConverter,
    pub rings: &'a SharedRings,
    pub totals: &'a Mutex<ReplayTotals>,
    pub explains: bool,
    pub now_ns: u64,
    pub wait_record_timeout_ns: u64,
    /// How many more events the pass may replay.
    pub events_left: Cell<usize>,
}

/// Why the replay of a process has stopped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    /// Everything up to the given time has been replayed.
    CaughtUp,
    /// The next event needs a record that the kernel has not sent yet.
    Waiting,
    /// The pass has replayed as many events as it may.
    PassIsOver,
}

pub struct ProcessReplay {
    key: ProcessKey,
    pub commands: VecDeque<Command>,
    source: Option<RingCopy>,
    /// Since when the backend has reported the process's context switches.
    followed_since_ns: u64,
    /// Every event from before this time has been copied, except any that a thread was still writing.
    pub copied_until_ns: u64,
    generation: u32,
    tables: ProcessTables,
    threads: HashMap<u32, Box<ThreadReplay>>,
    recent_segment: Segment,
}

impl ProcessReplay {
    pub fn new(key: ProcessKey) -> Self {
        Self {
            key,
            commands: VecDeque::new(),
            source: None,
            followed_since_ns: 0,
            copied_until_ns: 0,
            generation: calls::ENDED_GENERATION + 1,
            tables: ProcessTables::default(),
            threads: HashMap::default(),
            recent_segment: Segment::default(),
        }
    }

    /// Returns the number of events that have been copied and not replayed.
    pub fn backlog(&self) -> usize {
        self.source.iter().flat_map(|source| &source.lanes).map(LaneReader::backlog).sum()
    }

    pub fn pending_bytes(&self) -> usize {
        self.threads.values().map(|thread| thread.pending_bytes).sum()
    }

    pub fn has_ring(&self) -> bool {
        self.source.is_some() || !self.commands.is_empty()
    }

    /// Returns whether the process has nothing that is worth keeping.
    pub fn is_idle(&self) -> bool {
        !self.has_ring()
            && self.threads.values().all(|thread| thread.is_idle())
            && !self.tables.has_open_calls()
    }

    pub fn open_calls(&self) -> Vec<CallInProgress> {
        self.tables.open_calls(self.key)
    }

    /// Gives back the process's share of the tables, before it is dropped.
    pub fn release(&self, shared: &SharedTables) {
        drop(self.tables.take_open_calls(shared));
    }

    pub fn queue(&mut self, thread: u32, record: PendingRecord, is_backdated: bool) {
        let key = self.key;
        self.threads
            .entry(thread)
            .or_insert_with(|| Box::new(ThreadReplay::new(key, thread)))
            .queue(record, is_backdated);
    }

    /// Copies the ring's new events, which include all from before `now_ns`.
    pub fn copy_events(&mut self, now_ns: u64, shared: &SharedTables) {
        let is_read = |command: &mut Command| matches!(command, Command::Read { .. });
        if let Some(Command::Read { ring, followed_since_ns }) = self.commands.pop_front_if(is_read) {
            self.source = Some(RingCopy::new(ring));
            self.followed_since_ns = followed_since_ns;
        }
        self.copied_until_ns = now_ns;
        if let Some(source) = &mut self.source {
            source.copy(shared);
        }
    }

    /// Returns the time of the next event, or `u64::MAX` if there is none.
    pub fn next_event_ns(&mut self, pass: &Pass) -> u64 {
        self.earliest_lanes(pass).map_or(u64::MAX, |lanes| lanes.at_ns)
    }

    fn earliest_lanes(&mut self, pass: &Pass) -> Option<EarliestLane> {
        let mut earliest: Option<EarliestLane> = None;
        for (index, lane) in self.source.as_ref()?.lanes.iter().enumerate() {
            let Some(event) = lane.peek() else { continue };
            let at_ns = time_of(event, pass, &mut self.recent_segment);
            earliest = Some(match earliest {
                Some(known) if known.at_ns <= at_ns => {
                    EarliestLane { others_ns: known.others_ns.min(at_ns), ..known }
                }
                other => {
                    EarliestLane { index, at_ns, others_ns: other.map_or(u64::MAX, |known| known.at_ns) }
                }
            });
        }
        earliest
    }

    /// Replays the events and the records up to `until_ns`, and carries out the commands that are due by then.
    pub fn advance(&mut self, until_ns: u64, pass: &Pass) -> Stop {
        loop {
            let (limit_ns, end) = match self.commands.front() {
                Some(&Command::Close { at_ns, end }) if at_ns <= until_ns => (at_ns, Some(end)),
                // The next ring has not been copied from yet, so the records about its threads must wait.
                Some(Command::Read { .. }) => return Stop::CaughtUp,
                _ => (until_ns, None),
            };
            let stop = self.replay_events(limit_ns, pass);
            if stop != Stop::CaughtUp {
                return stop;
            }
            self.apply_records(limit_ns, pass);
            let Some(end) = end else { return Stop::CaughtUp };
            self.commands.pop_front();
            self.close_window(limit_ns, end, pass);
        }
    }

    fn replay_events(&mut self, until_ns: u64, pass: &Pass) -> Stop {
        while let Some(lane) = self.earliest_lanes(pass).filter(|lane| lane.at_ns <= until_ns) {
            match self.replay_thread(lane.index, until_ns.min(lane.others_ns), pass) {
                RunEnd::Stopped(Stop::CaughtUp) => {}
                RunEnd::Stopped(stop) => return stop,
                RunEnd::Gap { cause, at_ns } => self.drop_open_calls(cause, at_ns, pass),
            }
        }
        Stop::CaughtUp
    }

    /// Replays a lane's events up to `until_ns`, for as long as they are those of one thread.
    fn replay_thread(&mut self, index: usize, until_ns: u64, pass: &Pass) -> RunEnd {
        let Some(source) = &mut self.source else { return RunEnd::Stopped(Stop::CaughtUp) };
        let tables = replay_tables(pass, &self.tables, Some(source), self.followed_since_ns);
        let time_source = source.ring.arena.origin.time_source;
        let lane = &mut source.lanes[index];
        let id = lane.thread;
        if self.threads.len() >= 2 * MAX_IDLE_THREADS && !self.threads.contains_key(&id) {
            return skip_event(lane, pass);
        }
        let thread = self.threads.entry(id).or_insert_with(|| Box::new(ThreadReplay::new(self.key, id)));
        thread.prepare(self.generation, time_source);
        tables.unmarked_wait_ns.set(thread.unmarked_wait_ns);
        while let Some(event) = lane.peek() {
            let at_ns = time_of(event, pass, &mut self.recent_segment);
            if at_ns > until_ns {
                break;
            }
            let Some(events_left) = pass.events_left.get().checked_sub(1) else {
                return RunEnd::Stopped(Stop::PassIsOver);
            };
            pass.events_left.set(events_left);
            if matches!(event.action(), action::THREAD | action::GAP | action::OVERFLOW) {
                lane.take();
                if event.action() != action::THREAD {
                    return RunEnd::Gap { cause: event.action(), at_ns };
                }
                lane.thread = event.subject as u32;
                break;
            }
            if !thread.catch_up(at_ns, &tables) {
                if pass.now_ns.saturating_sub(at_ns) < pass.wait_record_timeout_ns {
                    return RunEnd::Stopped(Stop::Waiting);
                }
                thread.give_up_waiting(at_ns);
            }
            lane.take();
            if at_ns == 0 || thread.apply_event(event, at_ns, lane, &tables).is_none() {
                return RunEnd::Gap { cause: event.action(), at_ns };
            }
        }
        RunEnd::Stopped(Stop::CaughtUp)
    }

    /// Applies the kernel's records about the threads that have had no event since.
    fn apply_records(&mut self, until_ns: u64, pass: &Pass) {
        let tables = replay_tables(pass, &self.tables, self.source.as_ref(), self.followed_since_ns);
        let time_source =
            self.source.as_ref().map_or(TimeSource::Scheduler, |source| source.ring.arena.origin.time_source);
        let is_crowded = self.threads.len() >= MAX_IDLE_THREADS;
        self.threads.retain(|_, thread| {
            if thread.pending_bytes > 0 {
                thread.prepare(self.generation, time_source);
                tables.unmarked_wait_ns.set(thread.unmarked_wait_ns);
                thread.apply_records(until_ns, &tables);
            }
            thread.shrink_queue();
            let is_forgotten = is_crowded && thread.is_idle();
            if is_forgotten {
                thread.release_spare(&tables);
            }
            !is_forgotten
        });
    }

    fn close_window(&mut self, at_ns: u64, end: WindowEnd, pass: &Pass) {
        if end == WindowEnd::Gap {
            return self.drop_open_calls(action::GAP, at_ns, pass);
        }
        let source = self.source.take();
        if let Some(source) = &source
            && let stamp @ 1.. = source.ring.unwritten_gap.load(Acquire)
        {
            let gap = Event { subject: 0, stamp };
            let gap_ns = time_of(gap, pass, &mut self.recent_segment);
            if gap_ns <= at_ns {
                self.drop_open_calls(gap.action(), gap_ns, pass);
            }
        }
        let mut totals = lock(pass.totals);
        self.take_open_calls(at_ns, pass).for_each(|call| totals.add_open_call(call));
        if let Some(source) = source
            && end == WindowEnd::ProcessEnded
        {
            pass.rings.release(&source.ring);
        }
    }

    /// Gives up on the open calls, because of the event with the action `cause`.
    fn drop_open_calls(&mut self, cause: u8, at_ns: u64, pass: &Pass) {
        let calls = self.take_open_calls(at_ns, pass);
        match cause {
            action::GAP => {
                let mut totals = lock(pass.totals);
                calls.for_each(|call| totals.add_cut_call(call));
            }
            action::OVERFLOW => pass.shared.add_losses(Loss::RingBufferFull, calls.count() as u64),
            _ => pass.shared.add_losses(Loss::UnexpectedState, 1),
        }
    }

    /// Begins a new generation, and returns the calls that were open. Callees are left out. So are native calls,
    /// because the session reads those from the kernel programs, which can check that they are still open.
    fn take_open_calls(&mut self, at_ns: u64, pass: &Pass) -> impl Iterator<Item = UnendedCall> + use<> {
        self.generation = self.generation.wrapping_add(1).max(calls::ENDED_GENERATION + 1);
        let process = self.key;
        let of_python = self.tables.take_open_calls(pass.shared).filter(|(token, call)| {
            call.flags & flag::NATIVE == 0 && calls::function_of(*token) < FIRST_CALLEE
        });
        of_python.map(move |(token, call)| UnendedCall {
            function: FunctionId(calls::function_of(token)),
            process,
            frame: calls::frame_of(token),
            thread: call.thread,
            age_ns: at_ns.saturating_sub(call.start.at_ns),
        })
    }
}

/// The lane whose next event comes first.
#[derive(Clone, Copy)]
struct EarliestLane {
    index: usize,
    at_ns: u64,
    /// The time of the earliest event in the other lanes.
    others_ns: u64,
}

/// Why a run of one thread's events has ended.
enum RunEnd {
    Stopped(Stop),
    /// The open calls can no longer be trusted, because of an event with the action `cause`.
    Gap {
        cause: u8,
        at_ns: u64,
    },
}

/// Returns an event's time. An impossible one becomes zero, so that it holds nothing up.
#[inline]
fn time_of(event: Event, pass: &Pass, recent: &mut Segment) -> u64 {
    let at_ns = pass.clock.to_ns(event.ticks(pass.clock.latest.ticks), recent);
    if at_ns > pass.now_ns + MAX_FUTURE_NS { 0 } else { at_ns }
}

/// Drops an event of a thread for which there is no room.
fn skip_event(lane: &mut LaneReader, pass: &Pass) -> RunEnd {
    match lane.take() {
        Some(event) if event.action() == action::THREAD => lane.thread = event.subject as u32,
        Some(event) if event.action() == action::ENTER => pass.shared.add_losses(Loss::TableFull, 1),
        _ => {}
    }
    RunEnd::Stopped(Stop::CaughtUp)
}

fn replay_tables<'a, 'b>(
    pass: &Pass<'a, 'b>,
    process: &'a ProcessTables,
    source: Option<&RingCopy>,
    followed_since_ns: u64,
) -> ReplayTables<'a, 'b> {
    ReplayTables {
        shared: pass.shared,
        process,
        output: pass.output,
        explains: pass.explains,
        version: source.map_or(0, |source| source.ring.arena.origin.version),
        followed_since_ns,
        unmarked_wait_ns: Cell::new(0),
        awaiting: Cell::default(),
    }
}
