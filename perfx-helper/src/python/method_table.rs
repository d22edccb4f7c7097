//! Replaces a C function in the method table of a module or a class with a wrapper.
//!
//! The Python function object stays the same, so a call is intercepted even if it goes through a reference
//! that the program took earlier.

use core::ffi::{CStr, c_int};
use core::ptr::null_mut;

use super::ffi::{Callback, Method, Object, PyMethodDescr_Type, PyModule_GetDef};
use super::layout::read;
use super::objects::attribute;
use crate::mailbox::settings;
use crate::static_cell::Shared;

/// The distance in a `PyModuleDef` from its `ob_type` field to its `m_methods` field.
const CLASS_TO_METHODS: u32 = 56;
/// The distance in a method's descriptor from its `ob_type` field to its `d_method` field.
const CLASS_TO_METHOD: u32 = 32;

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
                self.replace(entry);
            }
            entry = entry.add(1);
        }
        Some(())
    }

    /// Puts the wrapper in place of a method that `class` defines in C, if its convention has at most the three
    /// arguments of a [`Callback`].
    pub unsafe fn install_in_class(&self, class: Object) -> Option<()> {
        const KEYWORDS: c_int = 0x2;
        let descriptor = attribute(class, self.name)?;
        let is_native = read::<Object>(descriptor.0, settings().object_class) == &raw mut PyMethodDescr_Type;
        if is_native && self.entry.get().is_null() {
            let entry: *mut Method = read(descriptor.0, settings().object_class + CLASS_TO_METHOD);
            if (*entry).flags & KEYWORDS == 0 {
                self.replace(entry);
            }
        }
        Some(())
    }

    unsafe fn replace(&self, entry: *mut Method) {
        self.original.set(Some((*entry).function));
        self.entry.set(entry);
        (&raw mut (*entry).function).write_volatile(self.replacement);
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
