//! Samples the stacks of the calls that have been open for a while.
//!
//! The kernel sees nothing of a call while it is suspended, or while it hangs. Nor can it read a template's line. A
//! call is sampled less often as it ages, so a long one costs little more than a short one.

use std::collections::HashSet;

use perfx_common::calls::CallEvent;
use perfx_common::telemetry::Cause;
use perfx_results::model::breakdown::Place;
use perfx_results::model::dump::TaskState;

use super::long_waits;
use super::processes::{InspectedProcess, InspectedProcesses};
use super::samples::{Sample, Samples};
use crate::cpython::frameworks;
use crate::cpython::live::{LiveFrame, Position, Snapshot};
use crate::process::Pid;
use crate::sys::clock::monotonic_ns;
use crate::trace::backend::CallInProgress;
use crate::trace::ids::FunctionId;
use crate::trace::pipeline::correlate::{CallKey, Correlator};
use crate::trace::pipeline::fast_map::FastMap;
use crate::trace::pipeline::registry_cache::RegistryCache;
use crate::trace::pipeline::symbolize::{Awaited, BlockerId, Symbolizer};

/// A call is first sampled at this age.
const MIN_AGE_NS: u64 = 5_000_000;
/// A call is sampled again once its age has grown by one part in this many, or after `MAX_INTERVAL_NS`.
const GROWTH_DIVISOR: u64 = 8;
const MAX_INTERVAL_NS: u64 = 250_000_000;
const MAX_SAMPLES_PER_SWEEP: usize = 8;
const MAX_CALLS: usize = 2_048;
const READS_PER_EXPRESSION: u64 = 1_000;
/// From this age on, a call's whole stack is kept. The call is also remembered if its process dies.
const OLD_AGE_NS: u64 = 500_000_000;
/// At the end of the trace, at most this many calls that have no stack yet are read.
const MAX_FINAL_SAMPLES: usize = 256;
/// What a call waits for is looked up once it has been in one wait for this long.
const LONG_WAIT_NS: u64 = 400_000_000;

/// A call that the session has found to be open when the trace or the call's process ended.
#[derive(Clone, Copy)]
pub struct FinalCall {
    pub function: FunctionId,
    pub pid: Pid,
    pub frame: u64,
    pub age_ns: u64,
    pub is_lower_bound: bool,
}

pub struct SampledCall {
    pub call: CallInProgress,
    pub pid: Pid,
    /// The call's age when it was last seen.
    pub age_ns: u64,
    /// Whether the call's start was not seen, so that it is older than `age_ns`.
    pub is_older: bool,
    /// Whether the call serves a connection that is no request, such as a websocket. It is not sampled then.
    pub is_connection: bool,
    /// Whether the latest sweep has found the call.
    pub is_current: bool,
    pub samples: Samples,
    /// The latest stack of an old call, the outermost frame first.
    pub stack: Vec<Place>,
    due_ns: u64,
    /// The start of the latest wait whose peer has been looked up.
    looked_up_ns: u64,
}

impl SampledCall {
    fn new(call: CallInProgress, pid: Pid, is_older: bool) -> Self {
        Self {
            call,
            pid,
            age_ns: 0,
            is_older,
            is_connection: false,
            is_current: true,
            samples: Samples::default(),
            stack: Vec::new(),
            due_ns: call.start_ns,
            looked_up_ns: 0,
        }
    }

    /// Returns whether the call is older than the trace, and has been at one `await` ever since. No probe has seen
    /// such a call, and it is on no thread's stack.
    fn is_suspended_since_start(&self) -> bool {
        self.is_older
            && self.age_ns >= OLD_AGE_NS
            && self.samples.iter().map(|sample| sample.is_suspended).eq([true])
    }

    /// Reads the call's stack. Returns `None` if its frame cannot be found, or runs other code by now.
    fn sample(
        &mut self,
        process: &InspectedProcess,
        snapshot: &Snapshot,
        registry: &RegistryCache,
        correlator: &mut Correlator,
    ) -> Option<()> {
        let CallInProgress { function, frame, thread, start_ns, .. } = self.call;
        let at_ns = monotonic_ns();
        self.due_ns = at_ns + (at_ns.saturating_sub(start_ns) / GROWTH_DIVISOR).min(MAX_INTERVAL_NS);
        let position = snapshot.locate(frame)?;
        let symbolizer = &mut correlator.symbolizer;
        let traced = registry.functions.get(function.index());
        let code = symbolizer.code(process.interpreter, &position.frames.last()?.frame)?;
        if traced.is_some_and(|traced| traced.file != *code.place.file) {
            return None;
        }
        let entry_point = traced.and_then(|traced| traced.entry_point);
        if self.samples.last().is_none()
            && let Some(expression) = entry_point.and_then(|row| row.connection_type?.parse().ok())
        {
            let heap = process.python.runtime.cached_heap(READS_PER_EXPRESSION);
            let kind = heap.evaluate(frame, &expression).and_then(|kind| heap.string(kind));
            self.is_connection = kind.is_some_and(|kind| kind != "http");
        }

        if let Some(file) = entry_point.and_then(|row| row.websocket_file) {
            let mut codes =
                position.frames.iter().filter_map(|live| symbolizer.code(process.interpreter, &live.frame));
            self.is_connection |= codes.any(|code| code.place.file.ends_with(file));
        }

        let is_at_await = position.cause == Cause::Suspended;
        let waits_for_loop = is_at_await && (position.is_ready || process.is_stalled(thread));
        let stack = symbolizer.resolve_live(process.interpreter, &position.frames, entry_point.is_some());
        let waits_for_workers = matches!(stack.awaited, Some(Awaited::Workers | Awaited::Processes))
            && !position.cause.is_sampled()
            && position.cause != Cause::Gil;
        let innermost = symbolizer.code(process.interpreter, &position.frames[0].frame);
        let awaited =
            innermost.and_then(|code| frameworks::task_wait(&code.place.file, &code.place.function));
        // Some libraries wait for a socket's data through an event.
        let may_await_socket = matches!(awaited, None | Some(TaskState::Network | TaskState::Event));
        self.samples.add(Sample {
            from_ns: self.samples.last().map_or(start_ns.min(at_ns), |last| last.at_ns),
            first_ns: at_ns,
            at_ns,
            stack,
            cause: if waits_for_loop {
                Cause::EventLoop
            } else if waits_for_workers {
                Cause::Workers
            } else {
                position.cause
            },
            is_suspended: position.is_suspended,
            root: position.root,
            may_await_socket,
            peer: BlockerId::default(),
            peer_share: 0.0,
        });
        if self.age_ns >= OLD_AGE_NS || self.is_older {
            self.stack = symbolizer.places(process.interpreter, &position.frames);
            self.stack.reverse();
        }
        self.name_long_wait(&position, snapshot, correlator);
        if is_at_await {
            process.expect_loop_on(thread);
            if let Some(delay_ns) = timer_delay_ns(process, &position.frames[0], &mut correlator.symbolizer) {
                correlator.add_timer(CallKey::of_open(&self.call), at_ns, delay_ns);
            }
        }
        if position.is_suspended && !waits_for_loop {
            correlator.add_unready(CallKey::of_open(&self.call), at_ns);
        }
        Some(())
    }

    fn name_long_wait(
        &mut self,
        position: &Position,
        snapshot: &Snapshot,
        correlator: &mut Correlator,
    ) -> Option<()> {
        let last = self.samples.iter_mut().last()?;
        if last.at_ns - last.first_ns < LONG_WAIT_NS
            || std::mem::replace(&mut self.looked_up_ns, last.first_ns) == last.first_ns
        {
            return None;
        }
        let blocker = long_waits::blocker(&self.call, self.pid, last, position, snapshot, correlator)?;
        last.peer = correlator.symbolizer.blockers.named(blocker);
        last.peer_share = 1.0;
        Some(())
    }
}

/// Returns the delay of the timer that a frame awaits, if it awaits one.
fn timer_delay_ns(process: &InspectedProcess, live: &LiveFrame, symbolizer: &mut Symbolizer) -> Option<u64> {
    let variable = frameworks::timer_variable(&symbolizer.code(process.interpreter, &live.frame)?.place)?;
    let heap = process.python.runtime.cached_heap(READS_PER_EXPRESSION);
    let seconds = heap.number(heap.evaluate(live.address, &variable.parse().ok()?)?)?;
    Some((seconds * 1e9) as u64)
}

#[derive(Default)]
pub struct OpenCalls {
    /// The calls whose starts were seen.
    recorded: FastMap<CallKey, SampledCall>,
    /// The calls that were already running when their process was first scanned. Once the trace is over, this has
    /// every open call.
    others: Vec<SampledCall>,
    old_calls: Vec<CallInProgress>,
}

impl OpenCalls {
    pub fn iter(&self) -> impl Iterator<Item = &SampledCall> {
        self.recorded.values().chain(&self.others).filter(|call| call.is_current)
    }

    pub fn add_old(&mut self, call: CallInProgress) {
        if self.others.len() + self.old_calls.len() < MAX_CALLS {
            self.old_calls.push(call);
        }
    }

    #[inline]
    pub fn take(&mut self, call: &CallEvent) -> Option<SampledCall> {
        if call.wall_ns < MIN_AGE_NS {
            return None;
        }
        let mut sampled = self.recorded.remove(&CallKey::of(call))?;
        sampled.samples.cut_at(call.start_ns + call.wall_ns);
        Some(sampled)
    }

    pub fn sweep(
        &mut self,
        in_progress: &[CallInProgress],
        processes: &InspectedProcesses,
        registry: &RegistryCache,
        correlator: &mut Correlator,
    ) {
        self.follow(in_progress, processes);
        let now_ns = monotonic_ns();
        let all = self.recorded.values_mut().chain(&mut self.others);
        let mut due: Vec<&mut SampledCall> =
            all.filter(|call| call.is_current && !call.is_connection && call.due_ns <= now_ns).collect();
        due.sort_unstable_by_key(|call| call.due_ns);
        due.truncate(MAX_SAMPLES_PER_SWEEP);
        due.sort_unstable_by_key(|call| call.call.process);
        for same_process in due.chunk_by_mut(|left, right| left.call.process == right.call.process) {
            let Some(process) = processes.get(same_process[0].call.process) else {
                for call in same_process {
                    call.is_current = false;
                }
                continue;
            };
            let snapshot = process.snapshot();
            for call in same_process {
                // Nothing but its frame shows that a call from before the trace has ended.
                call.is_current =
                    call.sample(process, &snapshot, registry, correlator).is_some() || !call.is_older;
            }
        }
    }

    /// Adds the calls that have become old enough, and forgets those that have gone without an end.
    fn follow(&mut self, in_progress: &[CallInProgress], processes: &InspectedProcesses) {
        let now_ns = monotonic_ns();
        let pid_of = |call: &CallInProgress| Some(processes.get(call.process)?.python.process.pid);
        for call in std::mem::take(&mut self.old_calls) {
            self.others.extend(pid_of(&call).map(|pid| SampledCall::new(call, pid, true)));
        }
        if !self.others.is_empty() {
            let frames: HashSet<_> = in_progress.iter().map(|call| (call.process, call.frame)).collect();
            self.others.retain(|old| old.is_current && !frames.contains(&(old.call.process, old.call.frame)));
            self.others.iter_mut().for_each(|old| old.age_ns = now_ns - old.call.start_ns);
        }

        // A call that the last sweep did not find either would have been taken by now, had it ended.
        let is_crowded = self.recorded.len() >= MAX_CALLS / 2;
        self.recorded.retain(|_, call| {
            std::mem::take(&mut call.is_current) || call.age_ns >= OLD_AGE_NS && !is_crowded
        });
        for call in in_progress {
            let age_ns = now_ns.saturating_sub(call.start_ns);
            let has_room =
                self.recorded.len() < MAX_CALLS || self.recorded.contains_key(&CallKey::of_open(call));
            if age_ns >= MIN_AGE_NS
                && has_room
                && let Some(pid) = pid_of(call)
            {
                let sampled = self
                    .recorded
                    .entry(CallKey::of_open(call))
                    .or_insert_with(|| SampledCall::new(*call, pid, false));
                sampled.call.thread = call.thread;
                sampled.age_ns = age_ns;
                sampled.is_current = true;
            }
        }
    }

    /// Keeps the `open` calls, with the ages that the session has found, and those that it cannot find. Those without a stack are read now.
    pub fn finish(
        &mut self,
        open: &[FinalCall],
        processes: &InspectedProcesses,
        registry: &RegistryCache,
        correlator: &mut Correlator,
    ) {
        let mut known: Vec<SampledCall> =
            self.others.drain(..).chain(self.recorded.drain().map(|(_, call)| call)).collect();
        // If a frame has had several calls, the latest is the open one.
        known.sort_by_key(|sampled| sampled.call.start_ns);
        let mut known: FastMap<_, _> = known
            .into_iter()
            .map(|sampled| ((sampled.pid, sampled.call.function, sampled.call.frame), sampled))
            .collect();
        let mut samples_left = MAX_FINAL_SAMPLES;
        for &FinalCall { function, pid, frame, age_ns, is_lower_bound } in open {
            let process = processes.iter().find(|process| process.python.process.pid == pid);
            let unknown = || {
                let call = CallInProgress {
                    process: process?.interpreter.process,
                    function,
                    frame,
                    thread: 0,
                    start_ns: monotonic_ns(),
                };
                Some(SampledCall::new(call, pid, true))
            };
            let is_same_call =
                |sampled: &SampledCall| is_lower_bound || sampled.age_ns <= age_ns + OLD_AGE_NS;
            let Some(mut sampled) =
                known.remove(&(pid, function, frame)).filter(is_same_call).or_else(unknown)
            else {
                continue;
            };
            if let Some(process) = process
                && sampled.stack.is_empty()
                && samples_left > 0
            {
                samples_left -= 1;
                sampled.is_older = true;
                sampled.sample(process, &process.snapshot(), registry, correlator);
            }
            self.others.push(SampledCall { age_ns, is_older: is_lower_bound, is_current: true, ..sampled });
        }
        self.others
            .extend(known.into_values().filter(|call| call.is_current && call.is_suspended_since_start()));
    }
}
