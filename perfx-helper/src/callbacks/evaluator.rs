//! The PEP 523 frame evaluator, through which every call in the process goes before 3.12.
//!
//! Whatever the helper keeps on the C stack during a call reduces the depth to which the program can
//! recurse. So the work is split among functions that are never inlined and that return before the frame
//! runs. Every call of Python's own evaluator is a tail call, except the one in [`evaluate_and_report`],
//! which keeps 16 bytes.

use core::ffi::c_int;
use core::ptr::null_mut;

use super::frames::{is_irrelevant, or_callee, report_end, report_marker, report_start};
use crate::evaluator::profile_function;
use crate::hook::{CodeRule, flag, request};
use crate::lease::is_wanted;
use crate::mailbox::settings;
use crate::python::{self, _PyEval_EvalFrameDefault, Object, read};
use crate::static_cell::Shared;
use crate::uninstall::is_active;
use crate::{blocks, copies, discovery, lookup, rules};

/// The module code that has just been rewritten and is about to run. It must not be rewritten again.
static REWRITTEN: Shared<Object> = Shared::new(null_mut());

/// The evaluator. `throwing` is non-zero if an exception is being thrown into a generator.
#[inline]
pub unsafe extern "C" fn evaluate(thread: Object, frame: Object, throwing: c_int) -> Object {
    if is_irrelevant(read(frame, settings().frame_code)) {
        return _PyEval_EvalFrameDefault(thread, frame, throwing);
    }
    evaluate_slow_path(thread, frame, throwing)
}

/// What remains to be done with a frame after [`begin`].
#[derive(Clone, Copy)]
enum Next {
    Evaluate,
    EvaluateAndReport,
    /// The frame is a block's marker, which need not run.
    Skip,
    /// The frame is a module's, which must be rewritten with markers and run in that form.
    Rewrite,
}

#[inline(never)]
unsafe extern "C" fn evaluate_slow_path(thread: Object, frame: Object, throwing: c_int) -> Object {
    match begin(frame, throwing) {
        Next::Evaluate => _PyEval_EvalFrameDefault(thread, frame, throwing),
        Next::EvaluateAndReport => evaluate_and_report(thread, frame, throwing),
        Next::Skip => python::new_reference(python::none()),
        Next::Rewrite => evaluate_rewritten(thread, frame, throwing),
    }
}

/// Finds the frame's rule, and reports the frame's start if the rule says so.
#[inline(never)]
unsafe fn begin(frame: Object, throwing: c_int) -> Next {
    let code = read(frame, settings().frame_code);
    if !is_active() {
        return Next::Evaluate;
    }
    let is_final = REWRITTEN.replace(null_mut()) == code;
    // Nearly every frame here is that of a traced function which needs nothing but its event.
    match rules::find(code) {
        Some(rule) if rule.is_timed() && rule.flags == 0 => start(&rule, frame),
        _ => begin_unusual(code, frame, throwing, is_final),
    }
}

#[inline(always)]
unsafe fn start(rule: &CodeRule, frame: Object) -> Next {
    if report_start(rule, frame) { Next::EvaluateAndReport } else { Next::Evaluate }
}

#[inline(never)]
unsafe fn begin_unusual(code: Object, frame: Object, throwing: c_int, is_final: bool) -> Next {
    let mut rule = copies::rule_for(code, || frame);
    if rule.is_none() && throwing == 0 {
        rule = discovery::on_start(code, frame, is_final);
    }
    let Some(rule) = or_callee(rule, code, frame) else { return Next::Evaluate };
    if rule.flags & flag::MARKER != 0 {
        report_marker(&rule, python::current_frame());
        return Next::Skip;
    }
    if rule.flags & flag::REWRITE != 0 {
        return Next::Rewrite;
    }
    start(&rule, frame)
}

/// Runs a module with markers around its blocks. If it cannot be rewritten, it runs as it is.
#[cold]
#[inline(never)]
unsafe extern "C" fn evaluate_rewritten(thread: Object, frame: Object, throwing: c_int) -> Object {
    let code = read(frame, settings().frame_code);
    let globals = read(frame, settings().frame_globals);
    if let Some(new) = rules::find(code).and_then(|rule| blocks::rewrite(code, rule.blocks)) {
        REWRITTEN.set(new.0);
        return python::PyEval_EvalCode(new.0, globals, read(frame, settings().frame_locals));
    }
    discovery::request_rules(request::FINAL_MODULE_BEGINS, code, globals, false);
    evaluate_and_report(thread, frame, throwing)
}

/// Runs a frame and reports its end. Only the frame's address is kept on the stack meanwhile, so [`finish`]
/// looks the rule up again.
#[inline(never)]
unsafe extern "C" fn evaluate_and_report(thread: Object, frame: Object, throwing: c_int) -> Object {
    let result = _PyEval_EvalFrameDefault(thread, frame, throwing);
    finish(frame, result)
}

#[inline(never)]
unsafe extern "C" fn finish(frame: Object, result: Object) -> Object {
    if is_wanted()
        && !profile_function::is_active_on_this_thread()
        && let Some(rule) = lookup::rule_for(read(frame, settings().frame_code), || frame)
    {
        report_end(&rule, frame, result);
    }
    // If the compiler knew that `finish` returns its argument, the caller would keep `result` in a
    // register, and would need more stack to save that register.
    core::hint::black_box(result)
}
