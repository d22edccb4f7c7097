//! Decides whether a watchpoint hit starts or ends a call of an ordinary function, on 3.11 and later. Those
//! versions allocate frames on a *data stack*, of which each thread has one.
//!
//! A frame takes its reference to the code just before it is linked into the thread's chain of frames, and
//! drops it just after it is unlinked. So a hit can be a start or an end only while an unlinked frame lies
//! on top of the data stack. Any other hit is a temporary reference, and is ignored.
//!
//! With an unlinked frame on top, a rise of the code's reference count is normally a start, and a fall is
//! an end. The rest of the rule deals with these special cases:
//! - The code object is itself an argument of a call, so binding the arguments changes its count.
//! - The arguments do not bind, or the recursion limit is reached, so the frame never runs.
//! - A finished frame is copied to outlive its call, as in a traceback. From 3.12 that raises the count.
//! - Clearing a frame's locals runs destructors, which can touch the code or call the function again.

mod frames;
#[cfg(test)]
mod tests;

use self::frames::{OWNED_BY_THREAD, TOO_DEEP, ThreadState, linked_end, skip_shims};
pub use self::frames::{ReadBuffer, supports_layout};
use super::site::{WatchSite, role};
use super::tracker::{FrameKey, HitState, WatchTracker, phase};
use crate::arch::PAGE_BYTES;
use crate::calls::Outcome;
use crate::process::Loss;
use crate::python::{ReadMemory, field, untag};

const INSTRUCTION_BYTES: u64 = 2;
/// The data stack grows by chunks of whole pages. A chunk's first frame lies just after a header of this
/// size.
const CHUNK_HEADER_BYTES: u64 = 32;

/// Handles a hit after which the code's reference count is `refcount`. `rose` is false for a fall, and for
/// a hit on the [`role::FRAME_COPY`] watchpoint.
#[inline(always)]
pub fn handle_hit(
    memory: &impl ReadMemory,
    tracker: &mut impl WatchTracker,
    site: &WatchSite,
    refcount: u32,
    rose: bool,
    buffer: &mut ReadBuffer,
) -> Option<()> {
    let offsets = &site.offsets;
    let ThreadState { current, stack_top, is_raised } = ThreadState::read(memory, site, buffer)?;
    let (caller, owner) = skip_shims(memory, site, current, buffer)?;
    let linked = linked_end(memory, offsets, caller, owner, buffer)?;
    // Without an unlinked frame on top, the hit is a temporary reference.
    if stack_top == 0 || linked == stack_top {
        return Some(());
    }

    // `top` is the address of the unlinked frame, assuming that the frame runs the traced code.
    let top = stack_top.wrapping_sub(site.frame_size);
    // If the frame is really a smaller one at the start of a chunk, `top` can be unmapped. The buffer is
    // then all zeros.
    memory.copy(top, buffer, offsets.frame_instruction.wrapping_add(8));
    let key = FrameKey { frame: top, caller, code: site.code };
    let known_phase = tracker.phase(&key);
    // A rise is not a certain start if the unlinked frame belongs to another call: one that is given the
    // code as an argument, or one whose clearing closes a generator that touches the code.
    let is_being_cleared =
        || owner != OWNED_BY_THREAD && known_phase != phase::OPEN && tracker.is_in_flight(top);
    let is_certain = rose
        && is_next_slot(memory, site, top, linked)
        && !is_for_other_code(site, buffer)
        && !is_being_cleared();
    let start = if is_certain { phase::OPEN } else { phase::TENTATIVE };
    let state = HitState { refcount, ..HitState::default() };
    // Once the call at `key` has ended, a rise starts a new call, and a fall is normally ignored. But if
    // the end was counted as a loss below (which sets `state.code`), a fall with an exception set shows
    // that the arguments never bound. There was then no call to lose, so the loss is taken back.
    if known_phase == phase::ENDED {
        if rose {
            tracker.put(&key, start, &state);
        } else if tracker.find(&key)?.state.code != 0 && is_raised {
            tracker.uncount_loss(Loss::EndNotSeen);
            tracker.put(&key, phase::ENDED, &HitState::default());
        }
        return Some(());
    }

    let instruction = field(buffer, offsets.frame_instruction);
    // A frame that has not run points at its first instruction, or just before it.
    let never_ran = site.bytecode_start.wrapping_sub(instruction) <= INSTRUCTION_BYTES;
    // The instruction pointer shows whether the frame has run the traced code. The code pointer cannot,
    // because 3.14 clears that pointer before the count falls.
    let has_run = (site.bytecode_start + 1..site.bytecode_end).contains(&instruction);
    let finished = has_run && field(buffer, offsets.frame_previous) == current;
    // An `OPEN` entry can be stale: it was made for a hit that was not a call, and a real call has since
    // used the same frame under another caller. So the entry counts only if call accounting also has a call
    // at this frame, or if this hit is plainly an end.
    let is_open = known_phase == phase::OPEN && (finished && !rose || tracker.is_in_flight(top));
    // The code object can be an argument of its own call. Binding that argument changes the count again,
    // and such hits are ignored while the count is at least what it was at the start. If binding has
    // failed, the count proves nothing, because an argument's destructor may have increased it.
    let is_binding = is_open && never_ran && site.role == role::REFCOUNT && (rose || !is_raised);
    if is_binding && tracker.find(&key)?.state.refcount <= refcount {
        return Some(());
    }
    // Any other rise starts a call, unless a finished frame is being copied.
    if rose && !(finished && is_being_copied(memory, site, buffer, current)) {
        if is_open && has_run {
            tracker.count_loss(Loss::EndNotSeen);
        }
        tracker.put(&key, start, &state);
        return Some(());
    }

    if finished && known_phase == phase::NONE {
        tracker.end_without_start(&key);
    } else if finished {
        tracker.end(&key, Some(Outcome::of(is_raised)));
    } else if is_open && never_ran && !is_raised {
        // Either another evaluator ran the frame, or its arguments did not bind and this fall comes from an
        // argument's destructor, which hides the exception. In the second case the frame's own fall
        // follows. Setting `code` in the entry tells that later hit to take the loss back.
        tracker.count_loss(Loss::EndNotSeen);
        tracker.put(&key, phase::ENDED, &HitState { code: site.code, ..HitState::default() });
    } else if is_open {
        // No call took place if the arguments did not bind, if the recursion limit was reached, or if this
        // is the frame of another function that has the code as an argument.
        if has_run {
            tracker.count_loss(Loss::EndNotSeen);
        }
        tracker.end(&key, None);
    }
    Some(())
}

/// Returns whether `top` is where a new frame would go: at the end of the `linked` frames, at the start of
/// a new chunk, or after a trampoline frame that is not linked yet either.
#[inline(always)]
fn is_next_slot(memory: &impl ReadMemory, site: &WatchSite, top: u64, linked: u64) -> bool {
    let is_trampoline = |frame| memory.word(frame, site.offsets.frame_function).map(untag) == Some(site.none);
    top == linked
        || linked != TOO_DEEP
            && (top % PAGE_BYTES <= CHUNK_HEADER_BYTES || site.none != 0 && is_trampoline(linked))
}

/// Returns whether the `top` frame has been set up for some other code, and has not run yet.
#[inline(always)]
fn is_for_other_code(site: &WatchSite, top: &ReadBuffer) -> bool {
    let code = untag(field(top, site.offsets.frame_code));
    let bytecode = code.wrapping_add(site.bytecode_start.wrapping_sub(site.code));
    code != site.code
        && bytecode.wrapping_sub(field(top, site.offsets.frame_instruction)) <= INSTRUCTION_BYTES
}

/// Returns whether a rise comes from copying the finished `top` frame so that it outlives its call.
///
/// If not, the rise is the start of a new call. A new frame looks finished too, because it still holds what
/// the previous frame at that address left there.
#[inline(always)]
fn is_being_copied(memory: &impl ReadMemory, site: &WatchSite, top: &ReadBuffer, current: u64) -> bool {
    let offsets = &site.offsets;
    if offsets.copy_raises_refcount == 0 {
        return false;
    }
    if offsets.frame_stack_depth == 0 {
        // From 3.14, a frame that has been cleared has no code pointer any more.
        untag(field(top, offsets.frame_code)) == site.code
    } else {
        // A frame's stack depth is -1 while it runs, and a caller that is pushing a new frame is still
        // running. So any other depth in the caller means a copy.
        memory.int(current, offsets.frame_stack_depth).is_some_and(|depth| depth >= 0)
    }
}
