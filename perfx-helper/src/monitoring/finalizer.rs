//! Reports the end of a generator that is freed before it has finished.
//!
//! Some releases of Python close such a generator without running it, and without any event. So the helper
//! wraps the finalizer of the generator types.

use core::ptr::null_mut;

use crate::hook::{CodeRule, action};
use crate::lease::is_wanted;
use crate::mailbox::settings;
use crate::python::{self, ASYNC_GENERATOR, Object, code_flags, field, read};
use crate::static_cell::Shared;
use crate::{copies, events};

type Finalizer = unsafe extern "C" fn(Object);

/// Python's own finalizer, which generators and async generators share.
static GENERATOR_FINALIZER: Shared<Option<Finalizer>> = Shared::new(None);

/// Returns the `tp_finalize` slots of the two types.
unsafe fn finalizer_slots() -> [*mut Option<Finalizer>; 2] {
    [&raw mut python::PyGen_Type, &raw mut python::PyAsyncGen_Type]
        .map(|class| field(class, settings().class_finalizer))
}

/// Puts `new` in each slot that holds `old`, which leaves another tool's wrapper alone.
unsafe fn exchange_finalizer(old: Option<Finalizer>, new: Option<Finalizer>) {
    let address = |function: Option<Finalizer>| function.map(|function| function as *const ());
    for slot in finalizer_slots().into_iter().filter(|&slot| address(*slot) == address(old)) {
        *slot = new;
    }
}

pub unsafe fn wrap() {
    if GENERATOR_FINALIZER.get().is_none() {
        GENERATOR_FINALIZER.set(*finalizer_slots()[0]);
    }
    exchange_finalizer(GENERATOR_FINALIZER.get(), Some(on_finalize));
}

pub unsafe fn restore() {
    exchange_finalizer(Some(on_finalize), GENERATOR_FINALIZER.get());
}

unsafe extern "C" fn on_finalize(generator: Object) {
    let frame = field(generator, settings().generator_frame);
    let is_finished =
        || i64::from(read::<i8>(generator, settings().generator_state)) >= settings().finished_state.into();
    let had_finished = is_finished();
    // The frame is not passed, because a finished frame's globals may be gone. If the wrong code matches as
    // a result, no harm is done: the recorder ignores the end of a call that never began.
    let rule = copies::rule_for(python::code_of(frame), null_mut);
    if let Some(original) = GENERATOR_FINALIZER.get() {
        original(generator);
    }
    // An event loop keeps an unfinished async generator alive, and closes it later.
    let lives_on = |rule: &CodeRule| code_flags(rule.code as Object) & ASYNC_GENERATOR != 0 && !is_finished();
    if let Some(rule) = rule.filter(|rule| is_wanted() && !lives_on(rule)) {
        let action = if had_finished { action::CLOSE_EARLIER } else { action::CLOSE };
        events::leave(&rule, frame, action, action);
    }
}
