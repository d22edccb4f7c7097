//! Knows a copy of a traced function's code by where it was written. `types.coroutine` makes such
//! copies, and cloudpickle sends them to workers, a new one each time, so none of them gets a rule.

use core::sync::atomic::{AtomicU64, Ordering};

use crate::dialogue::{self, MAILBOX, load, settings};
use crate::protocol::{MAX_PLACES, Rule, place, question};
use crate::python::{self, ITERABLE_COROUTINE, OPTIMIZED, Object, PendingError, code_flags, read, text};
use crate::{interests, rules};

/// A bit for each function of which perfx knows that it has run here as a copy.
static TOLD: [AtomicU64; MAX_PLACES / 64] = [const { AtomicU64::new(0) }; MAX_PLACES / 64];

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

/// The rule for `code`, which `frame` is running: its own, or else one made for a copy.
#[inline]
pub unsafe fn rule_for(code: Object, frame: impl FnOnce() -> Object) -> Option<Rule> {
    rules::find(code).or_else(|| find(code).filter(|rule| counts(rule, frame())))
}

#[inline]
pub unsafe fn find(code: Object) -> Option<Rule> {
    if may_be_one(code) { look_up(code) } else { None }
}

#[cold]
unsafe fn look_up(code: Object) -> Option<Rule> {
    let _pending = PendingError::set_aside();
    let [name, file] = [settings().code_name, settings().code_file].map(|field| text(read(code, field)));
    let wanted = place::hash(name, file, read(code, settings().code_line));
    let count = (load(&raw mut MAILBOX.place_count) as usize).min(MAX_PLACES);
    let places = core::slice::from_raw_parts((&raw const MAILBOX.places).cast::<u64>(), count);
    let found = *places.get(places.partition_point(|&known| known < wanted))?;
    let function = found as u16;
    (found ^ u64::from(function) == wanted && code_flags(code) & OPTIMIZED != 0).then(|| Rule {
        code: code as u64,
        function,
        ..Rule::default()
    })
}

/// The same file may be loaded as another module too, which no selector names.
#[cold]
unsafe fn counts(rule: &Rule, frame: Object) -> bool {
    let _pending = PendingError::set_aside();
    let counts = code_flags(rule.code as Object) & ITERABLE_COROUTINE != 0
        || interests::is_selected(python::module_name(read(frame, settings().frame_globals)));
    let (word, bit) = (TOLD.get(usize::from(rule.function) / 64), 1 << (rule.function % 64));
    if counts && word.is_some_and(|word| word.fetch_or(bit, Ordering::Relaxed) & bit == 0) {
        dialogue::tell(question::COPY, rule.function.into(), 0);
    }
    counts
}
