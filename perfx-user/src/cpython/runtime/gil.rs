//! Finds the GIL, and the thread that holds it.

use perfx_common::python::ReadMemory as _;

use super::{READS_PER_LOOKUP, Runtime};
use crate::process::Memory;

impl Runtime {
    /// Returns the address of the GIL that the interpreter at this address uses.
    pub(super) fn gil_address(&self, memory: &Memory, interpreter: u64) -> Option<u64> {
        match self.layout.interpreter.gil {
            Some(offset) => memory.word(interpreter, offset),
            None => Some(self.address.wrapping_add(self.layout.gil.in_runtime?.into())),
        }
    }

    /// Returns the thread states that hold a GIL now. From 3.12 a subinterpreter can have a GIL of its own.
    pub fn gil_holders(&self) -> Vec<u64> {
        let heap = self.heap(READS_PER_LOOKUP);
        let memory = &heap.memory;
        let holder_in = |interpreter| {
            let gil = self.gil_address(memory, interpreter)?;
            if memory.int(gil, self.layout.gil.locked)? != 1 {
                return None;
            }
            memory.word(gil, self.layout.gil.last_holder)
        };
        self.interpreters(&heap).iter().filter_map(|interpreter| holder_in(interpreter.address)).collect()
    }
}
