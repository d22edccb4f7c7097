//! The rule for coroutines, on 3.11 and later. Their frames lie inside the coroutine objects.
//!
//! Only the first step and the end are seen.

use super::{CallKey, Ledger, Origin, Registers, Site, phase};
use crate::calls::Outcome;
use crate::process::Loss;
use crate::python::{Memory, Offsets, current_frame, may_be_object, untag};

/// The first instruction was read: a coroutine starts if it is the reader. It may read it
/// several times, and the last is the closest to its body.
#[inline(always)]
pub fn judge_first_step(memory: &impl Memory, ledger: &mut impl Ledger, site: &Site) -> Option<()> {
    let offsets = &site.offsets;
    let frame = current_frame(memory, offsets, memory.word(site.gil_holder, 0)?)?;
    if frame != 0
        && runs_our_code(memory, site, frame)
        && is_coroutine(memory, site, frame.wrapping_sub(offsets.generator_frame.into()))
        && memory.word(frame, offsets.frame_instruction)? <= site.first_step
    {
        ledger.begin_coroutine(frame);
    }
    Some(())
}

/// A reference to the code or the function moved, as one does when a coroutine's frame is
/// cleared. There may be thousands in flight, so the registers say which to look at.
#[inline(always)]
pub fn judge_reference(
    memory: &impl Memory,
    ledger: &mut impl Ledger,
    site: &Site,
    registers: &Registers,
    rose: bool,
) -> Option<()> {
    let offsets = &site.offsets;
    // On 3.11 only the making of a coroutine does that, perhaps on the remains of the last one.
    if rose && offsets.copy_raises_refcount == 0 {
        return Some(());
    }
    let to_frame = u64::from(offsets.generator_frame);
    let (mut finished, mut freed) = (0, 0);
    for index in 0..2 * registers.len() {
        let coroutine = registers[index / 2].wrapping_sub(to_frame * (index as u64 % 2));
        if !is_coroutine(memory, site, coroutine) || !has_finished(memory, offsets, coroutine)? {
            continue;
        }
        let frame = coroutine + to_frame;
        // One that is being freed may have lost its code pointer.
        if memory.int(coroutine, 0)? == 0 {
            freed = frame;
        } else if runs_our_code(memory, site, frame) {
            finished = frame;
        }
        if ledger.is_in_flight(frame) {
            break;
        }
    }
    if finished != 0 && ledger.is_in_flight(finished) {
        let raised = memory.word(memory.word(site.gil_holder, 0)?, offsets.thread_exception)? != 0;
        ledger.end_coroutine(finished, Some(Outcome::of(raised)));
        ledger.note(&key(site, finished), phase::ENDED, &Origin::default());
    } else if freed != 0 {
        if ledger.is_in_flight(freed) {
            ledger.lose(Loss::EndNotSeen);
            ledger.end_coroutine(freed, None);
        }
        // The next coroutine at this address is another.
        ledger.forget(&key(site, freed));
    } else if finished != 0
        && memory.word(finished, offsets.frame_instruction)? > site.first_step
        && ledger.phase(&key(site, finished)) == phase::NONE
    {
        ledger.end_without_start(&key(site, finished));
    }
    Some(())
}

#[inline(always)]
fn key(site: &Site, frame: u64) -> CallKey {
    CallKey { frame, caller: 0, code: site.code }
}

#[inline(always)]
fn is_coroutine(memory: &impl Memory, site: &Site, object: u64) -> bool {
    may_be_object(object) && memory.word(object, site.offsets.object_type) == Some(site.coroutine_type)
}

#[inline(always)]
fn runs_our_code(memory: &impl Memory, site: &Site, frame: u64) -> bool {
    memory.word(frame, site.offsets.frame_code).map(untag) == Some(site.code)
}

#[inline(always)]
pub fn has_finished(memory: &impl Memory, offsets: &Offsets, coroutine: u64) -> Option<bool> {
    // The states of a coroutine that is waiting are negative before 3.15.
    Some((offsets.finished_state..0x80).contains(&memory.byte(coroutine, offsets.generator_state)?))
}

#[cfg(test)]
mod tests {
    use super::super::fake::{FakeLedger, FakeMemory};
    use super::*;

    const COROUTINE: u64 = 0x20_0000;
    const FRAME: u64 = COROUTINE + 72;

    /// What becomes of a coroutine that finishes with `refcount`, after `starts` first steps.
    fn finish(starts: usize, refcount: u64) -> (Vec<Outcome>, Vec<Loss>) {
        let offsets = Offsets {
            object_type: 8,
            thread_exception: 8,
            generator_state: 16,
            generator_frame: 72,
            finished_state: 1,
            frame_instruction: 8,
            ..Offsets::default()
        };
        let site = Site {
            gil_holder: 0x500,
            code: 0x3000,
            first_step: 0x3104,
            coroutine_type: 0x40,
            offsets,
            ..Site::default()
        };
        let (mut memory, mut ledger) = (FakeMemory::default(), FakeLedger::default());
        memory.set(&[(0x500, 0x1000), (0x1000, FRAME), (COROUTINE + 8, 0x40), (FRAME, 0x3000)]);
        for _ in 0..starts {
            judge_first_step(&memory, &mut ledger, &site).unwrap();
        }
        memory.set(&[(COROUTINE, refcount), (FRAME + 8, 0x3120)]);
        for state in [0xff, 4, 4] {
            memory.set(&[(COROUTINE + 16, state)]);
            judge_reference(&memory, &mut ledger, &site, &[FRAME; 15], false).unwrap();
        }
        (ledger.calls, ledger.losses)
    }

    #[test]
    fn repeated_hits_give_one_call_or_one_loss() {
        assert_eq!(finish(3, 1), (vec![Outcome::Returned], vec![]));
        assert_eq!(finish(0, 1), (vec![], vec![Loss::StartNotSeen]));
    }

    #[test]
    fn the_freeing_of_a_coroutine_is_too_late_for_its_end() {
        assert_eq!(finish(1, 0), (vec![], vec![Loss::EndNotSeen]));
    }
}
