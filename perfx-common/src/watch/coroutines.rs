//! Decides whether a watchpoint hit starts or ends a coroutine's call, on 3.11 and later.
//!
//! A coroutine's frame lies inside the coroutine object, and suspending it touches nothing that could be
//! watched. So the rule sees only the first step and the end, which gives the wall time and the outcome.

use super::site::WatchSite;
use super::tracker::{FrameKey, HitState, WatchTracker, phase};
use crate::arch::Registers;
use crate::calls::Outcome;
use crate::process::Loss;
use crate::python::{PythonOffsets, ReadMemory, current_frame, may_be_object, untag};

/// Handles a read of the body's first instruction. A call starts if the running frame is a coroutine of the
/// traced code, and has not gone past that instruction. The interpreter may read the instruction several
/// times. Each read restarts the call, because the last read is the closest to the real start.
#[inline(always)]
pub fn handle_first_step(
    memory: &impl ReadMemory,
    tracker: &mut impl WatchTracker,
    site: &WatchSite,
) -> Option<()> {
    let offsets = &site.offsets;
    let frame = current_frame(memory, offsets, memory.word(site.gil_holder, 0)?)?;
    if frame != 0
        && runs_our_code(memory, site, frame)
        && is_coroutine(memory, site, frame.wrapping_sub(offsets.generator_frame.into()))
        && memory.word(frame, offsets.frame_instruction)? <= site.first_step
    {
        tracker.begin_coroutine(frame);
    }
    Some(())
}

/// Handles a change of a reference to the code or to the function, such as happens when a coroutine's frame
/// is cleared.
///
/// Thousands of coroutines may be in flight, so only those that a register points to are examined.
#[inline(always)]
pub fn handle_reference(
    memory: &impl ReadMemory,
    tracker: &mut impl WatchTracker,
    site: &WatchSite,
    registers: &Registers,
    rose: bool,
) -> Option<()> {
    let offsets = &site.offsets;
    // On 3.11 the count rises only when a coroutine is created. Its memory may still look like an earlier,
    // finished coroutine, so a rise is ignored.
    if rose && offsets.copy_raises_refcount == 0 {
        return Some(());
    }
    let to_frame = u64::from(offsets.generator_frame);
    let mut finished = 0;
    let mut freed = 0;
    // A register may point to the coroutine or to the frame inside it, so each is tried both ways.
    for index in 0..2 * registers.len() {
        let coroutine = registers[index / 2].wrapping_sub(to_frame * (index as u64 % 2));
        if !is_coroutine(memory, site, coroutine) || !has_finished(memory, offsets, coroutine)? {
            continue;
        }
        let frame = coroutine + to_frame;
        // A coroutine that is being freed has a reference count of zero, and may have lost its code
        // pointer.
        if memory.int(coroutine, 0)? == 0 {
            freed = frame;
        } else if runs_our_code(memory, site, frame) {
            finished = frame;
        }
        if tracker.is_in_flight(frame) {
            break;
        }
    }
    if finished != 0 && tracker.is_in_flight(finished) {
        let raised = memory.word(memory.word(site.gil_holder, 0)?, offsets.thread_exception)? != 0;
        tracker.end_coroutine(finished, Some(Outcome::of(raised)));
        tracker.put(&key(site, finished), phase::ENDED, &HitState::default());
    } else if freed != 0 {
        // The coroutine may have finished long before it was freed, so its end is unknown.
        if tracker.is_in_flight(freed) {
            tracker.count_loss(Loss::EndNotSeen);
            tracker.end_coroutine(freed, None);
        }
        // The entry is removed, because the next coroutine at this address will be a different one.
        tracker.remove(&key(site, freed));
    } else if finished != 0
        && memory.word(finished, offsets.frame_instruction)? > site.first_step
        && tracker.phase(&key(site, finished)) == phase::NONE
    {
        tracker.end_without_start(&key(site, finished));
    }
    Some(())
}

#[inline(always)]
fn key(site: &WatchSite, frame: u64) -> FrameKey {
    FrameKey { frame, caller: 0, code: site.code }
}

#[inline(always)]
fn is_coroutine(memory: &impl ReadMemory, site: &WatchSite, object: u64) -> bool {
    may_be_object(object) && memory.word(object, site.offsets.object_type) == Some(site.coroutine_type)
}

#[inline(always)]
fn runs_our_code(memory: &impl ReadMemory, site: &WatchSite, frame: u64) -> bool {
    memory.word(frame, site.offsets.frame_code).map(untag) == Some(site.code)
}

/// Returns whether the coroutine at this address has returned or raised.
#[inline(always)]
pub fn has_finished(memory: &impl ReadMemory, offsets: &PythonOffsets, coroutine: u64) -> Option<bool> {
    // The state is a signed byte. Before 3.15 it is negative while the coroutine waits.
    Some((offsets.finished_state..0x80).contains(&memory.byte(coroutine, offsets.generator_state)?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fake_memory::FakeMemory;
    use crate::watch::fake_tracker::FakeTracker;

    const COROUTINE: u64 = 0x20_0000;
    const FRAME: u64 = COROUTINE + 72;

    /// Returns the calls and losses for a coroutine that reads its first instruction `starts` times, and
    /// then finishes with this `refcount`.
    fn finish(starts: usize, refcount: u64) -> (Vec<Outcome>, Vec<Loss>) {
        let offsets = PythonOffsets {
            object_type: 8,
            thread_exception: 8,
            generator_state: 16,
            generator_frame: 72,
            finished_state: 1,
            frame_instruction: 8,
            ..PythonOffsets::default()
        };
        let site = WatchSite {
            gil_holder: 0x500,
            code: 0x3000,
            first_step: 0x3104,
            coroutine_type: 0x40,
            offsets,
            ..WatchSite::default()
        };
        let mut memory = FakeMemory::default();
        let mut tracker = FakeTracker::default();
        memory.set(&[(0x500, 0x1000), (0x1000, FRAME), (COROUTINE + 8, 0x40), (FRAME, 0x3000)]);
        for _ in 0..starts {
            handle_first_step(&memory, &mut tracker, &site).unwrap();
        }
        memory.set(&[(COROUTINE, refcount), (FRAME + 8, 0x3120)]);
        for state in [0xff, 4, 4] {
            memory.set(&[(COROUTINE + 16, state)]);
            handle_reference(&memory, &mut tracker, &site, &[FRAME; 15], false).unwrap();
        }
        (tracker.calls, tracker.losses)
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
