//! Tells perfx why the helper could not do something.

use crate::hook::status;
use crate::mailbox::{MAILBOX, load, store};
use crate::python::{Object, Owned, PendingError, PyErr_Clear, PyObject_Repr, text};

/// Writes `status` to the mailbox, with the `repr` of `about` as its message.
pub unsafe fn set_status(status: u32, about: Object) {
    if let Some(shown) = Owned::new(PyObject_Repr(about)) {
        let bytes = text(shown.0).iter().copied().chain(core::iter::repeat(0));
        let message = &raw mut MAILBOX.state.message;
        for (target, byte) in (*message).iter_mut().zip(bytes) {
            *target = byte;
        }
    }
    PyErr_Clear();
    store(&raw mut MAILBOX.state.status, status);
}

/// Clears the pending exception and reports it, unless an earlier failure has been reported.
pub unsafe fn report() {
    let failure = PendingError::set_aside();
    if load(&raw mut MAILBOX.state.status) == status::OK {
        set_status(status::FAILED, failure.value());
    }
    drop(failure);
    PyErr_Clear();
}
