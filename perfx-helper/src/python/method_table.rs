//! Replaces a C function in a module's method table with a wrapper.
//!
//! The Python function object stays the same, so a call is intercepted even if it goes through a reference
//! that the program took earlier.

use core::ffi::{CStr, c_int};
use core::ptr::null_mut;

use super::ffi::{Callback, Method, Object, PyModule_GetDef};
use super::layout::read;
use crate::mailbox::settings;
use crate::static_cell::Shared;

/// The distance in a `PyModuleDef` from its `ob_type` field to its `m_methods` field.
const CLASS_TO_METHODS: u32 = 56;

pub struct Interception {
    name: &'static CStr,
    pub flags: c_int,
    replacement: Callback,
    /// The entry of the method table that holds the replacement, or null.
    entry: Shared<*mut Method>,
    original: Shared<Option<Callback>>,
}

impl Interception {
    /// A function that takes one argument gets that argument in place of its array of arguments, and their
    /// count has no meaning.
    pub const fn new(name: &'static CStr, flags: c_int, replacement: Callback) -> Self {
        Self { name, flags, replacement, entry: Shared::new(null_mut()), original: Shared::new(None) }
    }

    /// Puts the wrapper in the method table of `module`, if that has the function.
    pub unsafe fn install(&self, module: Object) -> Option<()> {
        let definition = PyModule_GetDef(module);
        if definition.is_null() {
            return None;
        }
        let mut entry: *mut Method = read(definition, settings().object_class + CLASS_TO_METHODS);
        while self.entry.get().is_null() && !entry.is_null() && !(*entry).name.is_null() {
            if self.name == CStr::from_ptr((*entry).name) && self.flags == (*entry).flags {
                self.original.set(Some((*entry).function));
                self.entry.set(entry);
                (&raw mut (*entry).function).write_volatile(self.replacement);
            }
            entry = entry.add(1);
        }
        Some(())
    }

    /// Restores the original function. The wrapper stays if another tool has since wrapped it in turn, and
    /// will go on calling it.
    pub unsafe fn uninstall(&self) {
        let entry = self.entry.get();
        if let Some(original) = self.original.get()
            && !entry.is_null()
            && core::ptr::fn_addr_eq((*entry).function, self.replacement)
        {
            (&raw mut (*entry).function).write_volatile(original);
            self.entry.set(null_mut());
        }
    }

    pub unsafe fn call_original(&self, module: Object, arguments: *const Object, count: isize) -> Object {
        self.original.get().map_or(null_mut(), |original| original(module, arguments, count))
    }
}
