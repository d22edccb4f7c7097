//! Reads an interpreter's state from outside the process, in the kernel or in user space.

use bytemuck::{Pod, Zeroable};

use crate::arch::USER_ADDRESS_END;

/// The parts of an interpreter's layout that the engines' rules need.
///
/// A name such as `frame_code` means the byte offset of the field `code` in a frame. The prefix `thread`
/// stands for a `PyThreadState`. A field that does not apply to the target's version is zero.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct PythonOffsets {
    pub object_type: u32,
    /// The offset of the pointer to the current frame, or to a `_PyCFrame` that holds that pointer.
    pub thread_frame: u32,
    /// Non-zero if `thread_frame` leads to a `_PyCFrame`.
    pub thread_has_cframe: u32,
    pub cframe_frame: u32,
    /// From 3.11, the offset of the pointer to the top of the data stack, on which frames are allocated.
    pub thread_stack_top: u32,
    pub thread_exception: u32,
    pub thread_recursion_depth: u32,
    /// Before 3.11, the offset of the number of nested deallocations that are in progress.
    pub thread_trash_nesting: u32,
    pub frame_previous: u32,
    pub frame_code: u32,
    /// The offset of the frame's latest instruction, which is an index before 3.11 and an address from then
    /// on.
    pub frame_instruction: u32,
    pub frame_function: u32,
    pub frame_owner: u32,
    /// The lowest value at `frame_owner` that marks a shim, which is the frame that the interpreter puts
    /// under a call from C. It is zero if this version has no shims.
    pub first_shim_owner: u32,
    /// The offset of the depth of the frame's value stack. It is zero from 3.14, which has no such field.
    pub frame_stack_depth: u32,
    pub frame_locals: u32,
    pub frame_state: u32,
    /// Before 3.11, the value at `frame_state` while the frame runs.
    pub executing_state: u32,
    /// Before 3.11, the number of bytes for each unit of a frame's instruction index.
    pub instruction_scale: u32,
    pub return_opcode: u32,
    pub code_stack_size: u32,
    pub code_local_count: u32,
    /// Before 3.11, the offset of the freed frame that a code object keeps for its next call.
    pub code_spare_frame: u32,
    /// Non-zero if copying a frame, so that it can outlive its call, takes a new reference to the code.
    /// That is so from 3.12. On 3.11 the copy inherits the frame's reference.
    pub copy_raises_refcount: u32,
    pub code_bytecode: u32,
    pub code_line: u32,
    pub code_flags: u32,
    pub unused: u32,
    pub yield_opcode: u32,
    /// The offset of the frame that is embedded in a generator or coroutine.
    pub generator_frame: u32,
    pub generator_state: u32,
    /// The lowest value at `generator_state` which means that the generator has finished.
    pub finished_state: u32,
}

/// Read access to the target's memory. A method returns `None` or false if the address is unreadable.
pub trait ReadMemory {
    /// Reads a little-endian number of up to eight bytes.
    fn number(&self, address: u64, bytes: u32) -> Option<u64>;

    /// Copies `bytes` bytes into `words`, or as many as fit. In the kernel, a failed read fills them with
    /// zeros.
    fn copy<const WORDS: usize>(&self, address: u64, words: &mut [u64; WORDS], bytes: u32) -> bool;

    /// Reads the eight bytes at `base + offset`.
    #[inline(always)]
    fn word(&self, base: u64, offset: u32) -> Option<u64> {
        self.number(base.wrapping_add(offset.into()), 8)
    }

    /// Reads the C `int` at `base + offset`.
    #[inline(always)]
    fn int(&self, base: u64, offset: u32) -> Option<i32> {
        Some((self.number(base.wrapping_add(offset.into()), 4)? as u32).cast_signed())
    }

    #[inline(always)]
    fn byte(&self, base: u64, offset: u32) -> Option<u32> {
        Some(self.number(base.wrapping_add(offset.into()), 1)? as u32)
    }
}

/// Returns the field at the byte `offset` in a buffer that [`ReadMemory::copy`] has filled. For a field of
/// less than eight bytes, the caller must cut off the high bits.
#[inline(always)]
pub fn field<const WORDS: usize>(copy: &[u64; WORDS], offset: u32) -> u64 {
    copy[offset as usize / 8 % WORDS] >> (offset % 8 * 8)
}

/// Returns the frame that the thread state at `thread` is running, or zero if it runs none.
#[inline(always)]
pub fn current_frame(memory: &impl ReadMemory, offsets: &PythonOffsets, thread: u64) -> Option<u64> {
    let frame = memory.word(thread, offsets.thread_frame)?;
    if offsets.thread_has_cframe == 0 {
        return Some(frame);
    }
    memory.word(frame, offsets.cframe_frame)
}

/// Clears the flags that, from 3.14, a frame's references carry in their low bits.
#[inline(always)]
pub fn untag(reference: u64) -> u64 {
    reference & !3
}

/// Returns whether `value` could be the address of a Python object. A read that faults takes longer than
/// all the rest of an engine's rule, so values that fail this test are never read.
#[inline(always)]
pub fn may_be_object(value: u64) -> bool {
    value.is_multiple_of(16) && (1 << 20..USER_ADDRESS_END).contains(&value)
}
