//! Reads from the hook engine's helper whether the running thread is in a traced call.

use core::mem::offset_of;

use perfx_common::calls::TracedThread;
use perfx_common::hook::{THREAD_BUCKETS, THREADS_PER_BUCKET, ThreadActivity, ThreadTable};
use perfx_common::python::ReadMemory;

use crate::memory::UserMemory;
use crate::state::{config, processes};

/// Brings the running thread's copy of its [`ThreadActivity`] up to date, if the engine has a helper.
#[inline(always)]
pub fn read_activity(thread: &mut TracedThread) {
    if !config::replays() {
        return;
    }
    let mut activity = [0; 2];
    if let Some(address) = activity_address(thread) {
        UserMemory.copy(address, &mut activity, u32::MAX);
    }
    [thread.telemetry.helper_outermost, thread.telemetry.helper_trap_ticks] = activity;
}

#[inline(always)]
fn activity_address(thread: &TracedThread) -> Option<u64> {
    let table = processes::helper_threads(thread.process)?;
    let id = thread.clock.thread();
    let first = u64::from(id) % THREAD_BUCKETS as u64 * THREADS_PER_BUCKET as u64;
    let ids = table + offset_of!(ThreadTable, ids) as u64;
    // Nearly every thread is the first in its bucket, so the ids are read one at a time.
    for place in 0..THREADS_PER_BUCKET as u64 {
        let index = first + place;
        match UserMemory.number(ids + 4 * index, 4)? as u32 {
            0 => return None,
            found if found == id => {
                let activities = table + offset_of!(ThreadTable, activities) as u64;
                return Some(activities + size_of::<ThreadActivity>() as u64 * index);
            }
            _ => {}
        }
    }
    None
}

/// Returns whether the overhead guard wants no stack to be walked at this thread's waits.
#[inline(always)]
pub fn skips_waits(thread: &TracedThread) -> bool {
    let Some(table) = processes::helper_threads(thread.process) else { return false };
    UserMemory.word(table, offset_of!(ThreadTable, skips_waits) as u32).unwrap_or(0) != 0
}
