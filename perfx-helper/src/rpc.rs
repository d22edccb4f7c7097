//! Sends requests to perfx.
//!
//! A request goes out through the probe point, with a serial number. perfx writes its response to the
//! mailbox, and then writes the serial number there. The helper polls for that number.

use core::sync::atomic::{AtomicU32, Ordering};

use crate::arch::{is_probe_attached, probe};
use crate::libc::symbol;
use crate::lock::StateLock;
use crate::mailbox::{MAILBOX, is_wanted, load, settings};
use crate::poll::wait_until;
use crate::protocol::{Mailbox, action, request};

static SERIAL: AtomicU32 = AtomicU32::new(0);
/// The serial number of the latest request if that timed out, and otherwise zero.
static OVERDUE: AtomicU32 = AtomicU32::new(0);

/// Sends a request that needs no response.
pub fn notify(request: u64, first: u64, second: u64) {
    probe(action::REQUEST, 0, request, 0, first, second);
}

/// Sends a request, and returns whether the response came in time.
///
/// The thread keeps the GIL while it waits, so the objects that perfx reads and names in its response
/// cannot change.
pub unsafe fn call(_: &StateLock, request: u64, first: u64, second: u64) -> bool {
    send_and_wait(request, first, second)
}

unsafe fn send_and_wait(request: u64, first: u64, second: u64) -> bool {
    let overdue = OVERDUE.load(Ordering::Relaxed);
    // While perfx is stopped or has not caught up, requests fail at once, so that the target does not
    // wait out one timeout after another.
    let is_behind = overdue != 0 && load(&raw mut MAILBOX.answered) != overdue
        || load(&raw mut MAILBOX.is_paused) == Mailbox::PERFX_SUSPENDED;
    if !is_probe_attached() || is_behind && request != request::HELLO {
        return false;
    }
    let serial = SERIAL.fetch_add(1, Ordering::Relaxed).wrapping_add(1);
    probe(action::REQUEST, 0, request, serial.into(), first, second);
    let answered = wait_until(|| load(&raw mut MAILBOX.answered) == serial);
    OVERDUE.store(if answered { 0 } else { serial }, Ordering::Relaxed);
    answered
}

/// Registers a handler that runs in each forked child. If native functions are traced, the child waits
/// there until perfx has put uprobes in it.
pub unsafe fn register_fork_handler() {
    type Handler = Option<unsafe extern "C" fn()>;
    unsafe extern "C" fn in_the_child() {
        StateLock::reset_after_fork();
        if settings().asks_after_fork != 0 && is_wanted() {
            send_and_wait(request::FORKED, 0, 0);
        }
    }
    // glibc exports only `__register_atfork`, which takes one more argument than `pthread_atfork`.
    if let Some(register) = symbol(c"__register_atfork").or_else(|| symbol(c"pthread_atfork")) {
        let register: extern "C" fn(Handler, Handler, Handler, usize) = core::mem::transmute(register);
        register(None, None, Some(in_the_child), 0);
    }
}
