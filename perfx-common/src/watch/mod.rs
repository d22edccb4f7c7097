//! The watch engine's rules, which turn watchpoint hits into starts and ends of calls.
//!
//! docs/internals/watch.md explains why they are exact.

pub mod coroutines;
pub mod data_stack;
#[cfg(test)]
pub(crate) mod fake;
pub mod heap_frames;
pub mod refcount;

use bytemuck::{Pod, Zeroable};

use crate::calls::{self, Outcome};
use crate::process::Loss;
use crate::python::{Memory, Offsets, current_frame, untag};

/// Debug registers per thread on x86-64.
pub const REGISTERS: usize = 4;
/// How far below a call its traced caller is looked for.
const MAX_CALLER_DISTANCE: usize = 200;

/// The general registers at a hit. One of them points at the frame in question.
pub type Registers = [u64; 15];

/// The values of [`Site::role`].
pub mod role {
    /// A code object's reference count.
    pub const REFCOUNT: u32 = 0;
    /// 3.11: a code field that is read when a frame is copied to outlive its call.
    pub const FRAME_COPY: u32 = 1;
    /// 3.9 and 3.10: a field that is read whenever a traceback grows.
    pub const TRACEBACK: u32 = 2;
    /// The instruction with which a coroutine's body begins.
    pub const FIRST_STEP: u32 = 3;
    /// 3.12 and later: the reference count of a coroutine's function.
    pub const FUNCTION: u32 = 4;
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
    /// Zero unless the code is a coroutine's: its first instruction, and the coroutine type.
    pub first_step: u64,
    pub coroutine_type: u64,
    pub role: u32,
    /// Index into [`Opening::refcounts`] and [`Histories`].
    pub register: u16,
    pub function: u16,
    pub offsets: Offsets,
}

/// Written by perfx for each window. Until then the window's hits are ignored.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Opening {
    pub window: u32,
    /// Non-zero if some thread may have two watchpoints on one address.
    pub doubled: u16,
    /// Non-zero if a thread can leave a call and come back unseen: coroutines and greenlets.
    pub switches_unseen: u16,
    /// The reference counts before the first hit.
    pub refcounts: [u32; REGISTERS],
    /// 3.9 and 3.10: the frame that each code object was keeping for its next call.
    pub spare_frames: [u64; REGISTERS],
    /// The traced code objects, and their functions.
    pub codes: [u64; REGISTERS],
    pub functions: [u16; REGISTERS],
}

/// Written by the kernel programs, under the target's GIL.
pub type Histories = [refcount::History; REGISTERS];

/// The token of the nearest traced call under `frame` in the thread's chain; zero if none.
#[inline(always)]
pub fn traced_caller(memory: &impl Memory, site: &Site, opening: &Opening, frame: u64) -> Option<u64> {
    let offsets = &site.offsets;
    let mut below = current_frame(memory, offsets, memory.word(site.gil_holder, 0)?)?;
    if below == frame {
        below = memory.word(below, offsets.frame_previous)?;
    }
    for _ in 0..MAX_CALLER_DISTANCE {
        if below == 0 {
            break;
        }
        let code = untag(memory.word(below, offsets.frame_code)?);
        if let Some(index) = opening.codes.iter().position(|&traced| traced == code) {
            return Some(calls::token(below, opening.functions[index % REGISTERS]));
        }
        below = memory.word(below, offsets.frame_previous)?;
    }
    Some(0)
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
    pub started_ns: u64,
    pub origin: Origin,
    pub generation: u32,
    pub function: u16,
    pub phase: u16,
}

/// Where the rules keep their notes and report calls.
pub trait Ledger {
    /// The note at `key`, unless it is from an earlier generation.
    fn find(&self, key: &CallKey) -> Option<&Note>;
    /// Replaces the note at `key` with one that starts now.
    fn note(&mut self, key: &CallKey, phase: u16, origin: &Origin);
    /// Ends the call at `key`, and reports it if it has an outcome.
    fn end(&mut self, key: &CallKey, outcome: Option<Outcome>);
    fn forget(&mut self, key: &CallKey);
    fn lose(&mut self, cause: Loss);
    /// Undoes [`Self::lose`], for what turns out to have been no call.
    fn take_back(&mut self, cause: Loss);
    /// Remembers that an exception passed through `frame`, which `caller` called.
    fn set_raising_callee(&mut self, caller: u64, frame: u64);
    fn raising_callee(&self, caller: u64) -> Option<u64>;
    /// Whether a call is open at `frame`. Coroutines have no notes: there can be more in flight than
    /// that table keeps.
    fn is_in_flight(&self, frame: u64) -> bool;
    fn begin_coroutine(&mut self, frame: u64);
    fn end_coroutine(&mut self, frame: u64, outcome: Option<Outcome>);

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
