//! Works out whether a frame that starts or stops running is starting, resuming, suspending or ending its
//! call, before 3.12. The frame evaluator and the profile function share this code.
//!
//! Both see each step of a generator as if it were a call. The frame's last instruction tells a start from
//! a resumption, and a return from a suspension.

use core::ffi::c_int;

use crate::evaluator::subscript::keep_from_inlining;
use crate::hook::{CodeRule, NO_FUNCTION, action, flag};
use crate::lease::is_wanted;
use crate::mailbox::settings;
use crate::python::{self, Object, RESUMABLE, code_flags, field, read};
use crate::recorder::report;
use crate::{callees, copies, discovery, events, greenlets, interests, lookup, rules, values};

/// On 3.11, the owner of a frame that lies inside a generator or a coroutine.
const OWNED_BY_GENERATOR: u8 = 1;

/// Returns true if the helper has nothing to do for `code`. This is the fast path, which nearly all calls
/// take.
#[inline]
pub unsafe fn is_irrelevant(code: Object) -> bool {
    is_wanted()
        && !interests::may_matter(code)
        && rules::find(code).is_none()
        && !copies::may_be_copy(code)
        && !callees::may_matter(code)
}

/// Returns `rule` if it has any effect on the `code` that `frame` is about to run. Otherwise this returns a rule
/// that times the code as a callee, if it is one.
pub unsafe fn or_callee(rule: Option<CodeRule>, code: Object, frame: Object) -> Option<CodeRule> {
    if rule.is_some_and(|rule| rule.has_effect()) {
        return rule;
    }
    callees::on_start(code, frame);
    lookup::rule_for(code, || frame)
}

/// Reports that a block opens or closes in `caller`, the frame that has called the block's marker.
pub unsafe fn report_marker(rule: &CodeRule, caller: Object) {
    greenlets::trace_this_thread();
    events::report_block(rule.detail as u8, caller, rule.function);
}

/// Returns whether there is anything to do when this frame starts and stops.
pub unsafe fn is_reported(rule: &CodeRule, frame: Object) -> bool {
    // Python 3.11 evaluates a generator function once just to create the generator.
    let only_makes_generator = settings().minor == 11
        && code_flags(rule.code as Object) & RESUMABLE != 0
        && read::<u8>(frame, settings().frame_owner) != OWNED_BY_GENERATOR;
    rule.has_effect() && !only_makes_generator
}

/// Reports that a frame starts or resumes. Returns whether its end is to be reported too.
#[inline]
pub unsafe fn report_start(rule: &CodeRule, frame: Object) -> bool {
    if rule.flags & flag::SUBSCRIPT != 0 {
        keep_from_inlining(read(frame, settings().frame_function));
    }
    if !is_reported(rule, frame) {
        return false;
    }
    if last_opcode(frame, rule.code as Object).is_some() {
        events::resume(rule, frame);
    } else if rule.function != NO_FUNCTION {
        greenlets::trace_this_thread();
        report(action::ENTER, frame, rule.function);
        if rule.flags & flag::HAS_EXPRESSIONS != 0 {
            values::report_at_start(rule.code, rule.function, frame);
        }
    }
    true
}

/// Reports that a frame has stopped running. `result` is what it returned or yielded, or null if it raised.
#[inline]
pub unsafe fn report_end(rule: &CodeRule, frame: Object, result: Object) {
    let code = rule.code as Object;
    let action = match last_opcode(frame, code) {
        None => action::ABANDON,
        Some(_) if result.is_null() && events::is_error(code, python::PyErr_Occurred()) => {
            values::exception::report_pending(rule.function, frame);
            action::RAISE
        }
        Some(opcode)
            if !result.is_null()
                && code_flags(code) & RESUMABLE != 0
                && opcode != settings().return_opcode =>
        {
            let action = events::suspension(code, result);
            events::leave(rule, frame, action, action);
            return;
        }
        Some(_) => action::RETURN,
    };
    // The blocks have already been closed by their markers.
    events::leave_with_result(&CodeRule { blocks: 0, ..*rule }, frame, action, action, || result);
    discovery::on_end(rule, frame);
}

/// Returns the opcode that `frame` ran last, or `None` if its body has not begun.
unsafe fn last_opcode(frame: Object, code: Object) -> Option<u32> {
    /// The offset of the data in a `bytes` object.
    const BYTES_DATA: usize = 32;
    let instruction = if settings().minor == 11 {
        let instruction: *const u8 = read(frame, settings().frame_instruction);
        let first = field::<u8>(code, settings().code_bytecode).offset(python::first_step(code));
        if instruction <= first {
            return None;
        }
        instruction
    } else {
        let index = usize::try_from(read::<c_int>(frame, settings().frame_instruction)).ok()?;
        let scale = if settings().minor == 10 { 2 } else { 1 };
        read::<*const u8>(code, settings().code_bytecode).add(BYTES_DATA + scale * index)
    };
    Some((*instruction).into())
}
