//! Decides which addresses the watch engine puts its watchpoints on.

use perfx_common::arch::DEBUG_REGISTERS;
use perfx_common::watch::{WatchSite, role};
use perfx_results::error::{Error, Result};
use perfx_results::text;

use crate::cpython::layout::Layout;
use crate::cpython::{CodeKind, Runtime};
use crate::trace::backend::bpf::watchpoints::Watchpoint;
use crate::trace::function_set::ProbeTarget;

/// One entry for each debug register that the trace needs. The [`WatchSite`] tells the kernel program what a
/// hit of that watchpoint means.
pub type Plan = Vec<(Watchpoint, WatchSite)>;

/// Returns the name of the kernel program that handles the hits at a site.
pub fn program(runtime: &Runtime, site: &WatchSite) -> &'static str {
    match runtime.layout.heap_frames {
        Some(_) => "watch_heap_frames",
        None if site.first_step == 0 => "watch_data_stack",
        None => "watch_coroutines",
    }
}

/// Fails for the interpreters on which watchpoints cannot see calls.
pub fn check_interpreter(runtime: &Runtime) -> Result<()> {
    let version = runtime.version;
    if version.is_free_threaded {
        return Err(Error::refusal(
            format!("process {} runs Python {version}, where watchpoints cannot fire on calls", runtime.pid),
            "run it on a Python that is built with the GIL",
        ));
    }
    if (version.minor, version.patch) == (11, 0) {
        return Err(Error::refusal(
            "Python 3.11.0 clears a frame before it unlinks it, so watchpoints cannot see the ends of its calls",
            "run the program on 3.11.1 or later",
        ));
    }
    Ok(())
}

/// Returns how many ordinary functions fit the debug registers.
pub fn capacity(layout: &Layout) -> usize {
    match &layout.data_stack {
        // With frames on the heap, one register watches for the creation of tracebacks, to see exceptions.
        None => DEBUG_REGISTERS - 1,
        // On 3.11 each function needs a second register, to see its frames being copied.
        Some(stack) if stack.code_read_on_copy.is_some() => DEBUG_REGISTERS / 2,
        Some(_) => DEBUG_REGISTERS,
    }
}

/// Plans the watchpoints for these functions, or fails if there are too few registers. The caller must have
/// checked that the watch engine can trace each of them.
pub fn make(runtime: &Runtime, targets: &[ProbeTarget]) -> Result<Plan> {
    let layout = &runtime.layout;
    let mut plan = Plan::new();
    let stack = layout.data_stack.as_ref();
    let has_trampoline = stack.is_some_and(|stack| stack.trampoline_function.is_some());
    for ProbeTarget { function, copy } in targets {
        let code = &copy.code;
        let is_coroutine = code.kind == CodeKind::Coroutine;
        let site = WatchSite {
            gil_holder: copy.gil_holder,
            code: code.address,
            bytecode_start: code.bytecode.start,
            bytecode_end: code.bytecode.end,
            frame_size: code.frame_size,
            none: if has_trampoline { runtime.none } else { 0 },
            frame_type: runtime.frame_type,
            first_step: if is_coroutine { code.first_step } else { 0 },
            coroutine_type: runtime.coroutine_type,
            role: role::REFCOUNT,
            register: plan.len() as u16,
            function: function.0,
            offsets: layout.offsets(),
        };
        plan.push((Watchpoint::refcount(code.address), site));
        if let Some(offset) = stack.and_then(|stack| stack.code_read_on_copy) {
            plan.push((
                Watchpoint::field(code.address, offset),
                WatchSite { role: role::FRAME_COPY, ..site },
            ));
        } else if is_coroutine && let Some(object) = copy.function {
            // From 3.12 a coroutine holds its code object until it is freed, but releases its function object
            // when it finishes. So the function's reference count is what shows the end of the call.
            plan.push((Watchpoint::refcount(object), WatchSite { role: role::FUNCTION, ..site }));
        }
        if is_coroutine {
            plan.push((
                Watchpoint::instruction(code.first_step),
                WatchSite { role: role::FIRST_STEP, ..site },
            ));
        }
    }
    if layout.heap_frames.is_some()
        && let Some(&(_, site)) = plan.first()
    {
        // This watchpoint sees exceptions. Allocating a traceback always reads the size field of the
        // traceback type, no matter how the C compiler has inlined the allocation.
        plan.push((
            Watchpoint::field(runtime.traceback_type, layout.class.basic_size),
            WatchSite { role: role::TRACEBACK, ..site },
        ));
    }
    if plan.len() > DEBUG_REGISTERS {
        return Err(Error::refusal(
            format!("these functions need {} debug registers, and the CPU has {DEBUG_REGISTERS}", plan.len()),
            format!(
                "on Python {} watch at most {} at a time; each loaded copy counts, and a coroutine takes three registers",
                runtime.version,
                text::count(capacity(layout) as u64, "function")
            ),
        ));
    }
    Ok(plan)
}
