//! Sends requests to perfx.
//!
//! A request has a serial number. perfx writes its response to the mailbox, and then writes the serial number
//! there. The helper polls for that number.

use core::sync::atomic::{AtomicU64, Ordering};

use crate::hook::{Mailbox, request};
use crate::lock::StateLock;
use crate::mailbox::{MAILBOX, installed_session, load};
use crate::poll::wait_until;
use crate::recorder::arena;
use crate::{clock, lease};

/// The serial number of the latest request in the mailbox. These numbers are far above those of a ring.
static MAILBOX_SERIAL: AtomicU64 = AtomicU64::new(1 << 63);
/// The serial number of the latest request if that timed out, and otherwise zero.
static OVERDUE: AtomicU64 = AtomicU64::new(0);

unsafe fn answered() -> &'static AtomicU64 {
    AtomicU64::from_ptr(&raw mut MAILBOX.answered)
}

/// Forgets the earlier requests, since a new ring numbers its requests from one again.
pub unsafe fn reset() {
    OVERDUE.store(0, Ordering::Relaxed);
    answered().store(0, Ordering::Relaxed);
}

/// Sends a request that needs no response. Returns false if the queue is full.
pub unsafe fn notify(request: u64, first: u64, second: u64) -> bool {
    let serial = arena::ring().and_then(|ring| ring.queue_request(request, clock::ticks(), [first, second]));
    lease::ring_doorbell();
    serial.is_some()
}

/// Says that the helper begins or ceases to miss calls. If the queue is full, perfx learns that much.
pub unsafe fn notify_of_misses(request: u64) {
    if !notify(request, 0, 0)
        && let Some(ring) = arena::ring()
    {
        ring.has_dropped_request.store(1, Ordering::Release);
    }
}

/// Sends a request, and returns whether the response came in time.
///
/// The thread keeps the GIL while it waits, so the objects that perfx reads and names in its response
/// cannot change.
pub unsafe fn call(_: &StateLock, request: u64, first: u64, second: u64) -> bool {
    if request <= request::MAPPED {
        call_through_mailbox(request, [first, second])
    } else {
        call_through_ring(request, [first, second]).is_some()
    }
}

unsafe fn call_through_mailbox(request: u64, arguments: [u64; 2]) -> bool {
    let serial = MAILBOX_SERIAL.fetch_add(1, Ordering::Relaxed).wrapping_add(1);
    let pending = AtomicU64::from_ptr(&raw mut MAILBOX.state.serial);
    MAILBOX.state.question = request;
    MAILBOX.state.arguments = arguments;
    pending.store(serial, Ordering::Release);
    let is_answered = wait_for_answer(serial, || false);
    pending.store(0, Ordering::Release);
    if is_answered {
        OVERDUE.store(0, Ordering::Relaxed);
    }
    is_answered
}

unsafe fn call_through_ring(request: u64, arguments: [u64; 2]) -> Option<()> {
    // While perfx is stopped or has not caught up, requests fail at once, so that the target does not
    // wait out one timeout after another.
    let overdue = OVERDUE.load(Ordering::Relaxed);
    if overdue != 0 && answered().load(Ordering::Acquire) != overdue
        || load(&raw mut MAILBOX.is_paused) == Mailbox::PERFX_SUSPENDED
        || lease::has_expired(clock::ticks())
    {
        return None;
    }
    let ring = arena::ring()?;
    let serial = ring.queue_request(request, clock::ticks(), arguments)?;
    let is_answered = wait_for_answer(serial, || ring.requests_read.load(Ordering::Relaxed) >= serial);
    OVERDUE.store(if is_answered { 0 } else { serial }, Ordering::Relaxed);
    is_answered.then_some(())
}

/// Waits for the response to a request. perfx can miss the doorbell, so it is rung until the request
/// `was_read`.
unsafe fn wait_for_answer(serial: u64, was_read: impl Fn() -> bool) -> bool {
    let is_answered = || answered().load(Ordering::Acquire) == serial;
    wait_until(|| {
        if !is_answered() && !was_read() {
            lease::ring_doorbell();
        }
        // The helper can read perfx's clock only once it has been told which clock that is.
        is_answered() || installed_session() != 0 && lease::has_expired(clock::ticks())
    });
    is_answered()
}
