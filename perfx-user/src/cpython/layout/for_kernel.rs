//! Converts a layout to the flat structures that the eBPF programs read.

use perfx_common::python::PythonOffsets;
use perfx_common::telemetry::InterpreterAddresses;

use super::Layout;

impl Layout {
    /// Returns the offsets that the eBPF programs need. A field that this version lacks is zero.
    pub fn offsets(&self) -> PythonOffsets {
        let stack = self.data_stack.clone().unwrap_or_default();
        let heap = self.heap_frames.clone().unwrap_or_default();
        PythonOffsets {
            object_type: self.object.class,
            thread_frame: self.thread.frame,
            thread_has_cframe: self.thread.cframe_frame.is_some().into(),
            cframe_frame: self.thread.cframe_frame.unwrap_or(0),
            thread_stack_top: stack.top,
            thread_exception: self.thread.exception,
            thread_recursion_depth: heap.recursion_depth,
            thread_trash_nesting: heap.trash_nesting,
            frame_previous: self.frame.previous,
            frame_code: self.frame.code,
            frame_instruction: self.frame.instruction,
            frame_function: stack.trampoline_function.unwrap_or(0),
            frame_owner: stack.owner,
            first_shim_owner: stack.first_shim_owner.unwrap_or(0),
            frame_stack_depth: stack.stack_depth.unwrap_or(0),
            frame_locals: stack.locals,
            frame_state: heap.state,
            executing_state: heap.executing,
            instruction_scale: heap.instruction_scale,
            return_opcode: self.code.return_opcode,
            code_stack_size: stack.code_stack_size,
            code_local_count: stack.code_local_count,
            code_spare_frame: heap.code_spare_frame,
            copy_raises_refcount: stack.code_read_on_copy.is_none().into(),
            code_bytecode: self.code.bytecode,
            code_line: self.code.line,
            code_flags: self.code.flags,
            yield_opcode: heap.yield_opcode,
            generator_frame: stack.generator_frame,
            generator_state: stack.generator_state,
            finished_state: stack.finished_state,
            unused: 0,
        }
    }

    /// Returns the part of an interpreter's addresses that is the same in every process: the offsets.
    pub fn addresses(&self) -> InterpreterAddresses {
        let frame = &self.frame;
        InterpreterAddresses {
            thread_next: self.thread.next,
            thread_pthread: self.thread.pthread,
            code_file: self.code.file,
            code_line_table: self.code.line_table,
            object_length: self.object.length,
            string_data: self.string.ascii_data,
            bytes_data: self.object.bytes_data,
            frame_bytes: (frame.previous.max(frame.code).max(frame.instruction) + 1).next_multiple_of(8),
            offsets: self.offsets(),
            ..InterpreterAddresses::default()
        }
    }
}
