//! Knows a copy of a traced function's code by where it was written. `types.coroutine` makes such
//! copies, and cloudpickle sends them to workers, a new one each time, so no rule for one is held.

use core::sync::atomic::{AtomicU64, Ordering};

use crate::dialogue::{self, MAILBOX, settings};
use crate::protocol::{MAX_FUNCTIONS, NO_FUNCTION, Rule, flag, place, question};
use crate::python::{self, OPTIMIZED, Object, PendingError, code_flags, read, text};
use crate::{installed, rules};

/// A bit for each function of which perfx knows that it has run here as a copy.
static TOLD: [AtomicU64; MAX_FUNCTIONS / 64] = [const { AtomicU64::new(0) }; MAX_FUNCTIONS / 64];

pub fn reset() {
    for word in &TOLD {
        word.store(0, Ordering::Relaxed);
    }
}

/// Before 3.12 this is asked at every call, so it must be quick.
#[inline]
pub unsafe fn may_be_one(code: Object) -> bool {
    let name_length = read(read(code, settings().code_name), settings().string_length);
    let (byte, bit) = place::in_sieve(read(code, settings().code_line), name_length);
    (&raw const MAILBOX.sieve).cast::<u8>().add(byte).read_volatile() & bit != 0
}

/// The rule for `code`: its own, or else one made for a copy. A copy must run in its function's
/// module, unless `frame` gives null.
#[inline]
pub unsafe fn rule_for(code: Object, frame: impl FnOnce() -> Object) -> Option<Rule> {
    let held = rules::find(code);
    let says_anything = |rule: Rule| rule.function != NO_FUNCTION || rule.blocks != 0 || rule.flags != 0;
    // An extension can fire an event with any object in place of code.
    if held.is_some_and(says_anything) || !python::is_code(code) || !may_be_one(code) {
        return held;
    }
    look_up(code, frame()).or(held)
}

/// The places are those of all traced processes. In this one the function's name may lead to code that
/// was written elsewhere, and then only copies of that count.
unsafe fn means_other_code(function: u16, name: &[u8], line: u32) -> bool {
    let mut own = rules::all().filter(|&rule| (*rule).function == function).peekable();
    let is_alike = |code: Object| {
        read::<u32>(code, settings().code_line) == line && text(read(code, settings().code_name)) == name
    };
    own.peek().is_some() && !own.any(|rule| is_alike((*rule).code as Object))
}

#[cold]
unsafe fn look_up(code: Object, frame: Object) -> Option<Rule> {
    let _pending = PendingError::set_aside();
    let [name, file] = [settings().code_name, settings().code_file].map(|field| text(read(code, field)));
    let wanted = place::hash(installed(), name, file, read(code, settings().code_line));
    let is_own_module = |module| {
        frame.is_null()
            || module == place::hash_module(python::module_name(read(frame, settings().frame_globals)))
    };
    let entries = place::slots(wanted)
        .map(|slot| (&raw const MAILBOX.places).cast::<[u64; 2]>().add(slot).read_volatile());
    let [_, found] = entries
        .take_while(|&[_, found]| found != 0)
        .find(|&[module, found]| found >> 16 == wanted >> 16 && is_own_module(module))
        .filter(|_| code_flags(code) & OPTIMIZED != 0)?;
    let function = found as u16;
    if means_other_code(function, name, read(code, settings().code_line)) {
        return None;
    }
    let (word, bit) = (TOLD.get(usize::from(function) / 64)?, 1 << (function % 64));
    if !frame.is_null() && word.fetch_or(bit, Ordering::Relaxed) & bit == 0 {
        dialogue::tell(question::COPY, function.into(), 0);
    }
    let subscript = if settings().minor == 11 && name == b"__getitem__" { flag::SUBSCRIPT } else { 0 };
    Some(Rule { code: code as u64, function, flags: flag::COPY | subscript, ..Rule::default() })
}
