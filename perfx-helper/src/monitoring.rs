//! 3.12 and later: `sys.monitoring` events on the selected code, and on no other.

use core::ffi::{CStr, c_int};
use core::ptr::null_mut;

use crate::code_set::CodeSet;
use crate::dialogue::{self, Turn, settings, symbol};
use crate::protocol::{NO_FUNCTION, Rule, action, flag, question, status};
use crate::python::{
    self, ASYNC_GENERATOR, GENERATOR, Method, Object, RESUMABLE, Shared, attribute, call, code_flags,
    current_frame, field, new_reference, none, read,
};
use crate::{blocks, copies, greenlets, interests, is_active, report, rules, tool_id};

const NO_TOOL: c_int = -1;

const START: usize = 0;
const RETURN: usize = 1;
const YIELD: usize = 2;
const RESUME: usize = 3;
const LINE: usize = 4;
const UNWIND: usize = 5;
const THROW: usize = 6;
static EVENTS: [(&CStr, Method); 7] = [
    (c"PY_START", Method::new(on_start)),
    (c"PY_RETURN", Method::new(on_return)),
    (c"PY_YIELD", Method::new(on_yield)),
    (c"PY_RESUME", Method::new(on_resume)),
    (c"LINE", Method::new(on_line)),
    (c"PY_UNWIND", Method::new(on_unwind)),
    (c"PY_THROW", Method::new(on_resume)),
];

/// Made once and kept, since a callback may be running when the helper removes itself.
#[derive(Clone, Copy)]
struct Kit {
    module: Object,
    disable: Object,
    bits: [c_int; EVENTS.len()],
    callbacks: [Object; EVENTS.len()],
    instruction_of: unsafe extern "C" fn(frame: Object) -> c_int,
}

type Finalizer = unsafe extern "C" fn(Object);

static KIT: Shared<Option<Kit>> = Shared::new(None);
static TOOL: Shared<c_int> = Shared::new(NO_TOOL);
/// The code whose start event the helper has disabled. Python remembers that by tool id, and would
/// hide those starts from the id's next holder too.
static DISABLED: CodeSet = CodeSet::new();
/// The copies of traced code that have local events. No rule is held for them.
static COPIES: CodeSet = CodeSet::new();
static GENERATOR_FINALIZER: Shared<Option<Finalizer>> = Shared::new(None);

unsafe fn make_kit() -> Option<Kit> {
    let module = Some(python::PySys_GetObject(c"monitoring".as_ptr())).filter(|module| !module.is_null())?;
    let events = attribute(module, c"events")?;
    let mut kit = Kit {
        module: new_reference(module),
        disable: attribute(module, c"DISABLE")?.leak(),
        bits: [0; EVENTS.len()],
        callbacks: [null_mut(); EVENTS.len()],
        instruction_of: core::mem::transmute::<usize, unsafe extern "C" fn(Object) -> c_int>(symbol(
            c"PyUnstable_InterpreterFrame_GetLasti",
        )?),
    };
    for ((name, method), (bit, callback)) in EVENTS.iter().zip(kit.bits.iter_mut().zip(&mut kit.callbacks)) {
        *bit = python::PyLong_AsLong(attribute(events.0, name)?.0) as c_int;
        *callback = method.bind(null_mut())?.leak();
    }
    Some(kit)
}

pub unsafe fn install() -> Option<()> {
    let kit = KIT.get().or_else(|| make_kit())?;
    KIT.set(Some(kit));
    DISABLED.create()?;
    COPIES.create()?;
    let Some(tool) = tool_id::find_spare(kit.module, NO_TOOL) else {
        python::set_status(status::NO_TOOL_ID, tool_id::holders(kit.module)?.0);
        return None;
    };
    tool_id::intercept(kit.module)?;
    take(&kit, tool)?;
    restart()
}

unsafe fn take(kit: &Kit, tool: c_int) -> Option<()> {
    call!(kit.module, c"use_tool_id", c"is", tool, c"perfx".as_ptr())?;
    TOOL.set(tool);
    for (bit, callback) in kit.bits.into_iter().zip(kit.callbacks) {
        call!(kit.module, c"register_callback", c"iiO", tool, bit, callback)?;
    }
    set_global_events(kit, tool, kit.bits[START])
}

/// Starts show new modules. The other two cannot be had for single functions.
unsafe fn set_global_events(kit: &Kit, tool: c_int, start: c_int) -> Option<()> {
    call!(kit.module, c"set_events", c"ii", tool, start | kit.bits[UNWIND] | kit.bits[THROW]).map(drop)
}

unsafe fn local_events(kit: &Kit, tool: c_int, code: Object) -> Option<c_int> {
    Some(python::PyLong_AsLong(call!(kit.module, c"get_local_events", c"iO", tool, code)?.0) as c_int)
}

unsafe fn set_local_events(kit: &Kit, tool: c_int, code: Object, events: c_int) -> Option<()> {
    call!(kit.module, c"set_local_events", c"iOi", tool, code, events).map(drop)
}

/// Enables the start events that the helper has disabled.
pub unsafe fn restart() -> Option<()> {
    let (Some(kit), tool @ 0..) = (KIT.get(), TOOL.get()) else { return Some(()) };
    if tool_id::is_alone(kit.module, tool) {
        return restart_every_tool(&kit);
    }
    set_global_events(&kit, tool, 0)?;
    let outcome = restart_one_tool(&kit, tool);
    set_global_events(&kit, tool, kit.bits[START]).and(outcome)
}

/// This takes one call however much code there is, but would undo what other tools have disabled too.
unsafe fn restart_every_tool(kit: &Kit) -> Option<()> {
    DISABLED.drain(|_| Some(()))?;
    call!(kit.module, c"restart_events", c"").map(drop)
}

/// Python forgets that an event was disabled once it instruments the code without that event. Any
/// change of the local events makes it do so, while the tool's global start event is off.
unsafe fn restart_one_tool(kit: &Kit, tool: c_int) -> Option<()> {
    DISABLED.drain(|code| {
        let events = local_events(kit, tool, code)?;
        set_local_events(kit, tool, code, kit.bits[YIELD])?;
        set_local_events(kit, tool, code, events)
    })
}

/// Frees the tool id, with nothing left on it for its next holder to meet.
unsafe fn release(kit: &Kit) {
    let tool @ 0.. = TOOL.replace(NO_TOOL) else { return };
    let regardless = |result: Option<()>| {
        if result.is_none() {
            python::PyErr_Clear();
        }
    };
    regardless(call!(kit.module, c"set_events", c"ii", tool, 0).map(drop));
    for rule in rules::all() {
        regardless(set_local_events(kit, tool, (*rule).code as Object, 0));
    }
    regardless(COPIES.drain(|code| set_local_events(kit, tool, code, 0)));
    if tool_id::is_alone(kit.module, tool) {
        regardless(restart_every_tool(kit));
    } else {
        regardless(restart_one_tool(kit, tool));
    }
    for bit in kit.bits {
        regardless(call!(kit.module, c"register_callback", c"iiO", tool, bit, none()).map(drop));
    }
    regardless(call!(kit.module, c"free_tool_id", c"i", tool).map(drop));
}

pub unsafe fn holds(tool: i64) -> bool {
    tool >= 0 && tool == TOOL.get().into()
}

/// Leaves the helper's tool id to the program, and goes on under the other spare one if that is free.
pub unsafe fn change_tool_id(_: &Turn) -> Option<()> {
    let kit = KIT.get()?;
    let spare = tool_id::find_spare(kit.module, TOOL.get());
    let copies = COPIES.snapshot();
    release(&kit);
    let Some(tool) = spare else {
        dialogue::tell(question::TOOL_ID_LOST, 0, 0);
        return Some(());
    };
    take(&kit, tool)?;
    rules::all().try_for_each(|rule| prepare(rule))?;
    // A copy that is running now must still report its end.
    copies?.each(|code| match copies::rule_for(code, null_mut) {
        Some(mut copy) => prepare(&raw mut copy),
        None => Some(()),
    })?;
    restart()
}

pub unsafe fn uninstall() {
    if let Some(kit) = KIT.get() {
        release(&kit);
    }
    tool_id::stop_intercepting();
    restore_finalizer();
}

pub unsafe fn forget() {
    if KIT.replace(None).is_some() {
        TOOL.set(NO_TOOL);
        DISABLED.forget();
        COPIES.forget();
        tool_id::stop_intercepting();
        restore_finalizer();
    }
}

/// Turns on the events that the rule needs.
pub unsafe fn prepare(rule: *mut Rule) -> Option<()> {
    let (kit, code) = (KIT.get()?, (*rule).code as Object);
    let tool @ 0.. = TOOL.get() else { return Some(()) };
    let mut events = if (*rule).flags & flag::ASK_AT_END == 0 { 0 } else { kit.bits[RETURN] };
    if (*rule).blocks != 0 {
        if (*rule).edges == 0 {
            (*rule).edges = blocks::edges(code, (*rule).blocks)?.leak() as u64;
        }
        events |= kit.bits[LINE];
    }
    if (*rule).blocks != 0 || (*rule).function != NO_FUNCTION {
        // The start event is global too, but `restart` turns that off for a moment.
        events |= kit.bits[START] | kit.bits[RETURN];
        if code_flags(code) & RESUMABLE != 0 {
            events |= kit.bits[YIELD] | kit.bits[RESUME];
        }
        if code_flags(code) & (GENERATOR | ASYNC_GENERATOR) != 0 {
            replace_finalizer();
        }
    }
    // A copy comes here at each call, and without a GIL setting events stops every thread.
    if local_events(&kit, tool, code)? == events {
        return Some(());
    }
    if (*rule).flags & flag::COPY != 0 {
        COPIES.add(code)?;
    } else {
        // An earlier holder of the id may have disabled its start event.
        DISABLED.add(code)?;
    }
    set_local_events(&kit, tool, code, events)
}

/// Both classes have the same finalizer.
unsafe fn finalizer_slots() -> [*mut Option<Finalizer>; 2] {
    [&raw mut python::PyGen_Type, &raw mut python::PyAsyncGen_Type]
        .map(|class| field(class, settings().class_finalizer))
}

unsafe fn exchange_finalizer(old: Option<Finalizer>, new: Option<Finalizer>) {
    let address = |function: Option<Finalizer>| function.map(|function| function as *const ());
    for slot in finalizer_slots().into_iter().filter(|&slot| address(*slot) == address(old)) {
        *slot = new;
    }
}

/// Some releases close a generator without running it, and without an event.
unsafe fn replace_finalizer() {
    if GENERATOR_FINALIZER.get().is_none() {
        GENERATOR_FINALIZER.set(*finalizer_slots()[0]);
    }
    exchange_finalizer(GENERATOR_FINALIZER.get(), Some(on_finalize));
}

unsafe fn restore_finalizer() {
    exchange_finalizer(Some(on_finalize), GENERATOR_FINALIZER.get());
}

unsafe extern "C" fn on_finalize(generator: Object) {
    let frame = field(generator, settings().generator_frame);
    let is_finished =
        || i64::from(read::<i8>(generator, settings().generator_state)) >= settings().finished_state.into();
    let had_finished = is_finished();
    // A finished frame's globals may be gone, and closing a call that never began does nothing.
    let rule = copies::rule_for(python::code_of(frame), null_mut);
    if let Some(original) = GENERATOR_FINALIZER.get() {
        original(generator);
    }
    // An event loop keeps an async generator alive, and closes it later.
    let lives_on = |rule: &Rule| code_flags(rule.code as Object) & ASYNC_GENERATOR != 0 && !is_finished();
    if let Some(rule) = rule.filter(|rule| crate::is_wanted() && !lives_on(rule)) {
        let action = if had_finished { action::CLOSE_EARLIER } else { action::CLOSE };
        blocks::leave_all(&rule, frame, action, action);
    }
}

unsafe fn carry_on() -> Object {
    new_reference(none())
}

/// Stops this event at this instruction.
unsafe fn disable() -> Object {
    new_reference(KIT.get().map_or(none(), |kit| kit.disable))
}

/// An extension, such as one of Cython's, fires events too: with any object for code, and on a thread
/// that may have no frame.
#[inline]
unsafe fn frame_running(code: Object) -> Option<Object> {
    Some(current_frame()).filter(|&frame| !frame.is_null() && python::code_of(frame) == code)
}

/// With the frame that the event is of.
#[inline]
unsafe fn rule_for(arguments: *const Object) -> Option<(Rule, Object)> {
    let code = is_active().then(|| *arguments)?;
    copies::rule_for(code, || current_frame()).and_then(|rule| Some((rule, frame_running(code)?)))
}

unsafe extern "C" fn on_start(_: Object, arguments: *const Object, _: isize) -> Object {
    if !is_active() {
        return carry_on();
    }
    let code = *arguments;
    let Some(frame) = frame_running(code) else { return disable() };
    let rule = copies::rule_for(code, || frame)
        .or_else(|| interests::may_matter(code).then(|| interests::consider(code, frame, true))?);
    if let Some(mut copy) = rule.filter(|rule| rule.flags & flag::COPY != 0)
        && prepare(&raw mut copy).is_none()
    {
        python::report_failure();
    }
    // With this event off, a block on the line of its `def` would lose its line event too.
    let Some(rule) = rule.filter(|rule| rule.function != NO_FUNCTION || rule.blocks != 0) else {
        if DISABLED.add(code).is_none() {
            python::PyErr_Clear();
            return carry_on();
        }
        return disable();
    };
    if rule.function != NO_FUNCTION {
        greenlets::follow();
        report(action::ENTER, frame, rule.function.into());
    }
    carry_on()
}

unsafe extern "C" fn on_return(_: Object, arguments: *const Object, _: isize) -> Object {
    if let Some((rule, frame)) = rule_for(arguments) {
        blocks::leave_all(&rule, frame, action::CLOSE, action::RETURN);
        interests::after(&rule, frame);
    }
    carry_on()
}

unsafe extern "C" fn on_unwind(_: Object, arguments: *const Object, _: isize) -> Object {
    if let Some((rule, frame)) = rule_for(arguments) {
        let (code, offset, exception) = (*arguments, *arguments.add(1), *arguments.add(2));
        let (block, function) = if python::PyLong_AsLong(offset) as isize <= python::first_step(code) {
            (action::ABANDON, action::ABANDON)
        } else if python::is_error(code, exception) {
            (action::CLOSE_RAISING, action::RAISE)
        } else {
            (action::CLOSE, action::RETURN)
        };
        blocks::leave_all(&rule, frame, block, function);
        interests::after(&rule, frame);
    }
    carry_on()
}

unsafe extern "C" fn on_yield(_: Object, arguments: *const Object, _: isize) -> Object {
    if let Some((rule, frame)) = rule_for(arguments) {
        let action = python::suspension(*arguments, *arguments.add(2));
        blocks::leave_all(&rule, frame, action, action);
    }
    carry_on()
}

unsafe extern "C" fn on_resume(_: Object, arguments: *const Object, _: isize) -> Object {
    if let Some((rule, frame)) = rule_for(arguments) {
        blocks::resume_all(&rule, frame);
    }
    carry_on()
}

unsafe extern "C" fn on_line(_: Object, arguments: *const Object, _: isize) -> Object {
    let (Some((rule, frame)), Some(kit)) = (rule_for(arguments), KIT.get()) else { return carry_on() };
    if blocks::cross(&rule, frame, (kit.instruction_of)(frame)) { carry_on() } else { disable() }
}
