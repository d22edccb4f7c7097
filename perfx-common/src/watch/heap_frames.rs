//! The rule for 3.9 and 3.10, where each frame is an object on the heap.
//!
//! A frame holds its reference to the code until it is freed. That is usually at the end of
//! its call, but a traceback or `sys._getframe()` can keep it for any time.

use super::{CallKey, Ledger, Origin, Registers, Site, phase};
use crate::calls::Outcome;
use crate::process::Loss;
use crate::python::{Memory, Offsets, current_frame, may_be_object};

/// The garbage collector's links come before an object, and are zero until it is tracked.
const GC_HEADER_BYTES: u64 = 16;

/// The values of [`claim`]. The frame's call is ending, and something in its locals held the code.
const CLEARING: u64 = 1;
const UNREFERENCED: u64 = 2;
/// It is the code's spare frame, or on the list of free ones.
const PUT_AWAY: u64 = 3;
/// It is being freed by its own exit.
const EXITING: u64 = 4;

impl Origin {
    #[inline(always)]
    fn read(memory: &impl Memory, site: &Site) -> Option<Self> {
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

    /// False for another function's frame that had the code object for an argument.
    #[inline(always)]
    fn is_of(&self, memory: &impl Memory, offsets: &Offsets, frame: u64) -> bool {
        memory.word(frame, offsets.frame_code) == Some(self.code)
    }

    #[inline(always)]
    fn is_same_instruction(&self, now: &Self) -> bool {
        self.caller == now.caller && self.caller_instruction == now.caller_instruction
    }

    /// The interpreter frees a finished frame one level deeper on both counts, and what its locals
    /// hold deeper still. This is how much deeper; zero if no call from here is being freed.
    #[inline(always)]
    fn nesting_at_exit(&self, now: &Self) -> i32 {
        let is_at_exit =
            self.is_same_instruction(now) && now.recursion_depth == self.recursion_depth.wrapping_add(1);
        if is_at_exit { now.trash_nesting.wrapping_sub(self.trash_nesting) } else { 0 }
    }
}

#[inline(always)]
fn key(frame: u64) -> CallKey {
    CallKey { frame, caller: 0, code: 0 }
}

#[inline(always)]
pub fn is_executing(memory: &impl Memory, offsets: &Offsets, frame: u64) -> Option<bool> {
    Some(memory.byte(frame, offsets.frame_state)? == offsets.executing_state)
}

/// The count rose: a call starts if a register holds a new frame.
#[inline(always)]
pub fn judge_rise(
    memory: &impl Memory,
    ledger: &mut impl Ledger,
    site: &Site,
    registers: &Registers,
) -> Option<()> {
    let now = Origin::read(memory, site)?;
    let Some(frame) = new_frame(memory, site, now.caller, registers) else { return Some(()) };
    // A frame that is set up already is having its arguments bound, and one of them is the
    // code object. Or the compiler put that store first; the frame's end will tell.
    // The rest of a new frame may lie in a page that nothing has touched, which cannot be read.
    let is_set_up = memory.int(frame, site.offsets.frame_instruction).is_some_and(|index| index < 0);
    let same_call = open_origin(memory, ledger, &site.offsets, frame)
        .filter(|origin| is_set_up && origin.is_same_instruction(&now));
    if same_call.is_some_and(|origin| origin.code != site.code) {
        // The frame is another traced function's.
        return Some(());
    }
    let was_open = ledger.phase(&key(frame)) == phase::OPEN;
    if was_open && same_call.is_none() {
        ledger.lose(Loss::EndNotSeen);
    }
    let is_sure = !is_set_up || was_open && same_call.is_some();
    ledger.note(&key(frame), if is_sure { phase::OPEN } else { phase::TENTATIVE }, &now);
    Some(())
}

#[inline(always)]
fn new_frame(memory: &impl Memory, site: &Site, current: u64, registers: &Registers) -> Option<u64> {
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

/// The count fell: a noted frame may have been freed. `old_spare` was freed before the window.
#[inline(always)]
pub fn judge_fall(
    memory: &impl Memory,
    ledger: &mut impl Ledger,
    site: &Site,
    registers: &Registers,
    old_spare: u64,
) -> Option<()> {
    let offsets = &site.offsets;
    let now = Origin::read(memory, site)?;
    // The code keeps a freed frame for its next call, unless it has one already.
    let spare = memory.word(site.code, offsets.code_spare_frame)?;
    let (mut frame, mut best) = (spare, claim(memory, ledger, offsets, &now, spare, spare));
    for &other in registers {
        let claim = if other == spare { 0 } else { claim(memory, ledger, offsets, &now, other, spare) };
        if claim > best {
            (frame, best) = (other, claim);
        }
    }
    if best == 0 {
        let is_unnoted_and_freed = |frame| {
            may_be_object(frame)
                && frame != old_spare
                && memory.word(frame, 0) == Some(0)
                && now.is_of(memory, offsets, frame)
                && memory.word(frame, offsets.frame_previous) == Some(now.caller)
                && ledger.phase(&key(frame)) == phase::NONE
        };
        if now.trash_nesting > 0
            && let Some(frame) = first_of(spare, registers, is_unnoted_and_freed)
        {
            ledger.end_without_start(&key(frame));
        }
        return Some(());
    }

    let origin = ledger.find(&key(frame))?.origin;
    let outcome = last_outcome(memory, offsets, frame, &origin)?;
    let in_time = match outcome {
        Last::NeverRan => true,
        // Its own reference is still to fall.
        Last::Ran(Outcome::Returned) if best == CLEARING => return Some(()),
        Last::Ran(Outcome::Returned) => best >= EXITING,
        // C code that swallows the exception, as `hasattr` does, frees the frame with it.
        Last::Ran(Outcome::Raised) => origin.is_same_instruction(&now),
    };
    match outcome {
        Last::Ran(outcome) if in_time => ledger.end(&key(frame), Some(outcome)),
        _ => ledger.end(&key(frame), None),
    }
    if !in_time {
        ledger.lose(Loss::EndNotSeen);
    }
    Some(())
}

/// A traceback grew. In a traced frame, the exception may yet be handled; in that frame's
/// caller, it has ended the call.
#[inline(always)]
pub fn judge_traceback(memory: &impl Memory, ledger: &mut impl Ledger, site: &Site) -> Option<()> {
    let offsets = &site.offsets;
    let now = Origin::read(memory, site)?;
    if let Some(callee) = ledger.raising_callee(now.caller)
        && let Some(origin) = open_origin(memory, ledger, offsets, callee)
        && origin.is_same_instruction(&now)
        && !is_executing(memory, offsets, callee)?
        && last_outcome(memory, offsets, callee, &origin)? == Last::Ran(Outcome::Raised)
    {
        ledger.end(&key(callee), Some(Outcome::Raised));
    }
    if let Some(origin) = open_origin(memory, ledger, offsets, now.caller) {
        ledger.set_raising_callee(origin.caller, now.caller);
    }
    Some(())
}

#[inline(always)]
fn open_origin(memory: &impl Memory, ledger: &impl Ledger, offsets: &Offsets, frame: u64) -> Option<Origin> {
    let note = ledger.find(&key(frame))?;
    (note.phase != phase::ENDED && note.origin.is_of(memory, offsets, frame)).then_some(note.origin)
}

/// The compiler may store the spare frame after the fall, and then only a register has it.
#[inline(always)]
fn first_of(spare: u64, registers: &Registers, is_it: impl Fn(u64) -> bool) -> Option<u64> {
    if is_it(spare) {
        return Some(spare);
    }
    registers.iter().copied().find(|&frame| is_it(frame))
}

/// How strong a claim `frame` has to be the one whose reference fell; zero if none. Freeing one
/// frame can free others, so several open calls' frames can be without references at once.
#[inline(always)]
fn claim(
    memory: &impl Memory,
    ledger: &impl Ledger,
    offsets: &Offsets,
    now: &Origin,
    frame: u64,
    spare: u64,
) -> u64 {
    let Some(note) = may_be_object(frame).then(|| ledger.find(&key(frame))).flatten() else { return 0 };
    let is_ours = note.phase != phase::ENDED && note.origin.code == now.code;
    if !is_ours || !now.is_of(memory, offsets, frame) || memory.word(frame, 0) != Some(0) {
        return 0;
    }
    match note.origin.nesting_at_exit(now) {
        // Of two calls from one instruction, only the later can be ending.
        1 => EXITING + note.started_ns,
        _ if frame == spare || memory.word(frame, offsets.frame_previous) != Some(note.origin.caller) => {
            PUT_AWAY
        }
        2.. => CLEARING,
        _ => UNREFERENCED,
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Last {
    NeverRan,
    Ran(Outcome),
}

#[inline(always)]
fn last_outcome(memory: &impl Memory, offsets: &Offsets, frame: u64, origin: &Origin) -> Option<Last> {
    let Ok(index) = u32::try_from(memory.int(frame, offsets.frame_instruction)?) else {
        return Some(Last::NeverRan);
    };
    let opcode = memory.byte(origin.bytecode, index.wrapping_mul(offsets.instruction_scale))?;
    Some(Last::Ran(if opcode == offsets.return_opcode { Outcome::Returned } else { Outcome::Raised }))
}

#[cfg(test)]
mod tests {
    use super::super::fake::{FakeLedger, FakeMemory};
    use super::*;

    const THREAD: u64 = 0x1000;
    const CALLER: u64 = 0x20_0000;
    const FRAME: u64 = 0x30_0000;
    const RETURN: u64 = 2;
    const RAISE: u64 = 4;

    /// A 3.9 thread in which `CALLER` has just called `FRAME`.
    fn started() -> (FakeMemory, FakeLedger, Site) {
        let offsets = Offsets {
            object_type: 8,
            thread_recursion_depth: 8,
            thread_trash_nesting: 16,
            frame_instruction: 16,
            frame_state: 24,
            frame_code: 32,
            executing_state: 1,
            instruction_scale: 1,
            return_opcode: 83,
            ..Offsets::default()
        };
        let site = Site {
            gil_holder: 0x500,
            code: 0x3000,
            bytecode_start: 0x3100,
            frame_type: 0x40,
            offsets,
            ..Site::default()
        };
        let (mut memory, mut ledger) = (FakeMemory::default(), FakeLedger::default());
        memory.set(&[
            (0x500, THREAD),
            (THREAD, CALLER),
            (FRAME, 1),
            (FRAME + 8, 0x40),
            (FRAME + 32, 0x3000),
            (0x3100 + RETURN, 83),
        ]);
        judge_rise(&memory, &mut ledger, &site, &[FRAME; 15]).unwrap();
        (memory, ledger, site)
    }

    #[test]
    fn only_a_frame_freed_by_its_own_exit_is_timed() {
        for (nesting, calls, losses) in
            [(1, vec![Outcome::Returned], vec![]), (2, vec![], vec![Loss::EndNotSeen])]
        {
            let (mut memory, mut ledger, site) = started();
            memory.set(&[(FRAME, 0), (FRAME + 16, RETURN), (THREAD + 8, 1), (THREAD + 16, nesting)]);
            judge_fall(&memory, &mut ledger, &site, &[FRAME; 15], 0).unwrap();
            assert_eq!((ledger.calls, ledger.losses), (calls, losses));
        }
    }

    #[test]
    fn a_reference_in_the_frames_own_locals_does_not_end_it() {
        let (mut memory, mut ledger, mut site) = started();
        site.offsets.frame_previous = 40;
        memory.set(&[(FRAME, 0), (FRAME + 16, RETURN), (FRAME + 40, CALLER), (THREAD + 8, 1)]);
        for nesting in [2, 1] {
            memory.set(&[(THREAD + 16, nesting)]);
            judge_fall(&memory, &mut ledger, &site, &[FRAME; 15], 0).unwrap();
        }
        assert_eq!((ledger.calls, ledger.losses), (vec![Outcome::Returned], vec![]));
    }

    #[test]
    fn other_traced_code_as_an_argument_leaves_the_note_alone() {
        let (mut memory, mut ledger, site) = started();
        memory.set(&[(FRAME + 16, u64::MAX)]);
        judge_rise(&memory, &mut ledger, &Site { code: 0x4000, ..site }, &[FRAME; 15]).unwrap();
        assert_eq!((ledger.starts, ledger.losses), (1, vec![]));
    }

    #[test]
    fn a_frame_that_was_spare_all_along_did_not_end() {
        for (old_spare, losses) in [(FRAME, vec![]), (0, vec![Loss::StartNotSeen])] {
            let ((mut memory, _, mut site), mut ledger) = (started(), FakeLedger::default());
            site.offsets.frame_previous = 40;
            memory.set(&[(site.code, FRAME), (FRAME, 0), (FRAME + 40, CALLER), (THREAD + 16, 1)]);
            judge_fall(&memory, &mut ledger, &site, &[0; 15], old_spare).unwrap();
            assert_eq!(ledger.losses, losses);
        }
    }

    #[test]
    fn an_exception_ends_the_call_when_it_reaches_the_caller() {
        for (last, calls) in [(RAISE, vec![Outcome::Raised]), (RETURN, vec![])] {
            let (mut memory, mut ledger, site) = started();
            memory.set(&[(THREAD, FRAME), (FRAME + 16, RAISE), (FRAME + 24, 1)]);
            judge_traceback(&memory, &mut ledger, &site).unwrap();
            assert_eq!(ledger.calls, []);
            memory.set(&[(THREAD, CALLER), (FRAME + 16, last), (FRAME + 24, 0)]);
            judge_traceback(&memory, &mut ledger, &site).unwrap();
            assert_eq!(ledger.calls, calls);
        }
    }
}
