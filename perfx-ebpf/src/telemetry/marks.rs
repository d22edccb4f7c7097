//! Sends marks, and counts them so that user space can tell when one was dropped.

use aya_ebpf::bindings::BPF_RB_NO_WAKEUP;
use perfx_common::calls::TracedThread;
use perfx_common::telemetry::marks::MarkHeader;

use crate::state::processes;
use crate::state::ring::{self, RECORDS};

/// Returns whether the thread is in a traced call that can still be reported.
#[inline(always)]
pub fn is_in_call(thread: &TracedThread) -> bool {
    let generation =
        || Some(processes::stats(thread.process)?.generation(processes::open_window(thread.process)?));
    thread.telemetry.helper_outermost != 0
        || thread.current != 0
            && generation().is_some_and(|generation| thread.generation == generation.into())
}

/// Records whether a hit is being handled on the thread, so that the sampler and the scheduler's programs
/// can tell when they have interrupted a hit.
#[inline(always)]
pub fn set_in_hit(thread: &mut TracedThread, is_in_hit: bool) {
    // SAFETY: A reference is always valid. The write is volatile because the compiler does not know that an
    // interrupt reads the field.
    unsafe { (&raw mut thread.telemetry.is_in_hit).write_volatile(is_in_hit.into()) }
}

/// Returns the header for a mark of something that happened on the thread at `at_ns`.
#[inline(always)]
pub fn header(thread: &TracedThread, record: u32, at_ns: u64) -> MarkHeader {
    MarkHeader {
        record,
        call_stack: thread.call_stack.id as u32,
        process: thread.process,
        since_ns: thread.call_stack.since_ns,
        thread: thread.clock.thread(),
        version: 0,
        at_ns,
        trap_ticks: 0,
    }
}

/// Returns the header for a mark of what the thread has used since its last trap.
#[inline(always)]
pub fn usage_header(thread: &TracedThread, record: u32, at_ns: u64) -> MarkHeader {
    MarkHeader { trap_ticks: thread.telemetry.helper_trap_ticks, ..header(thread, record, at_ns) }
}

/// Counts a mark, and sends it if the ring buffer has room. `fill` writes the mark.
#[inline(always)]
pub fn send<T: Default + 'static>(
    thread: &mut TracedThread,
    now_ns: u64,
    fill: impl FnOnce(&TracedThread, &mut T),
) {
    thread.count_mark(now_ns);
    if ring::has_room_for_marks()
        && let Some(mut slot) = RECORDS.reserve::<T>(0)
    {
        fill(thread, slot.write(T::default()));
        slot.submit(BPF_RB_NO_WAKEUP.into());
    }
}
