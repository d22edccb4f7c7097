//! The calls that are in progress when a window closes.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::{Duration, Instant};

use indexmap::IndexMap;
use perfx_common::calls::{self, Call, Thread, flag};
use perfx_common::process::window;
use perfx_common::python::Memory as _;

use crate::cpython::Runtime;
use crate::cpython::stacks::{self, Frame};
use crate::process::{Memory, Pid, Process};
use crate::sys::clock::monotonic_ns;
use crate::trace::backend::bpf::loader::Kernel;
use crate::trace::backend::bpf::telemetry::jitter;
use crate::trace::engines::Fate;

/// A short call is found on the stack and without a note at most about one time in four.
const CHECKS: u32 = 12;
const CHECK_PAUSE: Duration = Duration::from_micros(100);
/// A frame that has not been confirmed by then is reported with no age.
const CHECK_TIMEOUT: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug)]
pub struct InFlight {
    pub function: u16,
    pub pid: Pid,
    pub thread: Option<u32>,
    pub age_ns: u64,
    /// Its start was not seen, so it is at least this old.
    pub is_lower_bound: bool,
}

/// What the kernel had noted of one process.
#[derive(Default)]
pub struct Noted {
    pub open: Vec<InFlight>,
    pub ended_unseen: u64,
    tokens: HashSet<u64>,
}

impl Noted {
    /// Takes the calls of a process out of the kernel's tables. Its gate must be closed.
    pub fn take(
        kernel: &Kernel,
        (pid, key): (Pid, u64),
        is_trusted: impl Fn(&Call) -> bool,
        closed_ns: u64,
        fate: impl Fn(u64, &Call) -> Fate,
    ) -> Self {
        let (mut noted, memory) = (Self::default(), Memory::new(pid, u64::MAX));
        for ([_, token], call) in kernel.in_flight.entries(|[process, _]| *process == key) {
            kernel.in_flight.remove([key, token]);
            if call.generation == calls::ENDED || !is_trusted(&call) {
                continue;
            }
            noted.tokens.insert(token);
            let frame = calls::frame_of(token);
            // A native call that is still open has its return address on the stack.
            let is_unwound = || memory.word(frame, 0).is_some_and(|found| found != call.tag);
            let is_native = call.flags & flag::NATIVE != 0;
            match if !is_native {
                fate(frame, &call)
            } else if is_unwound() {
                Fate::EndedUnseen
            } else {
                Fate::Open
            } {
                Fate::Open => noted.open.push(InFlight {
                    function: calls::function_of(token),
                    pid,
                    thread: Some(call.thread),
                    age_ns: closed_ns.saturating_sub(call.start.at_ns),
                    is_lower_bound: false,
                }),
                Fate::EndedUnseen => noted.ended_unseen += 1,
                Fate::NoCall => {}
            }
        }
        for (parked, _) in kernel.parked.entries(|[process, _]| *process == key) {
            kernel.parked.remove(parked);
        }
        noted
    }
}

/// The traced frames that were on the threads' stacks before the window opened, and still are.
#[derive(Default)]
pub struct Stacks {
    frames: Vec<OldFrame>,
    off_cpu_since: HashMap<u32, u64>,
}

/// A frame for which the kernel has noted no call.
struct OldFrame {
    token: u64,
    thread: Option<u32>,
    /// How many more times it must be found. A frame that a loop reuses can pass for one long call.
    checks_left: u32,
}

impl Stacks {
    /// The window must not be closed first: only while it is open does a new call get a note.
    pub fn read(
        kernel: &Kernel,
        (process, key): (&Process, u64),
        runtime: &Runtime,
        codes: &HashMap<u64, u16>,
    ) -> Self {
        let window = kernel.gates.get(key).unwrap_or(window::FIRST);
        let generation = kernel.usage(key).generation(window);
        let unnoted = || {
            let is_noted =
                |token| kernel.in_flight.get([key, token]).is_some_and(|call| call.generation == generation);
            let frames = stacks::frames_of(process, runtime, |code| codes.contains_key(&code)).into_iter();
            let tokens = frames.map(|frame| (calls::token(frame.address, codes[&frame.code]), frame));
            tokens.filter(|&(token, _)| !is_noted(token)).collect::<IndexMap<u64, Frame>>()
        };
        let started_ns = monotonic_ns();
        let found = unnoted();
        if found.is_empty() {
            return Self::default();
        }
        // A clock that missed an arrival shows a running thread as off the CPU.
        let asleep: BTreeSet<u32> = process.sleeping_threads();
        let threads = Threads::of(kernel, key);
        let off_cpu_since: HashMap<u32, u64> =
            asleep.iter().filter_map(|&id| Some((id, threads.off_cpu_since_ns(Some(id))?))).collect();
        let describe = |(token, Frame { thread, .. })| {
            let is_sure = |id| {
                off_cpu_since.get(&id).is_some_and(|&since_ns| since_ns < started_ns)
                    || threads.get(id).is_none_or(|thread| thread.ended_calls == 0)
            };
            let checks_left =
                if window == window::CLOSED || thread.is_some_and(is_sure) { 0 } else { CHECKS };
            OldFrame { token, thread, checks_left }
        };
        let mut frames: Vec<OldFrame> = found.into_iter().map(describe).collect();
        confirm(&mut frames, &threads, unnoted);
        Self { frames, off_cpu_since }
    }

    /// Each began before `unseen_since_ns`, and before its thread last left the CPU.
    pub fn unnoted(&self, noted: &Noted, pid: Pid, unseen_since_ns: u64, closed_ns: u64) -> Vec<InFlight> {
        let describe = |&OldFrame { token, thread, checks_left }: &OldFrame| {
            let off_cpu = thread.and_then(|thread| self.off_cpu_since.get(&thread).copied());
            let began_ns = off_cpu.unwrap_or(u64::MAX).min(unseen_since_ns);
            let age_ns = if checks_left == 0 { closed_ns.saturating_sub(began_ns) } else { 0 };
            InFlight { function: calls::function_of(token), pid, thread, age_ns, is_lower_bound: true }
        };
        self.frames.iter().filter(|frame| !noted.tokens.contains(&frame.token)).map(describe).collect()
    }
}

/// The kernel's records of one process's threads.
struct Threads<'a> {
    kernel: &'a Kernel,
    /// Each thread's key in the table, by its id.
    tasks: HashMap<u32, u64>,
}

impl<'a> Threads<'a> {
    fn of(kernel: &'a Kernel, process: u64) -> Self {
        let own =
            kernel.threads.entries(|_| true).into_iter().filter(|(_, thread)| thread.process == process);
        Self { kernel, tasks: own.map(|(task, thread)| (thread.clock.thread(), task)).collect() }
    }

    fn get(&self, id: u32) -> Option<Thread> {
        self.kernel.threads.get(*self.tasks.get(&id)?)
    }

    /// When a thread left its CPU, if it has not had one since.
    fn off_cpu_since_ns(&self, id: Option<u32>) -> Option<u64> {
        self.get(id?)?.clock.off_cpu_since_ns()
    }
}

/// Reads the stacks again and again, and drops each frame that has ended or has been noted.
fn confirm(frames: &mut Vec<OldFrame>, threads: &Threads, unnoted: impl Fn() -> IndexMap<u64, Frame>) {
    let deadline = Instant::now() + CHECK_TIMEOUT;
    let in_doubt: HashSet<Option<u32>> =
        frames.iter().filter(|frame| frame.checks_left > 0).map(|frame| frame.thread).collect();
    let stops =
        || -> HashMap<_, _> { in_doubt.iter().map(|&id| (id, threads.off_cpu_since_ns(id))).collect() };
    let mut stops_before = stops();
    while frames.iter().any(|frame| frame.checks_left > 0) && Instant::now() < deadline {
        std::thread::sleep(jitter::pause(CHECK_PAUSE));
        let found = unnoted();
        let stops_now = stops();
        frames.retain(|frame| found.contains_key(&frame.token));
        for frame in frames.iter_mut().filter(|frame| frame.checks_left > 0) {
            let stop = stops_now[&frame.thread];
            let has_run = stop.is_none() || stop != stops_before[&frame.thread];
            // What is read of a thread that stands still is exact. But it may have been preempted
            // just before its innermost call was noted, or just after that ended.
            if has_run {
                frame.checks_left -= 1;
            } else if !found[&frame.token].is_innermost {
                frame.checks_left = 0;
            }
        }
        stops_before = stops_now;
    }
}
