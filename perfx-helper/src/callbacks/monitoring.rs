//! The callbacks for `sys.monitoring`, on 3.12 and later. The first argument of each event is its code
//! object.

use crate::callees::{self, Verdict};
use crate::hook::{CodeRule, NO_FUNCTION, action, flag};
use crate::lease::is_wanted;
use crate::lock::StateLock;
use crate::mailbox::settings;
use crate::monitoring::{self, Callbacks, MonitoringApi};
use crate::python::{self, Method, Object, PendingError, current_frame, new_reference, none};
use crate::recorder::report;
use crate::uninstall::{is_active, uninstall};
use crate::{copies, discovery, events, failure, greenlets, interests, lookup, recorder, rules, values};

pub static CALLBACKS: Callbacks = Callbacks {
    py_start: Method::new(on_start),
    py_return: Method::new(on_return),
    py_yield: Method::new(on_yield),
    py_resume: Method::new(on_resume),
    line: Method::new(on_line),
    py_unwind: Method::new(on_unwind),
    py_throw: Method::new(on_resume),
};

/// Returns the result by which a callback leaves its event on.
#[inline]
unsafe fn keep_event() -> Object {
    // From 3.12 `None` is immortal, so its references need no counting.
    none()
}

/// Returns the result by which a callback turns its event off at this instruction.
unsafe fn disable_event() -> Object {
    new_reference(MonitoringApi::get().map_or(none(), |api| api.disable))
}

/// Returns the thread's current frame, if it runs `code`. An extension, such as one that Cython built,
/// fires events too. It may pass any object as the code, on a thread that has no frame.
#[inline]
unsafe fn frame_running(code: Object) -> Option<Object> {
    Some(current_frame()).filter(|&frame| !frame.is_null() && python::code_of(frame) == code)
}

/// Returns the rule for an event's code, and the frame that the event is about.
#[inline(always)]
unsafe fn rule_for(arguments: *const Object) -> Option<(CodeRule, Object)> {
    if !is_active() {
        return None;
    }
    let code = *arguments;
    let rule = lookup::rule_for(code, || current_frame())?;
    Some((rule, frame_running(code)?))
}

unsafe extern "C" fn on_start(_: Object, arguments: *const Object, _: isize) -> Object {
    if !is_active() {
        return keep_event();
    }
    let code = *arguments;
    let Some(frame) = frame_running(code) else { return disable_event() };
    // Nearly every start is that of a traced function which needs nothing but its event.
    let function = match rules::find(code) {
        Some(rule) if rule.function != NO_FUNCTION && rule.flags == 0 => Some(rule.function),
        None if !interests::has_names() && !copies::may_be_copy(code) => callees::ready(code),
        _ => None,
    };
    match function {
        Some(function) => report_start(code, frame, function),
        None => on_unusual_start(code, frame),
    }
}

#[inline(always)]
unsafe fn report_start(code: Object, frame: Object, function: u16) -> Object {
    greenlets::trace_this_thread();
    if report(action::ENTER, frame, function) || !monitoring::switch_off(code) {
        keep_event()
    } else {
        disable_event()
    }
}

#[inline(never)]
unsafe fn on_unusual_start(code: Object, frame: Object) -> Object {
    let mut rule = copies::rule_for(code, || frame);
    if rule.is_none() && interests::may_matter(code) {
        rule = discovery::on_start(code, frame, true);
    }
    if let Some(mut copy) = rule.filter(|rule| rule.flags & flag::COPY != 0)
        && monitoring::apply_rule(&raw mut copy).is_none()
    {
        failure::report();
    }
    // The start event stays on even if only blocks in the code are timed. Without that event, a block on
    // the line of the `def` would lose its line event.
    let Some(rule) = rule.filter(CodeRule::is_timed) else { return on_start_without_rule(code, frame) };
    if rule.function == NO_FUNCTION {
        return keep_event();
    }
    // A call must not be admitted while the event for its end is off.
    if rule.flags & flag::SWITCHED_OFF != 0 {
        if recorder::refuses(rule.function) {
            return if monitoring::switch_off(code) { disable_event() } else { keep_event() };
        }
        if !monitoring::switch_on(code) {
            return keep_event();
        }
    }
    let answer = report_start(code, frame, rule.function);
    if rule.flags & flag::HAS_EXPRESSIONS != 0 {
        values::report_at_start(rule.code, rule.function, frame);
    }
    answer
}

unsafe fn on_start_without_rule(code: Object, frame: Object) -> Object {
    match callees::on_start(code, frame) {
        Verdict::Timed(id) => report_start(code, frame, id),
        Verdict::Undecided => keep_event(),
        // The lock's holder may be about to give the code a rule and restart its events. Without a GIL, Python
        // could disable the event after that restart, and so for good.
        Verdict::Untimed if settings().is_free_threaded != 0 && StateLock::is_held() => keep_event(),
        Verdict::Untimed if monitoring::remember_disabled(code).is_some() => disable_event(),
        Verdict::Untimed => {
            python::PyErr_Clear();
            keep_event()
        }
    }
}

unsafe extern "C" fn on_return(_: Object, arguments: *const Object, _: isize) -> Object {
    if let Some((rule, frame)) = rule_for(arguments) {
        if !events::leave_with_result(&rule, frame, action::CLOSE, action::RETURN, || *arguments.add(2)) {
            monitoring::switch_off_if_idle(&rule);
        }
        discovery::on_end(&rule, frame);
    }
    keep_event()
}

unsafe extern "C" fn on_unwind(_: Object, arguments: *const Object, _: isize) -> Object {
    if let Some((rule, frame)) = rule_for(arguments) {
        let [code, offset, exception] = *arguments.cast::<[Object; 3]>();
        // An exception at or before the first instruction of the body means that the call never began.
        let (block, function) = if python::PyLong_AsLong(offset) as isize <= python::first_step(code) {
            (action::ABANDON, action::ABANDON)
        } else if events::is_error(code, exception) {
            values::exception::report(rule.function, frame, exception);
            (action::CLOSE_RAISING, action::RAISE)
        } else {
            (action::CLOSE, action::RETURN)
        };
        events::leave(&rule, frame, block, function);
        discovery::on_end(&rule, frame);
    }
    keep_event()
}

unsafe extern "C" fn on_yield(_: Object, arguments: *const Object, _: isize) -> Object {
    if let Some((rule, frame)) = rule_for(arguments) {
        let action = events::suspension(*arguments, *arguments.add(2));
        if !events::leave(&rule, frame, action, action) {
            monitoring::switch_off_if_idle(&rule);
        }
    }
    keep_event()
}

unsafe extern "C" fn on_resume(_: Object, arguments: *const Object, _: isize) -> Object {
    if let Some((rule, frame)) = rule_for(arguments) {
        events::resume(&rule, frame);
    }
    keep_event()
}

/// Reports the edges of blocks. The event is turned off wherever there is no edge.
unsafe extern "C" fn on_line(_: Object, arguments: *const Object, _: isize) -> Object {
    let Some((rule, frame)) = rule_for(arguments) else { return keep_event() };
    let Some(api) = MonitoringApi::get() else { return keep_event() };
    if events::cross_edges(&rule, frame, (api.instruction_of)(frame)) {
        keep_event()
    } else {
        disable_event()
    }
}

/// Gives up the id `tool` if the helper holds it, because the program is about to take, clear or free that
/// id.
pub unsafe fn before_tool_id_call(tool: Object) {
    if python::PyInterpreterState_Get() != python::PyInterpreterState_Main() {
        return;
    }
    let _pending = PendingError::set_aside();
    let tool = python::PyLong_AsLong(tool);
    if monitoring::holds_tool_id(tool)
        && let Some(lock) = StateLock::acquire()
    {
        if !is_wanted() {
            uninstall(&lock);
        } else if monitoring::holds_tool_id(tool) && monitoring::change_tool_id(&lock).is_none() {
            failure::report();
        }
    }
}
