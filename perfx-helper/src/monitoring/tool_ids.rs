//! Finds out which tool ids of `sys.monitoring` are free.

use core::ffi::c_int;

use crate::python::{self, Object, Owned, PendingError, call, none};

/// The ids that Python does not reserve for debuggers, coverage tools, profilers and optimisers.
const SPARE_TOOLS: [c_int; 2] = [4, 3];
/// The number of tool ids.
const TOOLS: c_int = 6;

unsafe fn is_free(module: Object, tool: c_int) -> bool {
    let _pending = PendingError::set_aside();
    call!(module, c"get_tool", c"i", tool).is_some_and(|holder| holder.0 == none())
}

pub unsafe fn find_spare(module: Object, except: c_int) -> Option<c_int> {
    SPARE_TOOLS.into_iter().find(|&tool| tool != except && is_free(module, tool))
}

/// Returns a tuple with the names of the tools that hold the spare ids.
pub unsafe fn holders(module: Object) -> Option<Owned> {
    let first = call!(module, c"get_tool", c"i", SPARE_TOOLS[0])?;
    let second = call!(module, c"get_tool", c"i", SPARE_TOOLS[1])?;
    Owned::new(python::Py_BuildValue(c"OO".as_ptr(), first.0, second.0))
}

/// Returns whether no id but `own` is in use.
pub unsafe fn is_only_tool(module: Object, own: c_int) -> bool {
    (0..TOOLS).all(|tool| tool == own || is_free(module, tool))
}
