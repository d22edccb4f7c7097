//! A backend for unit tests, which needs no kernel program and no privilege. A test calls its methods to
//! supply the events, records and counts that the kernel programs would.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::fs::File;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use perfx_common::calls::tree::PathNode;
use perfx_common::calls::{self, InFlightCall, TracedThread};
use perfx_common::process::{LOSS_CAUSES, Loss, ProcessStats, Trap};
use perfx_common::telemetry::InterpreterAddresses;
use perfx_results::error::{Error, Result};

use super::{
    Availability, Backend, CallTable, EventKind, EventStream, Gates, Point, ProbeCosts, ProcessEvent,
    ProcessTable, RecordStream, SchedulerEvents, UprobeHandler, UprobeSet,
};
use crate::process::{Pid, Process};
use crate::sys::clock::monotonic_ns;
use crate::sys::locking::lock;
use crate::trace::ids::{FunctionId, ProcessKey};

const HIT: Duration = Duration::from_micros(1);

#[derive(Default)]
struct State {
    processes: BTreeMap<ProcessKey, ProcessStats>,
    windows: HashMap<ProcessKey, u32>,
    /// The keys of the processes that the fake treats as being in another pid namespace.
    foreign_keys: HashMap<Pid, ProcessKey>,
    is_full: bool,
    in_flight: BTreeMap<(ProcessKey, u64), InFlightCall>,
    losses: [u64; LOSS_CAUSES],
    disarmed_by_guard: Vec<ProcessKey>,
    events: VecDeque<ProcessEvent>,
    records: VecDeque<Vec<u8>>,
    waker: Option<Waker>,
}

/// All clones share one state.
#[derive(Clone, Default)]
pub struct FakeBackend(Arc<Mutex<State>>);

impl FakeBackend {
    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0)
    }

    /// Reports an event. As in the kernel programs, a process that is born gets an entry first.
    pub fn send(&self, process: ProcessKey, kind: EventKind) {
        let mut state = self.state();
        if matches!(kind, EventKind::Born { .. }) {
            state.processes.entry(process).or_default();
        }
        state.events.push_back(ProcessEvent { process, at_ns: monotonic_ns(), kind });
        state.waker.take().into_iter().for_each(Waker::wake);
    }

    /// Puts a record in the ring buffer.
    pub fn send_record(&self, bytes: &[u8]) {
        self.state().records.push_back(bytes.to_vec());
    }

    /// Adds enough hits to a process's count to cost `time`.
    pub fn spend(&self, process: ProcessKey, time: Duration) {
        let hits = time.div_duration_f64(HIT).round() as u64;
        self.state()
            .processes
            .entry(process)
            .and_modify(|usage| usage.hits[Trap::Watchpoint as usize] += hits);
    }

    /// Starts a call in the process's open window.
    pub fn start_call(&self, process: ProcessKey, function: FunctionId) {
        self.spend(process, HIT);
        let mut state = self.state();
        let mut call = InFlightCall::default();
        call.generation = state.windows[&process];
        call.start.at_ns = monotonic_ns();
        state.in_flight.insert((process, calls::token(0x1000, function.0)), call);
    }

    pub fn lose(&self, cause: Loss, calls: u64) {
        self.state().losses[cause as usize] += calls;
    }

    /// Treats a process as being in another pid namespace, where it has this key.
    pub fn set_foreign_key(&self, pid: Pid, key: ProcessKey) {
        self.state().foreign_keys.insert(pid, key);
    }

    /// From now on the table of processes has no room.
    pub fn fill(&self) {
        self.state().is_full = true;
    }

    pub fn disarmed_by_guard(&self) -> Vec<ProcessKey> {
        self.state().disarmed_by_guard.clone()
    }
}

impl Backend for FakeBackend {
    fn processes(&self) -> &dyn ProcessTable {
        self
    }

    fn calls(&self) -> &dyn CallTable {
        self
    }

    fn gates(&self) -> Result<Box<dyn Gates>> {
        Ok(Box::new(self.clone()))
    }

    fn take_events(&self) -> Result<Box<dyn EventStream>> {
        Ok(Box::new(self.clone()))
    }

    fn take_records(&self) -> Result<Box<dyn RecordStream>> {
        Ok(Box::new(self.clone()))
    }

    fn uprobes(&self, _: Pid, _: Option<ProcessKey>) -> Box<dyn UprobeSet + '_> {
        Box::new(NoUprobes)
    }

    fn costs(&self) -> ProbeCosts {
        ProbeCosts { trap_ns: [HIT.as_nanos() as f64; _], ..ProbeCosts::default() }
    }

    fn availability(&self) -> &Availability {
        static NOTHING: LazyLock<Availability> =
            LazyLock::new(|| Availability::none("the backend is a fake", &[]));
        &NOTHING
    }
}

impl ProcessTable for FakeBackend {
    fn track(&self, process: &Process) -> Result<ProcessKey> {
        let mut state = self.state();
        let key = state
            .foreign_keys
            .get(&process.pid)
            .copied()
            .unwrap_or(ProcessKey::in_own_namespace(process.pid));
        if state.is_full && !state.processes.contains_key(&key) {
            return Err(Error::refusal("the table is full", "trace fewer"));
        }
        state.processes.entry(key).or_default();
        Ok(key)
    }

    fn track_again(&self, key: ProcessKey) {
        self.state().processes.entry(key).or_default();
    }

    fn untrack(&self, key: ProcessKey) {
        let mut state = self.state();
        state.processes.remove(&key);
        state.windows.remove(&key);
    }

    fn keys(&self) -> Vec<ProcessKey> {
        self.state().processes.keys().copied().collect()
    }

    fn usage(&self, key: ProcessKey) -> Option<ProcessStats> {
        self.state().processes.get(&key).copied()
    }

    fn add_helper(&self, _: &Process, _: ProcessKey, _: u64) -> Option<SchedulerEvents> {
        None
    }

    fn add_interpreter(&self, _: ProcessKey, _: &InterpreterAddresses) -> bool {
        true
    }

    fn remove_interpreter(&self, _: ProcessKey) {}
}

impl CallTable for FakeBackend {
    fn in_flight(&self, process: ProcessKey, token: u64) -> Option<InFlightCall> {
        self.state().in_flight.get(&(process, token)).copied()
    }

    fn take_in_flight(&self, process: ProcessKey) -> Vec<(u64, InFlightCall)> {
        let mut state = self.state();
        let taken = state.in_flight.extract_if(.., |&(owner, _), _| owner == process);
        taken.map(|((_, token), call)| (token, call)).collect()
    }

    fn tasks(&self, _: ProcessKey) -> HashMap<u32, u64> {
        HashMap::new()
    }

    fn thread(&self, _: u64) -> Option<TracedThread> {
        None
    }

    fn losses(&self) -> Result<[u64; LOSS_CAUSES]> {
        Ok(self.state().losses)
    }

    fn paths(&self) -> HashMap<u64, PathNode> {
        HashMap::new()
    }
}

impl Gates for FakeBackend {
    fn usage(&self, process: ProcessKey) -> Option<ProcessStats> {
        ProcessTable::usage(self, process)
    }

    fn window(&self, process: ProcessKey) -> Option<u32> {
        self.state().windows.get(&process).copied()
    }

    fn set_window(&self, process: ProcessKey, window: u32) -> Result<()> {
        self.state().windows.insert(process, window);
        Ok(())
    }

    fn disarm(&self, processes: &BTreeSet<ProcessKey>) {
        self.state().disarmed_by_guard.extend(processes);
    }

    fn send_heartbeat(&self) {}
}

impl EventStream for FakeBackend {
    fn poll_ready(&mut self, context: &mut Context) -> Poll<Result<()>> {
        let mut state = self.state();
        if state.events.is_empty() {
            state.waker = Some(context.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(Ok(()))
    }

    fn next(&mut self) -> Option<ProcessEvent> {
        self.state().events.pop_front()
    }
}

impl RecordStream for FakeBackend {
    fn read(&mut self, limit: usize, handle: &mut dyn FnMut(&[u8])) {
        for record in std::iter::from_fn(|| self.state().records.pop_front()).take(limit) {
            handle(&record);
        }
    }
}

struct NoUprobes;

impl UprobeSet for NoUprobes {
    fn add(&mut self, _: UprobeHandler, _: &File, _: &[Point]) -> Result<()> {
        unimplemented!("no test of the session traces a native function")
    }

    fn clear(&mut self) {}

    fn is_closing(&self) -> bool {
        false
    }
}
