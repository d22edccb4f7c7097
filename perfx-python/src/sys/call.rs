//! Calls Python code from Rust.
//!
//! When Python exits, it ends a daemon thread with `pthread_exit`, which unwinds the thread's stack. Unwinding
//! through PyO3's frames aborts the process, so a thread that gets this far is parked, as Python 3.14 does itself.

use std::hint::black_box;
use std::{mem, thread};

use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

type Call = unsafe extern "C" fn(*mut PyObject, *mut PyObject) -> *mut PyObject;
type UnwindingCall = unsafe extern "C-unwind" fn(*mut PyObject, *mut PyObject) -> *mut PyObject;

struct ParkOnDrop;

impl Drop for ParkOnDrop {
    fn drop(&mut self) {
        loop {
            thread::park();
        }
    }
}

pub fn call<'py>(
    function: &Bound<'py, PyAny>,
    arguments: impl IntoPyObject<'py, Output = Bound<'py, PyTuple>, Error: Into<PyErr>>,
) -> PyResult<Bound<'py, PyAny>> {
    let arguments = arguments.into_pyobject(function.py()).map_err(Into::into)?;
    // SAFETY: The two types differ only in whether the call may unwind. `black_box` hides PyO3's claim that it
    // does not.
    let call = black_box(unsafe { mem::transmute::<Call, UnwindingCall>(ffi::PyObject_CallObject) });
    let guard = ParkOnDrop;
    // SAFETY: Both objects are alive.
    let result = unsafe { call(function.as_ptr(), arguments.as_ptr()) };
    mem::forget(guard);
    // SAFETY: The call gives a new reference, or null with an exception set.
    unsafe { Bound::from_owned_ptr_or_err(function.py(), result) }
}
