//! What user space tells the watch engine's programs about the watchpoints that it has set.

use bytemuck::{Pod, Zeroable};

use crate::arch::DEBUG_REGISTERS;
use crate::python::PythonOffsets;

/// The values of [`WatchSite::role`], which say what is at the watched address.
pub mod role {
    /// The address is a code object's reference count.
    pub const REFCOUNT: u32 = 0;
    /// On 3.11, the address is a field of the code object that is read when a frame is copied to outlive
    /// its call.
    pub const FRAME_COPY: u32 = 1;
    /// On 3.9 and 3.10, the address is a field of the traceback type that is read whenever a traceback
    /// grows.
    pub const TRACEBACK: u32 = 2;
    /// The address is the instruction with which a coroutine's body begins.
    pub const FIRST_STEP: u32 = 3;
    /// From 3.12, the address is the reference count of a coroutine's function object.
    pub const FUNCTION: u32 = 4;
}

/// One watched address, with everything that a rule needs to handle a hit on it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct WatchSite {
    /// The address of the pointer to the thread state that holds the GIL.
    pub gil_holder: u64,
    /// The address of the traced code object.
    pub code: u64,
    pub bytecode_start: u64,
    pub bytecode_end: u64,
    /// From 3.11, the number of bytes that a frame of this code takes on the data stack.
    pub frame_size: u64,
    /// From 3.13, the address of `None`, which a trampoline frame has in place of a function. It is zero
    /// before that.
    pub none: u64,
    /// On 3.9 and 3.10, the address of the frame type.
    pub frame_type: u64,
    /// The address of the instruction with which the body begins, or zero if the code is not a coroutine's.
    pub first_step: u64,
    pub coroutine_type: u64,
    pub role: u32,
    /// The debug register that watches the code's reference count. It indexes the arrays of
    /// [`WindowStart`], and [`super::RefcountHistories`].
    pub register: u16,
    pub function: u16,
    pub offsets: PythonOffsets,
}

/// The state of a process just after its watchpoints were armed. User space writes it for each window, and
/// hits are ignored until the entry for the current window has been written.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct WindowStart {
    pub window: u32,
    /// Non-zero if some thread may have two watchpoints on one address, and so report each write twice.
    pub doubled: u16,
    /// Non-zero if a thread can leave a call and come back to it without a hit, as with coroutines and
    /// greenlets.
    pub switches_unseen: u16,
    /// The reference count of each code object before the first hit.
    pub refcounts: [u32; DEBUG_REGISTERS],
    /// On 3.9 and 3.10, the freed frame that each code object was keeping for its next call.
    pub spare_frames: [u64; DEBUG_REGISTERS],
    /// The address of each traced code object.
    pub codes: [u64; DEBUG_REGISTERS],
    /// The function id of each traced code object.
    pub functions: [u16; DEBUG_REGISTERS],
}
