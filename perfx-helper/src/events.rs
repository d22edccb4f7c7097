//! Records when a frame stops or resumes, and when the blocks in it open or close.

use core::ffi::{CStr, c_int};
use core::ptr::null_mut;

use crate::blocks::{EDGE_ACTIONS, selected_blocks};
use crate::hook::{CodeRule, NO_FUNCTION, action, flag};
use crate::mailbox::settings;
use crate::python::{
    self, ASYNC_GENERATOR, GENERATOR, Object, PyErr_GivenExceptionMatches, PyExc_GeneratorExit, code_flags,
    read,
};
use crate::recorder::report;
use crate::{greenlets, values};

/// Reports that a frame stops running: first for its blocks, from the innermost outwards, and then for its
/// function. Returns whether the function's call is admitted.
#[inline(always)]
pub unsafe fn leave(rule: &CodeRule, frame: Object, block_action: u8, function_action: u8) -> bool {
    leave_with_result(rule, frame, block_action, function_action, null_mut)
}

/// Does what [`leave`] does, for a frame that may be returning. `result` gives what it returns, or null.
#[inline(always)]
pub unsafe fn leave_with_result(
    rule: &CodeRule,
    frame: Object,
    block_action: u8,
    function_action: u8,
    result: impl FnOnce() -> Object,
) -> bool {
    if rule.blocks != 0 {
        leave_blocks(rule.blocks, frame, block_action);
    }
    if rule.flags & flag::HAS_EXPRESSIONS != 0 {
        values::report_at_end(rule.code, rule.function, frame, function_action, result());
    }
    rule.function != NO_FUNCTION && report(function_action, frame, rule.function)
}

#[inline(never)]
unsafe fn leave_blocks(blocks: u32, frame: Object, action: u8) {
    for (_, block) in selected_blocks(blocks).rev() {
        report_block(action, frame, block.function as u16);
    }
}

/// Records an action of a block. Unlike [`report`], this is not copied into each caller.
#[inline(never)]
pub unsafe fn report_block(action: u8, frame: Object, function: u16) {
    report(action, frame, function);
}

/// Reports that a frame resumes: first for its function, and then for its blocks. The recorder ignores the
/// blocks that are not open.
pub unsafe fn resume(rule: &CodeRule, frame: Object) {
    greenlets::trace_this_thread();
    if rule.function != NO_FUNCTION {
        report(action::RESUME, frame, rule.function);
    }
    for (_, block) in selected_blocks(rule.blocks) {
        report_block(action::RESUME, frame, block.function as u16);
    }
}

/// Reports the blocks that close, and then those that open, at the instruction at the byte `offset`.
/// Returns false if there are none.
pub unsafe fn cross_edges(rule: &CodeRule, frame: Object, offset: c_int) -> bool {
    let table = rule.edges as Object;
    let at = offset.cast_unsigned() as usize / 2;
    if table.is_null() || at >= python::PyBytes_Size(table).cast_unsigned() / 4 {
        return false;
    }
    let edges = python::PyBytes_AsString(table).cast::<u32>().add(at).read_unaligned();
    let actions = || {
        selected_blocks(rule.blocks)
            .map(move |(index, block)| (EDGE_ACTIONS[(edges >> (2 * index) & 3) as usize], block))
    };
    for (action, block) in
        actions().rev().filter(|(action, _)| matches!(*action, action::CLOSE | action::CLOSE_RAISING))
    {
        report_block(action, frame, block.function as u16);
    }
    for (action, block) in actions().filter(|(action, _)| *action == action::OPEN) {
        greenlets::trace_this_thread();
        report_block(action, frame, block.function as u16);
    }
    edges != 0
}

/// Returns [`action::AWAIT`] or [`action::YIELD`] for `code`, which is being suspended with `value`. An
/// async generator can do either, and Python wraps the value only for a `yield`.
pub unsafe fn suspension(code: Object, value: Object) -> u8 {
    let is_yielded = || {
        let class = read(value, settings().object_class);
        CStr::from_ptr(read(class, settings().class_name)) == c"async_generator_wrapped_value"
    };
    let flags = code_flags(code);
    if flags & GENERATOR != 0 || flags & ASYNC_GENERATOR != 0 && is_yielded() {
        action::YIELD
    } else {
        action::AWAIT
    }
}

/// Returns whether `exception` makes a call of `code` an error. `GeneratorExit` in a generator does not,
/// because closing a generator early is a normal way to end a loop over it.
pub unsafe fn is_error(code: Object, exception: Object) -> bool {
    code_flags(code) & (GENERATOR | ASYNC_GENERATOR) == 0
        || PyErr_GivenExceptionMatches(exception, PyExc_GeneratorExit) == 0
}
