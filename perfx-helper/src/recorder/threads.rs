//! Gives each thread that makes a traced call its place in the mailbox's table of threads.

use core::ptr::null_mut;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicPtr, AtomicU32, AtomicUsize};

use crate::arch;
use crate::hook::{MAX_THREADS, THREAD_BUCKETS, THREADS_PER_BUCKET, ThreadActivity, ThreadTable};
use crate::libc::{self, ThreadLocalWord};
use crate::mailbox::{MAILBOX, settings};

/// The address of this thread's [`ThreadActivity`], or zero.
static OWN: ThreadLocalWord = ThreadLocalWord::new();

/// With the GIL, these are the thread pointer and the activity of the thread that had the latest event. They
/// are faster to read than [`OWN`].
static LATEST_THREAD: AtomicUsize = AtomicUsize::new(0);
static LATEST_ACTIVITY: AtomicPtr<ThreadActivity> = AtomicPtr::new(null_mut());

/// The number of threads in the table.
static COUNT: AtomicUsize = AtomicUsize::new(0);

unsafe fn ids() -> &'static [AtomicU32; THREAD_BUCKETS * THREADS_PER_BUCKET] {
    &*(&raw const MAILBOX.threads.ids).cast()
}

unsafe fn activity(index: usize) -> *mut ThreadActivity {
    (&raw mut MAILBOX.threads.activities).cast::<ThreadActivity>().add(index)
}

pub unsafe fn prepare() -> Option<()> {
    unsafe extern "C" fn vacate(own: usize) {
        // A later thread may get the same thread pointer.
        LATEST_THREAD.store(0, Relaxed);
        let index = (own as *mut ThreadActivity).offset_from_unsigned(activity(0));
        if let Some(id) = ids().get(index) {
            id.store(ThreadTable::VACATED, Relaxed);
            COUNT.fetch_sub(1, Relaxed);
        }
    }
    OWN.create_with(Some(vacate))
}

/// Returns this thread's activity, or `None` if the table has no room for the thread.
#[inline]
pub unsafe fn current() -> Option<&'static mut ThreadActivity> {
    if LATEST_THREAD.load(Relaxed) == arch::thread_pointer() {
        LATEST_ACTIVITY.load(Relaxed).as_mut()
    } else {
        look_up()
    }
}

#[inline(never)]
unsafe fn look_up() -> Option<&'static mut ThreadActivity> {
    let own = (OWN.get() as *mut ThreadActivity).as_mut().or_else(|| add())?;
    if settings().is_free_threaded == 0 {
        LATEST_ACTIVITY.store(own, Relaxed);
        LATEST_THREAD.store(arch::thread_pointer(), Relaxed);
    }
    Some(own)
}

#[cold]
unsafe fn add() -> Option<&'static mut ThreadActivity> {
    if COUNT.load(Relaxed) >= MAX_THREADS {
        return None;
    }
    let id = libc::thread_id();
    let first = id as usize % THREAD_BUCKETS * THREADS_PER_BUCKET;
    let take = |place: &AtomicU32| {
        let if_free = |found| (found == 0 || found == ThreadTable::VACATED).then_some(id);
        place.fetch_update(Relaxed, Relaxed, if_free).is_ok()
    };
    let own = activity(first + ids().iter().skip(first).take(THREADS_PER_BUCKET).position(take)?);
    *own = ThreadActivity { outermost: 0, trap_ticks: 0, last_ticks: 0, id, lane: 0, has_waiting_call: 0 };
    OWN.set(own as usize);
    COUNT.fetch_add(1, Relaxed);
    own.as_mut()
}

/// Records that no thread is in a traced call.
pub unsafe fn leave_calls() {
    for (index, _) in ids().iter().enumerate().filter(|(_, id)| id.load(Relaxed) != 0) {
        (&raw mut (*activity(index)).outermost).write_volatile(0);
    }
}

/// Empties the table in a forked child, where the other threads do not exist and this one has a new id.
pub unsafe fn reset_after_fork() {
    OWN.set(0);
    COUNT.store(0, Relaxed);
    LATEST_THREAD.store(0, Relaxed);
    for id in ids().iter().filter(|id| id.load(Relaxed) != 0) {
        id.store(0, Relaxed);
    }
}
