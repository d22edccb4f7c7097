//! Finds the calls that began before the probes were armed and are still running, by reading the threads'
//! stacks.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::{Duration, Instant};

use indexmap::IndexMap;
use perfx_common::calls::{self, TracedThread};
use perfx_common::process::window;

use crate::cpython::Runtime;
use crate::cpython::stacks::{self, ThreadFrame};
use crate::process::{Pid, Process};
use crate::sys::clock::monotonic_ns;
use crate::trace::backend::{Backend, CallTable};
use crate::trace::engines::Helper;
use crate::trace::ids::{FunctionId, ProcessKey};
use crate::trace::jitter;
use crate::trace::session::open_calls::{OpenCall, UnfinishedCalls};

/// A frame counts as an old call only after it has been found this many times. A single check mistakes a
/// short call for an old one at most one time in four.
const CHECKS: u32 = 12;
const CHECK_PAUSE: Duration = Duration::from_micros(100);
/// A frame that has not been confirmed within this time is reported with no age.
const CHECK_TIMEOUT: Duration = Duration::from_millis(500);

/// The frames of traced functions that were on one process's stacks before the window opened, and still are.
#[derive(Default)]
pub struct PreexistingCalls {
    frames: Vec<OldFrame>,
    /// When each sleeping thread left its CPU, by the thread's id.
    off_cpu_since: HashMap<u32, u64>,
}

/// A frame for which the kernel programs have no call in flight.
struct OldFrame {
    token: u64,
    thread: Option<u32>,
    /// How many more times the frame must be found. The short calls of a loop can all reuse one frame's
    /// address, and so look like one long call.
    checks_left: u32,
}

/// The process to search, and what knows which of its calls have been recorded.
pub struct Search<'a> {
    pub backend: &'a dyn Backend,
    /// If there is a helper, it knows that, and the kernel programs do not.
    pub helper: Option<&'a dyn Helper>,
    pub process: &'a Process,
    pub key: ProcessKey,
    pub window: u32,
}

impl PreexistingCalls {
    /// Finds the frames of `codes`, which maps each code object's address to its function.
    ///
    /// Call this before the window is closed. The kernel programs record a new call only while the window
    /// is open, so afterwards a new call would look like an old one.
    pub fn read(search: &Search, runtime: &Runtime, codes: &HashMap<u64, FunctionId>) -> Self {
        let Search { backend, helper, process, key, window } = *search;
        let generation = backend.processes().usage(key).unwrap_or_default().generation(window);
        let unrecorded_frames = || {
            let is_recorded = |token| match helper {
                Some(helper) => helper.is_admitted(token),
                None => {
                    backend.calls().in_flight(key, token).is_some_and(|call| call.generation == generation)
                }
            };
            let frames = stacks::frames_of(process, runtime, |code| codes.contains_key(&code)).into_iter();
            let tokens = frames.map(|frame| (calls::token(frame.address, codes[&frame.code].0), frame));
            tokens.filter(|&(token, _)| !is_recorded(token)).collect::<IndexMap<u64, ThreadFrame>>()
        };
        let started_ns = monotonic_ns();
        let found = unrecorded_frames();
        if found.is_empty() {
            return Self::default();
        }
        // If the kernel programs missed the switch of a thread onto a CPU, they show it as off the CPU
        // although it runs. So their times are used only for threads that `/proc` shows as sleeping.
        let asleep: BTreeSet<u32> = process.sleeping_threads();
        let threads = Threads::of(backend.calls(), key);
        let off_cpu_since: HashMap<u32, u64> =
            asleep.iter().filter_map(|&id| Some((id, threads.off_cpu_since_ns(Some(id))?))).collect();
        let describe = |(token, ThreadFrame { thread, .. })| {
            let is_sure = |id| {
                off_cpu_since.get(&id).is_some_and(|&since_ns| since_ns < started_ns)
                    || helper.is_none() && threads.get(id).is_none_or(|thread| thread.ended_calls == 0)
            };
            let checks_left =
                if window == window::CLOSED || thread.is_some_and(is_sure) { 0 } else { CHECKS };
            OldFrame { token, thread, checks_left }
        };
        let mut frames: Vec<OldFrame> = found.into_iter().map(describe).collect();
        confirm(&mut frames, &threads, unrecorded_frames);
        Self { frames, off_cpu_since }
    }

    /// Returns an open call for each frame that is not among the `known` calls. Its age is a lower bound: the
    /// call began before `began_before_ns`, and before its thread last left the CPU.
    pub fn describe(
        &self,
        known: &UnfinishedCalls,
        pid: Pid,
        began_before_ns: u64,
        closed_ns: u64,
    ) -> Vec<OpenCall> {
        let describe = |&OldFrame { token, thread, checks_left }: &OldFrame| {
            let off_cpu = thread.and_then(|thread| self.off_cpu_since.get(&thread).copied());
            let began_ns = off_cpu.unwrap_or(u64::MAX).min(began_before_ns);
            let age_ns = if checks_left == 0 { closed_ns.saturating_sub(began_ns) } else { 0 };
            OpenCall {
                function: FunctionId(calls::function_of(token)),
                pid,
                frame: calls::frame_of(token),
                thread,
                age_ns,
                is_lower_bound: true,
            }
        };
        self.frames.iter().filter(|frame| !known.tokens.contains(&frame.token)).map(describe).collect()
    }
}

/// What the kernel programs hold about the calls on one process's threads.
struct Threads<'a> {
    table: &'a dyn CallTable,
    /// The address of each thread's `task_struct`, by the thread's id.
    tasks: HashMap<u32, u64>,
}

impl<'a> Threads<'a> {
    fn of(table: &'a dyn CallTable, process: ProcessKey) -> Self {
        Self { table, tasks: table.tasks(process) }
    }

    fn get(&self, id: u32) -> Option<TracedThread> {
        self.table.thread(*self.tasks.get(&id)?)
    }

    /// Returns when a thread left its CPU, if it has not had one since.
    fn off_cpu_since_ns(&self, id: Option<u32>) -> Option<u64> {
        self.get(id?)?.clock.off_cpu_since_ns()
    }
}

/// Reads the stacks again and again, and drops each frame that has ended or whose call a kernel program has
/// since recorded.
fn confirm(
    frames: &mut Vec<OldFrame>,
    threads: &Threads,
    unrecorded_frames: impl Fn() -> IndexMap<u64, ThreadFrame>,
) {
    let deadline = Instant::now() + CHECK_TIMEOUT;
    let in_doubt: HashSet<Option<u32>> =
        frames.iter().filter(|frame| frame.checks_left > 0).map(|frame| frame.thread).collect();
    let off_cpu_times =
        || -> HashMap<_, _> { in_doubt.iter().map(|&id| (id, threads.off_cpu_since_ns(id))).collect() };
    let mut off_cpu_before = off_cpu_times();
    while frames.iter().any(|frame| frame.checks_left > 0) && Instant::now() < deadline {
        std::thread::sleep(jitter::pause(CHECK_PAUSE));
        let found = unrecorded_frames();
        let off_cpu_now = off_cpu_times();
        frames.retain(|frame| found.contains_key(&frame.token));
        for frame in frames.iter_mut().filter(|frame| frame.checks_left > 0) {
            let off_cpu = off_cpu_now[&frame.thread];
            let has_run = off_cpu.is_none() || off_cpu != off_cpu_before[&frame.thread];
            // The stack of a thread that has not run is read exactly, so its frames need no more checks. The
            // exception is the innermost frame: the thread may have been preempted just before that call's
            // start was recorded, or just after its end was.
            if has_run {
                frame.checks_left -= 1;
            } else if !found[&frame.token].is_innermost {
                frame.checks_left = 0;
            }
        }
        off_cpu_before = off_cpu_now;
    }
}
