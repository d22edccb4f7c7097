//! Reads the variables of a frame.

use perfx_common::python::{ReadMemory as _, untag};

use super::heap::{Heap, Object};

impl Heap<'_> {
    /// Returns the code that the frame at this address runs.
    pub fn frame_code(&self, frame: u64) -> Option<Object> {
        Some(Object(untag(self.memory.word(frame, self.layout.frame.code)?)))
    }

    /// Returns the byte offset, in a frame of `code`, of the slot of a local, cell or free variable. The slot
    /// may hold a cell, and from 3.14 it has tag bits. [`Self::variable`] deals with both.
    pub fn variable_offset(&self, code: Object, name: &str) -> Option<u32> {
        let position = |names: &[Object]| names.iter().position(|&known| self.is_string(known, name));
        let locals = self.tuple_in(code, self.layout.code.variables);
        let slot = if let Some(frames) = &self.layout.heap_frames {
            // An argument that is also a cell is moved to the cell's slot, so the cells are searched first.
            let mut cells = self.tuple_in(code, frames.code_cell_variables);
            cells.extend(self.tuple_in(code, frames.code_free_variables));
            position(&cells).map(|index| locals.len() + index).or_else(|| position(&locals))?
        } else {
            position(&locals)?
        };
        Some(self.layout.frame.variables + 8 * slot as u32)
    }

    /// Returns the value of the variable whose slot is at `offset` in a frame, or `None` if it is unbound.
    pub fn variable(&self, frame: u64, offset: u32) -> Option<Object> {
        let value = Object(untag(self.memory.word(frame, offset)?));
        if value.0 == 0 {
            return None;
        }
        if self.is_a(value, "cell") {
            return self.field(value, self.layout.object.first_field);
        }
        Some(value)
    }
}
