//! Controls glibc's heap and exit handlers. With another C library, these functions do nothing.

/// Gives the heap's free memory back to the kernel.
pub fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call releases only memory that is not allocated.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Makes perfx exit without running the exit handlers and library destructors that exist so far.
///
/// This registers an exit handler that calls `_exit`. Handlers run in reverse order of registration, so the
/// earlier ones never run. No output is lost, since Rust flushes it before any handler runs.
pub fn skip_destructors_at_exit() {
    #[cfg(target_env = "gnu")]
    {
        use std::ffi::{c_int, c_void};
        unsafe extern "C" {
            fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
        }
        extern "C" fn exit_now(status: c_int, _: *mut c_void) {
            // SAFETY: the call takes only a number, and the process is exiting already.
            unsafe { libc::_exit(status) }
        }
        // SAFETY: the declaration above is glibc's, and the handler does not use its argument.
        unsafe { on_exit(exit_now, std::ptr::null_mut()) };
    }
}
