//! The calls that are in progress when a window closes.

use std::collections::{HashMap, HashSet};

use perfx_common::clock::ThreadClock;
use perfx_common::watch::{CallKey, Memory as _, Note, heap_frames, phase};

use super::plan::{self, Plan};
use crate::target::stacks::Frame;
use crate::target::{Memory, Runtime};

#[derive(Clone, Copy, Debug)]
pub struct InFlight {
    pub function: usize,
    pub thread: Option<u32>,
    pub age_ns: u64,
    /// Its start was not seen, so it is at least this old.
    pub is_lower_bound: bool,
}

/// The calls whose starts were noted, and how many more turn out to have ended unseen.
pub fn noted(runtime: &Runtime, notes: &HashMap<CallKey, Note>, closed_ns: u64) -> (Vec<InFlight>, u64) {
    let memory = Memory::new(runtime.pid, u64::MAX);
    let offsets = plan::offsets(&runtime.layout);
    // A heap frame that is alive but not running has outlived its call. If the process is
    // gone, there is no telling that from a call in progress.
    let ended_unseen = |key: &CallKey| {
        runtime.layout.heap_frames.is_some()
            && heap_frames::is_executing(&memory, &offsets, key.frame) != Some(true)
            && memory.word(key.frame, 0) != Some(0)
    };
    // The frame may be another function's, which had the code object for an argument.
    let is_a_call = |key: &CallKey, note: &Note| match runtime.layout.heap_frames {
        Some(_) => note.phase != phase::ENDED && !note.origin.is_of_other_code(&memory, &offsets, key.frame),
        None => note.phase == phase::OPEN,
    };
    let (ended, open): (Vec<_>, Vec<_>) =
        notes.iter().filter(|(key, note)| is_a_call(key, note)).partition(|(key, _)| ended_unseen(key));
    let describe = |(_, note): (_, &Note)| InFlight {
        function: note.function.into(),
        thread: Some(note.start.thread),
        age_ns: closed_ns.saturating_sub(note.start.at_ns),
        is_lower_bound: false,
    };
    (open.into_iter().map(describe).collect(), ended.len() as u64)
}

/// The `frames` that no note accounts for. Each began before `unseen_since_ns`, and before
/// its thread last left the CPU.
pub fn unnoted(
    frames: &[Frame],
    notes: &HashMap<CallKey, Note>,
    plan: &Plan,
    clocks: impl Iterator<Item = ThreadClock>,
    (unseen_since_ns, closed_ns): (u64, u64),
) -> Vec<InFlight> {
    let accounted: HashSet<u64> = notes.keys().map(|key| key.frame).collect();
    let off_cpu_since: HashMap<u32, u64> =
        clocks.filter_map(|clock| Some((clock.thread(), clock.off_cpu_since_ns()?))).collect();
    let describe = |frame: &Frame| {
        let off_cpu = frame.thread.and_then(|thread| off_cpu_since.get(&thread).copied());
        Some(InFlight {
            function: plan.iter().find(|(_, site)| site.code == frame.code)?.1.function.into(),
            thread: frame.thread,
            age_ns: closed_ns.saturating_sub(off_cpu.unwrap_or(u64::MAX).min(unseen_since_ns)),
            is_lower_bound: true,
        })
    };
    frames.iter().filter(|frame| !accounted.contains(&frame.address)).filter_map(describe).collect()
}
