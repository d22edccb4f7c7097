//! The mailbox, which is the memory that the helper shares with perfx, and functions that read the
//! session's settings and state from it.

use core::sync::atomic::{AtomicU32, Ordering};

use crate::hook::{HelperSettings, Mailbox};

#[unsafe(export_name = "perfx_mailbox")]
// SAFETY: The mailbox holds only integers, for which zero is valid.
pub static mut MAILBOX: Mailbox = unsafe { core::mem::zeroed() };

/// Reads a word of the mailbox atomically.
#[inline]
pub unsafe fn load(word: *mut u32) -> u32 {
    AtomicU32::from_ptr(word).load(Ordering::Acquire)
}

/// Writes a word of the mailbox atomically.
#[inline]
pub unsafe fn store(word: *mut u32, value: u32) {
    AtomicU32::from_ptr(word).store(value, Ordering::Release);
}

/// Returns the settings. perfx changes them only while the helper is not installed.
#[inline]
#[allow(static_mut_refs)]
pub unsafe fn settings() -> &'static HelperSettings {
    &MAILBOX.settings
}

/// Returns the id of the session for which the helper is installed, or zero if it is not installed.
pub unsafe fn installed_session() -> u32 {
    load(&raw mut MAILBOX.state.installed)
}

/// Returns whether the helper sees calls through `sys.monitoring`, and not through a frame evaluator.
pub unsafe fn uses_monitoring() -> bool {
    settings().minor >= 12
}
