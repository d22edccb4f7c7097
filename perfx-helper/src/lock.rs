//! The lock that a thread holds while it waits for perfx or changes the helper's state.

use core::sync::atomic::{AtomicU64, Ordering};

use crate::mailbox::{MAILBOX, store};
use crate::poll::wait_until;
use crate::{arch, python};

/// The thread pointer of the thread that holds the lock, or zero.
static HOLDER: AtomicU64 = AtomicU64::new(0);

/// The guard of the lock. A function that needs the lock takes a reference to this.
pub struct StateLock(());

impl StateLock {
    pub unsafe fn try_acquire() -> Option<Self> {
        HOLDER.compare_exchange(0, this_thread(), Ordering::Acquire, Ordering::Relaxed).ok()?;
        store(&raw mut MAILBOX.state.is_busy, 1);
        Some(Self(()))
    }

    /// Waits for the lock. Returns `None` if the wait times out, or if this thread already holds the lock
    /// in one of its callers.
    pub unsafe fn acquire() -> Option<Self> {
        let mut lock = Self::try_acquire();
        if lock.is_none() && HOLDER.load(Ordering::Relaxed) != this_thread() {
            // The holder needs the GIL to finish, so this thread releases it while it waits.
            let thread = python::PyEval_SaveThread();
            wait_until(|| {
                lock = Self::try_acquire();
                lock.is_some()
            });
            python::PyEval_RestoreThread(thread);
        }
        lock
    }

    /// Returns whether any thread holds the lock.
    pub fn is_held() -> bool {
        HOLDER.load(Ordering::Acquire) != 0
    }

    /// Frees the lock in a forked child, where the thread that held it does not exist.
    pub unsafe fn reset_after_fork() {
        HOLDER.store(0, Ordering::Relaxed);
        store(&raw mut MAILBOX.state.is_busy, 0);
    }
}

impl Drop for StateLock {
    fn drop(&mut self) {
        // SAFETY: The mailbox is static, and this word is only ever accessed atomically.
        unsafe { store(&raw mut MAILBOX.state.is_busy, 0) };
        HOLDER.store(0, Ordering::Release);
    }
}

unsafe fn this_thread() -> u64 {
    arch::thread_pointer() as u64
}
