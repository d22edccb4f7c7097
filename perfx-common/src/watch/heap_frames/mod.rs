//! Decides whether a watchpoint hit starts or ends a call of an ordinary function, on 3.9 and 3.10. In
//! those versions each frame is an object on the heap.
//!
//! A call starts when the code's reference count rises and a register points to a new frame. The frame
//! holds its reference to the code until the frame is freed. That is usually at the end of its call, but a
//! traceback or `sys._getframe()` can keep the frame alive for any length of time. So a fall of the count
//! ends a call only if the frame is being freed by the call's own exit.
//!
//! The frame of a call that raises is kept alive by the traceback, so the count does not fall. A second
//! watchpoint, which fires whenever a traceback grows, shows when the exception reaches the caller.

#[cfg(test)]
mod tests;

use super::site::WatchSite;
use super::tracker::{FrameKey, HitState, WatchTracker, phase};
use crate::arch::Registers;
use crate::calls::Outcome;
use crate::process::Loss;
use crate::python::{PythonOffsets, ReadMemory, current_frame, may_be_object};

/// The size of the garbage collector's links, which come before an object and are zero until it is tracked.
const GC_HEADER_BYTES: u64 = 16;

/// The weakest result of [`match_strength`]: the frame's call is ending, but the reference that fell was
/// held by one of its locals.
const CLEARING: u64 = 1;
/// The frame has no references left, and nothing more is known.
const UNREFERENCED: u64 = 2;
/// The frame has become the code's spare frame, or is on the list of free frames.
const RECYCLED: u64 = 3;
/// The strongest result: the frame is being freed by its call's own exit.
const EXITING: u64 = 4;

impl HitState {
    #[inline(always)]
    fn read(memory: &impl ReadMemory, site: &WatchSite) -> Option<Self> {
        let offsets = &site.offsets;
        let thread = memory.word(site.gil_holder, 0)?;
        let caller = current_frame(memory, offsets, thread)?;
        Some(Self {
            code: site.code,
            bytecode: site.bytecode_start,
            caller,
            caller_instruction: if caller == 0 {
                0
            } else {
                memory.int(caller, offsets.frame_instruction)?
            },
            recursion_depth: memory.int(thread, offsets.thread_recursion_depth)?,
            trash_nesting: memory.int(thread, offsets.thread_trash_nesting)?,
            refcount: 0,
        })
    }

    /// Returns whether `frame` runs the code that was hit. It does not if it belongs to another function
    /// that had this code object as an argument.
    #[inline(always)]
    fn is_of(&self, memory: &impl ReadMemory, offsets: &PythonOffsets, frame: u64) -> bool {
        memory.word(frame, offsets.frame_code) == Some(self.code)
    }

    /// Returns whether the thread is still at the instruction that made the call.
    #[inline(always)]
    fn is_same_instruction(&self, now: &Self) -> bool {
        self.caller == now.caller && self.caller_instruction == now.caller_instruction
    }

    /// Returns how many deallocations deeper the thread is `now` than at the start of this call, or zero if
    /// it is not at the call's exit.
    ///
    /// The interpreter frees a finished frame one recursion level and one deallocation deeper than the call
    /// began. So the result is 1 for the frame itself, and more for the objects in its locals.
    #[inline(always)]
    fn nesting_at_exit(&self, now: &Self) -> i32 {
        let is_at_exit =
            self.is_same_instruction(now) && now.recursion_depth == self.recursion_depth.wrapping_add(1);
        if is_at_exit { now.trash_nesting.wrapping_sub(self.trash_nesting) } else { 0 }
    }
}

#[inline(always)]
fn key(frame: u64) -> FrameKey {
    FrameKey { frame, caller: 0, code: 0 }
}

#[inline(always)]
pub fn is_executing(memory: &impl ReadMemory, offsets: &PythonOffsets, frame: u64) -> Option<bool> {
    Some(memory.byte(frame, offsets.frame_state)? == offsets.executing_state)
}

/// Handles a rise of the count. A call starts if a register points to a new frame.
#[inline(always)]
pub fn handle_rise(
    memory: &impl ReadMemory,
    tracker: &mut impl WatchTracker,
    site: &WatchSite,
    registers: &Registers,
) -> Option<()> {
    let now = HitState::read(memory, site)?;
    let Some(frame) = new_frame(memory, site, now.caller, registers) else { return Some(()) };
    // A negative instruction index means that the frame is already set up, which has two explanations.
    // Either its arguments are being bound and one of them is the code object, or this is a start and the C
    // compiler moved the store of the index ahead of the rise. Only the frame's end will tell. The read can
    // fail, because the rest of a new frame may lie in a page that nothing has touched yet.
    let is_set_up = memory.int(frame, site.offsets.frame_instruction).is_some_and(|index| index < 0);
    let same_call = open_start_state(memory, tracker, &site.offsets, frame)
        .filter(|state| is_set_up && state.is_same_instruction(&now));
    if same_call.is_some_and(|state| state.code != site.code) {
        // The frame belongs to another traced function, which has this code as an argument.
        return Some(());
    }
    let was_open = tracker.phase(&key(frame)) == phase::OPEN;
    if was_open && same_call.is_none() {
        tracker.count_loss(Loss::EndNotSeen);
    }
    let is_certain = !is_set_up || was_open && same_call.is_some();
    tracker.put(&key(frame), if is_certain { phase::OPEN } else { phase::TENTATIVE }, &now);
    Some(())
}

/// Returns a frame that is being created: one that a register points to, that has one reference, and that
/// the garbage collector does not track yet.
#[inline(always)]
fn new_frame(memory: &impl ReadMemory, site: &WatchSite, current: u64, registers: &Registers) -> Option<u64> {
    registers
        .iter()
        .find(|&&frame| {
            may_be_object(frame)
                && frame != current
                && memory.word(frame, site.offsets.object_type) == Some(site.frame_type)
                && memory.word(frame, 0) == Some(1)
                && memory.word(frame - GC_HEADER_BYTES, 0) == Some(0)
        })
        .copied()
}

/// Handles a fall of the count, which may mean that the frame of a known call has been freed.
///
/// `old_spare` is the freed frame that the code object was keeping for reuse when the window began. Its
/// call ended before the window, so it is not counted as a loss.
#[inline(always)]
pub fn handle_fall(
    memory: &impl ReadMemory,
    tracker: &mut impl WatchTracker,
    site: &WatchSite,
    registers: &Registers,
    old_spare: u64,
) -> Option<()> {
    let offsets = &site.offsets;
    let now = HitState::read(memory, site)?;
    // The code object keeps a freed frame for its next call, unless it already has one.
    let spare = memory.word(site.code, offsets.code_spare_frame)?;
    let mut frame = spare;
    let mut best = match_strength(memory, tracker, offsets, &now, spare, spare);
    for &other in registers {
        let strength =
            if other == spare { 0 } else { match_strength(memory, tracker, offsets, &now, other, spare) };
        if strength > best {
            frame = other;
            best = strength;
        }
    }
    // If no known call matches, a frame that has just been freed is a call whose start was not seen.
    if best == 0 {
        let is_unknown_and_freed = |frame| {
            may_be_object(frame)
                && frame != old_spare
                && memory.word(frame, 0) == Some(0)
                && now.is_of(memory, offsets, frame)
                && memory.word(frame, offsets.frame_previous) == Some(now.caller)
                && tracker.phase(&key(frame)) == phase::NONE
        };
        if now.trash_nesting > 0
            && let Some(frame) = first_of(spare, registers, is_unknown_and_freed)
        {
            tracker.end_without_start(&key(frame));
        }
        return Some(());
    }

    let state = tracker.find(&key(frame))?.state;
    let outcome = read_execution(memory, offsets, frame, &state)?;
    let in_time = match outcome {
        Execution::NeverRan => true,
        // The frame's own reference has yet to fall.
        Execution::Ran(Outcome::Returned) if best == CLEARING => return Some(()),
        Execution::Ran(Outcome::Returned) => best >= EXITING,
        // C code that swallows the exception, as `hasattr` does, frees the frame at the calling
        // instruction.
        Execution::Ran(Outcome::Raised) => state.is_same_instruction(&now),
    };
    match outcome {
        Execution::Ran(outcome) if in_time => tracker.end(&key(frame), Some(outcome)),
        _ => tracker.end(&key(frame), None),
    }
    if !in_time {
        tracker.count_loss(Loss::EndNotSeen);
    }
    Some(())
}

/// Handles the growth of a traceback.
///
/// When the traceback reaches a traced frame, the exception may still be handled there, so the frame is
/// only remembered. When it reaches that frame's caller, the exception has ended the call.
#[inline(always)]
pub fn handle_traceback(
    memory: &impl ReadMemory,
    tracker: &mut impl WatchTracker,
    site: &WatchSite,
) -> Option<()> {
    let offsets = &site.offsets;
    let now = HitState::read(memory, site)?;
    if let Some(callee) = tracker.raising_callee(now.caller)
        && let Some(state) = open_start_state(memory, tracker, offsets, callee)
        && state.is_same_instruction(&now)
        && !is_executing(memory, offsets, callee)?
        && read_execution(memory, offsets, callee, &state)? == Execution::Ran(Outcome::Raised)
    {
        tracker.end(&key(callee), Some(Outcome::Raised));
    }
    if let Some(state) = open_start_state(memory, tracker, offsets, now.caller) {
        tracker.set_raising_callee(state.caller, now.caller);
    }
    Some(())
}

/// Returns the state at the start of the call at `frame`, if that call has not ended.
#[inline(always)]
fn open_start_state(
    memory: &impl ReadMemory,
    tracker: &impl WatchTracker,
    offsets: &PythonOffsets,
    frame: u64,
) -> Option<HitState> {
    let watched = tracker.find(&key(frame))?;
    (watched.phase != phase::ENDED && watched.state.is_of(memory, offsets, frame)).then_some(watched.state)
}

/// Returns the first frame that `is_it` accepts, trying `spare` and then the registers. The C compiler may
/// make the store to the code's spare-frame field after the fall, and then only a register points to the
/// frame.
#[inline(always)]
fn first_of(spare: u64, registers: &Registers, is_it: impl Fn(u64) -> bool) -> Option<u64> {
    if is_it(spare) {
        return Some(spare);
    }
    registers.iter().copied().find(|&frame| is_it(frame))
}

/// Returns how likely `frame` is to be the one whose reference fell, or zero if it cannot be.
///
/// Freeing one frame can free others, so the frames of several open calls can be without references at
/// once.
#[inline(always)]
fn match_strength(
    memory: &impl ReadMemory,
    tracker: &impl WatchTracker,
    offsets: &PythonOffsets,
    now: &HitState,
    frame: u64,
    spare: u64,
) -> u64 {
    if !may_be_object(frame) {
        return 0;
    }
    let Some(watched) = tracker.find(&key(frame)) else { return 0 };
    let is_ours = watched.phase != phase::ENDED && watched.state.code == now.code;
    if !is_ours || !now.is_of(memory, offsets, frame) || memory.word(frame, 0) != Some(0) {
        return 0;
    }
    match watched.state.nesting_at_exit(now) {
        // If two calls were made by one instruction, only the later one can be ending.
        1 => EXITING + watched.started_ns,
        _ if frame == spare || memory.word(frame, offsets.frame_previous) != Some(watched.state.caller) => {
            RECYCLED
        }
        2.. => CLEARING,
        _ => UNREFERENCED,
    }
}

/// Whether a frame ran, and how it ended.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Execution {
    NeverRan,
    Ran(Outcome),
}

/// Tells how `frame` ended, from the last instruction that it ran.
#[inline(always)]
fn read_execution(
    memory: &impl ReadMemory,
    offsets: &PythonOffsets,
    frame: u64,
    state: &HitState,
) -> Option<Execution> {
    let Ok(index) = u32::try_from(memory.int(frame, offsets.frame_instruction)?) else {
        return Some(Execution::NeverRan);
    };
    let opcode = memory.byte(state.bytecode, index.wrapping_mul(offsets.instruction_scale))?;
    Some(Execution::Ran(if opcode == offsets.return_opcode { Outcome::Returned } else { Outcome::Raised }))
}
