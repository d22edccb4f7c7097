//! Switches a function's events off while none of its calls is admitted, so that it runs at full speed.
//!
//! With its events off, the function never calls the helper, so the helper cannot switch them on again. perfx
//! does that, by setting the version of the code's instrumentation to zero. At the next call Python takes the
//! code to be older than the last `restart_events()`, and enables its start event again.
//!
//! This needs the GIL. Without it, Python disables an event only once it has stopped every thread, which can be
//! long after the callback has asked for that. If perfx admitted the function meanwhile, its calls would go unseen.

use core::sync::atomic::{Ordering, fence};

use super::tool::{apply_rule, clear_local_events, ensure_restarted, remember_disabled};
use crate::hook::{CodeRule, NO_FUNCTION, flag};
use crate::lease::is_wanted;
use crate::lock::StateLock;
use crate::mailbox::settings;
use crate::python::{Object, PendingError, field};
use crate::{recorder, rules};

/// Switches off the events of `code` that no admitted call needs, if its function is off. Returns whether
/// the caller is to disable the start event.
///
/// Code with a block keeps its events, since it may loop for ever with no further call. So does a copy, which
/// has no stored rule by which perfx could find it.
#[inline]
pub unsafe fn switch_off(code: Object) -> bool {
    settings().is_free_threaded == 0 && switch_off_with_gil(code)
}

#[cold]
unsafe fn switch_off_with_gil(code: Object) -> bool {
    let Ok(rule) = rules::search(code as u64) else { return false };
    let CodeRule { function, blocks, flags, .. } = *rule;
    if function == NO_FUNCTION || blocks != 0 || flags & flag::ASK_AT_END != 0 || !recorder::refuses(function)
    {
        return false;
    }
    let Some(lock) = StateLock::try_acquire() else { return false };
    let _pending = PendingError::set_aside();
    recorder::note_refusal(function);
    (*rule).flags |= flag::SWITCHED_OFF;
    let is_done = ensure_restarted().and_then(|()| remember_disabled(code)).is_some()
        && (recorder::has_calls_of(function) || clear_local_events(code).is_some());
    // If perfx has admitted the function meanwhile, it may have come too early to undo the above.
    fence(Ordering::SeqCst);
    if is_done && recorder::refuses(function) {
        return true;
    }
    restore(&lock, rule);
    false
}

/// Does what [`switch_off`] does after an event other than a start, once no admitted call is left.
#[inline]
pub unsafe fn switch_off_if_idle(rule: &CodeRule) {
    if rule.function != NO_FUNCTION && !recorder::has_calls_of(rule.function) {
        switch_off(rule.code as Object);
    }
}

/// Switches the events of `code` on again, and returns whether it did. This waits for the lock, because the call
/// that is starting would otherwise be missed.
#[cold]
pub unsafe fn switch_on(code: Object) -> bool {
    // The helper may be uninstalled while this thread waits.
    let Some(lock) = StateLock::acquire().filter(|_| is_wanted()) else { return false };
    let Ok(rule) = rules::search(code as u64) else { return false };
    let _pending = PendingError::set_aside();
    restore(&lock, rule)
}

unsafe fn restore(_: &StateLock, rule: *mut CodeRule) -> bool {
    let is_restored = apply_rule(rule).is_some();
    if is_restored {
        (*rule).flags &= !flag::SWITCHED_OFF;
    }
    is_restored
}

/// Does in a forked child what perfx does to switch code on, for each function that the child's ring admits.
pub unsafe fn switch_on_after_fork() {
    let switched_off = rules::all().filter(|&rule| (*rule).flags & flag::SWITCHED_OFF != 0);
    for rule in switched_off.filter(|&rule| !recorder::is_throttled((*rule).function)) {
        field::<u64>((*rule).code as Object, settings().code_monitoring_version).write(0);
    }
}
