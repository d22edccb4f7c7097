//! Gathers what the helper must know of the interpreter's layout and of the selected blocks.

use perfx_common::hook::{self, HelperSettings};

use crate::cpython::Runtime;
use crate::cpython::selection::Selection;

/// Returns the settings that depend on the interpreter and on the selection. The others are zero.
pub fn for_helper(runtime: &Runtime, selection: &Selection) -> HelperSettings {
    let layout = &runtime.layout;
    let stack = layout.data_stack.clone().unwrap_or_default();
    let collector = &layout.collector;
    let block = |index: usize| {
        let (first_line, last_line) =
            selection.blocks.get(index).map_or((0, 0), |block| (block.first, block.last));
        hook::Block { first_line, last_line, function: index as u32 }
    };
    HelperSettings {
        minor: runtime.version.minor,
        is_free_threaded: layout.is_free_threaded.into(),
        asks_after_fork: (!selection.natives.is_empty()).into(),
        times_own_code: selection.covers_script.into(),
        object_class: layout.object.class,
        class_flags: layout.class.flags,
        class_name: layout.class.name,
        class_finalizer: layout.class.finalizer,
        thread_frame: layout.thread.frame,
        thread_has_cframe: layout.thread.cframe_frame.is_some().into(),
        cframe_frame: layout.thread.cframe_frame.unwrap_or(0),
        frame_code: layout.frame.code,
        frame_previous: layout.frame.previous,
        frame_globals: layout.frame.globals,
        frame_locals: layout.frame.locals,
        frame_function: stack.function.unwrap_or(0),
        frame_instruction: layout.frame.instruction,
        frame_owner: stack.owner,
        code_flags: layout.code.flags,
        code_name: layout.code.name,
        code_qualified_name: layout.code.qualified_name.unwrap_or(layout.code.name),
        code_file: layout.code.file,
        code_line: layout.code.line,
        code_bytecode: layout.code.bytecode,
        code_first_step: stack.code_first_step,
        code_monitoring_version: stack.code_monitoring_version.unwrap_or(0),
        function_version: stack.function_version,
        generator_frame: stack.generator_frame,
        generator_state: stack.generator_state,
        finished_state: stack.finished_state,
        return_opcode: layout.code.return_opcode,
        string_length: layout.string.length,
        collections: if collector.records.is_some() {
            [0; 3]
        } else {
            [collector.young, collector.middle, collector.old]
        },
        blocks: std::array::from_fn(block),
        ..HelperSettings::default()
    }
}
