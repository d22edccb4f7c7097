//! Gives the helper's profile function to any thread of Python 3.11, and takes it away again.
//!
//! This writes to the thread states directly. `PyEval_SetProfile` would run the program's audit hooks, and
//! works only on the calling thread.

use core::ffi::c_int;

use crate::libc::symbol;
use crate::mailbox::settings;
use crate::python::{self, Object, read};
use crate::static_cell::Shared;

pub type ProfileFunction =
    unsafe extern "C" fn(own: Object, frame: Object, event: c_int, value: Object) -> c_int;
type Toggle = unsafe extern "C" fn(*mut ThreadState);

/// The offset of the number of thread states that an interpreter has ever made. It is the same in every
/// release of 3.11.
const THREADS_MADE: u32 = 8;

/// The first fields of `PyThreadState`, which are the same in every release of 3.11.
#[repr(C)]
pub struct ThreadState {
    previous: *mut Self,
    next: *mut Self,
    interpreter: Object,
    counters: [c_int; 5],
    /// Non-zero inside a trace or profile function, where Python reports no calls.
    tracing: c_int,
    tracing_event: c_int,
    /// This is null while a thread that a C library started is still filling the structure in, for which it
    /// does not need the GIL.
    cframe: Object,
    profile_function: Option<ProfileFunction>,
}

/// The helper's own profile function.
static OWN: Shared<Option<ProfileFunction>> = Shared::new(None);
/// The functions `PyThreadState_EnterTracing` and `PyThreadState_LeaveTracing`.
static TOGGLES: Shared<Option<[Toggle; 2]>> = Shared::new(None);
/// Whether some thread may have the helper's profile function.
static IS_IN_USE: Shared<bool> = Shared::new(false);

/// Records `own` as the helper's profile function, without giving it to any thread yet.
pub unsafe fn prepare(own: ProfileFunction) -> Option<()> {
    let toggles = [symbol(c"PyThreadState_EnterTracing")?, symbol(c"PyThreadState_LeaveTracing")?];
    TOGGLES.set(Some(core::mem::transmute::<[usize; 2], [Toggle; 2]>(toggles)));
    OWN.set(Some(own));
    Some(())
}

/// Returns the states of the main interpreter's threads.
pub unsafe fn threads() -> impl Iterator<Item = *mut ThreadState> {
    let present = |thread: *mut ThreadState| (!thread.is_null()).then_some(thread);
    let first = python::PyInterpreterState_ThreadHead(python::PyInterpreterState_Main());
    core::iter::successors(present(first.cast()), move |&thread| present((*thread).next))
        .filter(|&thread| !(*thread).cframe.is_null())
}

/// Returns how many thread states the main interpreter has ever made.
pub unsafe fn threads_made() -> u64 {
    read(python::PyInterpreterState_Main(), THREADS_MADE)
}

/// Returns whether the thread is running no Python code.
pub unsafe fn has_no_frame(thread: *mut ThreadState) -> bool {
    read::<Object>((*thread).cframe, settings().cframe_frame).is_null()
}

/// Returns whether the thread has a profile function, whether the helper's or another tool's.
pub unsafe fn has_any(thread: *mut ThreadState) -> bool {
    (*thread).profile_function.is_some()
}

/// Returns whether the thread has the helper's profile function.
pub unsafe fn is_enabled(thread: *mut ThreadState) -> bool {
    match ((*thread).profile_function, OWN.get()) {
        (Some(found), Some(own)) => core::ptr::fn_addr_eq(found, own),
        _ => false,
    }
}

/// Returns whether the profile function is reporting this thread's calls, in which case the evaluator must
/// not.
#[inline]
pub unsafe fn is_active_on_this_thread() -> bool {
    if !IS_IN_USE.get() {
        return false;
    }
    let thread = python::PyThreadState_Get().cast::<ThreadState>();
    is_enabled(thread) && (*thread).tracing == 0
}

pub unsafe fn enable(thread: *mut ThreadState) {
    IS_IN_USE.set(true);
    set(thread, OWN.get());
}

pub unsafe fn disable(thread: *mut ThreadState) {
    set(thread, None);
}

pub unsafe fn disable_on_every_thread() {
    if IS_IN_USE.replace(false) {
        for thread in threads().filter(|&thread| is_enabled(thread)) {
            disable(thread);
        }
    }
}

unsafe fn set(thread: *mut ThreadState, function: Option<ProfileFunction>) {
    (*thread).profile_function = function;
    // Entering and leaving tracing makes Python work out again whether the thread is traced.
    if let Some([enter, leave]) = TOGGLES.get() {
        enter(thread);
        leave(thread);
    }
}
