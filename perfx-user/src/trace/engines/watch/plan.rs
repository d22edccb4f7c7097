//! Decides which addresses to watch.

use perfx_common::watch::{REGISTERS, Site, role};
use perfx_results::error::{Error, Result};
use perfx_results::text;

use super::watchpoints::Watched;
use crate::cpython::layout::Layout;
use crate::cpython::{Kind, Runtime};
use crate::trace::engines::Aim;

/// An entry for each debug register that the trace needs.
pub type Plan = Vec<(Watched, Site)>;

pub fn program(runtime: &Runtime, site: &Site) -> &'static str {
    match runtime.layout.heap_frames {
        Some(_) => "watch_heap_frames",
        None if site.first_step == 0 => "watch_data_stack",
        None => "watch_coroutines",
    }
}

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

/// How many ordinary functions fit the debug registers.
pub fn capacity(layout: &Layout) -> usize {
    match &layout.data_stack {
        None => REGISTERS - 1,
        Some(stack) if stack.code_read_on_copy.is_some() => REGISTERS / 2,
        Some(_) => REGISTERS,
    }
}

/// `aims` must have passed [`crate::trace::engines::capabilities::obstacle`].
pub fn make(runtime: &Runtime, aims: &[Aim]) -> Result<Plan> {
    let (layout, mut plan) = (&runtime.layout, Plan::new());
    let stack = layout.data_stack.as_ref();
    for Aim { function, copy } in aims {
        let (code, is_coroutine) = (&copy.code, copy.code.kind == Kind::Coroutine);
        let site = Site {
            gil_holder: copy.gil_holder,
            code: code.address,
            bytecode_start: code.bytecode.start,
            bytecode_end: code.bytecode.end,
            frame_size: code.frame_size,
            none: stack.and_then(|stack| stack.trampoline_function).map_or(0, |_| runtime.none),
            frame_type: runtime.frame_type,
            first_step: if is_coroutine { code.first_step } else { 0 },
            coroutine_type: runtime.coroutine_type,
            role: role::REFCOUNT,
            register: plan.len() as u16,
            function: *function,
            offsets: layout.offsets(),
        };
        plan.push((Watched::count(code.address), site));
        if let Some(offset) = stack.and_then(|stack| stack.code_read_on_copy) {
            plan.push((Watched::field(code.address, offset), Site { role: role::FRAME_COPY, ..site }));
        } else if let Some(object) = copy.function.filter(|_| is_coroutine) {
            // From 3.12 a coroutine keeps its code until it is freed, but not its function.
            plan.push((Watched::count(object), Site { role: role::FUNCTION, ..site }));
        }
        if is_coroutine {
            plan.push((Watched::instruction(code.first_step), Site { role: role::FIRST_STEP, ..site }));
        }
    }
    if let Some(&(_, site)) = plan.first().filter(|_| layout.heap_frames.is_some()) {
        // Allocating a traceback reads its size from its type, however the compiler inlines it.
        plan.push((
            Watched::field(runtime.traceback_type, layout.class.basic_size),
            Site { role: role::TRACEBACK, ..site },
        ));
    }
    if plan.len() > REGISTERS {
        return Err(Error::refusal(
            format!("these functions need {} debug registers, and the CPU has {REGISTERS}", plan.len()),
            format!(
                "on Python {} watch at most {} at a time; each loaded copy counts, and a coroutine takes three registers",
                runtime.version,
                text::count(capacity(layout) as u64, "function")
            ),
        ));
    }
    Ok(plan)
}
