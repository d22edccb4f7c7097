//! Notices when the program is about to take, clear or free a `sys.monitoring` tool id, so that the helper
//! can first give the id up if it holds it.
//!
//! Python has no event for that. So the helper replaces the C functions in the method table of
//! `sys.monitoring` with wrappers. The Python function objects stay the same, so a call is intercepted even
//! if it goes through a reference that the program took earlier.

use core::ffi::{CStr, c_int};
use core::ptr::null_mut;

use crate::mailbox::settings;
use crate::python::{self, Callback, Method, Object, read};
use crate::static_cell::Shared;

/// A function that is given the tool id before the intercepted function runs.
pub type Handler = unsafe fn(tool: Object);

static HANDLER: Shared<Option<Handler>> = Shared::new(None);

/// The distance in a `PyModuleDef` from its `ob_type` field to its `m_methods` field.
const CLASS_TO_METHODS: u32 = 56;

struct Interception {
    name: &'static CStr,
    flags: c_int,
    replacement: Callback,
    /// The entry of the method table that holds the replacement, or null.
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

/// Puts the wrappers in the method table of `module`.
pub unsafe fn install(module: Object, handler: Handler) -> Option<()> {
    HANDLER.set(Some(handler));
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

/// Restores the original functions. A wrapper stays if another tool has since wrapped it in turn, and will
/// go on calling it.
pub unsafe fn uninstall() {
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

/// The wrapper for `INTERCEPTIONS[INDEX]`. A function that takes one argument gets that argument in place
/// of `arguments`, and its `count` has no meaning.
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
    interception.original.get().map_or(null_mut(), |original| original(module, arguments, count))
}
