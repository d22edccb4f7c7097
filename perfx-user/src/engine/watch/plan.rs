//! Decides which addresses to watch, or why a function cannot be watched.

use perfx_common::watch::{Offsets, REGISTERS, Site, role};

use super::watchpoints::{Access, Watched};
use crate::error::{Error, Result};
use crate::target::layout::Layout;
use crate::target::{Code, Function, Kind, Runtime};
use crate::text;

/// An entry for each debug register that the trace needs.
pub type Plan = Vec<(Watched, Site)>;

pub fn program(layout: &Layout) -> &'static str {
    if layout.heap_frames.is_some() { "watch_heap_frames" } else { "watch_data_stack" }
}

pub fn check_interpreter(runtime: &Runtime) -> Result<()> {
    if (runtime.version.minor, runtime.version.patch) == (11, 0) {
        return Err(Error::refusal(
            "Python 3.11.0 clears a frame before it unlinks it, so the ends of its calls cannot be seen",
            "run the program on 3.11.1 or later",
        ));
    }
    Ok(())
}

/// Why calls of `code` cannot be watched, if they cannot.
pub fn obstacle(code: &Code) -> Option<String> {
    if code.kind != Kind::Function {
        let article = if code.kind == Kind::AsyncGenerator { "an" } else { "a" };
        return Some(format!(
            "it is {article} {}, and the watch engine times ordinary functions",
            code.kind.name()
        ));
    }
    code.is_immortal.then(|| "its code is immortal, so watchpoints cannot fire on it".to_owned())
}

/// How many functions fit the debug registers.
pub fn capacity(layout: &Layout) -> usize {
    match &layout.data_stack {
        None => REGISTERS - 1,
        Some(stack) if stack.code_read_on_copy.is_some() => REGISTERS / 2,
        Some(_) => REGISTERS,
    }
}

pub fn make(runtime: &Runtime, functions: &[Function]) -> Result<Plan> {
    check_interpreter(runtime)?;
    let layout = &runtime.layout;
    let mut plan = Plan::new();
    for (index, function) in functions.iter().enumerate() {
        for copy in &function.copies {
            let code = &copy.code;
            if let Some(obstacle) = obstacle(code) {
                return Err(Error::refusal(
                    format!("cannot trace {}: {obstacle}", function.name),
                    "trace an ordinary function of your own that it calls, or that calls it",
                ));
            }
            if let Some((_, twin)) = plan.iter().find(|(_, site)| site.code == code.address) {
                return Err(Error::refusal(
                    format!(
                        "{} and {} are the same code",
                        functions[usize::from(twin.function)].name,
                        function.name
                    ),
                    "give only one of them; its result holds the calls of both",
                ));
            }
            let site = Site {
                gil_holder: copy.gil_holder,
                code: code.address,
                bytecode_start: code.bytecode.start,
                bytecode_end: code.bytecode.end,
                frame_size: code.frame_size,
                none: layout
                    .data_stack
                    .as_ref()
                    .and_then(|stack| stack.trampoline_function)
                    .map_or(0, |_| runtime.none),
                frame_type: runtime.frame_type,
                role: role::REFCOUNT,
                register: plan.len() as u16,
                function: index as u16,
                offsets: offsets(layout),
            };
            plan.push((Watched { address: code.address, access: Access::Write }, site));
            if let Some(offset) = layout.data_stack.as_ref().and_then(|stack| stack.code_read_on_copy) {
                plan.push((
                    Watched::any_access(code.address, offset),
                    Site { role: role::FRAME_COPY, ..site },
                ));
            }
        }
    }
    if let Some(&(_, site)) = plan.first().filter(|_| layout.heap_frames.is_some()) {
        // Allocating a traceback reads its size from its type, however the compiler inlines it.
        plan.push((
            Watched::any_access(runtime.traceback_type, layout.class.basic_size),
            Site { role: role::TRACEBACK, ..site },
        ));
    }
    if plan.len() > REGISTERS {
        return Err(Error::refusal(
            format!("these functions need {} debug registers, and the CPU has {REGISTERS}", plan.len()),
            format!(
                "on Python {} trace at most {} at a time; each loaded copy of one counts",
                runtime.version,
                text::count(capacity(layout) as u64, "function")
            ),
        ));
    }
    Ok(plan)
}

pub fn offsets(layout: &Layout) -> Offsets {
    let stack = layout.data_stack.clone().unwrap_or_default();
    let heap = layout.heap_frames.clone().unwrap_or_default();
    Offsets {
        object_type: layout.object.class,
        thread_frame: layout.thread.frame,
        thread_has_cframe: layout.thread.cframe_frame.is_some().into(),
        cframe_frame: layout.thread.cframe_frame.unwrap_or(0),
        thread_stack_top: stack.top,
        thread_exception: layout.thread.exception,
        thread_recursion_depth: heap.recursion_depth,
        thread_trash_nesting: heap.trash_nesting,
        frame_previous: layout.frame.previous,
        frame_code: layout.frame.code,
        frame_instruction: layout.frame.instruction,
        frame_function: stack.trampoline_function.unwrap_or(0),
        frame_owner: stack.owner,
        first_shim_owner: stack.first_shim_owner.unwrap_or(0),
        frame_stack_depth: stack.stack_depth.unwrap_or(0),
        frame_locals: stack.locals,
        frame_state: heap.state,
        executing_state: heap.executing,
        instruction_scale: heap.instruction_scale,
        return_opcode: heap.return_opcode,
        code_stack_size: stack.code_stack_size,
        code_local_count: stack.code_local_count,
        code_spare_frame: heap.code_spare_frame,
        copy_raises_refcount: stack.code_read_on_copy.is_none().into(),
    }
}
