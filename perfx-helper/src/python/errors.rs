//! Keeps the program's exceptions apart from those that the helper causes.

use core::ffi::c_int;
use core::ptr::null_mut;

use super::ffi::{Object, Py_AddPendingCall, PyErr_Fetch, PyErr_Restore};
use super::objects::Owned;
use crate::static_cell::Shared;

/// The exception that was pending, set aside so that the helper can call Python. Dropping this restores it,
/// and discards any exception that the helper has caused.
pub struct PendingError([Object; 3]);

impl PendingError {
    pub unsafe fn set_aside() -> Self {
        let [mut class, mut value, mut traceback] = [null_mut(); 3];
        PyErr_Fetch(&raw mut class, &raw mut value, &raw mut traceback);
        Self([class, value, traceback])
    }

    pub fn class(&self) -> Object {
        self.0[0]
    }

    pub fn value(&self) -> Object {
        self.0[1]
    }

    pub fn traceback(&self) -> Object {
        self.0[2]
    }
}

impl Drop for PendingError {
    fn drop(&mut self) {
        // SAFETY: These are the references that `set_aside` took, on this thread.
        unsafe { PyErr_Restore(self.0[0], self.0[1], self.0[2]) }
    }
}

/// Runs Python code of the helper's own, and tries once more if it fails.
///
/// A signal handler can run inside that code and raise, for example `KeyboardInterrupt`. A failure that
/// does not repeat is taken to be such an exception. That exception was meant for the program, so a pending
/// call raises it again in the program's own code.
pub unsafe fn run_deferring_signal_errors(run: impl Fn() -> Option<Owned>) -> Option<Owned> {
    static DEFERRED: Shared<[Object; 3]> = Shared::new([null_mut(); 3]);
    unsafe extern "C" fn raise(_: Object) -> c_int {
        let deferred = DEFERRED.replace([null_mut(); 3]);
        drop(PendingError(deferred));
        -c_int::from(!deferred[0].is_null())
    }
    run().or_else(|| {
        let first = PendingError::set_aside();
        let result = run()?;
        DEFERRED.set(core::mem::ManuallyDrop::new(first).0);
        Py_AddPendingCall(raise, null_mut());
        Some(result)
    })
}
