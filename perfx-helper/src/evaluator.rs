//! Before 3.12: a PEP 523 frame evaluator, which every call in the process goes through.

use core::ffi::c_int;
use core::ptr::null_mut;

use crate::dialogue::{self, MAILBOX, settings, store, symbol};
use crate::protocol::{NO_FUNCTION, Rule, action, flag, question, status};
use crate::python::{self, Object, RESUMABLE, Shared, code_flags, field, read};
use crate::{blocks, copies, greenlets, interests, is_active, is_wanted, report, rules};

type Evaluator = unsafe extern "C" fn(thread: Object, frame: Object, throwing: c_int) -> Object;

const OWNED_BY_GENERATOR: u8 = 1;

#[derive(Clone, Copy)]
struct Slot {
    get: unsafe extern "C" fn(interpreter: Object) -> *const (),
    set: unsafe extern "C" fn(interpreter: Object, Evaluator),
}

unsafe extern "C" {
    fn _PyEval_EvalFrameDefault(thread: Object, frame: Object, throwing: c_int) -> Object;
}

static SLOT: Shared<Option<Slot>> = Shared::new(None);
/// The part of one thread's stack that is known to be safe: its floor, and its length.
static SAFE_STACK: Shared<(usize, usize)> = Shared::new((0, 0));
static NEXT_VERSION: Shared<u32> = Shared::new(0xff00_0000);
/// The module code that is about to run, and needs no more rewriting.
static REWRITTEN: Shared<Object> = Shared::new(null_mut());

unsafe fn own() -> Evaluator {
    if settings().minor == 11 { evaluate_if_there_is_room } else { evaluate }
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
    crate::stack::prepare()?;
    SAFE_STACK.set((0, 0));
    MAILBOX.report.evaluator = own() as *const () as u64;
    // A tool that took the slot from the helper may have put it back since.
    if !exchange(_PyEval_EvalFrameDefault, own()) && !exchange(own(), own()) {
        store(&raw mut MAILBOX.report.status, status::EVALUATOR_TAKEN);
        return None;
    }
    Some(())
}

pub unsafe fn uninstall() {
    exchange(own(), _PyEval_EvalFrameDefault);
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

/// On 3.11 a Python call takes no C stack, except under an evaluator. So that deep recursion
/// goes on working, the evaluator steps aside far down a stack.
unsafe extern "C" fn evaluate_if_there_is_room(thread: Object, frame: Object, throwing: c_int) -> Object {
    let stack: usize;
    core::arch::asm!("mov {}, rsp", out(reg) stack, options(nomem, nostack, preserves_flags));
    let (floor, length) = SAFE_STACK.get();
    if stack.wrapping_sub(floor) <= length {
        return evaluate(thread, frame, throwing);
    }
    evaluate_near_the_floor(thread, frame, throwing, stack)
}

#[cold]
#[inline(never)]
unsafe extern "C" fn evaluate_near_the_floor(
    thread: Object,
    frame: Object,
    throwing: c_int,
    stack: usize,
) -> Object {
    let floor = crate::stack::floor(stack);
    let room = stack.checked_sub(floor);
    SAFE_STACK.set(room.map_or((0, 0), |length| (floor, length)));
    if room.is_some() || !exchange(own(), _PyEval_EvalFrameDefault) {
        return evaluate(thread, frame, throwing);
    }
    dialogue::tell(question::STACK_LOW, 0, 0);
    let result = evaluate(thread, frame, throwing);
    if is_wanted() {
        exchange(_PyEval_EvalFrameDefault, own());
    }
    result
}

#[inline]
unsafe extern "C" fn evaluate(thread: Object, frame: Object, throwing: c_int) -> Object {
    let code = read(frame, settings().frame_code);
    if is_wanted() && !interests::may_matter(code) && rules::find(code).is_none() && !copies::may_be_one(code)
    {
        return _PyEval_EvalFrameDefault(thread, frame, throwing);
    }
    evaluate_with_care(thread, frame, throwing)
}

#[inline(never)]
unsafe extern "C" fn evaluate_with_care(thread: Object, frame: Object, throwing: c_int) -> Object {
    let code = read(frame, settings().frame_code);
    let find = || {
        let is_final = REWRITTEN.replace(null_mut()) == code;
        copies::rule_for(code, || frame)
            .or_else(|| (throwing == 0).then(|| interests::consider(code, frame, is_final))?)
    };
    let Some(mut rule) = is_active().then(find).flatten() else {
        return _PyEval_EvalFrameDefault(thread, frame, throwing);
    };
    if rule.flags & flag::MARKER != 0 {
        greenlets::follow();
        report(rule.detail, python::current_frame(), rule.function.into());
        return python::new_reference(python::none());
    }
    if rule.flags & flag::REWRITE != 0 {
        let globals = read(frame, settings().frame_globals);
        if let Some(new) = blocks::rewrite(code, rule.blocks) {
            REWRITTEN.set(new.0);
            return python::PyEval_EvalCode(new.0, globals, read(frame, settings().frame_locals));
        }
        interests::ask(question::FINAL_MODULE_BEGINS, code, globals, false);
        rule = Rule { blocks: 0, flags: flag::ASK_AT_END, ..rule };
    }
    if rule.flags & flag::SUBSCRIPT != 0 {
        keep_from_inlining(read(frame, settings().frame_function));
    }
    let is_resumable = code_flags(code) & RESUMABLE != 0;
    // 3.11 evaluates a generator's function once just to make the generator.
    if is_resumable
        && settings().minor == 11
        && read::<u8>(frame, settings().frame_owner) != OWNED_BY_GENERATOR
    {
        return _PyEval_EvalFrameDefault(thread, frame, throwing);
    }

    let session = crate::installed();
    if last_opcode(frame, code).is_some() {
        blocks::resume_all(&rule, frame);
    } else if rule.function != NO_FUNCTION {
        greenlets::follow();
        report(action::ENTER, frame, rule.function.into());
    }
    let result = _PyEval_EvalFrameDefault(thread, frame, throwing);
    if crate::installed() == session && is_wanted() {
        report_end(&rule, frame, result);
    }
    result
}

#[inline(never)]
unsafe fn report_end(rule: &Rule, frame: Object, result: Object) {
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
