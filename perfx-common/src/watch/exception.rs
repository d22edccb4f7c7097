//! Finds the class of the exception that is ending a call, and the place that raised it. This needs 3.11 or later,
//! where the exception is still set when the call's frame is cleared.

use bytemuck::{Pod, Zeroable};

use super::site::WatchSite;
use crate::python::{ReadMemory, untag};
use crate::telemetry::marks::MarkHeader;
use crate::telemetry::stack::StackFrame;

pub const CLASS_NAME_BYTES: usize = 128;
/// The place of an exception that has passed through more frames than this is not looked for.
const MAX_TRACEBACK_ENTRIES: usize = 64;

// These offsets are the same in every build with a GIL.
const CLASS_NAME: u32 = 24;
const EXCEPTION_TRACEBACK: u32 = 40;
/// On 3.11 the thread state has the exception's class, its value and its traceback in turn.
const CLASS_TO_TRACEBACK: u32 = 16;
const ENTRY_NEXT: u32 = 16;
const ENTRY_FRAME: u32 = 24;
const ENTRY_INSTRUCTION: u32 = 32;
/// The offset, in a frame object, of the pointer to the interpreter's own frame.
const OBJECT_FRAME: u32 = 24;

/// The record that comes just before that of a call which has raised.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct ExceptionRecord {
    pub header: MarkHeader,
    pub token: u64,
    /// Where the exception was raised. The code is zero if that is not known.
    pub frame: StackFrame,
    /// The name of the exception's class, which ends with NUL.
    pub class: [u8; CLASS_NAME_BYTES],
}

/// The exception that is set on a thread.
pub struct PendingException {
    /// The address of the name of its class.
    pub class_name: u64,
    traceback: u64,
}

impl PendingException {
    /// Reads the exception of the thread that holds the GIL.
    #[inline(always)]
    pub fn read(memory: &impl ReadMemory, site: &WatchSite) -> Option<Self> {
        let offsets = &site.offsets;
        let thread = memory.word(site.gil_holder, 0)?;
        let mut class = memory.word(thread, offsets.thread_exception)?;
        let traceback;
        if offsets.first_shim_owner == 0 {
            traceback = memory.word(thread, offsets.thread_exception.wrapping_add(CLASS_TO_TRACEBACK))?;
        } else {
            // From 3.12, which is also the first version with shims, the thread state has only the exception itself.
            traceback = memory.word(class, EXCEPTION_TRACEBACK)?;
            class = memory.word(class, offsets.object_type)?;
        }
        Some(Self { class_name: memory.word(class, CLASS_NAME)?, traceback })
    }

    /// Returns the code and the instruction of the traceback's innermost entry, with no identity yet.
    #[inline(always)]
    pub fn raised_at(&self, memory: &impl ReadMemory, site: &WatchSite) -> Option<StackFrame> {
        let entry = self.innermost_entry(memory)?;
        let frame = memory.word(memory.word(entry, ENTRY_FRAME)?, OBJECT_FRAME)?;
        let code = untag(memory.word(frame, site.offsets.frame_code)?);
        let offset = site.offsets.code_bytecode.wrapping_add_signed(memory.int(entry, ENTRY_INSTRUCTION)?);
        Some(StackFrame { code, instruction: (code as u32).wrapping_add(offset), identity: 0 })
    }

    #[inline(always)]
    fn innermost_entry(&self, memory: &impl ReadMemory) -> Option<u64> {
        let mut entry = self.traceback;
        for _ in 0..MAX_TRACEBACK_ENTRIES {
            match memory.word(entry, ENTRY_NEXT)? {
                0 => return Some(entry),
                next => entry = next,
            }
        }
        None
    }
}
