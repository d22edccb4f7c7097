//! Finds the callbacks that keep an event loop from running any other.
//!
//! asyncio and uvloop run each callback in a context, and Python counts a thread's changes of context. So one
//! callback is running for as long as that count stays the same and the stack shows a callback.

use std::collections::HashMap;

use perfx_common::python::ReadMemory as _;
use perfx_common::telemetry::Cause;
use perfx_results::analysis::findings::Stalls;
use perfx_results::model::breakdown::Place;

use crate::cpython::Runtime;
use crate::cpython::frameworks::{self, LoopState};
use crate::cpython::live::{LiveThread, Snapshot};
use crate::process::{Memory, Schedstat};
use crate::sys::clock::monotonic_ns;
use crate::trace::pipeline::correlate::TimeByLine;
use crate::trace::pipeline::symbolize::{Interpreter, Symbolizer};

const MIN_STALL_NS: u64 = 20_000_000;
/// A stall began between two polls, and ended between two. Half of each gap counts, up to this.
const MAX_EDGE_NS: u64 = 5_000_000;
/// A stall's stack is read again once the stall has grown by one part in this many.
const GROWTH_DIVISOR: u64 = 8;
/// The most functions whose stalls are kept apart.
const MAX_FUNCTIONS: usize = 64;

/// What is known of the time since a thread's count of contexts last changed.
enum Stretch {
    /// Only one poll has found this count.
    Unknown,
    BetweenCallbacks,
    Stall(Stall),
}

#[derive(Default)]
struct Stall {
    times: TimeByLine,
    /// When the stack was last read, and the thread's total wait for a CPU then.
    read_ns: u64,
    run_delay_ns: Option<u64>,
}

/// A thread that runs an event loop.
pub struct WatchedLoop {
    /// The address of the thread's `PyThreadState`.
    pub state: u64,
    pub thread: Option<u32>,
    context_changes: Option<u64>,
    /// When the stretch is taken to have begun, and when a poll last found it.
    began_ns: u64,
    polled_ns: u64,
    stretch: Stretch,
}

impl WatchedLoop {
    pub fn new(state: u64, thread: Option<u32>) -> Self {
        Self {
            state,
            thread,
            context_changes: None,
            began_ns: 0,
            polled_ns: monotonic_ns(),
            stretch: Stretch::Unknown,
        }
    }

    pub fn is_stalled(&self) -> bool {
        matches!(self.stretch, Stretch::Stall(_))
    }

    pub fn poll(
        &mut self,
        runtime: &Runtime,
        snapshot: &Snapshot,
        interpreter: Interpreter,
        symbolizer: &mut Symbolizer,
        stalls: &mut LoopStalls,
    ) {
        let read_count =
            || Memory::new(runtime.pid, 2).word(self.state, runtime.layout.thread.context_version);
        let now_ns = monotonic_ns();
        let count = read_count();
        if count != self.context_changes || count.is_none() {
            let edge_ns = ((now_ns - self.polled_ns) / 2).min(MAX_EDGE_NS);
            if let Stretch::Stall(stall) = std::mem::replace(&mut self.stretch, Stretch::Unknown) {
                stalls.add(&stall.times, self.polled_ns + edge_ns - self.began_ns, symbolizer);
            }
            self.context_changes = count;
            self.began_ns = now_ns - edge_ns;
            self.polled_ns = now_ns;
            return;
        }
        self.polled_ns = now_ns;
        let is_due = match &self.stretch {
            Stretch::Unknown => true,
            Stretch::BetweenCallbacks => false,
            Stretch::Stall(stall) => now_ns - stall.read_ns >= (now_ns - self.began_ns) / GROWTH_DIVISOR,
        };
        if !is_due {
            return;
        }
        let Some(thread) = snapshot.stack_of(self.state) else { return };
        let cause = snapshot.activity(&thread);
        // The stack is that of another callback if the count has changed meanwhile.
        if read_count() == count {
            self.add_stack(&thread, cause, snapshot, interpreter, symbolizer);
        }
    }

    fn add_stack(
        &mut self,
        thread: &LiveThread,
        mut cause: Cause,
        snapshot: &Snapshot,
        interpreter: Interpreter,
        symbolizer: &mut Symbolizer,
    ) {
        let places = symbolizer.places(interpreter, &thread.frames);
        let Some(LoopState::InCallback(depth)) = frameworks::loop_state(&places) else {
            self.stretch = Stretch::BetweenCallbacks;
            return;
        };
        if !self.is_stalled() {
            self.stretch = Stretch::Stall(Stall { read_ns: self.began_ns, ..Stall::default() });
        }
        let Stretch::Stall(stall) = &mut self.stretch else { return };
        let time_ns = self.polled_ns - std::mem::replace(&mut stall.read_ns, self.polled_ns);
        let run_delay_ns = thread
            .id
            .and_then(|id| snapshot.visible_id(id))
            .and_then(|id| Some(Schedstat::read(id, id)?.queued_ns));
        if let (Some(before_ns), Some(now_ns)) =
            (std::mem::replace(&mut stall.run_delay_ns, run_delay_ns), run_delay_ns)
            && cause == Cause::Compute
            && 2 * now_ns.saturating_sub(before_ns) > time_ns
        {
            cause = Cause::Runqueue;
        }
        let site = symbolizer.resolve_live(interpreter, &thread.frames[..depth], false).site;
        stall.times.add_estimate(cause, site, time_ns);
    }
}

#[derive(Clone, Default)]
struct FunctionStalls {
    count: u64,
    total_ns: u64,
    longest_ns: u64,
    times: TimeByLine,
}

/// The stalls that have ended, by the function that took most of each. The line in a key is always zero.
#[derive(Default)]
pub struct LoopStalls(HashMap<Option<Place>, FunctionStalls>);

impl LoopStalls {
    /// Counts the stall that a loop is in, now that the loop will not be polled again.
    pub fn finish(&mut self, watched: WatchedLoop, symbolizer: &Symbolizer) {
        if let Stretch::Stall(stall) = watched.stretch {
            self.add(&stall.times, watched.polled_ns - watched.began_ns, symbolizer);
        }
    }

    fn add(&mut self, times: &TimeByLine, length_ns: u64, symbolizer: &Symbolizer) {
        if length_ns < MIN_STALL_NS {
            return;
        }
        let main_line = times.breakdown(symbolizer, 1, length_ns).main_lines().into_iter().next();
        let mut key = main_line.and_then(|part| part.place).map(|place| Place { line: 0, ..place });
        if self.0.len() >= MAX_FUNCTIONS && !self.0.contains_key(&key) {
            key = None;
        }
        let stalls = self.0.entry(key).or_default();
        stalls.count += 1;
        stalls.total_ns += length_ns;
        stalls.longest_ns = stalls.longest_ns.max(length_ns);
        stalls.times.merge(times, TimeByLine::MAX_ENTRIES_PER_CALL);
    }

    pub fn all<'a>(&self, symbolizer: &'a Symbolizer) -> Vec<Stalls<'a>> {
        let describe = |stalls: &FunctionStalls| {
            let mut time = stalls.times.breakdown(symbolizer, stalls.count, stalls.total_ns);
            // What the readings leave of a stall is its end, and not CPU time.
            time.entries.retain(|entry| entry.count > 0);
            Stalls { time, longest_ns: stalls.longest_ns }
        };
        let mut all: Vec<Stalls> = self.0.values().map(describe).collect();
        all.sort_by_key(|stalls| std::cmp::Reverse(stalls.time.wall_ns));
        all
    }
}
