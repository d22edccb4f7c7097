//! Safe wrappers around the C library, and around the parts of CPython's C API that PyO3 leaves out.

mod call;
pub mod context;
pub mod process;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use self::call::call;

/// Locks a mutex, even if a panic has poisoned it. A fault in perfx must not make every later call fail.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
