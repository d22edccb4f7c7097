//! Reading an interpreter's state from outside.

use bytemuck::{Pod, Zeroable};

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
    pub code_bytecode: u32,
    pub code_line: u32,
    pub code_flags: u32,
    pub unused: u32,
    pub yield_opcode: u32,
    /// Where a generator or coroutine holds its frame.
    pub generator_frame: u32,
    pub generator_state: u32,
    /// States from this one up say that it has finished.
    pub finished_state: u32,
}

/// The target's memory. `None` where it cannot be read.
pub trait Memory {
    /// Reads a little-endian number of up to eight bytes.
    fn number(&self, address: u64, bytes: u32) -> Option<u64>;

    /// Fills the first `bytes` of `words`, or all of them if they are fewer. In the kernel, a
    /// failure fills them with zeros.
    fn copy<const WORDS: usize>(&self, address: u64, words: &mut [u64; WORDS], bytes: u32) -> bool;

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

/// The word, or the part of one, at `offset` in what [`Memory::copy`] has read.
#[inline(always)]
pub fn field<const WORDS: usize>(copy: &[u64; WORDS], offset: u32) -> u64 {
    copy[offset as usize / 8 % WORDS] >> (offset % 8 * 8)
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

/// A read that faults costs more than a whole rule, so most numbers are not tried.
#[inline(always)]
pub fn may_be_object(value: u64) -> bool {
    value.is_multiple_of(16) && (1 << 20..1 << 47).contains(&value)
}
