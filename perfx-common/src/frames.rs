//! The rule of the usdt and uprobe engines, which see every evaluation of a frame on 3.9 and
//! 3.10: each call of a function, and each step of a generator or coroutine.

use bytemuck::{Pod, Zeroable};

use crate::calls::{Account, Outcome, Tables, token};
use crate::process::Loss;
use crate::python::{Memory, Offsets};

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Interpreter {
    /// Where it keeps the thread state that holds the GIL.
    pub gil_holder: u64,
    /// The class `GeneratorExit`.
    pub generator_exit: u64,
    pub offsets: Offsets,
}

/// The bits of [`Traced::kind`].
pub mod kind {
    pub const YIELDS: u16 = 1;
    pub const AWAITS: u16 = 2;
}

/// A selected code object.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Traced {
    /// With `line`, tells it from other code that has taken its address.
    pub bytes_object: u64,
    pub bytecode: u64,
    pub line: u32,
    pub function: u16,
    pub kind: u16,
}

/// Stands for the address of any copy that `types.coroutine` makes, which shares the bytecode.
#[inline(always)]
pub fn key_of_copies(bytes_object: u64, line: u32) -> u64 {
    bytes_object | u64::from(line) << 48 | 1
}

/// The key of `code`, if it is such a copy.
#[inline(always)]
pub fn key_if_copy(memory: &impl Memory, offsets: &Offsets, code: u64) -> Option<u64> {
    const ITERABLE_COROUTINE: i32 = 0x100;
    memory.int(code, offsets.code_flags).filter(|flags| flags & ITERABLE_COROUTINE != 0)?;
    Some(key_of_copies(
        memory.word(code, offsets.code_bytecode)?,
        memory.int(code, offsets.code_line)?.cast_unsigned(),
    ))
}

impl Traced {
    #[inline(always)]
    pub fn is_still(&self, memory: &impl Memory, offsets: &Offsets, code: u64) -> bool {
        memory.word(code, offsets.code_bytecode) == Some(self.bytes_object)
            && memory.int(code, offsets.code_line) == Some(self.line.cast_signed())
    }

    #[inline(always)]
    pub fn begin(
        &self,
        memory: &impl Memory,
        account: &mut Account<impl Tables>,
        offsets: &Offsets,
        frame: u64,
    ) -> Option<()> {
        if memory.int(frame, offsets.frame_instruction)? < 0 {
            account.enter(token(frame, self.function), 0, 0);
        } else {
            account.resume(token(frame, self.function));
        }
        Some(())
    }

    #[inline(always)]
    pub fn end(
        &self,
        memory: &impl Memory,
        account: &mut Account<impl Tables>,
        interpreter: &Interpreter,
        (thread, frame): (u64, u64),
    ) -> Option<()> {
        let (offsets, token) = (&interpreter.offsets, token(frame, self.function));
        let Ok(index) = u32::try_from(memory.int(frame, offsets.frame_instruction)?) else {
            // It hit the recursion limit, or was closed before its first step.
            account.abandon(token);
            return Some(());
        };
        let exception = memory.word(thread, offsets.thread_exception)?;
        let opcode = memory.byte(self.bytecode, index.wrapping_mul(offsets.instruction_scale))?;
        if exception == 0 && self.kind != 0 && opcode != offsets.return_opcode {
            account.suspend(token, self.kind & kind::AWAITS != 0 && opcode != offsets.yield_opcode);
            return Some(());
        }
        let was_closed = self.kind & kind::YIELDS != 0 && exception == interpreter.generator_exit;
        if !account.exit(token, Outcome::of(exception != 0 && !was_closed)) {
            account.tables.lose(Loss::StartNotSeen);
        }
        Some(())
    }
}
