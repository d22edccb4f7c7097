//! Sends the marks that explain a call. `perfx_common::telemetry` has the rules.

mod children;
pub mod counters;
mod driver;
pub mod hits;
mod samples;
pub mod switches;
mod task;

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_NO_WAKEUP};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{HashMap, PerCpuArray};
use perfx_common::calls::Thread;
use perfx_common::process::MAX_PROCESSES;
use perfx_common::telemetry::marks::{Head, StackHead, StackMark, reading};
use perfx_common::telemetry::stack::{Frame, FrameCopy, MAX_FRAMES};
use perfx_common::telemetry::{Cause, Landmarks};

use self::task::{Saved, Task};
use crate::accounting::{CALLS, RING_BYTES};
use crate::kernel::{UserMemory, entry};
use crate::processes::{self, SCOPE};

/// Of the processes that run Python.
#[map]
pub static LANDMARKS: HashMap<u64, Landmarks> = HashMap::with_max_entries(MAX_PROCESSES, 0);
/// Its users run with interrupts off.
#[map]
static WALK: PerCpuArray<Walk> = PerCpuArray::with_max_entries(1, 0);

#[repr(C)]
struct Walk {
    copy: FrameCopy,
    mark: StackMark,
}

#[inline(always)]
pub fn is_on() -> bool {
    SCOPE.get(0).is_some_and(|scope| scope.explains != 0)
}

#[inline(always)]
fn landmarks(thread: &Thread) -> Option<&'static mut Landmarks> {
    entry(LANDMARKS.get_ptr_mut(thread.process))
}

/// Whether the thread is in a call that can still be reported.
#[inline(always)]
fn is_in_call(thread: &Thread) -> bool {
    let generation =
        || Some(processes::usage(thread.process)?.generation(processes::open_window(thread.process)?));
    thread.current != 0 && generation().is_some_and(|generation| thread.generation == generation.into())
}

#[inline(always)]
fn head(thread: &Thread, record: u32) -> Head {
    Head {
        record,
        strand: thread.strand.id as u32,
        process: thread.process,
        since_ns: thread.strand.since_ns,
        thread: thread.clock.thread(),
        version: 0,
    }
}

/// Marks leave half of the ring to the calls. perfx sees from a call's count that one is missing.
#[inline(always)]
pub fn has_room() -> bool {
    CALLS.query(BPF_RB_AVAIL_DATA.into()) < u64::from(RING_BYTES / 2)
}

#[inline(always)]
fn count_mark(thread: &mut Thread, now_ns: u64) {
    thread.clock.count_mark();
    thread.notes.last_mark_ns = now_ns;
}

#[inline(always)]
fn mark<T: Default + 'static>(thread: &mut Thread, now_ns: u64, fill: impl FnOnce(&Thread, &mut T)) {
    count_mark(thread, now_ns);
    if has_room()
        && let Some(mut slot) = CALLS.reserve::<T>(0)
    {
        fill(thread, slot.write(T::default()));
        slot.submit(BPF_RB_NO_WAKEUP.into());
    }
}

/// Sends the running thread's Python frames, which may be none.
#[inline(always)]
fn send_stack(thread: &mut Thread, task: &Task, record: u32, cause: Cause, now_ns: u64) {
    if let Some(walk) = entry(WALK.get_ptr_mut(0)) {
        walk_and_send(walk, thread, task, (record, cause), now_ns);
    }
}

#[inline(always)]
fn walk_and_send(
    Walk { copy, mark }: &mut Walk,
    thread: &mut Thread,
    task: &Task,
    (record, cause): (u32, Cause),
    now_ns: u64,
) {
    if !has_room() {
        return;
    }
    mark.head = StackHead {
        head: head(thread, record),
        run_delay_ns: task.run_delay_ns(),
        cause: cause as u32,
        is_cut: 0,
    };
    let mut depth = 0;
    if let Some(landmarks) =
        landmarks(thread).filter(|_| Saved::current().instruction() != thread.notes.trapped_at)
    {
        mark.head.head.version = landmarks.version;
        let innermost = thread.notes.python.innermost(&UserMemory, landmarks, task.pthread(), now_ns);
        let walked =
            landmarks.walk(&UserMemory, (innermost, thread.strand.outermost), copy, &mut mark.frames);
        (depth, mark.head.is_cut) = (walked.0, walked.1.into());
    }
    let length = size_of::<StackHead>() + depth.min(MAX_FRAMES) * size_of::<Frame>();
    // SAFETY: the mark is that long at least, and has no padding.
    let bytes = unsafe { core::slice::from_raw_parts((&raw const *mark).cast::<u8>(), length) };
    let _ = CALLS.output::<[u8]>(bytes, BPF_RB_NO_WAKEUP.into());
}

/// Whether the running thread is collecting garbage.
#[inline(always)]
fn look_at_collector(thread: &mut Thread, task: &Task, landmarks: &mut Landmarks) -> bool {
    claim_collections(thread, task, landmarks);
    landmarks.is_collecting(&UserMemory, task.pthread())
}

#[inline(always)]
fn claim_collections(thread: &mut Thread, task: &Task, landmarks: &mut Landmarks) {
    let own = &mut thread.notes.counted[reading::COLLECTIONS - reading::RECEIVED..];
    landmarks.claim_collections(&UserMemory, || task.pthread(), own);
}
