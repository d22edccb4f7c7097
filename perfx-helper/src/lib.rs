//! The hook engine's helper: a small library inside the target that runs a probe point whenever
//! a selected function enters or leaves. It measures nothing and decides nothing: perfx tells
//! it which code to report. docs/internals/hook.md describes the protocol.
//!
//! It is never unloaded, since a thread may be inside it at any time. It links to no library,
//! and finds libc and Python in the process.
//!
//! Nearly every line calls into Python or reads its structures, so the safety argument is made
//! once. Each `unsafe fn` here needs a thread that is attached to the main interpreter, and
//! pointers to live objects. Offsets come from perfx, which has checked the layout. Whatever
//! changes the helper's state holds [`dialogue::Turn`], which matters where there is no GIL.
#![no_std]
#![doc(hidden)]
#![allow(unsafe_op_in_unsafe_fn, clippy::missing_safety_doc)]
// Fields are read at offsets that the compiler aligned.
#![allow(clippy::cast_ptr_alignment)]

mod blocks;
mod code_set;
mod copies;
mod deep_recursion;
mod dialogue;
mod evaluator;
mod greenlets;
mod interests;
mod monitoring;
#[allow(dead_code)]
#[path = "../../perfx-common/src/hook.rs"]
mod protocol;
mod python;
mod rules;
mod stack;
mod thread_local;
mod tool_id;

use core::ptr::null_mut;

use dialogue::{MAILBOX, Turn, load, probe, settings, store};
use protocol::{question, status};
use python::{Object, Shared};

static IS_REGISTERED: Shared<bool> = Shared::new(false);

/// The way in for Python code. It fails on purpose, so that no module comes into being.
#[unsafe(export_name = "PyInit_perfx_helper")]
pub unsafe extern "C" fn import() -> Object {
    visit();
    python::PyErr_SetString(python::PyExc_ImportError, c"perfx's helper is not a module".as_ptr());
    null_mut()
}

/// Brings the helper in line with what perfx wants: started, given more code, or removed.
#[unsafe(export_name = "perfx_visit")]
pub unsafe extern "C" fn visit() {
    if python::PyInterpreterState_Get() != python::PyInterpreterState_Main() {
        return;
    }
    let Some(turn) = Turn::wait() else { return };
    if !is_wanted() {
        uninstall(&turn);
    }
    if !turn.ask(question::HELLO, 0, 0) {
        return;
    }
    let session = load(&raw mut MAILBOX.session);
    if session != installed() {
        uninstall(&turn);
        if session != 0 {
            install(&turn, session);
        }
    }
    if installed() != 0 {
        rules::accept(&turn, true);
    }
    drop(turn);
    dialogue::tell(question::READY, 0, 0);
}

unsafe fn installed() -> u32 {
    load(&raw mut MAILBOX.report.installed)
}

unsafe fn uses_monitoring() -> bool {
    settings().minor >= 12
}

/// False once perfx has said stop, or has died and taken its uprobe along.
#[inline]
unsafe fn is_wanted() -> bool {
    let session = load(&raw mut MAILBOX.session);
    session != 0 && session == installed() && dialogue::is_heard()
}

/// What every callback does first, so that a helper left behind removes itself.
#[inline]
unsafe fn is_active() -> bool {
    #[cold]
    unsafe fn retire() {
        if installed() != 0
            && let Some(turn) = Turn::take()
        {
            uninstall(&turn);
        }
    }
    is_wanted() || {
        retire();
        false
    }
}

unsafe fn install(turn: &Turn, session: u32) {
    if !IS_REGISTERED.replace(true) {
        python::Py_AtExit(forget);
        dialogue::ask_after_each_fork();
    }
    interests::reset();
    copies::reset();
    store(&raw mut MAILBOX.report.status, status::FINE);
    // From here on callbacks can come, and must not take the helper for a leftover.
    store(&raw mut MAILBOX.report.installed, session);
    let done = greenlets::prepare()
        .and_then(|()| if uses_monitoring() { monitoring::install() } else { evaluator::install() });
    if done.is_none() {
        python::report_failure();
        uninstall(turn);
    }
}

unsafe fn uninstall(turn: &Turn) {
    if installed() == 0 {
        return;
    }
    let pending = python::PendingError::set_aside();
    if uses_monitoring() {
        monitoring::uninstall();
    } else {
        evaluator::uninstall();
    }
    rules::release(turn);
    drop(pending);
    store(&raw mut MAILBOX.report.installed, 0);
}

/// The interpreter is gone, and its objects with it. A program may start another.
unsafe extern "C" fn forget() {
    IS_REGISTERED.set(false);
    monitoring::forget();
    rules::forget();
    store(&raw mut MAILBOX.report.installed, 0);
}

/// Tells the kernel what a call has just done.
#[inline]
unsafe fn report(action: u64, frame: *mut u8, function: u64) {
    if load(&raw mut MAILBOX.is_paused) == 0 {
        probe(action, installed().into(), frame as u64, function, python::collections(), 0);
    }
}

#[cfg(panic = "abort")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    unsafe extern "C" {
        /// Defined nowhere. The build script forbids it, which proves that nothing here panics.
        safe fn perfx_helper_can_panic() -> !;
    }
    perfx_helper_can_panic()
}
