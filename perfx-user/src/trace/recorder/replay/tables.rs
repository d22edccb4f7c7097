//! The tables in which call accounting keeps its state during the replay.

use std::cell::{Cell, RefCell};

use foldhash::HashMap;
use perfx_common::calls::tree::{PathNode, PathTable};
use perfx_common::calls::{
    self, CallEvent, CallTables, GreenletTable, InFlightCall, ParkedGreenlet, TracedThread, flag,
};
use perfx_common::process::{LOSS_CAUSES, Loss};
use perfx_common::telemetry::marks::{MarkHeader, StepMark, record};
use perfx_common::telemetry::stack::StackFrame;

use super::callees::{ProcessCalleeIds, SharedCalleeIds};
use super::query_stacks::QueryStacks;
use crate::cpython::frameworks::EntryPoint;
use crate::trace::backend::CallInProgress;
use crate::trace::ids::ProcessKey;

/// The most calls in flight, and the most parked greenlets, of all processes together.
const MAX_CALLS: usize = 32_768;
const MAX_PARKED: usize = 16_384;
/// Callees make many more paths than the kernel's table holds.
const MAX_PATHS: usize = 131_072;

/// What all processes share.
#[derive(Default)]
pub struct SharedTables {
    paths: RefCell<HashMap<u64, PathNode>>,
    /// The paths that have not been added to the totals yet.
    pub new_paths: RefCell<Vec<(u64, PathNode)>>,
    pub callees: RefCell<SharedCalleeIds>,
    /// The row of each function that is an entry point. This is empty unless perfx has chosen the functions.
    pub entry_points: Vec<Option<&'static EntryPoint>>,
    pub losses: [Cell<u64>; LOSS_CAUSES],
    calls: Cell<usize>,
    parked: Cell<usize>,
    /// The kernel may have dropped marks up to this time.
    pub marks_lost_until_ns: Cell<u64>,
    /// The kernel may have dropped any record up to this time.
    pub records_lost_until_ns: Cell<u64>,
}

impl SharedTables {
    #[inline]
    pub fn entry_point(&self, function: u16) -> Option<&'static EntryPoint> {
        *self.entry_points.get(usize::from(function))?
    }

    /// Callees get only half of the table of calls, so that they cannot crowd out the traced calls.
    pub fn has_room_for_callee(&self) -> bool {
        self.calls.get() < MAX_CALLS / 2
    }

    pub fn add_losses(&self, cause: Loss, calls: u64) {
        self.losses[cause as usize].update(|lost| lost.saturating_add(calls));
    }
}

/// The calls and greenlets of one process.
#[derive(Default)]
pub struct ProcessTables {
    /// The tracker changes a call's parent while it holds the call, so each entry is borrowed on its own.
    calls: RefCell<HashMap<u64, RefCell<InFlightCall>>>,
    parked: RefCell<HashMap<u64, ParkedGreenlet>>,
    pub callees: RefCell<ProcessCalleeIds>,
    pub query_stacks: RefCell<QueryStacks>,
}

impl ProcessTables {
    pub fn has_open_calls(&self) -> bool {
        self.calls.borrow().values().any(|call| call.borrow().generation != calls::ENDED_GENERATION)
    }

    pub fn open_calls(&self, process: ProcessKey) -> Vec<CallInProgress> {
        let calls = self.calls.borrow();
        calls.iter().filter_map(|(&token, call)| CallInProgress::of(process, token, &call.borrow())).collect()
    }

    /// Empties the tables, and returns the calls that were open, with their tokens.
    pub fn take_open_calls(
        &self,
        shared: &SharedTables,
    ) -> impl Iterator<Item = (u64, InFlightCall)> + use<> {
        let calls = self.calls.take();
        shared.calls.update(|count| count - calls.len());
        shared.parked.update(|count| count - self.parked.take().len());
        let all = calls.into_iter().map(|(token, call)| (token, call.into_inner()));
        all.filter(|(_, call)| call.generation != calls::ENDED_GENERATION)
    }
}

/// Receives each record that the replay makes.
pub type Output<'a> = RefCell<&'a mut dyn FnMut(&[u8])>;

/// The tables as the tracker sees them while it handles the events of one thread.
pub struct ReplayTables<'a, 'b> {
    pub shared: &'a SharedTables,
    pub process: &'a ProcessTables,
    pub output: &'a Output<'b>,
    /// Whether steps get marks, which they do if the calls are explained.
    pub explains: bool,
    /// The number of the interpreter's version.
    pub version: u32,
    /// A call that began before this has no split of its time, since the scheduler was not being followed.
    pub followed_since_ns: u64,
    /// When the thread last had a wait that got no mark.
    pub unmarked_wait_ns: Cell<u64>,
    /// Where the call that is being suspended awaits.
    pub awaiting: Cell<StackFrame>,
}

impl ReplayTables<'_, '_> {
    #[inline]
    pub fn send(&self, record: &[u8]) {
        (self.output.borrow_mut())(record);
    }
}

impl PathTable for &ReplayTables<'_, '_> {
    #[inline]
    fn path(&self, id: u64) -> Option<PathNode> {
        self.shared.paths.borrow().get(&id).copied()
    }

    fn add_path(&self, id: u64, path: &PathNode) -> bool {
        let mut paths = self.shared.paths.borrow_mut();
        let has_room = paths.len() < MAX_PATHS;
        if has_room {
            paths.insert(id, *path);
            self.shared.new_paths.borrow_mut().push((id, *path));
        }
        has_room
    }
}

impl CallTables for &ReplayTables<'_, '_> {
    #[inline]
    fn with_call<R>(&self, token: u64, change: impl FnOnce(&mut InFlightCall) -> R) -> Option<R> {
        let calls = self.process.calls.borrow();
        // Events that make no sense can make a call its own parent.
        let mut call = calls.get(&token)?.try_borrow_mut().ok()?;
        Some(change(&mut call))
    }

    #[inline]
    fn insert(&self, token: u64, call: &InFlightCall) -> bool {
        let has_room = self.shared.calls.get() < MAX_CALLS;
        if has_room && self.process.calls.borrow_mut().insert(token, RefCell::new(*call)).is_none() {
            self.shared.calls.update(|count| count + 1);
        }
        has_room
    }

    #[inline]
    fn remove(&self, token: u64) {
        if self.process.calls.borrow_mut().remove(&token).is_some() {
            self.shared.calls.update(|count| count - 1);
        }
    }

    #[inline]
    fn report(&self, fill: impl FnOnce(&mut CallEvent)) {
        let mut call = CallEvent::default();
        fill(&mut call);
        if call.start_ns <= self.shared.records_lost_until_ns.get() && call.has(flag::NATIVE) {
            // The end may be that of a later call, whose start was dropped.
            return self.count_loss(Loss::RingBufferFull);
        }
        if call.start_ns <= self.followed_since_ns.max(self.shared.records_lost_until_ns.get()) {
            call.flags |= flag::WALL_TIME_ONLY;
        }
        if call.start_ns <= self.shared.marks_lost_until_ns.get() {
            call.flags |= flag::MARKS_LOST;
        }
        if call.start_ns <= self.unmarked_wait_ns.get() {
            call.flags |= flag::WAIT_UNMARKED;
        }
        self.send(bytemuck::bytes_of(&call));
    }

    fn report_step(
        &self,
        thread: &mut TracedThread,
        token: u64,
        call: &InFlightCall,
        until_ns: u64,
        awaiting: bool,
    ) {
        if !self.explains {
            return;
        }
        thread.count_mark(until_ns);
        let header = MarkHeader {
            record: record::STEP,
            call_stack: thread.call_stack.id as u32,
            process: thread.process,
            since_ns: call.since_ns,
            thread: thread.clock.thread(),
            version: self.version,
            at_ns: until_ns,
            trap_ticks: 0,
        };
        self.send(bytemuck::bytes_of(&StepMark {
            header,
            call_start_ns: call.start.at_ns,
            outer_since_ns: call.outer_since_ns,
            until_ns,
            awaiting: if awaiting { self.awaiting.get() } else { StackFrame::default() },
            function: calls::function_of(token).into(),
        }));
    }

    fn count_loss(&self, cause: Loss) {
        self.shared.add_losses(cause, 1);
    }
}

impl GreenletTable for &ReplayTables<'_, '_> {
    fn park(&self, greenlet: u64, parked: &ParkedGreenlet) -> bool {
        let has_room = self.shared.parked.get() < MAX_PARKED;
        if has_room && self.process.parked.borrow_mut().insert(greenlet, *parked).is_none() {
            self.shared.parked.update(|count| count + 1);
        }
        has_room
    }

    fn unpark(&self, greenlet: u64) -> Option<ParkedGreenlet> {
        let parked = self.process.parked.borrow_mut().remove(&greenlet)?;
        self.shared.parked.update(|count| count - 1);
        Some(parked)
    }
}
