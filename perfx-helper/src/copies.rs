//! Recognises a copy of a traced function's code by its name, file and line.
//!
//! `types.coroutine` makes such copies, and cloudpickle sends them to workers. There can be a new copy for
//! every call, so a copy's rule is made when it is needed, and is never stored.

use core::sync::atomic::{AtomicU64, Ordering};

use crate::hook::{CodeRule, MAX_FUNCTIONS, flag, location, request};
use crate::mailbox::{MAILBOX, installed_session, settings};
use crate::python::{self, OPTIMIZED, Object, PendingError, code_flags, read, text};
use crate::{rpc, rules};

/// A bit for each function id. It is set once perfx has been told that a copy of that function has run
/// in this process.
static REPORTED_FUNCTIONS: [AtomicU64; MAX_FUNCTIONS / 64] =
    [const { AtomicU64::new(0) }; MAX_FUNCTIONS / 64];

pub fn reset() {
    for word in &REPORTED_FUNCTIONS {
        word.store(0, Ordering::Relaxed);
    }
}

/// Returns false for nearly all code that is not a copy. Before 3.12 this runs at every call, so it must be
/// fast.
#[inline]
pub unsafe fn may_be_copy(code: Object) -> bool {
    let name_length = read(read(code, settings().code_name), settings().string_length);
    let (byte, bit) = location::prefilter_bit(read(code, settings().code_line), name_length);
    (&raw const MAILBOX.prefilter).cast::<u8>().add(byte).read_volatile() & bit != 0
}

/// Returns the stored rule for `code`, or else a rule made for a copy.
///
/// A copy counts only if it runs in the module of its function. That check is skipped if `frame` returns
/// null.
#[inline]
pub unsafe fn rule_for(code: Object, frame: impl FnOnce() -> Object) -> Option<CodeRule> {
    let held = rules::find(code);
    // An extension can fire an event with any object in place of the code.
    if held.is_some_and(|rule| rule.has_effect()) || !python::is_code(code) || !may_be_copy(code) {
        return held;
    }
    look_up(code, frame()).or(held)
}

/// Returns whether this process has stored rules for `function`, and none of their code objects has this
/// name and line.
///
/// The table of locations is shared by all traced processes. So an entry may come from a process in which
/// the function's name refers to different code. Only copies of this process's own code count.
unsafe fn is_bound_to_other_code(function: u16, name: &[u8], line: u32) -> bool {
    let mut own = rules::all().filter(|&rule| (*rule).function == function).peekable();
    let is_alike = |code: Object| {
        read::<u32>(code, settings().code_line) == line && text(read(code, settings().code_name)) == name
    };
    own.peek().is_some() && !own.any(|rule| is_alike((*rule).code as Object))
}

/// Searches the table of locations for `code`, and makes a rule if it is there.
#[cold]
unsafe fn look_up(code: Object, frame: Object) -> Option<CodeRule> {
    let _pending = PendingError::set_aside();
    let [name, file] = [settings().code_name, settings().code_file].map(|field| text(read(code, field)));
    let wanted = location::hash(installed_session(), name, file, read(code, settings().code_line));
    let is_own_module = |module| {
        frame.is_null()
            || module == location::hash_module(python::module_name(read(frame, settings().frame_globals)))
    };
    let entries = location::slots(wanted)
        .map(|slot| (&raw const MAILBOX.locations).cast::<[u64; 2]>().add(slot).read_volatile());
    let [_, found] = entries
        .take_while(|&[_, found]| found != 0)
        .find(|&[module, found]| found >> 16 == wanted >> 16 && is_own_module(module))?;
    if code_flags(code) & OPTIMIZED == 0 {
        return None;
    }
    let function = found as u16;
    if is_bound_to_other_code(function, name, read(code, settings().code_line)) {
        return None;
    }
    let word = REPORTED_FUNCTIONS.get(usize::from(function) / 64)?;
    let bit = 1 << (function % 64);
    if !frame.is_null()
        && word.load(Ordering::Relaxed) & bit == 0
        && rpc::notify(request::COPY, function.into(), 0)
    {
        word.fetch_or(bit, Ordering::Relaxed);
    }
    let subscript = if settings().minor == 11 && name == b"__getitem__" { flag::SUBSCRIPT } else { 0 };
    Some(CodeRule { code: code as u64, function, flags: flag::COPY | subscript, ..CodeRule::default() })
}
