//! Decides whether a hit of the usdt or uprobe engine starts, suspends, resumes or ends a call. This rule
//! is for Python 3.9 and 3.10.
//!
//! These engines see the start and the end of every evaluation of a frame. An evaluation is a whole call of
//! an ordinary function, or one step of a generator or coroutine. The last instruction that the frame ran
//! tells the two apart.

use bytemuck::{Pod, Zeroable};

use crate::calls::{CallTables, CallTracker, Outcome, token};
use crate::process::Loss;
use crate::python::{PythonOffsets, ReadMemory};

/// What the rule needs to know about one process's interpreter.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct InterpreterInfo {
    /// The address of the pointer to the thread state that holds the GIL.
    pub gil_holder: u64,
    /// The address of the class `GeneratorExit`.
    pub generator_exit: u64,
    pub offsets: PythonOffsets,
}

/// The bits of [`TracedCode::kind`]. An async generator has both, and an ordinary function has neither.
pub mod kind {
    pub const YIELDS: u16 = 1;
    pub const AWAITS: u16 = 2;
}

/// A code object that the user has selected.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct TracedCode {
    /// The address of the `bytes` object that holds the bytecode. Together with `line`, it tells this code
    /// from other code that has since been allocated at the same address.
    pub bytes_object: u64,
    /// The address of the first instruction.
    pub bytecode: u64,
    /// The first line of the function.
    pub line: u32,
    pub function: u16,
    pub kind: u16,
}

/// Returns the table key that stands for every copy of a code object that `types.coroutine` makes. Such
/// copies share the original's bytecode. The key is odd, so it cannot be the address of an object.
#[inline(always)]
pub fn key_of_copies(bytes_object: u64, line: u32) -> u64 {
    bytes_object | u64::from(line) << 48 | 1
}

/// Returns the [`key_of_copies`] for `code`, if its flags say that `types.coroutine` made it.
#[inline(always)]
pub fn key_if_copy(memory: &impl ReadMemory, offsets: &PythonOffsets, code: u64) -> Option<u64> {
    const ITERABLE_COROUTINE: i32 = 0x100;
    if memory.int(code, offsets.code_flags)? & ITERABLE_COROUTINE == 0 {
        return None;
    }
    Some(key_of_copies(
        memory.word(code, offsets.code_bytecode)?,
        memory.int(code, offsets.code_line)?.cast_unsigned(),
    ))
}

impl TracedCode {
    /// Returns whether the object at `code` is still this code, and not another at the same address.
    #[inline(always)]
    pub fn still_matches(&self, memory: &impl ReadMemory, offsets: &PythonOffsets, code: u64) -> bool {
        memory.word(code, offsets.code_bytecode) == Some(self.bytes_object)
            && memory.int(code, offsets.code_line) == Some(self.line.cast_signed())
    }

    /// Handles the start of an evaluation of `frame`. Returns `None` if memory was unreadable.
    #[inline(always)]
    pub fn begin(
        &self,
        memory: &impl ReadMemory,
        tracker: &mut CallTracker<impl CallTables>,
        offsets: &PythonOffsets,
        frame: u64,
    ) -> Option<()> {
        if memory.int(frame, offsets.frame_instruction)? < 0 {
            tracker.enter(token(frame, self.function), 0, 0);
        } else {
            tracker.resume(token(frame, self.function));
        }
        Some(())
    }

    /// Handles the end of an evaluation of `frame` by the thread state at `thread`. Returns `None` if
    /// memory was unreadable.
    #[inline(always)]
    pub fn end(
        &self,
        memory: &impl ReadMemory,
        tracker: &mut CallTracker<impl CallTables>,
        interpreter: &InterpreterInfo,
        thread: u64,
        frame: u64,
    ) -> Option<()> {
        let offsets = &interpreter.offsets;
        let token = token(frame, self.function);
        let Ok(index) = u32::try_from(memory.int(frame, offsets.frame_instruction)?) else {
            // The frame never ran: it hit the recursion limit, or it was closed before its first step.
            tracker.abandon(token);
            return Some(());
        };
        let exception = memory.word(thread, offsets.thread_exception)?;
        let opcode = memory.byte(self.bytecode, index.wrapping_mul(offsets.instruction_scale))?;
        if exception == 0 && self.kind != 0 && opcode != offsets.return_opcode {
            let awaiting = self.kind & kind::AWAITS != 0 && opcode != offsets.yield_opcode;
            tracker.suspend(token, awaiting);
            return Some(());
        }
        // Closing a generator early is a normal way to end it, and not an error.
        let was_closed = self.kind & kind::YIELDS != 0 && exception == interpreter.generator_exit;
        if !tracker.exit(token, Outcome::of(exception != 0 && !was_closed)) {
            tracker.tables.count_loss(Loss::StartNotSeen);
        }
        Some(())
    }
}
