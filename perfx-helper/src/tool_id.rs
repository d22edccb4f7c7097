//! Shares the tool ids of `sys.monitoring` with the program, which may ask for the helper's at any time.
//!
//! Python has no event for that. So the helper puts itself in front of the C functions that take or
//! clear an id. The function objects stay the same, under whatever names the program has kept them.

use core::ffi::{CStr, c_int};
use core::ptr::null_mut;

use crate::dialogue::{Turn, settings};
use crate::monitoring;
use crate::python::{self, Callback, Method, Object, Owned, PendingError, Shared, call, none, read};

/// The ids that are not set aside for debuggers, coverage, profilers and optimisers.
const SPARE_TOOLS: [c_int; 2] = [4, 3];
const TOOLS: c_int = 6;
/// In a `PyModuleDef`, the distance from the class to the table of methods.
const CLASS_TO_METHODS: u32 = 56;

struct Interception {
    name: &'static CStr,
    flags: c_int,
    replacement: Callback,
    /// The entry in the module's table that has the replacement, or null.
    entry: Shared<*mut Method>,
    original: Shared<Option<Callback>>,
}

impl Interception {
    const fn new(name: &'static CStr, flags: c_int, replacement: Callback) -> Self {
        Self { name, flags, replacement, entry: Shared::new(null_mut()), original: Shared::new(None) }
    }
}

static INTERCEPTIONS: [Interception; 3] = [
    Interception::new(c"use_tool_id", python::FASTCALL, on_call::<0>),
    Interception::new(c"free_tool_id", python::ONE_ARGUMENT, on_call::<1>),
    Interception::new(c"clear_tool_id", python::ONE_ARGUMENT, on_call::<2>),
];

unsafe fn is_free(module: Object, tool: c_int) -> bool {
    let _pending = PendingError::set_aside();
    call!(module, c"get_tool", c"i", tool).is_some_and(|holder| holder.0 == none())
}

pub unsafe fn find_spare(module: Object, except: c_int) -> Option<c_int> {
    SPARE_TOOLS.into_iter().find(|&tool| tool != except && is_free(module, tool))
}

/// The names of the tools that hold the spare ids.
pub unsafe fn holders(module: Object) -> Option<Owned> {
    let first = call!(module, c"get_tool", c"i", SPARE_TOOLS[0])?;
    let second = call!(module, c"get_tool", c"i", SPARE_TOOLS[1])?;
    Owned::new(python::Py_BuildValue(c"OO".as_ptr(), first.0, second.0))
}

/// Whether no id but `own` is in use.
pub unsafe fn is_alone(module: Object, own: c_int) -> bool {
    (0..TOOLS).all(|tool| tool == own || is_free(module, tool))
}

pub unsafe fn intercept(module: Object) -> Option<()> {
    let definition = python::PyModule_GetDef(module);
    if definition.is_null() {
        return None;
    }
    let mut entry: *mut Method = read(definition, settings().object_class + CLASS_TO_METHODS);
    while !entry.is_null() && !(*entry).name.is_null() {
        let name = CStr::from_ptr((*entry).name);
        for interception in &INTERCEPTIONS {
            if interception.name == name
                && interception.flags == (*entry).flags
                && interception.entry.get().is_null()
            {
                interception.original.set(Some((*entry).function));
                interception.entry.set(entry);
                (&raw mut (*entry).function).write_volatile(interception.replacement);
            }
        }
        entry = entry.add(1);
    }
    Some(())
}

/// A replacement stays if something else has put itself in front of it since, and will call it.
pub unsafe fn stop_intercepting() {
    for interception in &INTERCEPTIONS {
        let entry = interception.entry.get();
        if let Some(original) = interception.original.get()
            && !entry.is_null()
            && core::ptr::fn_addr_eq((*entry).function, interception.replacement)
        {
            (&raw mut (*entry).function).write_volatile(original);
            interception.entry.set(null_mut());
        }
    }
}

/// A function that takes one argument gets that in place of `arguments`, and has no `count`.
unsafe extern "C" fn on_call<const INDEX: usize>(
    module: Object,
    arguments: *const Object,
    count: isize,
) -> Object {
    let interception = &INTERCEPTIONS[INDEX];
    if interception.flags == python::ONE_ARGUMENT {
        vacate(arguments as Object);
    } else if count > 0 {
        vacate(*arguments);
    }
    interception.original.get().map_or(null_mut(), |original| original(module, arguments, count))
}

/// Frees the id, if the helper holds it.
unsafe fn vacate(tool: Object) {
    if python::PyInterpreterState_Get() != python::PyInterpreterState_Main() {
        return;
    }
    let _pending = PendingError::set_aside();
    let tool = python::PyLong_AsLong(tool);
    if monitoring::holds(tool)
        && let Some(turn) = Turn::wait()
    {
        if !crate::is_wanted() {
            crate::uninstall(&turn);
        } else if monitoring::holds(tool) && monitoring::change_tool_id(&turn).is_none() {
            python::report_failure();
        }
    }
}
