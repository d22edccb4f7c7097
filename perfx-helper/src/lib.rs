//! The hook engine's helper: a small library inside the target. Whenever a selected function starts, is
//! suspended, resumes or ends, the helper writes an event with the time to a ring in shared memory.
//!
//! perfx turns the events into calls, and tells the helper which code to report. The helper chooses only the
//! `callees` itself. `hook` and `ring` define what the two share, and docs/internals/hook.md describes the
//! engine.
//!
//! Python calls the functions in the module `callbacks`. From 3.12 `monitoring` registers them, and before
//! that `evaluator` does. A callback looks its code object up in `rules`, which says what to report for it.
//! If the code is new, `discovery` asks perfx for a rule. `events` then has the `recorder` write what has
//! happened.
//!
//! The library is never unloaded, because a thread may be inside it at any time. It links to no other
//! library, and finds libc and Python in the process. It must not be able to panic, which perfx-user's
//! build script checks.
//!
//! # Safety
//!
//! Nearly every line calls into Python or reads its structures, so the safety argument is made once, here.
//! Each `unsafe fn` needs a thread that is attached to the main interpreter, and pointers to live objects.
//! Field offsets come from perfx, which has checked the layout. Code that changes the helper's state
//! holds the `lock::StateLock`, which matters in builds without a GIL.
#![no_std]
#![doc(hidden)]
#![allow(unsafe_op_in_unsafe_fn, clippy::missing_safety_doc)]
// Fields are read at offsets that Python's C compiler has aligned.
#![allow(clippy::cast_ptr_alignment)]
// The path of each event is short enough that a function call would be a good part of it.
#![allow(clippy::inline_always)]

mod arch;
mod blocks;
mod c_stack;
mod callbacks;
mod callees;
mod clock;
mod copies;
mod discovery;
mod evaluator;
mod events;
mod failure;
mod fork;
mod greenlets;
#[allow(dead_code)]
#[path = "../../perfx-common/src/hook/mod.rs"]
mod hook;
mod install;
mod interests;
mod kernel;
mod lease;
mod libc;
mod lock;
mod lookup;
mod mailbox;
mod monitoring;
mod poll;
mod pytest;
mod python;
mod queries;
mod recorder;
#[allow(dead_code)]
#[path = "../../perfx-common/src/ring.rs"]
mod ring;
mod rpc;
mod rules;
mod static_cell;
mod uninstall;
mod values;

use core::ptr::null_mut;

use crate::hook::request;
use crate::install::install;
use crate::lease::{is_session_open, is_wanted};
use crate::lock::StateLock;
use crate::mailbox::{MAILBOX, installed_session, load};
use crate::python::Object;
use crate::uninstall::uninstall;

/// The entry point for `load.py`, which loads the helper as an extension module. It raises `ImportError` on
/// purpose, so that no module is left in the process.
#[unsafe(export_name = "PyInit_perfx_helper")]
pub unsafe extern "C" fn import() -> Object {
    synchronize();
    python::PyErr_SetString(python::PyExc_ImportError, c"perfx's helper is not a module".as_ptr());
    null_mut()
}

/// Asks perfx what it wants, and then installs the helper, gives it more rules, or uninstalls it. This
/// is the entry point for code that perfx injects into the process.
#[unsafe(export_name = "perfx_synchronize")]
pub unsafe extern "C" fn synchronize() {
    if python::PyInterpreterState_Get() != python::PyInterpreterState_Main() {
        return;
    }
    let Some(lock) = StateLock::acquire() else { return };
    if !is_wanted() {
        uninstall(&lock);
        if lease::open().is_none() {
            return;
        }
    }
    if !rpc::call(&lock, request::HELLO, 0, 0) {
        return;
    }
    let session = load(&raw mut MAILBOX.session);
    if session != installed_session() {
        uninstall(&lock);
        if is_session_open() {
            install(&lock, session);
        }
    }
    if installed_session() != 0 {
        discovery::apply_response(&lock, true);
    }
    // A helper that has failed may have no ring to report through, so perfx reads the outcome from the mailbox.
    (&raw mut MAILBOX.state.finished_hellos).write_volatile(MAILBOX.state.finished_hellos.wrapping_add(1));
    drop(lock);
    lease::ring_doorbell();
}

#[cfg(panic = "abort")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    unsafe extern "C" {
        /// This function is defined nowhere. The build script rejects a library that refers to it, which
        /// proves that the compiler has removed every panic.
        safe fn perfx_helper_can_panic() -> !;
    }
    perfx_helper_can_panic()
}
