//! The table of rules, which says what to do about each code object.
//!
//! The rules lie in the mailbox, where perfx can read them. A private hash index makes looking one up
//! fast, and needs no lock.

use core::sync::atomic::{AtomicU16, Ordering};

use crate::hook::{CodeRule, MAX_RULES, NO_FUNCTION, flag};
use crate::lock::StateLock;
use crate::mailbox::{MAILBOX, load, store};
use crate::python::{self, Object};

/// The index is at most a quarter full, so that most failed lookups read only one slot.
const SLOTS: usize = 4 * MAX_RULES;

/// A hash table with open addressing. A slot holds the position of a rule plus one, or zero if it is free.
static INDEX: [AtomicU16; SLOTS] = [const { AtomicU16::new(0) }; SLOTS];

#[inline]
unsafe fn rule_at(index: usize) -> *mut CodeRule {
    (&raw mut MAILBOX.rules).cast::<CodeRule>().add(index)
}

unsafe fn count() -> usize {
    load(&raw mut MAILBOX.state.rule_count) as usize
}

/// Returns the rule for `code`, or else the free slot where it belongs.
#[inline]
pub unsafe fn search(code: u64) -> Result<*mut CodeRule, &'static AtomicU16> {
    let mut slot = (code.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize;
    loop {
        let Some(index) = INDEX[slot % SLOTS].load(Ordering::Acquire).checked_sub(1) else {
            return Err(&INDEX[slot % SLOTS]);
        };
        let rule = rule_at(index.into());
        if (*rule).code == code {
            return Ok(rule);
        }
        slot += 1;
    }
}

/// Returns a copy of the rule for `code`. A reference would not do, because the rules may be released
/// before the caller is done.
#[inline]
pub unsafe fn find(code: Object) -> Option<CodeRule> {
    search(code as u64).ok().map(|rule| *rule)
}

pub unsafe fn is_full() -> bool {
    count() >= MAX_RULES
}

pub unsafe fn all() -> impl Iterator<Item = *mut CodeRule> {
    (0..count()).map(|index| rule_at(index))
}

/// Adds a rule, or merges it into the one that its code already has. A new rule takes a reference to its
/// code, and is dropped if the table is full.
pub unsafe fn insert(_: &StateLock, new: CodeRule) {
    match search(new.code) {
        Ok(rule) => {
            let old = *rule;
            *rule = CodeRule {
                detail: old.detail.max(new.detail),
                blocks: old.blocks | new.blocks,
                function: if old.function == NO_FUNCTION { new.function } else { old.function },
                flags: old.flags | new.flags,
                ..old
            };
        }
        Err(_) if is_full() => {}
        Err(slot) => {
            let index = count();
            python::Py_IncRef(new.code as Object);
            *rule_at(index) = CodeRule { edges: 0, ..new };
            slot.store(index as u16 + 1, Ordering::Release);
            store(&raw mut MAILBOX.state.rule_count, index as u32 + 1);
        }
    }
}

/// Stops the request that is sent when `code` ends. A module is imported only once, so a later run of its
/// code is of no interest.
pub unsafe fn stop_asking_about(code: Object) {
    if let Ok(rule) = search(code as u64) {
        (*rule).flags &= !flag::ASK_AT_END;
    }
}

/// Empties the table, and releases the references that the rules hold.
pub unsafe fn release(_: &StateLock) {
    let count = count();
    forget();
    for rule in (0..count).map(|index| *rule_at(index)) {
        python::Py_DecRef(rule.edges as Object);
        python::Py_DecRef(rule.code as Object);
    }
}

/// Empties the table without touching any Python object.
pub unsafe fn forget() {
    if count() > 0 {
        for slot in &INDEX {
            slot.store(0, Ordering::Release);
        }
        store(&raw mut MAILBOX.state.rule_count, 0);
    }
}
