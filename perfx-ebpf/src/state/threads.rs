//! The map of traced threads.
//!
//! A thread gets its entry when a program first sees it run. The first thread of a forked process gets one
//! at the fork, before it has any ids: a kernel program can learn a task's ids only while that task runs.

use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap};
use perfx_common::calls::TracedThread;
use perfx_common::process::{Loss, notice};

use super::{losses, notices, processes};
use crate::bpf::{self, entry};
use crate::task::Task;

const FILTER_SLOTS: u32 = 1 << 14;

/// The threads, by the address of their `task_struct`.
#[map]
static THREADS: HashMap<u64, TracedThread> = HashMap::with_max_entries(8_192, 0);
/// An all-zero thread to copy into new entries. A thread is too large to build on the stack.
#[map]
static EMPTY_THREAD: Array<TracedThread> = Array::with_max_entries(1, 0);
/// A counting filter: the number of entries in `THREADS` for each hash of a task's address. The scheduler's
/// programs run for every task on the machine, and this filter rejects the untraced ones more cheaply than
/// a hash map.
#[map]
static TASK_FILTER: Array<u64> = Array::with_max_entries(FILTER_SLOTS, 0);
/// The same kind of filter, by the hash of a process's id in the initial pid namespace.
#[map]
static TGID_FILTER: Array<u64> = Array::with_max_entries(FILTER_SLOTS, 0);

#[inline(always)]
fn filter_slot(filter: &Array<u64>, key: u64) -> Option<&'static mut u64> {
    entry(filter.get_ptr_mut((key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as u32 % FILTER_SLOTS))
}

#[inline(always)]
fn update_filter(filter: &Array<u64>, key: u64, change: i64) {
    if let Some(count) = filter_slot(filter, key) {
        bpf::add(count, change.cast_unsigned());
    }
}

/// Returns false if no thread of the running process has an entry. A result of true may be wrong, because
/// hashes can collide.
#[inline(always)]
pub fn may_know_process() -> bool {
    filter_slot(&TGID_FILTER, bpf::current_tgid().into()).is_some_and(|count| *count != 0)
}

/// Returns the entry of `task`, without adding one.
#[inline(always)]
pub fn get(task: u64) -> Option<&'static mut TracedThread> {
    if *filter_slot(&TASK_FILTER, task)? == 0 {
        return None;
    }
    entry(THREADS.get_ptr_mut(task))
}

/// Adds an entry with no ids for `task`. Returns `None` if the map is full.
#[inline(always)]
pub fn add(task: u64) -> Option<&'static mut TracedThread> {
    THREADS.insert(task, entry(EMPTY_THREAD.get_ptr_mut(0))?, 0).ok()?;
    update_filter(&TASK_FILTER, task, 1);
    get(task)
}

#[inline(always)]
pub fn remove(task: u64, thread: &TracedThread) {
    if thread.telemetry.tgid != 0 {
        update_filter(&TGID_FILTER, thread.telemetry.tgid.into(), -1);
    }
    let _ = THREADS.remove(task);
    update_filter(&TASK_FILTER, task, -1);
}

/// Counts a thread that the map had no room for, and returns `None`.
#[inline(always)]
pub fn count_full_map() -> Option<&'static mut TracedThread> {
    losses::count(Loss::TableFull);
    None
}

/// Returns the running thread if its process is traced, adding an entry if need be. A full map counts as a
/// loss.
#[inline(always)]
pub fn current() -> Option<&'static mut TracedThread> {
    current_or(count_full_map)
}

/// Does what [`current`] does, for telemetry, which counts a thread's CPU time even if the thread makes no
/// traced call. No call is at stake, so a full map is not a loss here.
#[inline(always)]
pub fn current_unless_exiting() -> Option<&'static mut TracedThread> {
    // For an exiting thread, `sched_process_exit` may already have fired, and then nothing would remove a
    // new entry.
    if Task::current()?.is_exiting() { None } else { current_or(|| None) }
}

#[inline(always)]
fn current_or(if_full: fn() -> Option<&'static mut TracedThread>) -> Option<&'static mut TracedThread> {
    let task = bpf::current_task();
    if let Some(thread) = get(task) {
        return identify(thread).then_some(thread);
    }
    let (process, id) = processes::identity()?;
    processes::stats(process)?;
    let thread = add(task).or_else(if_full)?;
    set_ids(thread, process, id);
    Some(thread)
}

/// Sets the ids of the running thread, or of a new thread of the running process.
#[inline(always)]
pub fn set_ids(thread: &mut TracedThread, process: u64, id: u32) {
    thread.process = process;
    thread.clock.set_thread(id);
    if thread.telemetry.tgid == 0 {
        thread.telemetry.tgid = bpf::current_tgid();
        update_filter(&TGID_FILTER, thread.telemetry.tgid.into(), 1);
    }
}

/// Makes sure that the running thread has its ids, and starts tracing its process if that is new. Returns
/// false if the thread is in a pid namespace that user space has not listed yet.
#[inline(always)]
pub fn identify(thread: &mut TracedThread) -> bool {
    if thread.clock.thread() != 0 {
        return true;
    }
    let Some((process, id)) = processes::identity() else { return false };
    set_ids(thread, process, id);
    processes::add(process);
    if thread.born_ns != 0 {
        processes::inherit_interpreter(process, thread.parent_process);
        notices::send(notice::BORN, process, thread.born_ns, [thread.parent_process, 0, 0, 0]);
    }
    true
}
