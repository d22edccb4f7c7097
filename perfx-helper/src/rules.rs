//! The rules in force, by code object.

use core::sync::atomic::{AtomicU16, Ordering};

use crate::dialogue::{MAILBOX, Turn, load, store};
use crate::protocol::{MAX_RULES, NO_FUNCTION, Rule, flag};
use crate::python::{self, Object};
use crate::{evaluator, monitoring, uses_monitoring};

/// At most a quarter full, so that most misses take one look.
const SLOTS: usize = 4 * MAX_RULES;

/// Open addressing. Each slot is a place in the held rules, plus one.
static INDEX: [AtomicU16; SLOTS] = [const { AtomicU16::new(0) }; SLOTS];

#[inline]
unsafe fn held(place: usize) -> *mut Rule {
    (&raw mut MAILBOX.held).cast::<Rule>().add(place)
}

unsafe fn count() -> usize {
    load(&raw mut MAILBOX.report.held_count) as usize
}

/// The rule for `code`, or else the slot where it belongs.
#[inline]
unsafe fn search(code: u64) -> Result<*mut Rule, &'static AtomicU16> {
    let mut slot = (code.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize;
    loop {
        let Some(place) = INDEX[slot % SLOTS].load(Ordering::Acquire).checked_sub(1) else {
            return Err(&INDEX[slot % SLOTS]);
        };
        let rule = held(place.into());
        if (*rule).code == code {
            return Ok(rule);
        }
        slot += 1;
    }
}

/// A copy, since the rules may be released before the caller is done.
#[inline]
pub unsafe fn find(code: Object) -> Option<Rule> {
    search(code as u64).ok().map(|rule| *rule)
}

pub unsafe fn is_full() -> bool {
    count() >= MAX_RULES
}

pub unsafe fn all() -> impl Iterator<Item = *mut Rule> {
    (0..count()).map(|place| held(place))
}

/// Adds to what is known of the rule's code.
pub unsafe fn hold(_: &Turn, new: Rule) {
    match search(new.code) {
        Ok(rule) => {
            let old = *rule;
            *rule = Rule {
                detail: old.detail.max(new.detail),
                blocks: old.blocks | new.blocks,
                function: if old.function == NO_FUNCTION { new.function } else { old.function },
                flags: old.flags | new.flags,
                ..old
            };
        }
        Err(_) if is_full() => {}
        Err(slot) => {
            let place = count();
            python::Py_IncRef(new.code as Object);
            *held(place) = Rule { edges: 0, ..new };
            slot.store(place as u16 + 1, Ordering::Release);
            store(&raw mut MAILBOX.report.held_count, place as u32 + 1);
        }
    }
}

/// A module ends once. If its code is run again, that is no import.
pub unsafe fn stop_asking_about(code: Object) {
    if let Ok(rule) = search(code as u64) {
        (*rule).flags &= !flag::ASK_AT_END;
    }
}

/// Puts an answer into force. Its code `may_have_run` already.
pub unsafe fn accept(turn: &Turn, may_have_run: bool) {
    let count = (load(&raw mut MAILBOX.offered_count) as usize).min(MAX_RULES);
    let offered = || (0..count).map(|place| *(&raw const MAILBOX.offered).cast::<Rule>().add(place));
    // Every reference is taken before anything can give up the GIL.
    offered().for_each(|rule| hold(turn, rule));
    if !uses_monitoring() {
        return offered().for_each(|rule| evaluator::prepare(&rule));
    }
    let mut is_any_reported = false;
    for rule in offered().filter_map(|rule| search(rule.code).ok()) {
        is_any_reported |= (*rule).function != NO_FUNCTION || (*rule).blocks != 0;
        if monitoring::prepare(rule).is_none() {
            python::report_failure();
        }
    }
    if may_have_run && is_any_reported && monitoring::restart().is_none() {
        python::report_failure();
    }
}

pub unsafe fn release(_: &Turn) {
    let count = count();
    forget();
    for rule in (0..count).map(|place| *held(place)) {
        python::Py_DecRef(rule.edges as Object);
        python::Py_DecRef(rule.code as Object);
    }
}

pub unsafe fn forget() {
    if count() > 0 {
        for slot in &INDEX {
            slot.store(0, Ordering::Release);
        }
        store(&raw mut MAILBOX.report.held_count, 0);
    }
}
