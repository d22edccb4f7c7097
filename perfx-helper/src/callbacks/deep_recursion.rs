//! Keeps a deep recursion on 3.11 from overflowing the C stack, while still seeing its calls.
//!
//! On 3.11 a call from Python to Python uses C stack only if a frame evaluator is installed. So once a
//! thread has used up [`StackSpace::ForEvaluator`], the helper removes its evaluator from the interpreter
//! (*takes it out*) until the call at that depth returns. Meanwhile every thread gets a profile function,
//! which sees each call but keeps nothing on the C stack while the call runs.
//!
//! A profile function turns off the interpreter's fast ways to call C, which use less stack and less of the
//! recursion limit. If a thread's stack goes on growing, the thread is recursing through C and needs those
//! fast ways, so the helper removes that thread's profile function too. perfx is then told that calls
//! are being missed.

use core::ffi::c_int;

use super::evaluator::evaluate;
use super::frames;
use crate::c_stack::{self, StackSpace};
use crate::evaluator::profile_function::{self, ThreadState};
use crate::evaluator::slot;
use crate::hook::{CodeRule, NO_FUNCTION, action, flag, request};
use crate::libc::ThreadLocalWord;
use crate::mailbox::installed_session;
use crate::python::{self, _PyEval_EvalFrameDefault, ASYNC_GENERATOR, GENERATOR, Object, code_flags, read};
use crate::static_cell::Shared;
use crate::uninstall::is_active;
use crate::{arch, copies, discovery, events, lookup, rpc};

/// The profile function's event `PyTrace_CALL`.
const CALL: c_int = 0;
/// The profile function's event `PyTrace_RETURN`.
const RETURN: c_int = 3;
/// The offset of a frame's pointer to its caller, which is the same in every release of 3.11.
const FRAME_PREVIOUS: u32 = 48;

/// A range of one thread's stack in which the evaluator is known to have space, so that it can skip the
/// full check.
#[derive(Clone, Copy)]
struct SafeRange {
    floor: usize,
    length: usize,
    /// The main stack's limit when the range was worked out. The range is void if that has changed.
    main_limit: usize,
}

const NO_RANGE: SafeRange = SafeRange { floor: 0, length: 0, main_limit: 0 };

static SAFE_RANGE: Shared<SafeRange> = Shared::new(NO_RANGE);
/// The number of calls in progress that have taken the evaluator out.
static DEEP_CALLS: Shared<usize> = Shared::new(0);
/// The number of those calls that also run without a profile function.
static UNSEEN_CALLS: Shared<usize> = Shared::new(0);
/// The result of [`profile_function::threads_made`] when the threads were last given the profile function.
static THREADS_KNOWN: Shared<u64> = Shared::new(0);
/// Whether the calls of some thread are being missed until the evaluator is back.
static MISSES_A_THREAD: Shared<bool> = Shared::new(false);
/// Whether perfx was last told that calls are being missed.
static HAS_REPORTED_MISSES: Shared<bool> = Shared::new(false);
/// The number of this thread's reported frames that began under the profile function and are still running.
/// The evaluator would not see them end, so the thread keeps the profile function until there are none.
static PROFILED_FRAMES: ThreadLocalWord = ThreadLocalWord::new();

pub unsafe fn prepare() -> Option<()> {
    profile_function::prepare(on_event)?;
    SAFE_RANGE.set(NO_RANGE);
    DEEP_CALLS.set(0);
    UNSEEN_CALLS.set(0);
    MISSES_A_THREAD.set(false);
    HAS_REPORTED_MISSES.set(false);
    PROFILED_FRAMES.create().and(c_stack::prepare())
}

/// Gives the profile function to every thread that has none. Returns how many of those threads were not yet
/// running any Python code.
unsafe fn profile_every_thread() -> u64 {
    SAFE_RANGE.set(NO_RANGE);
    THREADS_KNOWN.set(profile_function::threads_made());
    let mut fresh = 0;
    for thread in profile_function::threads().filter(|&thread| !profile_function::is_enabled(thread)) {
        if profile_function::has_any(thread) {
            MISSES_A_THREAD.set(true);
        } else {
            profile_function::enable(thread);
            fresh += u64::from(profile_function::has_no_frame(thread));
        }
    }
    fresh
}

/// Gives the profile function to the threads that have been created since the last time.
///
/// A thread that Python starts has its state before it runs, so none of its calls is missed. A thread that
/// a C library starts may already have run, or even have ended.
#[inline]
unsafe fn profile_new_threads() {
    let new = profile_function::threads_made().wrapping_sub(THREADS_KNOWN.get());
    if new != 0 && profile_every_thread() < new {
        report_earlier_misses();
    }
}

/// Tells perfx that calls have been missed since some earlier moment.
unsafe fn report_earlier_misses() {
    if !MISSES_A_THREAD.replace(true) {
        HAS_REPORTED_MISSES.set(true);
        rpc::notify_of_misses(request::MISSED_EARLIER);
    }
}

/// Tells perfx if the helper has begun or ceased to miss calls.
unsafe fn report_misses() {
    let misses_calls = MISSES_A_THREAD.get() || UNSEEN_CALLS.get() > 0;
    if HAS_REPORTED_MISSES.replace(misses_calls) != misses_calls {
        rpc::notify_of_misses(if misses_calls { request::STACK_LOW } else { request::STACK_RECOVERED });
    }
}

/// The frame evaluator on 3.11. It checks the depth of the stack before it goes on to [`evaluate`].
pub unsafe extern "C" fn evaluate_checking_stack(thread: Object, frame: Object, throwing: c_int) -> Object {
    let safe = SAFE_RANGE.get();
    if arch::stack_pointer().wrapping_sub(safe.floor) <= safe.length
        && safe.main_limit == c_stack::main_limit()
    {
        return evaluate(thread, frame, throwing);
    }
    evaluate_after_checking(thread, frame, throwing)
}

/// What will report a call.
enum Reporter {
    Evaluator,
    ProfileFunction,
    /// The profile function reports the call, and the evaluator is taken out.
    ProfileFunctionAlone,
    /// The evaluator reports this call, and nothing reports those inside it.
    Nobody,
}

#[cold]
#[inline(never)]
unsafe extern "C" fn evaluate_after_checking(thread: Object, frame: Object, throwing: c_int) -> Object {
    match choose_reporter(thread.cast(), arch::stack_pointer()) {
        Reporter::Evaluator => evaluate(thread, frame, throwing),
        Reporter::ProfileFunction => _PyEval_EvalFrameDefault(thread, frame, throwing),
        Reporter::ProfileFunctionAlone => evaluate_deep(thread, frame, throwing, true),
        Reporter::Nobody => evaluate_deep(thread, frame, throwing, false),
    }
}

#[inline(never)]
unsafe fn choose_reporter(thread: *mut ThreadState, pointer: usize) -> Reporter {
    let space = c_stack::space(pointer);
    if !is_active() {
        return Reporter::Evaluator;
    }
    if !profile_function::is_enabled(thread) {
        PROFILED_FRAMES.set(0);
    } else if DEEP_CALLS.get() == 0 && PROFILED_FRAMES.get() == 0 {
        profile_function::disable(thread);
    }
    match space {
        StackSpace::ForProfileFunction if slot::take_out() => Reporter::ProfileFunctionAlone,
        StackSpace::None if slot::take_out() => Reporter::Nobody,
        _ if profile_function::is_active_on_this_thread() => Reporter::ProfileFunction,
        StackSpace::ForEvaluator { bytes } if !profile_function::is_enabled(thread) => {
            remember_safe_range(pointer, bytes);
            Reporter::Evaluator
        }
        _ => Reporter::Evaluator,
    }
}

unsafe fn remember_safe_range(pointer: usize, bytes_below: usize) {
    let floor = pointer.saturating_sub(bytes_below);
    SAFE_RANGE.set(SafeRange { floor, length: pointer - floor, main_limit: c_stack::main_limit() });
}

/// Runs a call with the evaluator taken out. Unless the call `is_seen`, its thread loses the profile
/// function too.
#[inline(never)]
unsafe fn evaluate_deep(thread: Object, frame: Object, throwing: c_int, is_seen: bool) -> Object {
    let session = installed_session();
    let state = thread.cast::<ThreadState>();
    if DEEP_CALLS.replace(DEEP_CALLS.get() + 1) == 0 {
        profile_every_thread();
    }
    let had_profile = profile_function::is_enabled(state);
    if !is_seen {
        UNSEEN_CALLS.set(UNSEEN_CALLS.get() + 1);
        if had_profile {
            profile_function::disable(state);
        }
    }
    report_misses();

    let result = if profile_function::is_active_on_this_thread() {
        _PyEval_EvalFrameDefault(thread, frame, throwing)
    } else {
        evaluate(thread, frame, throwing)
    };
    if installed_session() != session {
        return result;
    }

    if !is_seen && had_profile && !profile_function::has_any(state) {
        profile_function::enable(state);
    }
    profile_new_threads();
    // The program may have replaced the helper's profile function with its own in the meantime.
    if DEEP_CALLS.get() == 1
        && profile_function::threads().any(|thread| !profile_function::is_enabled(thread))
    {
        report_earlier_misses();
    }
    UNSEEN_CALLS.set(UNSEEN_CALLS.get().saturating_sub(usize::from(!is_seen)));
    DEEP_CALLS.set(DEEP_CALLS.get().saturating_sub(1));
    if DEEP_CALLS.get() == 0 {
        slot::put_back();
        MISSES_A_THREAD.set(false);
    }
    report_misses();
    result
}

/// The profile function. For a return, `value` is the result, or null if the frame raised.
unsafe extern "C" fn on_event(_: Object, _: Object, event: c_int, value: Object) -> c_int {
    if !is_active() {
        return 0;
    }
    if DEEP_CALLS.get() > 0 {
        profile_new_threads();
        if event == CALL && matches!(c_stack::space(arch::stack_pointer()), StackSpace::None) {
            // The helper's share of the stack is used up, so the profile function must go. The evaluator is
            // put back to remove it at the next call, because the evaluator learns when that call returns,
            // and can then restore it.
            slot::put_back();
        } else if event == RETURN {
            slot::take_out();
        }
    }
    let frame = python::current_frame();
    if !matches!(event, CALL | RETURN) || frames::is_irrelevant(python::code_of(frame)) {
        return 0;
    }
    let code = python::code_of(frame);
    if event == CALL {
        let rule = copies::rule_for(code, || frame).or_else(|| discovery::on_start(code, frame, true));
        if let Some(rule) = frames::or_callee(rule, code, frame) {
            on_call(&rule, frame);
        }
    } else if let Some(rule) = lookup::rule_for(code, || frame) {
        on_return(&rule, frame, value);
    }
    0
}

unsafe fn on_call(rule: &CodeRule, frame: Object) {
    if rule.flags & flag::MARKER != 0 {
        frames::report_marker(rule, read(frame, FRAME_PREVIOUS));
    } else if frames::report_start(rule, frame) {
        PROFILED_FRAMES.set(PROFILED_FRAMES.get() + 1);
    }
}

unsafe fn on_return(rule: &CodeRule, frame: Object, result: Object) {
    if rule.flags & flag::MARKER != 0 || !frames::is_reported(rule, frame) {
        return;
    }
    PROFILED_FRAMES.set(PROFILED_FRAMES.get().saturating_sub(1));
    let is_generator = code_flags(rule.code as Object) & (GENERATOR | ASYNC_GENERATOR) != 0;
    if !(result.is_null() && is_generator && rule.function != NO_FUNCTION) {
        return frames::report_end(rule, frame, result);
    }
    // A profile function does not get the exception, so it cannot tell a generator's error from a
    // `close()`. The call is dropped, and perfx is told that calls were missed for a moment.
    events::leave(&CodeRule { blocks: 0, ..*rule }, frame, action::ABANDON, action::ABANDON);
    let missed_before = MISSES_A_THREAD.replace(true);
    report_misses();
    MISSES_A_THREAD.set(missed_before);
    report_misses();
}
