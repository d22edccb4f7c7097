//! The context variable that holds the current span. Each thread, task and greenlet has its own value.

use std::ffi::c_int;
use std::ptr;

use pyo3::ffi::PyObject;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

// These are outside CPython's limited API, but have not changed since 3.7.
unsafe extern "C" {
    fn PyContextVar_Get(variable: *mut PyObject, default: *mut PyObject, value: *mut *mut PyObject) -> c_int;
    fn PyContextVar_Set(variable: *mut PyObject, value: *mut PyObject) -> *mut PyObject;
    fn PyContext_CopyCurrent() -> *mut PyObject;
}

struct Variable {
    object: Py<PyAny>,
    /// Whether any allocation can start a garbage collection, as it can before Python 3.12.
    collects_anywhere: bool,
}

fn state(py: Python<'_>) -> PyResult<&'static Variable> {
    static VARIABLE: PyOnceLock<Variable> = PyOnceLock::new();
    VARIABLE.get_or_try_init(py, || {
        let object = py.import("contextvars")?.call_method1("ContextVar", ("perfx",))?.unbind();
        Ok(Variable { object, collects_anywhere: py.version_info() < (3, 12) })
    })
}

/// Makes the variable now, since no module can be imported once Python has begun to exit.
pub fn create(py: Python<'_>) -> PyResult<()> {
    state(py).map(drop)
}

/// Returns the variable's value, or Python's `None` if it has none.
pub fn get(py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
    let mut value = ptr::null_mut();
    // SAFETY: Both objects are alive. The call gives a new reference, or leaves null and sets an exception.
    unsafe {
        PyContextVar_Get(state(py)?.object.as_ptr(), pyo3::ffi::Py_None(), &raw mut value);
        Bound::from_owned_ptr_or_err(py, value)
    }
}

pub fn set(value: &Bound<'_, PyAny>) -> PyResult<()> {
    let py = value.py();
    let variable = state(py)?;
    // A finalizer that sets any variable during this call would free the mapping that CPython is reading. A copy
    // of the context keeps that mapping alive.
    let _copy = if variable.collects_anywhere {
        // SAFETY: The call gives a new reference, or null with an exception set.
        Some(unsafe { Bound::from_owned_ptr_or_err(py, PyContext_CopyCurrent()) }?)
    } else {
        None
    };
    // SAFETY: Both objects are alive. The call gives a new reference to a token, or null with an exception set.
    unsafe { Bound::from_owned_ptr_or_err(py, PyContextVar_Set(variable.object.as_ptr(), value.as_ptr())) }?;
    Ok(())
}
