//! Notices when the program is about to take, clear or free a `sys.monitoring` tool id, so that the helper
//! can first give the id up if it holds it.
//!
//! Python has no event for that, so the helper wraps the functions of `sys.monitoring`.

use crate::python::{self, Interception, Object};
use crate::static_cell::Shared;

/// A function that is given the tool id before the intercepted function runs.
pub type Handler = unsafe fn(tool: Object);

static HANDLER: Shared<Option<Handler>> = Shared::new(None);

static INTERCEPTIONS: [Interception; 3] = [
    Interception::new(c"use_tool_id", python::FASTCALL, on_call::<0>),
    Interception::new(c"free_tool_id", python::ONE_ARGUMENT, on_call::<1>),
    Interception::new(c"clear_tool_id", python::ONE_ARGUMENT, on_call::<2>),
];

/// Puts the wrappers in the method table of `module`.
pub unsafe fn install(module: Object, handler: Handler) -> Option<()> {
    HANDLER.set(Some(handler));
    INTERCEPTIONS.iter().try_for_each(|interception| interception.install(module))
}

pub unsafe fn uninstall() {
    for interception in &INTERCEPTIONS {
        interception.uninstall();
    }
}

/// The wrapper for `INTERCEPTIONS[INDEX]`.
unsafe extern "C" fn on_call<const INDEX: usize>(
    module: Object,
    arguments: *const Object,
    count: isize,
) -> Object {
    let interception = &INTERCEPTIONS[INDEX];
    if let Some(handler) = HANDLER.get() {
        if interception.flags == python::ONE_ARGUMENT {
            handler(arguments as Object);
        } else if count > 0 {
            handler(*arguments);
        }
    }
    interception.call_original(module, arguments, count)
}
