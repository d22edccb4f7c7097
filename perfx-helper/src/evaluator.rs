//! Before 3.12: a PEP 523 frame evaluator, which every call in the process goes through.
//!
//! Whatever the helper keeps on the C stack during a call is taken from the depth to which the
//! program can recurse. So every way into Python's own evaluator is a tail call, except the one in
//! [`evaluate_and_report`], which keeps 16 bytes.

use core::ffi::c_int;
use core::ptr::null_mut;

use crate::dialogue::{MAILBOX, settings, store, symbol};
use crate::protocol::{NO_FUNCTION, Rule, action, flag, question, status};
use crate::python::{self, Object, RESUMABLE, Shared, code_flags, field, read};
use crate::{blocks, copies, deep_recursion, greenlets, interests, is_active, is_wanted, report, rules};

type Evaluator = unsafe extern "C" fn(thread: Object, frame: Object, throwing: c_int) -> Object;

const OWNED_BY_GENERATOR: u8 = 1;

#[derive(Clone, Copy)]
struct Slot {
    get: unsafe extern "C" fn(interpreter: Object) -> *const (),
    set: unsafe extern "C" fn(interpreter: Object, Evaluator),
}

unsafe extern "C" {
    pub fn _PyEval_EvalFrameDefault(thread: Object, frame: Object, throwing: c_int) -> Object;
}

static SLOT: Shared<Option<Slot>> = Shared::new(None);
static NEXT_VERSION: Shared<u32> = Shared::new(0xff00_0000);
/// The module code that is about to run, and needs no more rewriting.
static REWRITTEN: Shared<Object> = Shared::new(null_mut());

unsafe fn own() -> Evaluator {
    if settings().minor == 11 { deep_recursion::evaluate_if_there_is_room } else { evaluate }
}

/// Puts `new` in the slot if `old` is there.
unsafe fn exchange(old: Evaluator, new: Evaluator) -> bool {
    let interpreter = python::PyInterpreterState_Main();
    SLOT.get().filter(|slot| (slot.get)(interpreter) == old as *const ()).is_some_and(|slot| {
        (slot.set)(interpreter, new);
        true
    })
}

#[allow(clippy::missing_transmute_annotations)]
pub unsafe fn install() -> Option<()> {
    SLOT.set(Some(Slot {
        get: core::mem::transmute(symbol(c"_PyInterpreterState_GetEvalFrameFunc")?),
        set: core::mem::transmute(symbol(c"_PyInterpreterState_SetEvalFrameFunc")?),
    }));
    if settings().minor == 11 {
        deep_recursion::prepare()?;
    }
    MAILBOX.report.evaluator = own() as *const () as u64;
    MAILBOX.report.evaluator_changes = 0;
    // A tool that took the slot from the helper may have put it back since.
    if !exchange(_PyEval_EvalFrameDefault, own()) && !exchange(own(), own()) {
        store(&raw mut MAILBOX.report.status, status::EVALUATOR_TAKEN);
        return None;
    }
    Some(())
}

pub unsafe fn uninstall() {
    exchange(own(), _PyEval_EvalFrameDefault);
    deep_recursion::release();
}

unsafe fn is_out() -> bool {
    MAILBOX.report.evaluator_changes % 2 == 1
}

/// The count lets perfx tell an evaluator that is out for a while from one that another tool has replaced.
unsafe fn count_change() {
    let changes = &raw mut MAILBOX.report.evaluator_changes;
    changes.write_volatile(changes.read().wrapping_add(1));
}

/// Gives the slot back to Python until [`put_back`]. False if another tool has it.
pub unsafe fn take_out() -> bool {
    if is_out() {
        return true;
    }
    count_change();
    let is_done = exchange(own(), _PyEval_EvalFrameDefault);
    if !is_done {
        count_change();
    }
    is_done
}

pub unsafe fn put_back() {
    if is_out() {
        exchange(_PyEval_EvalFrameDefault, own());
        count_change();
    }
}

pub unsafe fn prepare(rule: &Rule) {
    if rule.flags & flag::SUBSCRIPT != 0 && rule.detail != 0 {
        keep_from_inlining(rule.detail as Object);
    }
}

/// 3.11 runs a hot `__getitem__` behind the evaluator's back, unless the function's version
/// does not fit the sixteen bits that it caches.
unsafe fn keep_from_inlining(function: Object) {
    let version = field::<u32>(function, settings().function_version);
    if *version <= u16::MAX.into() {
        *version = NEXT_VERSION.replace(NEXT_VERSION.get().wrapping_add(1) | 0xff00_0000);
    }
}

/// Rules out nearly all code, quickly.
#[inline]
pub unsafe fn is_irrelevant(code: Object) -> bool {
    is_wanted() && !interests::may_matter(code) && rules::find(code).is_none() && !copies::may_be_one(code)
}

#[inline]
pub unsafe extern "C" fn evaluate(thread: Object, frame: Object, throwing: c_int) -> Object {
    if is_irrelevant(read(frame, settings().frame_code)) {
        return _PyEval_EvalFrameDefault(thread, frame, throwing);
    }
    evaluate_with_care(thread, frame, throwing)
}

/// What is left to do for a frame after [`begin`].
#[derive(Clone, Copy)]
enum Next {
    Evaluate,
    EvaluateAndReport,
    /// The frame is a block's marker, which need not run.
    Skip,
    Rewrite,
}

#[inline(never)]
unsafe extern "C" fn evaluate_with_care(thread: Object, frame: Object, throwing: c_int) -> Object {
    match begin(frame, throwing) {
        Next::Evaluate => _PyEval_EvalFrameDefault(thread, frame, throwing),
        Next::EvaluateAndReport => evaluate_and_report(thread, frame, throwing),
        Next::Skip => python::new_reference(python::none()),
        Next::Rewrite => evaluate_rewritten(thread, frame, throwing),
    }
}

#[inline(never)]
unsafe fn begin(frame: Object, throwing: c_int) -> Next {
    let code = read(frame, settings().frame_code);
    let find = || {
        let is_final = REWRITTEN.replace(null_mut()) == code;
        copies::rule_for(code, || frame)
            .or_else(|| (throwing == 0).then(|| interests::consider(code, frame, is_final))?)
    };
    let Some(rule) = is_active().then(find).flatten() else { return Next::Evaluate };
    if rule.flags & flag::MARKER != 0 {
        report_marker(&rule, python::current_frame());
        return Next::Skip;
    }
    if rule.flags & flag::REWRITE != 0 {
        return Next::Rewrite;
    }
    if report_start(&rule, frame) { Next::EvaluateAndReport } else { Next::Evaluate }
}

#[cold]
#[inline(never)]
unsafe extern "C" fn evaluate_rewritten(thread: Object, frame: Object, throwing: c_int) -> Object {
    let code = read(frame, settings().frame_code);
    let globals = read(frame, settings().frame_globals);
    if let Some(new) = rules::find(code).and_then(|rule| blocks::rewrite(code, rule.blocks)) {
        REWRITTEN.set(new.0);
        return python::PyEval_EvalCode(new.0, globals, read(frame, settings().frame_locals));
    }
    interests::ask(question::FINAL_MODULE_BEGINS, code, globals, false);
    evaluate_and_report(thread, frame, throwing)
}

/// Only the frame's address is kept across the call. [`finish`] looks the rule up again.
#[inline(never)]
unsafe extern "C" fn evaluate_and_report(thread: Object, frame: Object, throwing: c_int) -> Object {
    let result = _PyEval_EvalFrameDefault(thread, frame, throwing);
    finish(frame, result)
}

#[inline(never)]
unsafe extern "C" fn finish(frame: Object, result: Object) -> Object {
    if is_wanted()
        && !deep_recursion::is_profiled()
        && let Some(rule) = copies::rule_for(read(frame, settings().frame_code), || frame)
    {
        report_end(&rule, frame, result);
    }
    // If the compiler knew what this returns, it would keep that on the caller's stack.
    core::hint::black_box(result)
}

/// `caller` is the frame in which the marker stands.
pub unsafe fn report_marker(rule: &Rule, caller: Object) {
    greenlets::follow();
    report(rule.detail, caller, rule.function.into());
}

/// Whether there is anything to report when this frame starts and stops.
pub unsafe fn is_reported(rule: &Rule, frame: Object) -> bool {
    // 3.11 evaluates a generator's function once just to make the generator.
    let only_makes_generator = settings().minor == 11
        && code_flags(rule.code as Object) & RESUMABLE != 0
        && read::<u8>(frame, settings().frame_owner) != OWNED_BY_GENERATOR;
    let says_anything = rule.function != NO_FUNCTION || rule.blocks != 0 || rule.flags != 0;
    says_anything && !only_makes_generator
}

/// Reports that a frame starts or resumes. Returns whether its end is to be reported too.
#[inline]
pub unsafe fn report_start(rule: &Rule, frame: Object) -> bool {
    if rule.flags & flag::SUBSCRIPT != 0 {
        keep_from_inlining(read(frame, settings().frame_function));
    }
    if !is_reported(rule, frame) {
        return false;
    }
    if last_opcode(frame, rule.code as Object).is_some() {
        blocks::resume_all(rule, frame);
    } else if rule.function != NO_FUNCTION {
        greenlets::follow();
        report(action::ENTER, frame, rule.function.into());
    }
    true
}

#[inline]
pub unsafe fn report_end(rule: &Rule, frame: Object, result: Object) {
    let code = rule.code as Object;
    let action = match last_opcode(frame, code) {
        None => action::ABANDON,
        Some(_) if result.is_null() && python::is_error(code, python::PyErr_Occurred()) => action::RAISE,
        Some(opcode)
            if !result.is_null()
                && code_flags(code) & RESUMABLE != 0
                && opcode != settings().return_opcode =>
        {
            let action = python::suspension(code, result);
            return blocks::leave_all(rule, frame, action, action);
        }
        Some(_) => action::RETURN,
    };
    // The blocks' markers have closed them.
    blocks::leave_all(&Rule { blocks: 0, ..*rule }, frame, action, action);
    interests::after(rule, frame);
}

/// `None` if the body has not begun.
unsafe fn last_opcode(frame: Object, code: Object) -> Option<u32> {
    /// Where a `bytes` object keeps its data.
    const BYTES_DATA: usize = 32;
    let instruction = if settings().minor == 11 {
        let instruction: *const u8 = read(frame, settings().frame_instruction);
        let first = field::<u8>(code, settings().code_bytecode).offset(python::first_step(code));
        (instruction > first).then_some(instruction)?
    } else {
        let index = usize::try_from(read::<c_int>(frame, settings().frame_instruction)).ok()?;
        let scale = if settings().minor == 10 { 2 } else { 1 };
        read::<*const u8>(code, settings().code_bytecode).add(BYTES_DATA + scale * index)
    };
    Some((*instruction).into())
}
