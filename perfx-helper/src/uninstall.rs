//! Removes the helper's callbacks and releases its rules, when a session ends or perfx has died.

use crate::evaluator::{profile_function, slot};
use crate::lease::is_wanted;
use crate::lock::StateLock;
use crate::mailbox::{MAILBOX, installed_session, store, uses_monitoring};
use crate::{callees, monitoring, pytest, python, queries, rules};

pub unsafe fn uninstall(lock: &StateLock) {
    if installed_session() == 0 {
        return;
    }
    let pending = python::PendingError::set_aside();
    if uses_monitoring() {
        monitoring::uninstall();
    } else {
        slot::restore_default();
        profile_function::disable_on_every_thread();
    }
    pytest::uninstall();
    queries::uninstall();
    rules::release(lock);
    callees::release(lock);
    drop(pending);
    store(&raw mut MAILBOX.state.installed, 0);
}

/// Returns whether the session is still going on, and uninstalls the helper if it is not. Every callback
/// begins with this, so a helper that a killed perfx left behind removes itself.
#[inline]
pub unsafe fn is_active() -> bool {
    if is_wanted() {
        return true;
    }
    try_uninstall();
    false
}

#[cold]
unsafe fn try_uninstall() {
    if installed_session() != 0
        && let Some(lock) = StateLock::try_acquire()
    {
        uninstall(&lock);
    }
}
