//! The watch engine's rules, which turn watchpoint hits into starts and ends of calls.
//!
//! docs/watch.md explains why they are exact.

pub mod data_stack;
#[cfg(test)]
mod fake;
pub mod heap_frames;
pub mod refcount;

use bytemuck::{Pod, Zeroable};

use crate::clock::{Outcome, Stamp};
use crate::counters::Loss;

/// Debug registers per thread on x86-64.
pub const REGISTERS: usize = 4;

/// The values of [`Site::role`].
pub mod role {
    /// A code object's reference count.
    pub const REFCOUNT: u32 = 0;
    /// 3.11: a code field that is read when a frame is copied to outlive its call.
    pub const FRAME_COPY: u32 = 1;
    /// 3.9 and 3.10: a field that is read whenever a traceback grows.
    pub const TRACEBACK: u32 = 2;
}

/// What one watched address means.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Site {
    /// Where the interpreter keeps the thread state that holds the GIL.
    pub gil_holder: u64,
    pub code: u64,
    pub bytecode_start: u64,
    pub bytecode_end: u64,
    /// 3.11+: bytes that a frame of this code takes on the data stack.
    pub frame_size: u64,
    /// 3.13+: the address of `None`, which a trampoline frame has for a function.
    pub none: u64,
    /// 3.9 and 3.10: the address of the frame type.
    pub frame_type: u64,
    pub role: u32,
    /// Index into [`Gate::refcounts`] and [`State::refcounts`].
    pub register: u16,
    pub function: u16,
    pub offsets: Offsets,
}

/// The part of an interpreter's layout that the rules need. Zero means "not in this
/// version" for the fields that say so.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Offsets {
    pub object_type: u32,
    pub thread_frame: u32,
    /// Zero unless `thread_frame` leads to a `_PyCFrame` first.
    pub thread_has_cframe: u32,
    pub cframe_frame: u32,
    pub thread_stack_top: u32,
    pub thread_exception: u32,
    pub thread_recursion_depth: u32,
    pub thread_trash_nesting: u32,
    pub frame_previous: u32,
    pub frame_code: u32,
    pub frame_instruction: u32,
    pub frame_function: u32,
    pub frame_owner: u32,
    /// Owners from this value up mark the shim under a call from C. Zero: no shims.
    pub first_shim_owner: u32,
    /// Zero from 3.14.
    pub frame_stack_depth: u32,
    pub frame_locals: u32,
    pub frame_state: u32,
    pub executing_state: u32,
    /// Bytes per unit of a heap frame's instruction index.
    pub instruction_scale: u32,
    pub return_opcode: u32,
    pub code_stack_size: u32,
    pub code_local_count: u32,
    pub code_spare_frame: u32,
    /// Zero before 3.12, where a frame that outlives its call keeps its own reference.
    pub copy_raises_refcount: u32,
}

/// Written by the agent: whether hits count, and what they are compared with.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Gate {
    pub open: u32,
    /// Grows each time the watchpoints are armed.
    pub window: u32,
    /// Non-zero if some thread may have two watchpoints on one address.
    pub doubled: u32,
    /// The reference counts just before the gate opened.
    pub refcounts: [u32; REGISTERS],
}

/// Written by the kernel programs, under the target's GIL.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct State {
    /// Grows whenever a hit may have been missed.
    pub breaks: u64,
    pub refcounts: [refcount::History; REGISTERS],
}

/// A note is trusted only while this stays the same, so no duration spans a missed hit.
#[inline(always)]
pub fn generation(gate: &Gate, state: &State) -> u32 {
    gate.window.wrapping_add(state.breaks as u32)
}

/// Names a call in flight by where its frame is. Addresses are reused, which keeps the
/// table small however many threads come and go.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct CallKey {
    pub frame: u64,
    pub caller: u64,
    pub code: u64,
}

/// The values of [`Note::phase`].
pub mod phase {
    /// There is no note.
    pub const NONE: u16 = 0;
    pub const OPEN: u16 = 1;
    /// Perhaps only a passing reference: it can end a call, but is not reported as one.
    pub const TENTATIVE: u16 = 2;
    pub const ENDED: u16 = 3;
}

/// The state in which a call began, to compare with the state at a later hit.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Origin {
    code: u64,
    bytecode: u64,
    caller: u64,
    caller_instruction: i32,
    recursion_depth: i32,
    trash_nesting: i32,
    /// All that a frame on the data stack needs.
    refcount: u32,
}

/// What is known of the latest call at a [`CallKey`].
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Note {
    pub start: Stamp,
    pub origin: Origin,
    pub generation: u32,
    pub function: u16,
    pub phase: u16,
}

/// The target's memory. `None` where it cannot be read.
pub trait Memory {
    /// Reads a little-endian number of up to eight bytes.
    fn number(&self, address: u64, bytes: u32) -> Option<u64>;

    #[inline(always)]
    fn word(&self, base: u64, offset: u32) -> Option<u64> {
        self.number(base.wrapping_add(offset.into()), 8)
    }

    #[inline(always)]
    fn int(&self, base: u64, offset: u32) -> Option<i32> {
        Some((self.number(base.wrapping_add(offset.into()), 4)? as u32).cast_signed())
    }

    #[inline(always)]
    fn byte(&self, base: u64, offset: u32) -> Option<u32> {
        Some(self.number(base.wrapping_add(offset.into()), 1)? as u32)
    }
}

/// Where the rules keep their notes and report calls.
pub trait Ledger {
    /// The note at `key`, unless it is from an earlier generation.
    fn find(&self, key: &CallKey) -> Option<&Note>;
    /// Replaces the note at `key` with one that starts now.
    fn note(&mut self, key: &CallKey, phase: u16, origin: &Origin);
    /// Ends the call at `key`, and reports it if it has an outcome.
    fn end(&mut self, key: &CallKey, outcome: Option<Outcome>);
    fn lose(&mut self, cause: Loss);
    /// Remembers that an exception passed through `frame`, which `caller` called.
    fn set_raising_callee(&mut self, caller: u64, frame: u64);
    fn raising_callee(&self, caller: u64) -> Option<u64>;

    #[inline(always)]
    fn phase(&self, key: &CallKey) -> u16 {
        self.find(key).map_or(phase::NONE, |note| note.phase)
    }

    /// Counts an end that has no start, once however many hits it takes.
    #[inline(always)]
    fn end_without_start(&mut self, key: &CallKey) {
        self.lose(Loss::StartNotSeen);
        self.note(key, phase::ENDED, &Origin::default());
    }
}

/// The frame that the thread state at `thread` is running; zero if none.
#[inline(always)]
pub fn current_frame(memory: &impl Memory, offsets: &Offsets, thread: u64) -> Option<u64> {
    let frame = memory.word(thread, offsets.thread_frame)?;
    if offsets.thread_has_cframe == 0 {
        return Some(frame);
    }
    memory.word(frame, offsets.cframe_frame)
}

/// From 3.14 a frame's references carry flags in their low bits.
#[inline(always)]
pub fn untag(reference: u64) -> u64 {
    reference & !3
}
