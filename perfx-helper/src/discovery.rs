//! Asks perfx whether to trace code that the helper has not seen before, and applies the rules that
//! come back.

use crate::evaluator::subscript;
use crate::hook::{CodeRule, MAX_RULES, flag, request};
use crate::interests::{has_names, is_of_interest};
use crate::lease::is_wanted;
use crate::lock::StateLock;
use crate::mailbox::{MAILBOX, load, settings, uses_monitoring};
use crate::python::{OPTIMIZED, Object, PendingError, code_flags, read};
use crate::{failure, greenlets, monitoring, queries, rpc, rules};

/// Asks about the code that `frame` is about to run, if it is of interest, and returns its new rule.
/// `is_final` says that a module's code can no longer be rewritten.
#[cold]
pub unsafe fn on_start(code: Object, frame: Object, is_final: bool) -> Option<CodeRule> {
    let globals = read(frame, settings().frame_globals);
    if rules::is_full() || !is_of_interest(code, globals) {
        return None;
    }
    let is_module = code_flags(code) & OPTIMIZED == 0;
    let request = match (is_module, is_final) {
        (false, _) => request::FIRST_CALL,
        (true, false) => request::MODULE_BEGINS,
        (true, true) => request::FINAL_MODULE_BEGINS,
    };
    request_rules(request, code, globals, !is_module);
    rules::find(code)
}

/// Asks again when the code of `rule` has ended, if the rule says so. The code may have defined a function
/// or loaded a library.
#[inline]
pub unsafe fn on_end(rule: &CodeRule, frame: Object) {
    #[cold]
    unsafe fn request_after_end(code: Object, frame: Object) {
        let _pending = PendingError::set_aside();
        if code_flags(code) & OPTIMIZED == 0 {
            rules::stop_asking_about(code);
        }
        request_rules(request::ENDED, code, read(frame, settings().frame_globals), true);
        // The module may have been greenlet itself, imported by a traced call that is still running. That
        // call's switches must be seen from now on.
        greenlets::trace_this_thread();
        if let Some(_lock) = StateLock::acquire()
            && is_wanted()
        {
            queries::install();
        }
    }
    if rule.flags & flag::ASK_AT_END != 0 {
        request_after_end(rule.code as Object, frame);
    }
}

/// Sends a request about `code`, and applies the response.
pub unsafe fn request_rules(request: u64, code: Object, globals: Object, may_have_run: bool) {
    if let Some(lock) = StateLock::acquire()
        && is_wanted()
        && rpc::call(&lock, request, code as u64, globals as u64)
        && is_wanted()
    {
        apply_response(&lock, may_have_run);
        // A function that has already run may have one of the new names of interest, so its start event
        // must be enabled again.
        if !may_have_run && has_names() && uses_monitoring() && monitoring::restart().is_none() {
            failure::report();
        }
    }
}

/// Puts the rules of the latest response into force. If their code `may_have_run` before, its start event
/// may be disabled, and is enabled again.
pub unsafe fn apply_response(lock: &StateLock, may_have_run: bool) {
    let count = (load(&raw mut MAILBOX.response_count) as usize).min(MAX_RULES);
    let response = || (0..count).map(|index| *(&raw const MAILBOX.response).cast::<CodeRule>().add(index));
    // Every rule is inserted first, which takes a reference to its code. The later steps could release the
    // GIL, and code without such a reference could then be freed.
    for rule in response() {
        rules::insert(lock, rule);
    }
    if !uses_monitoring() {
        for rule in response() {
            subscript::apply_rule(&rule);
        }
        return;
    }
    let mut is_any_timed = false;
    for rule in response().filter_map(|rule| rules::search(rule.code).ok()) {
        is_any_timed |= (*rule).is_timed();
        if monitoring::apply_rule(rule).is_none() {
            failure::report();
        }
    }
    if may_have_run && is_any_timed && monitoring::restart().is_none() {
        failure::report();
    }
}
