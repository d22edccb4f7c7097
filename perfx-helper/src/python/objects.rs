//! References to Python objects, and convenient ways to use them.

use core::ffi::CStr;
use core::ptr::null_mut;

use super::ffi::{
    _Py_NoneStruct, Callback, Method, Object, Py_DecRef, Py_IncRef, PyCFunction_NewEx, PyDict_GetItemString,
    PyErr_Clear, PyObject_GetAttrString, PyUnicode_AsUTF8AndSize,
};
use super::layout::{field, read};
use crate::mailbox::settings;

/// A strong reference, which is released when this is dropped.
pub struct Owned(pub Object);

impl Owned {
    /// Takes over the new reference that an API function returned. Returns `None` if that is null, in which
    /// case the function has set an exception.
    pub fn new(object: Object) -> Option<Self> {
        if object.is_null() { None } else { Some(Self(object)) }
    }

    pub fn leak(self) -> Object {
        core::mem::ManuallyDrop::new(self).0
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: This value owns the reference, and is dropped while its thread is attached to the
        // interpreter.
        unsafe { Py_DecRef(self.0) }
    }
}

/// Calls a method of an object. The arguments are described in the notation of `Py_BuildValue`.
macro_rules! call {
    ($object:expr, $name:expr, $format:expr $(, $argument:expr)*) => {
        $crate::python::Owned::new($crate::python::PyObject_CallMethod(
            $object, $name.as_ptr(), $format.as_ptr() $(, $argument)*
        ))
    };
}
pub(crate) use call;

pub unsafe fn attribute(object: Object, name: &CStr) -> Option<Owned> {
    Owned::new(PyObject_GetAttrString(object, name.as_ptr()))
}

pub fn none() -> Object {
    &raw mut _Py_NoneStruct
}

pub unsafe fn new_reference(object: Object) -> Object {
    Py_IncRef(object);
    object
}

impl Method {
    /// Makes a Python function that calls this method with `own` as its first argument.
    pub unsafe fn bind(&'static self, own: Object) -> Option<Owned> {
        Owned::new(PyCFunction_NewEx(self, own, null_mut()))
    }

    /// Makes a Python function whose calls go straight to this method, which must use only its array of arguments.
    ///
    /// The method replaces the function's `vectorcall`. That saves Python's checks around a built-in function.
    pub unsafe fn bind_directly(&'static self) -> Option<Owned> {
        /// The distance from `tp_name` to `tp_vectorcall_offset` in a class.
        const NAME_TO_VECTORCALL_OFFSET: u32 = 32;
        let function = self.bind(null_mut())?;
        let class: Object = read(function.0, settings().object_class);
        let offset: isize = read(class, settings().class_name + NAME_TO_VECTORCALL_OFFSET);
        field::<Callback>(function.0, offset as u32).write(self.function);
        Some(function)
    }
}

/// Returns a string's UTF-8 bytes, or nothing if `object` is not a string of valid Unicode. No exception
/// may be pending, because this can clear it.
pub unsafe fn text<'a>(object: Object) -> &'a [u8] {
    let mut length = 0;
    let data =
        if object.is_null() { core::ptr::null() } else { PyUnicode_AsUTF8AndSize(object, &raw mut length) };
    if data.is_null() {
        PyErr_Clear();
        return &[];
    }
    core::slice::from_raw_parts(data, length.cast_unsigned())
}

/// Returns the `__name__` in a module's globals.
pub unsafe fn module_name<'a>(globals: Object) -> &'a [u8] {
    text(PyDict_GetItemString(globals, c"__name__".as_ptr()))
}
