//! 3.11: keeps a deep recursion from overflowing the C stack, and still sees its calls.
//!
//! On 3.11 a call from Python to Python takes C stack only under a frame evaluator. So once a thread
//! has used up [`Room::ForEvaluator`], the helper takes its evaluator out until that call returns,
//! and gives every thread a profile function, which sees calls and takes no stack.
//!
//! A profile function turns off the interpreter's fast ways to call C, which take less stack and
//! less of the recursion limit. So a thread whose stack goes on growing is recursing through C, and
//! loses its profile function too. perfx is told that calls go unseen.

use core::ffi::c_int;

use crate::dialogue::{self, settings, symbol};
use crate::evaluator::{self, _PyEval_EvalFrameDefault, evaluate};
use crate::protocol::{NO_FUNCTION, Rule, action, flag, question};
use crate::python::{self, ASYNC_GENERATOR, GENERATOR, Object, Shared, code_flags, read};
use crate::stack::{self, Room};
use crate::{blocks, copies, installed, interests, is_active, thread_local};

type ProfileFunction = unsafe extern "C" fn(own: Object, frame: Object, event: c_int, value: Object) -> c_int;
type Toggle = unsafe extern "C" fn(*mut ThreadState);

/// `PyTrace_CALL` and `PyTrace_RETURN`.
const CALL: c_int = 0;
const RETURN: c_int = 3;

/// The start of `PyThreadState`. This and the two offsets below are the same in every release of 3.11.
#[repr(C)]
struct ThreadState {
    previous: *mut Self,
    next: *mut Self,
    interpreter: Object,
    counters: [c_int; 5],
    /// Non-zero inside a trace or profile function, where Python reports no calls.
    tracing: c_int,
    tracing_event: c_int,
    /// Null while a foreign thread, which needs no GIL for that, is still filling the structure in.
    cframe: Object,
    profile_function: Option<ProfileFunction>,
}

/// In the interpreter: how many thread states it has ever made.
const THREADS_MADE: u32 = 8;
const FRAME_PREVIOUS: u32 = 48;

/// A part of one thread's stack in which the evaluator has nothing to check.
#[derive(Clone, Copy)]
struct SafeRange {
    floor: usize,
    length: usize,
    /// The range holds only as long as this does.
    main_limit: usize,
}

const NO_RANGE: SafeRange = SafeRange { floor: 0, length: 0, main_limit: 0 };

static SAFE_RANGE: Shared<SafeRange> = Shared::new(NO_RANGE);
/// `PyThreadState_EnterTracing` and `PyThreadState_LeaveTracing`.
static TOGGLES: Shared<Option<[Toggle; 2]>> = Shared::new(None);
/// The calls in progress that have taken the evaluator out.
static DEEP_CALLS: Shared<usize> = Shared::new(0);
/// Those of them that run with no profile function.
static UNSEEN_CALLS: Shared<usize> = Shared::new(0);
/// Whether some thread may have the helper's profile function.
static HAS_PROFILED: Shared<bool> = Shared::new(false);
/// The value at [`THREADS_MADE`] when the threads were last given the profile function.
static THREADS_KNOWN: Shared<u64> = Shared::new(0);
/// Whether some thread's calls are missed until the evaluator is back.
static MISSES_A_THREAD: Shared<bool> = Shared::new(false);
/// What perfx was last told: that calls go unseen, or that none do.
static HAS_TOLD_OF_MISSES: Shared<bool> = Shared::new(false);
/// For each thread, the reported frames that began under the profile function and still run. The
/// evaluator would not see them end.
static PROFILED_FRAMES: thread_local::Word = thread_local::Word::new();

pub unsafe fn prepare() -> Option<()> {
    let toggles = [symbol(c"PyThreadState_EnterTracing")?, symbol(c"PyThreadState_LeaveTracing")?];
    TOGGLES.set(Some(core::mem::transmute::<[usize; 2], [Toggle; 2]>(toggles)));
    SAFE_RANGE.set(NO_RANGE);
    DEEP_CALLS.set(0);
    UNSEEN_CALLS.set(0);
    MISSES_A_THREAD.set(false);
    HAS_TOLD_OF_MISSES.set(false);
    PROFILED_FRAMES.create().and(stack::prepare())
}

/// Takes the profile function from every thread that has it.
pub unsafe fn release() {
    if HAS_PROFILED.replace(false) {
        threads().filter(|&thread| has_own_profile(thread)).for_each(|thread| set_profile(thread, None));
    }
}

unsafe fn threads() -> impl Iterator<Item = *mut ThreadState> {
    let present = |thread: *mut ThreadState| (!thread.is_null()).then_some(thread);
    let first = python::PyInterpreterState_ThreadHead(python::PyInterpreterState_Main());
    core::iter::successors(present(first.cast()), move |&thread| present((*thread).next))
        .filter(|&thread| !(*thread).cframe.is_null())
}

unsafe fn has_own_profile(thread: *mut ThreadState) -> bool {
    (*thread).profile_function.is_some_and(|found| core::ptr::fn_addr_eq(found, on_event as ProfileFunction))
}

/// Whether the profile function reports this thread's calls, so that the evaluator must not.
#[inline]
pub unsafe fn is_profiled() -> bool {
    HAS_PROFILED.get() && {
        let thread = python::PyThreadState_Get().cast::<ThreadState>();
        has_own_profile(thread) && (*thread).tracing == 0
    }
}

/// `PyEval_SetProfile` would run the program's audit hooks, and serves only the calling thread.
unsafe fn set_profile(thread: *mut ThreadState, function: Option<ProfileFunction>) {
    (*thread).profile_function = function;
    // Leaving makes Python work out afresh whether the thread is traced.
    if let Some([enter, leave]) = TOGGLES.get() {
        enter(thread);
        leave(thread);
    }
}

unsafe fn threads_made() -> u64 {
    read(python::PyInterpreterState_Main(), THREADS_MADE)
}

/// Returns how many threads got the profile function before they had run any code.
unsafe fn profile_every_thread() -> u64 {
    HAS_PROFILED.set(true);
    SAFE_RANGE.set(NO_RANGE);
    THREADS_KNOWN.set(threads_made());
    let mut fresh = 0;
    for thread in threads().filter(|&thread| !has_own_profile(thread)) {
        if (*thread).profile_function.is_some() {
            MISSES_A_THREAD.set(true);
        } else {
            set_profile(thread, Some(on_event));
            fresh += u64::from(read::<Object>((*thread).cframe, settings().cframe_frame).is_null());
        }
    }
    fresh
}

/// A thread that Python starts is known before it runs. One of a C library's may have come and gone.
#[inline]
unsafe fn profile_new_threads() {
    let new = threads_made().wrapping_sub(THREADS_KNOWN.get());
    if new != 0 && profile_every_thread() < new {
        tell_of_earlier_misses();
    }
}

unsafe fn tell_of_earlier_misses() {
    if !MISSES_A_THREAD.replace(true) {
        HAS_TOLD_OF_MISSES.set(true);
        dialogue::tell(question::MISSED_EARLIER, 0, 0);
    }
}

unsafe fn tell_of_misses() {
    let misses_calls = MISSES_A_THREAD.get() || UNSEEN_CALLS.get() > 0;
    if HAS_TOLD_OF_MISSES.replace(misses_calls) != misses_calls {
        dialogue::tell(if misses_calls { question::STACK_LOW } else { question::STACK_RECOVERED }, 0, 0);
    }
}

pub unsafe extern "C" fn evaluate_if_there_is_room(thread: Object, frame: Object, throwing: c_int) -> Object {
    let safe = SAFE_RANGE.get();
    if stack::pointer().wrapping_sub(safe.floor) <= safe.length && safe.main_limit == stack::main_limit() {
        return evaluate(thread, frame, throwing);
    }
    evaluate_after_checking(thread, frame, throwing)
}

/// Who is to report a call.
enum Reporter {
    Evaluator,
    ProfileFunction,
    /// The profile function, with the evaluator taken out.
    ProfileFunctionAlone,
    /// The evaluator reports this call, and nothing reports those inside it.
    Nobody,
}

#[cold]
#[inline(never)]
unsafe extern "C" fn evaluate_after_checking(thread: Object, frame: Object, throwing: c_int) -> Object {
    match choose_reporter(thread.cast(), stack::pointer()) {
        Reporter::Evaluator => evaluate(thread, frame, throwing),
        Reporter::ProfileFunction => _PyEval_EvalFrameDefault(thread, frame, throwing),
        Reporter::ProfileFunctionAlone => evaluate_deep(thread, frame, throwing, true),
        Reporter::Nobody => evaluate_deep(thread, frame, throwing, false),
    }
}

#[inline(never)]
unsafe fn choose_reporter(thread: *mut ThreadState, pointer: usize) -> Reporter {
    let room = stack::room(pointer);
    if !is_active() {
        return Reporter::Evaluator;
    }
    if !has_own_profile(thread) {
        PROFILED_FRAMES.set(0);
    } else if DEEP_CALLS.get() == 0 && PROFILED_FRAMES.get() == 0 {
        set_profile(thread, None);
    }
    match room {
        Room::ForProfileFunction if evaluator::take_out() => Reporter::ProfileFunctionAlone,
        Room::None if evaluator::take_out() => Reporter::Nobody,
        _ if is_profiled() => Reporter::ProfileFunction,
        Room::ForEvaluator { bytes } if !has_own_profile(thread) => {
            remember_safe_range(pointer, bytes);
            Reporter::Evaluator
        }
        _ => Reporter::Evaluator,
    }
}

unsafe fn remember_safe_range(pointer: usize, bytes_below: usize) {
    let floor = pointer.saturating_sub(bytes_below);
    SAFE_RANGE.set(SafeRange { floor, length: pointer - floor, main_limit: stack::main_limit() });
}

/// Runs a call with the evaluator taken out.
#[inline(never)]
unsafe fn evaluate_deep(thread: Object, frame: Object, throwing: c_int, is_seen: bool) -> Object {
    let session = installed();
    let state = thread.cast::<ThreadState>();
    if DEEP_CALLS.replace(DEEP_CALLS.get() + 1) == 0 {
        profile_every_thread();
    }
    let had_profile = has_own_profile(state);
    if !is_seen {
        UNSEEN_CALLS.set(UNSEEN_CALLS.get() + 1);
        if had_profile {
            set_profile(state, None);
        }
    }
    tell_of_misses();

    let result = if is_profiled() {
        _PyEval_EvalFrameDefault(thread, frame, throwing)
    } else {
        evaluate(thread, frame, throwing)
    };
    if installed() != session {
        return result;
    }

    if !is_seen && had_profile && (*state).profile_function.is_none() {
        set_profile(state, Some(on_event));
    }
    profile_new_threads();
    // The program may have set a profile function of its own meanwhile.
    if DEEP_CALLS.get() == 1 && threads().any(|thread| !has_own_profile(thread)) {
        tell_of_earlier_misses();
    }
    UNSEEN_CALLS.set(UNSEEN_CALLS.get().saturating_sub(usize::from(!is_seen)));
    DEEP_CALLS.set(DEEP_CALLS.get().saturating_sub(1));
    if DEEP_CALLS.get() == 0 {
        evaluator::put_back();
        MISSES_A_THREAD.set(false);
    }
    tell_of_misses();
    result
}

unsafe extern "C" fn on_event(_: Object, _: Object, event: c_int, value: Object) -> c_int {
    if !is_active() {
        return 0;
    }
    if DEEP_CALLS.get() > 0 {
        profile_new_threads();
        if event == CALL && matches!(stack::room(stack::pointer()), Room::None) {
            // The evaluator gets the next call, and unlike this function it learns when that returns.
            evaluator::put_back();
        } else if event == RETURN {
            evaluator::take_out();
        }
    }
    let frame = python::current_frame();
    if !matches!(event, CALL | RETURN) || evaluator::is_irrelevant(python::code_of(frame)) {
        return 0;
    }
    let code = python::code_of(frame);
    let rule = copies::rule_for(code, || frame);
    if event == CALL {
        if let Some(rule) = rule.or_else(|| interests::consider(code, frame, true)) {
            on_call(&rule, frame);
        }
    } else if let Some(rule) = rule {
        on_return(&rule, frame, value);
    }
    0
}

unsafe fn on_call(rule: &Rule, frame: Object) {
    if rule.flags & flag::MARKER != 0 {
        evaluator::report_marker(rule, read(frame, FRAME_PREVIOUS));
    } else if evaluator::report_start(rule, frame) {
        PROFILED_FRAMES.set(PROFILED_FRAMES.get() + 1);
    }
}

unsafe fn on_return(rule: &Rule, frame: Object, result: Object) {
    if rule.flags & flag::MARKER != 0 || !evaluator::is_reported(rule, frame) {
        return;
    }
    PROFILED_FRAMES.set(PROFILED_FRAMES.get().saturating_sub(1));
    let is_generator = code_flags(rule.code as Object) & (GENERATOR | ASYNC_GENERATOR) != 0;
    if !(result.is_null() && is_generator && rule.function != NO_FUNCTION) {
        return evaluator::report_end(rule, frame, result);
    }
    // A profile function is not shown the exception, so it cannot tell an error from a `close()`.
    blocks::leave_all(&Rule { blocks: 0, ..*rule }, frame, action::ABANDON, action::ABANDON);
    let missed_before = MISSES_A_THREAD.replace(true);
    tell_of_misses();
    MISSES_A_THREAD.set(missed_before);
    tell_of_misses();
}
