//! The calls that are in progress when a window closes.

use std::collections::{BTreeSet, HashMap, HashSet};

use perfx_common::calls::{self, Call, flag};
use perfx_common::python::Memory as _;

use super::Fate;
use super::kernel::Kernel;
use crate::target::{Memory, Pid, Process, Runtime, stacks};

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
            // A native call that is still open has its return address on the stack, unless a
            // return probe has put its own there.
            let is_unwound = || {
                memory.word(frame, 0).is_some_and(|found| found != call.tag && found >> 12 != 0x7_ffff_fffe)
            };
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

/// The traced frames on the threads' stacks. Taken before a window closes, so that one which
/// the kernel has not noted must be older than the window.
#[derive(Default)]
pub struct Stacks {
    /// Each frame's token and thread.
    frames: Vec<(u64, Option<u32>)>,
    off_cpu_since: HashMap<u32, u64>,
}

impl Stacks {
    pub fn read(
        kernel: &Kernel,
        (process, key): (&Process, u64),
        runtime: &Runtime,
        codes: &HashMap<u64, u16>,
    ) -> Self {
        let frames = stacks::frames_of(process, runtime, |code| codes.contains_key(&code));
        if frames.is_empty() {
            return Self::default();
        }
        // A clock that missed an arrival shows a running thread as off the CPU.
        let asleep: BTreeSet<u32> = process.sleeping_threads();
        let clocks = kernel.threads.entries(|_| true).into_iter().filter(|(_, thread)| thread.process == key);
        let clocks = clocks.map(|(_, thread)| thread.clock).filter(|clock| asleep.contains(&clock.thread()));
        Self {
            frames: frames
                .iter()
                .map(|frame| (calls::token(frame.address, codes[&frame.code]), frame.thread))
                .collect(),
            off_cpu_since: clocks
                .filter_map(|clock| Some((clock.thread(), clock.off_cpu_since_ns()?)))
                .collect(),
        }
    }

    /// Each began before `unseen_since_ns`, and before its thread last left the CPU.
    pub fn unnoted(&self, noted: &Noted, pid: Pid, unseen_since_ns: u64, closed_ns: u64) -> Vec<InFlight> {
        let describe = |&(token, thread): &(u64, Option<u32>)| {
            let off_cpu = thread.and_then(|thread| self.off_cpu_since.get(&thread).copied());
            let age_ns = closed_ns.saturating_sub(off_cpu.unwrap_or(u64::MAX).min(unseen_since_ns));
            InFlight { function: calls::function_of(token), pid, thread, age_ns, is_lower_bound: true }
        };
        self.frames.iter().filter(|(token, _)| !noted.tokens.contains(token)).map(describe).collect()
    }
}
