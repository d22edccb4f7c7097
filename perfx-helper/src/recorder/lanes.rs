//! Writes an event to one of the ring's lanes, with its time and whatever must precede it.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32};

use super::arena;
use crate::hook::{ThreadActivity, action};
use crate::mailbox::{MAILBOX, settings};
use crate::ring::{Event, LANES, LaneWriter, Ring};
use crate::{arch, clock, kernel, lease, python};

/// The most events that [`write_preamble`] writes.
const PREAMBLE_EVENTS: u64 = 3;
/// perfx is woken whenever a ring has grown by this many chunks, so that it does not wait for its next poll.
const CHUNKS_PER_WAKEUP: u32 = 64;

/// A chunk is in the cache of the CPU on which perfx last read it. Unless its lines are fetched this far ahead,
/// waiting for them can double the cost of a call.
const PREFETCH_BYTES: usize = 512;

#[repr(align(64))]
struct PrivateLane {
    /// Without a GIL, this says that a thread is writing to the lane.
    is_in_use: AtomicBool,
    /// The thread that wrote to the lane last, or zero if the next event needs a preamble anyway.
    thread: AtomicU32,
    writer: LaneWriter,
}

impl PrivateLane {
    const fn new() -> Self {
        Self { is_in_use: AtomicBool::new(false), thread: AtomicU32::new(0), writer: LaneWriter::NEW }
    }
}

static mut PRIVATE_LANES: [PrivateLane; LANES] = [const { PrivateLane::new() }; _];

#[inline]
unsafe fn private_lane(index: usize) -> *mut PrivateLane {
    (&raw mut PRIVATE_LANES).cast::<PrivateLane>().add(index % LANES)
}

/// Makes every lane start again, for a new ring.
pub unsafe fn reset() {
    for index in 0..LANES {
        private_lane(index).write(PrivateLane::new());
    }
}

/// Makes the next event of any lane write the ring's unwritten gap first.
pub unsafe fn require_preamble() {
    for index in 0..LANES {
        (*private_lane(index)).thread.store(0, Relaxed);
    }
}

/// An event that is about to be written.
#[derive(Clone, Copy)]
pub struct NewEvent<'a> {
    pub action: u8,
    pub subject: u64,
    pub arguments: &'a [Event],
    pub traps: bool,
}

/// Writes an event, and returns its time. Returns `None` if the ring is full.
#[inline(always)]
pub unsafe fn write(ring: &Ring, thread: &mut ThreadActivity, event: NewEvent) -> Option<u64> {
    if settings().is_free_threaded == 0 {
        write_to_lane(ring, 0, thread, event)
    } else {
        write_to_free_lane(ring, thread, event)
    }
}

/// Without a GIL, writes to a lane that no other thread is using. There is nearly always one, because a
/// thread holds its lane for only a few instructions.
#[inline(never)]
unsafe fn write_to_free_lane(ring: &Ring, thread: &mut ThreadActivity, event: NewEvent) -> Option<u64> {
    let mut index = usize::from(thread.lane);
    while (*private_lane(index)).is_in_use.swap(true, Acquire) {
        index = (index + 1) % LANES;
    }
    thread.lane = index as u16;
    let ticks = write_to_lane(ring, index, thread, event);
    (*private_lane(index)).is_in_use.store(false, Release);
    ticks
}

#[inline(always)]
unsafe fn write_to_lane(
    ring: &Ring,
    index: usize,
    thread: &mut ThreadActivity,
    event: NewEvent,
) -> Option<u64> {
    let lane = private_lane(index);
    let mut ticks = clock::ticks();
    if !(*lane).writer.has_room(PREAMBLE_EVENTS + 1 + event.arguments.len() as u64) {
        grow(ring, index)?;
        ticks = time_after_own_work(event.action, ticks);
    }
    let mut action = event.action;
    let needs_cpu_time = ticks.wrapping_sub(thread.last_ticks) > MAILBOX.cpu_reading_ticks;
    if event.traps || needs_cpu_time || (*lane).thread.load(Relaxed) != thread.id {
        ticks = write_preamble(
            ring,
            lane,
            thread,
            Preamble { action, ticks, traps: event.traps, needs_cpu_time },
        );
        action |= if event.traps { Event::TRAPPED } else { 0 };
    }
    thread.last_ticks = ticks;
    let writer = &mut (*lane).writer;
    writer.push(arena::get(), Event::new(action, event.subject, ticks));
    for &argument in event.arguments {
        writer.push(arena::get(), argument);
    }
    writer.publish(&ring.lanes[index % LANES]);
    arch::prefetch_for_write(writer.next_address(arena::get()) + PREFETCH_BYTES);
    Some(ticks)
}

/// Returns the time for an event that the helper has been working on since `ticks`. The time is taken again if
/// a call starts to run, so that the work never counts towards the call.
#[inline]
unsafe fn time_after_own_work(action: u8, ticks: u64) -> u64 {
    if matches!(action, action::ENTER | action::RESUME) { clock::ticks() } else { ticks }
}

#[cold]
unsafe fn grow(ring: &Ring, index: usize) -> Option<()> {
    if !(*private_lane(index)).writer.grow(arena::get(), arena::ring_index(), index) {
        return None;
    }
    if ring.chunks_held.load(Relaxed).is_multiple_of(CHUNKS_PER_WAKEUP) {
        lease::ring_doorbell();
    }
    Some(())
}

/// What must be done before an event with this action and time.
#[derive(Clone, Copy)]
struct Preamble {
    action: u8,
    ticks: u64,
    traps: bool,
    needs_cpu_time: bool,
}

/// Writes the events that must precede another, and takes its trap. Returns the time to give that event.
#[inline(never)]
unsafe fn write_preamble(
    ring: &Ring,
    lane: *mut PrivateLane,
    thread: &mut ThreadActivity,
    wanted: Preamble,
) -> u64 {
    let writer = &mut (*lane).writer;
    let mut ticks = wanted.ticks;
    if wanted.traps {
        (&raw mut thread.trap_ticks).write_volatile(ticks);
    }
    if (*lane).thread.load(Relaxed) != thread.id {
        (*lane).thread.store(thread.id, Relaxed);
        if let stamp @ 1.. = ring.unwritten_gap.swap(0, Relaxed) {
            writer.push(arena::get(), Event { subject: 0, stamp });
        }
        writer.push(arena::get(), Event::new(action::THREAD, thread.id.into(), ticks));
    }
    if wanted.traps {
        arch::probe(python::collections());
        (&raw mut thread.trap_ticks).write_volatile(0);
    }
    let cpu_ns = if wanted.needs_cpu_time { kernel::thread_cpu_ns() } else { None };

    ticks = time_after_own_work(wanted.action, ticks);
    if wanted.needs_cpu_time {
        ring.cpu_readings.fetch_add(1, Relaxed);
        writer.push(arena::get(), Event::new(action::CPU_TIME, cpu_ns.unwrap_or(0), ticks));
    }
    ticks
}
