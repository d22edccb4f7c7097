//! Installs the helper's callbacks for a session.

use crate::callbacks::{self, deep_recursion};
use crate::evaluator::slot;
use crate::hook::{request, status};
use crate::lock::StateLock;
use crate::mailbox::{MAILBOX, settings, store, uses_monitoring};
use crate::static_cell::Shared;
use crate::uninstall::uninstall;
use crate::{
    callees, copies, failure, fork, greenlets, interests, lease, monitoring, pytest, python, queries,
    recorder, rpc, rules,
};

/// Whether the handlers for fork and for the interpreter's exit have been registered.
static HAS_HANDLERS: Shared<bool> = Shared::new(false);

/// Installs the helper for `session`. If that fails, the helper reports why and stays uninstalled.
pub unsafe fn install(lock: &StateLock, session: u32) {
    if !HAS_HANDLERS.replace(true) {
        python::Py_AtExit(on_interpreter_exit);
        fork::register_handler();
    }
    store(&raw mut MAILBOX.state.status, status::OK);
    let share = |address, file| rpc::call(lock, request::MAPPED, address, file) && lease::is_session_open();
    if recorder::arena::map(share).is_none() {
        return store(&raw mut MAILBOX.state.status, status::NO_ARENA);
    }
    if settings().may_advise != 0 {
        lease::keep_from_raw_forks();
    }
    recorder::start(None);
    rpc::reset();
    interests::reset();
    copies::reset();
    // The session is recorded before the callbacks are installed. Otherwise a callback would conclude that
    // its session is over.
    store(&raw mut MAILBOX.state.installed, session);
    if install_callbacks().is_none() {
        failure::report();
        uninstall(lock);
    }
}

unsafe fn install_callbacks() -> Option<()> {
    greenlets::prepare()?;
    recorder::threads::prepare()?;
    queries::install();
    if settings().follows_tests != 0 {
        pytest::install()?;
    }
    if uses_monitoring() {
        monitoring::install(&callbacks::monitoring::CALLBACKS, callbacks::monitoring::before_tool_id_call)
    } else if settings().minor == 11 {
        deep_recursion::prepare()?;
        slot::install(deep_recursion::evaluate_checking_stack)
    } else {
        slot::install(callbacks::evaluator::evaluate)
    }
}

/// Forgets every Python object once the interpreter has been finalized. The program may start another
/// interpreter.
unsafe extern "C" fn on_interpreter_exit() {
    HAS_HANDLERS.set(false);
    monitoring::forget();
    pytest::uninstall();
    queries::uninstall();
    rules::forget();
    callees::forget();
    store(&raw mut MAILBOX.state.installed, 0);
}
