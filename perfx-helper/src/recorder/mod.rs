//! Records what the calls do, in the process's ring. Nothing here waits for perfx or calls into Python.

mod admitted;
pub mod arena;
pub mod callees;
mod lanes;
mod parked;
pub mod threads;
pub mod token;

use core::mem::MaybeUninit;
use core::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

pub use self::admitted::has_calls_of;
use self::lanes::NewEvent;
use self::token::{frame_of, function_of, token_of};
use crate::hook::{FIRST_CALLEE, MAX_FUNCTIONS, Mailbox, TEXT_BYTES, ThreadActivity, VALUE_BYTES, action};
use crate::mailbox::{MAILBOX, load, settings};
use crate::python::{self, Object, read};
use crate::ring::{Event, Ring, level};
use crate::{arch, clock, lease};

/// Whether any call of each function has not been admitted. The end of such a call is not counted as a loss,
/// since its start has been accounted for.
static WAS_REFUSED: [AtomicBool; MAX_FUNCTIONS] = [const { AtomicBool::new(false) }; _];
static HAS_DROPPED_CALLS: AtomicBool = AtomicBool::new(false);

/// Begins to record in a new ring. The ring of the `parent` is given in a forked child.
pub unsafe fn start(parent: Option<&Ring>) {
    admitted::clear();
    callees::begin_epoch();
    threads::leave_calls();
    lanes::reset();
    arena::claim_ring(parent);
    if parent.is_none() {
        for was_refused in &WAS_REFUSED {
            was_refused.store(false, Relaxed);
        }
        HAS_DROPPED_CALLS.store(false, Relaxed);
    }
}

/// Returns whether the overhead guard keeps the function's calls from being admitted.
#[inline]
pub unsafe fn is_throttled(function: u16) -> bool {
    let level = |ring: &Ring| ring.levels[usize::from(function) % MAX_FUNCTIONS].load(Relaxed);
    arena::ring().is_some_and(|ring| level(ring) == level::OFF)
}

/// Returns whether the overhead guard or a pause keeps the function's calls from being admitted.
#[inline]
pub unsafe fn refuses(function: u16) -> bool {
    load(&raw mut MAILBOX.is_paused) != 0 || is_throttled(function)
}

/// Notes that calls of the function are going unseen, with no callback at their starts.
pub fn note_refusal(function: u16) {
    // Without a GIL, a store at every call would make the threads compete for the flag's cache line.
    if let Some(was_refused) = WAS_REFUSED.get(usize::from(function))
        && !was_refused.load(Relaxed)
    {
        was_refused.store(true, Relaxed);
    }
}

/// Records one [`action`] of the call of `function` in `frame`. Returns false if the call is not admitted.
#[inline(always)]
pub unsafe fn report(action: u8, frame: Object, function: u16) -> bool {
    let token = token_of(function, frame);
    let Some(ring) = arena::ring().filter(|_| load(&raw mut MAILBOX.is_paused) == 0) else {
        handle_unrecorded(action, function);
        return false;
    };
    match action {
        action::OPEN if admitted::find(token).is_some() => true,
        action::ENTER if function >= FIRST_CALLEE => admit_callee(ring, token).is_some(),
        action::ENTER | action::OPEN => admit_traced_call(ring, token).is_some(),
        _ => record_later_event(ring, action, token).is_some(),
    }
}

/// Handles an event while the helper is paused or has no ring.
#[inline(never)]
unsafe fn handle_unrecorded(action: u8, function: u16) {
    if arena::ring().is_some() {
        drop_open_calls(action::GAP);
    } else if action == action::ENTER && function < FIRST_CALLEE {
        arena::get().calls_without_ring.fetch_add(1, Relaxed);
    }
    note_refusal(function);
}

#[inline(always)]
unsafe fn admit_traced_call(ring: &Ring, token: u64) -> Option<u64> {
    let level = ring.levels[function_of(token) % MAX_FUNCTIONS].load(Relaxed);
    if level == level::OFF {
        return refuse(token, None);
    }
    callees::count_traced_call();
    admit(ring, token, settings().takes_traps != 0 && level == level::FULL && arch::is_probe_attached())
}

/// Returns whether a call of a callee that begins now on this thread is to be timed.
#[inline]
pub unsafe fn wants_callee(is_own: bool) -> bool {
    is_own && settings().times_own_code != 0 || threads::current().is_some_and(|thread| thread.outermost != 0)
}

#[inline(never)]
unsafe fn admit_callee(ring: &Ring, token: u64) -> Option<()> {
    let id = function_of(token) as u16;
    let callee = callees::get(id);
    if callee.is_off()
        || !callee.is_introduced() && arena::get().admits_calls(ring)
        || callee.count_call() && switch_off_if_short(ring, id)
        || !wants_callee(callee.is_own())
    {
        return None;
    }
    callee.add_start(admit(ring, token, false)?);
    Some(())
}

/// Adds a later event of a call to the sums by which its callee is judged.
#[inline(never)]
unsafe fn add_to_callee(ring: &Ring, id: u16, action: u8, ticks: u64) {
    match action {
        action::AWAIT => {}
        action::RESUME => _ = callees::get(id).count_call() && switch_off_if_short(ring, id),
        _ => callees::get(id).add_end(ticks),
    }
}

/// Switches a callee off if it is too short to be worth its cost, and returns whether it did.
#[inline(never)]
unsafe fn switch_off_if_short(ring: &Ring, id: u16) -> bool {
    let callee = callees::get(id);
    if !callee.is_too_short(id, ring, clock::ticks()) || !arena::get().admits_calls(ring) {
        return false;
    }
    let Some(thread) = threads::current() else { return false };
    let event = NewEvent { action: action::CALLEE_OFF, subject: id.into(), arguments: &[], traps: false };
    let is_reported = write(ring, thread, event).is_some();
    if is_reported {
        callee.switch_off();
    }
    is_reported
}

/// Records the start of a call, and returns its time.
#[inline(always)]
unsafe fn admit(ring: &Ring, token: u64, traps: bool) -> Option<u64> {
    if !arena::get().admits_calls(ring) {
        // No event is being written, so nothing else would notice that perfx has stopped reading.
        if lease::has_expired(clock::ticks()) {
            on_lease_expired();
        }
        count_event(ring, token);
        return refuse(token, Some(&ring.dropped.ring_full));
    }
    let Some(thread) = threads::current().filter(|_| admitted::insert(token, traps)) else {
        return refuse(token, Some(&ring.dropped.table_full));
    };
    if thread.outermost == 0 {
        (&raw mut thread.outermost).write_volatile(token);
    }
    count_event(ring, token);
    write(ring, thread, NewEvent { action: action::ENTER, subject: token, arguments: &[], traps })
}

/// Leaves a call out, and adds it to the count of its `loss`. This always returns `None`.
#[inline(never)]
unsafe fn refuse(token: u64, loss: Option<&AtomicU64>) -> Option<u64> {
    if let Some(loss) = loss {
        loss.fetch_add(1, Relaxed);
    }
    note_refusal(function_of(token) as u16);
    None
}

/// Records any event of a call but its start.
#[inline(always)]
unsafe fn record_later_event(ring: &Ring, action: u8, token: u64) -> Option<()> {
    let Some(call) = admitted::find(token) else {
        // The helper closes blocks without knowing whether they are open, so only a function's end can be a
        // loss.
        if matches!(action, action::RETURN | action::RAISE) {
            count_unmatched_end(ring, token);
        }
        return None;
    };
    let Some(thread) = threads::current() else {
        drop_open_calls(action::OVERFLOW);
        return None;
    };
    if action == action::RESUME && thread.outermost == 0 {
        (&raw mut thread.outermost).write_volatile(token);
    }
    if !matches!(action, action::AWAIT | action::YIELD | action::RESUME) {
        admitted::remove(call, token);
    }
    count_event(ring, token);
    let event = NewEvent { action, subject: token, arguments: &[], traps: call.traps };
    let ticks = if action == action::AWAIT {
        write(ring, thread, NewEvent { arguments: &[place_in_frame(token)], ..event })
    } else {
        write(ring, thread, event)
    };
    let id = function_of(token) as u16;
    if id >= FIRST_CALLEE {
        add_to_callee(ring, id, action, ticks.unwrap_or(0));
    }
    if action != action::RESUME && thread.outermost == token {
        (&raw mut thread.outermost).write_volatile(0);
    }
    Some(())
}

#[inline(never)]
unsafe fn count_unmatched_end(ring: &Ring, token: u64) {
    let is_expected = WAS_REFUSED.get(function_of(token)).is_none_or(|was_refused| was_refused.load(Relaxed));
    if !is_expected && !HAS_DROPPED_CALLS.load(Relaxed) {
        ring.dropped.start_not_seen.fetch_add(1, Relaxed);
    }
}

/// Returns the argument of [`action::AWAIT`] for the call with this token.
unsafe fn place_in_frame(token: u64) -> Event {
    let frame = frame_of(token);
    Event {
        subject: python::code_of(frame) as u64,
        stamp: read::<u32>(frame, settings().frame_instruction).into(),
    }
}

/// Counts an event for the overhead guard, which prices each function by its events.
#[inline]
pub fn count_event(ring: &Ring, token: u64) {
    let events = ring.events.get(function_of(token)).unwrap_or(&ring.callee_events);
    events.store(events.load(Relaxed).wrapping_add(1), Relaxed);
}

/// Writes an event, and returns its time. Returns `None` if the ring is full.
#[inline(always)]
unsafe fn write(ring: &Ring, thread: &mut ThreadActivity, event: NewEvent) -> Option<u64> {
    let ticks = lanes::write(ring, thread, event);
    match ticks {
        None => drop_open_calls(action::OVERFLOW),
        Some(ticks) if lease::has_expired(ticks) => on_lease_expired(),
        Some(_) => {}
    }
    ticks
}

/// Records that the thread leaves the greenlet `from` and enters `to`. `is_to_child` is asked only if a
/// traced call is concerned, and otherwise nothing is written.
pub unsafe fn report_switch(from: Object, to: Object, is_to_child: impl FnOnce() -> bool) -> Option<()> {
    let ring = arena::ring()?;
    let thread = threads::current()?;
    let left = thread.outermost;
    let entered = parked::unpark(to as u64);
    if left == 0 && entered == 0 && thread.has_waiting_call == 0 {
        return None;
    }
    if load(&raw mut MAILBOX.is_paused) != 0 {
        drop_open_calls(action::GAP);
        return None;
    }
    if left != 0 && !parked::park(from as u64, left) {
        drop_open_calls(action::OVERFLOW);
        return None;
    }
    let is_to_child = left != 0 && is_to_child();
    thread.has_waiting_call = is_to_child.into();
    if entered != 0 {
        (&raw mut thread.outermost).write_volatile(entered);
    }
    let event = NewEvent {
        action: if is_to_child { action::SWITCH_TO_CHILD } else { action::SWITCH },
        subject: from as u64,
        arguments: &[Event { subject: to as u64, stamp: 0 }],
        traps: admitted::has_trapping_calls(),
    };
    write(ring, thread, event);
    if entered == 0 {
        (&raw mut thread.outermost).write_volatile(0);
    }
    Some(())
}

/// Records an event that has text, which is the `pieces` with NUL between them.
#[inline(never)]
pub unsafe fn report_text(action: u8, detail: u64, pieces: &[&[u8]]) -> Option<()> {
    let mut words = MaybeUninit::<[Event; TEXT_BYTES / size_of::<Event>() + 2]>::uninit();
    let bytes = words.as_mut_ptr().cast::<u8>();
    let mut length = 0;
    for (index, piece) in pieces.iter().enumerate() {
        length = (length + usize::from(index > 0)).min(TEXT_BYTES);
        let count = piece.len().min(TEXT_BYTES - length);
        core::ptr::copy_nonoverlapping(piece.as_ptr(), bytes.add(length), count);
        length += count;
        bytes.add(length).write_bytes(0, size_of::<Event>() + 1);
    }
    write_text(action, detail, bytes, length)
}

/// Writes an event whose text is the `length` bytes at `bytes`, which are padded to a whole number of events.
#[inline(always)]
unsafe fn write_text(action: u8, detail: u64, bytes: *const u8, length: usize) -> Option<()> {
    let arguments = core::slice::from_raw_parts(bytes.cast(), length.div_ceil(size_of::<Event>()));
    let event = NewEvent { action, subject: detail << 16 | length as u64, arguments, traps: false };
    write(arena::ring()?, threads::current()?, event).map(drop)
}

/// Records [`action::VALUE`], whose text is the `token` and then the `pieces`.
#[inline(never)]
pub unsafe fn report_value(detail: u64, token: u64, pieces: &[&[u8]]) -> Option<()> {
    let mut words = MaybeUninit::<[Event; VALUE_BYTES / size_of::<Event>() + 2]>::uninit();
    let bytes = words.as_mut_ptr().cast::<u8>();
    bytes.cast::<u64>().write(token);
    let mut length = size_of_val(&token);
    for piece in pieces {
        let count = piece.len().min(VALUE_BYTES - length);
        core::ptr::copy_nonoverlapping(piece.as_ptr(), bytes.add(length), count);
        length += count;
    }
    bytes.add(length).write_bytes(0, size_of::<Event>());
    write_text(action::VALUE, detail, bytes, length)
}

/// Tells perfx what the callee with this `id` is, unless no call can be admitted just now.
pub unsafe fn introduce_callee(id: u16, module_name_and_file: &[&[u8]; 3], line: u32) -> Option<()> {
    if load(&raw mut MAILBOX.is_paused) != 0 || !arena::get().admits_calls(arena::ring()?) {
        return None;
    }
    let callee = callees::get(id);
    let detail = u64::from(line) << 17 | u64::from(callee.is_own()) << 16 | u64::from(id);
    report_text(action::CALLEE, detail, module_name_and_file)?;
    callee.mark_introduced();
    Some(())
}

/// Returns the token of the call of `function` in `frame`, if its start has been recorded and its end has not.
#[inline]
pub unsafe fn admitted_token(frame: Object, function: u16) -> Option<u64> {
    let token = token_of(function, frame);
    admitted::find(token).map(|_| token)
}

/// Gives up on the calls in progress, and tells perfx so with [`action::GAP`] or [`action::OVERFLOW`].
#[cold]
pub unsafe fn drop_open_calls(cause: u8) {
    if admitted::clear()
        && let Some(ring) = arena::ring()
    {
        HAS_DROPPED_CALLS.store(true, Relaxed);
        callees::begin_epoch();
        threads::leave_calls();
        // If an earlier gap is still unwritten, no call has been recorded since.
        let _ = ring.unwritten_gap.compare_exchange(
            0,
            Event::new(cause, 0, clock::ticks()).stamp,
            Release,
            Relaxed,
        );
        lanes::require_preamble();
    }
}

/// Pauses the helper until perfx arms it again, and tells perfx since when.
#[cold]
pub unsafe fn on_lease_expired() {
    let _ = AtomicU32::from_ptr(&raw mut MAILBOX.is_paused).compare_exchange(
        0,
        Mailbox::LEASE_EXPIRED,
        SeqCst,
        SeqCst,
    );
    drop_open_calls(action::GAP);
    if let Some(ring) = arena::ring() {
        ring.lease_expired_ticks.store(clock::ticks(), Release);
    }
}
