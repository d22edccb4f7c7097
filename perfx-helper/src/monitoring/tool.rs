//! Registers the helper as a `sys.monitoring` tool, and turns its events on and off.

use core::ffi::c_int;
use core::ptr::null_mut;

use super::api::{Callbacks, LINE, MonitoringApi, RESUME, RETURN, START, YIELD};
use super::{finalizer, interception, tool_ids};
use crate::hook::{CodeRule, action, flag, request, status};
use crate::lock::StateLock;
use crate::python::{self, ASYNC_GENERATOR, CodeSet, GENERATOR, Object, RESUMABLE, call, code_flags, none};
use crate::static_cell::Shared;
use crate::{blocks, failure, lookup, recorder, rpc, rules};

const NO_TOOL: c_int = -1;

/// The helper's tool id, or [`NO_TOOL`].
static TOOL: Shared<c_int> = Shared::new(NO_TOOL);
/// The code whose start event the helper has disabled. Python keeps an event disabled for the tool id, so
/// the helper must enable these again, or the id's next holder would miss those starts too.
static DISABLED: CodeSet = CodeSet::new();
/// The callees and the copies of traced code that have local events. They have no stored rules by which they could be
/// found.
static COPIES: CodeSet = CodeSet::new();

/// Whether the helper has called `restart_events()` in this interpreter.
static HAS_RESTARTED: Shared<bool> = Shared::new(false);

/// Takes a spare tool id and turns the global events on. `before_tool_id_call` runs whenever the program is
/// about to take, clear or free a tool id.
pub unsafe fn install(
    callbacks: &'static Callbacks,
    before_tool_id_call: interception::Handler,
) -> Option<()> {
    let api = MonitoringApi::get_or_load(callbacks)?;
    DISABLED.create()?;
    COPIES.create()?;
    let Some(tool) = tool_ids::find_spare(api.module, NO_TOOL) else {
        failure::set_status(status::NO_TOOL_ID, tool_ids::holders(api.module)?.0);
        return None;
    };
    interception::install(api.module, before_tool_id_call)?;
    take(&api, tool)?;
    restart()
}

/// Takes the id `tool`, and registers the callbacks under it.
unsafe fn take(api: &MonitoringApi, tool: c_int) -> Option<()> {
    call!(api.module, c"use_tool_id", c"is", tool, c"perfx".as_ptr())?;
    TOOL.set(tool);
    for (bit, callback) in api.bits.into_iter().zip(api.callbacks) {
        call!(api.module, c"register_callback", c"iiO", tool, bit, callback)?;
    }
    api.set_global_events(tool, api.bits[START])
}

/// Notes that the start event of `code` is about to be disabled, so that [`restart`] can enable it again.
pub unsafe fn remember_disabled(code: Object) -> Option<()> {
    DISABLED.add(code)
}

/// Enables the start events that the helper has disabled.
pub unsafe fn restart() -> Option<()> {
    let Some(api) = MonitoringApi::get() else { return Some(()) };
    let tool @ 0.. = TOOL.get() else { return Some(()) };
    if tool_ids::is_only_tool(api.module, tool) {
        return restart_every_tool(&api);
    }
    api.set_global_events(tool, 0)?;
    let outcome = restart_one_tool(&api, tool);
    api.set_global_events(tool, api.bits[START]).and(outcome)
}

/// Enables all disabled events with one call, however much code there is. This would undo what other tools
/// have disabled too, so it is used only when there is no other tool.
unsafe fn restart_every_tool(api: &MonitoringApi) -> Option<()> {
    DISABLED.drain(|_| Some(()))?;
    call!(api.module, c"restart_events", c"")?;
    HAS_RESTARTED.set(true);
    Some(())
}

/// Makes sure that `restart_events()` has been called once, even if there is another tool.
pub unsafe fn ensure_restarted() -> Option<()> {
    if HAS_RESTARTED.get() { Some(()) } else { restart_every_tool(&MonitoringApi::get()?) }
}

pub unsafe fn clear_local_events(code: Object) -> Option<()> {
    let tool @ 0.. = TOOL.get() else { return None };
    MonitoringApi::get()?.set_local_events(tool, code, 0)
}

/// Enables the helper's disabled start events, one code object at a time. The tool's global start event
/// must be off.
///
/// Python forgets that an event was disabled when it instruments the code without that event, and any
/// change of the local events makes it instrument the code again.
unsafe fn restart_one_tool(api: &MonitoringApi, tool: c_int) -> Option<()> {
    DISABLED.drain(|code| {
        let events = api.local_events(tool, code)?;
        api.set_local_events(tool, code, api.bits[YIELD])?;
        api.set_local_events(tool, code, events)
    })
}

/// Frees the tool id, and leaves no event on or disabled for its next holder. A step that fails does not
/// stop the others.
unsafe fn release(api: &MonitoringApi) {
    let tool @ 0.. = TOOL.replace(NO_TOOL) else { return };
    let ignore_failure = |result: Option<()>| {
        if result.is_none() {
            python::PyErr_Clear();
        }
    };
    ignore_failure(call!(api.module, c"set_events", c"ii", tool, 0).map(drop));
    for rule in rules::all() {
        ignore_failure(api.set_local_events(tool, (*rule).code as Object, 0));
    }
    ignore_failure(COPIES.drain(|code| api.set_local_events(tool, code, 0)));
    if tool_ids::is_only_tool(api.module, tool) {
        ignore_failure(restart_every_tool(api));
    } else {
        ignore_failure(restart_one_tool(api, tool));
    }
    for bit in api.bits {
        ignore_failure(call!(api.module, c"register_callback", c"iiO", tool, bit, none()).map(drop));
    }
    ignore_failure(call!(api.module, c"free_tool_id", c"i", tool).map(drop));
}

pub unsafe fn holds_tool_id(tool: i64) -> bool {
    tool >= 0 && tool == TOOL.get().into()
}

/// Gives the helper's tool id up to the program, and carries on under the other spare id if that is free.
pub unsafe fn change_tool_id(_: &StateLock) -> Option<()> {
    let api = MonitoringApi::get()?;
    let spare = tool_ids::find_spare(api.module, TOOL.get());
    let copies = COPIES.snapshot();
    release(&api);
    let Some(tool) = spare else {
        recorder::drop_open_calls(action::GAP);
        rpc::notify_of_misses(request::TOOL_ID_LOST);
        return Some(());
    };
    take(&api, tool)?;
    rules::all().try_for_each(|rule| apply_rule(rule))?;
    // A copy that is running now must still report its end.
    copies?.each(|code| match lookup::rule_for(code, null_mut) {
        Some(rule) => apply_rule(&mut CodeRule { flags: rule.flags | flag::COPY, ..rule }),
        None => Some(()),
    })?;
    restart()
}

pub unsafe fn uninstall() {
    if let Some(api) = MonitoringApi::get() {
        release(&api);
    }
    interception::uninstall();
    finalizer::restore();
}

/// Resets the state once the interpreter has been finalized, without touching any of its objects.
pub unsafe fn forget() {
    if MonitoringApi::forget() {
        TOOL.set(NO_TOOL);
        HAS_RESTARTED.set(false);
        DISABLED.forget();
        COPIES.forget();
        interception::uninstall();
        finalizer::restore();
    }
}

/// Turns on the local events that `rule` needs for its code.
pub unsafe fn apply_rule(rule: *mut CodeRule) -> Option<()> {
    let api = MonitoringApi::get()?;
    let code = (*rule).code as Object;
    let tool @ 0.. = TOOL.get() else { return Some(()) };
    let mut events = if (*rule).flags & flag::ASK_AT_END == 0 { 0 } else { api.bits[RETURN] };
    if (*rule).blocks != 0 {
        if (*rule).edges == 0 {
            (*rule).edges = blocks::edges(code, (*rule).blocks)?.leak() as u64;
        }
        events |= api.bits[LINE];
    }
    if (*rule).is_timed() {
        // The start event is also global, but `restart` turns that off for a moment.
        events |= api.bits[START] | api.bits[RETURN];
        if code_flags(code) & RESUMABLE != 0 {
            events |= api.bits[YIELD] | api.bits[RESUME];
        }
        if code_flags(code) & (GENERATOR | ASYNC_GENERATOR) != 0 {
            finalizer::wrap();
        }
    }
    // For a copy of traced code, this function runs at each call. Without a GIL, setting events stops every
    // thread, so the events are set only if they have changed.
    if api.local_events(tool, code)? == events {
        return Some(());
    }
    if (*rule).flags & flag::COPY != 0 {
        COPIES.add(code)?;
    } else {
        // An earlier holder of the tool id may have disabled this code's start event, so the next `restart`
        // must enable it.
        DISABLED.add(code)?;
    }
    api.set_local_events(tool, code, events)
}
