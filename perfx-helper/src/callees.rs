//! Takes up the functions that traced calls make, under `--callees`.
//!
//! The helper does this with no request to perfx, since a first request runs thousands of functions. A function is
//! timed from its first call inside a traced one, until it is switched off.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use crate::hook::{CodeRule, FIRST_CALLEE, GENERATED_FOLDER, PACKAGE_FOLDERS, STANDARD_FOLDERS, flag};
use crate::lease::is_wanted;
use crate::lock::StateLock;
use crate::mailbox::{settings, uses_monitoring};
use crate::python::{
    self, ASYNC_GENERATOR, GENERATOR, OPTIMIZED, Object, PendingError, code_flags, read, text,
};
use crate::recorder::callees as table;
use crate::{monitoring, recorder};

const MAX_NAME_BYTES: usize = 160;
const MAX_FILE_BYTES: usize = 320;

/// How many times code has started outside any traced call. An entry has that count in its low byte, and a hash of
/// the code above it. Once the count is at its maximum, the helper stops waiting for a call inside a traced one.
static STARTS_OUTSIDE: [AtomicU32; 1 << 14] = [const { AtomicU32::new(0) }; _];

/// What the helper makes of code that has no rule.
pub enum Verdict {
    /// The code is the callee with this id.
    Timed(u16),
    /// The code's events are still needed.
    Undecided,
    Untimed,
}

/// One code object's place in [`STARTS_OUTSIDE`], which other code may have taken over.
struct StartsOutside {
    entry: &'static AtomicU32,
    hash: u32,
}

impl StartsOutside {
    /// The name is part of the hash, because the address may have been that of other code.
    #[inline]
    unsafe fn of(code: Object) -> Self {
        let name: u64 = read(code, settings().code_name);
        let hash = (code as u64 ^ name.rotate_left(24)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Self { entry: &STARTS_OUTSIDE[(hash >> 50) as usize], hash: (hash >> 18) as u32 & !0xff }
    }

    #[inline]
    fn count(&self) -> u8 {
        u8::try_from(self.entry.load(Relaxed) ^ self.hash).unwrap_or(0)
    }

    fn set(&self, count: u8) {
        self.entry.store(self.hash | u32::from(count), Relaxed);
    }
}

/// Returns whether the code is of a kind that can be a callee. A generator is not: it has an event for each item,
/// and its time counts for its consumer.
#[inline]
unsafe fn is_function(code: Object) -> bool {
    code_flags(code) & (OPTIMIZED | GENERATOR | ASYNC_GENERATOR) == OPTIMIZED
}

/// Returns the id of a callee whose start can be recorded at once.
#[inline]
pub unsafe fn ready(code: Object) -> Option<u16> {
    table::find(code).filter(|&id| table::get(id).is_introduced() && !table::get(id).is_off())
}

/// Returns false for most code that is not timed as a callee. Before 3.12 this runs at every call, so it must be
/// fast.
#[inline]
pub unsafe fn may_matter(code: Object) -> bool {
    table::are_timed()
        && match table::find(code) {
            Some(id) => !table::get(id).is_off() || recorder::has_calls_of(id),
            None => is_function(code) && StartsOutside::of(code).count() < u8::MAX,
        }
}

/// Decides about code that `frame` is about to run, and for which no rule times anything.
#[inline(never)]
pub unsafe fn on_start(code: Object, frame: Object) -> Verdict {
    if !table::are_timed() || !is_function(code) {
        return Verdict::Untimed;
    }
    let _pending = PendingError::set_aside();
    let id = match table::find(code) {
        Some(id) => id,
        None => match add(code) {
            Verdict::Timed(id) => id,
            other => return other,
        },
    };
    if table::get(id).is_off() {
        return retire(code, id);
    }
    if table::get(id).is_introduced() || introduce(code, frame, id).is_some() {
        Verdict::Timed(id)
    } else {
        Verdict::Undecided
    }
}

unsafe fn add(code: Object) -> Verdict {
    let file = text(read(code, settings().code_file));
    let is_in = |folder: &&str| {
        (0..file.len()).any(|at| file.get(at..).is_some_and(|rest| rest.starts_with(folder.as_bytes())))
    };
    let is_own = !PACKAGE_FOLDERS.iter().chain(&STANDARD_FOLDERS).chain([&GENERATED_FOLDER]).any(is_in);
    let starts = StartsOutside::of(code);
    // Code without a file is generated or frozen, and a program can make any amount of it.
    if file.starts_with(b"<") || !table::has_room(is_own) {
        starts.set(u8::MAX);
        return Verdict::Untimed;
    }
    if !recorder::wants_callee(is_own) {
        let Some(more) = starts.count().checked_add(1) else { return Verdict::Untimed };
        starts.set(more);
        return Verdict::Undecided;
    }
    // The helper may be uninstalled while this thread waits for the lock.
    let Some(lock) = StateLock::acquire().filter(|_| is_wanted()) else { return Verdict::Undecided };
    if let Some(id) = table::find(code) {
        return Verdict::Timed(id);
    }
    // The end event must be on before any thread can find the callee, and admit a call of it.
    if !table::has_room(is_own) || switch_events_on(code).is_none() {
        return Verdict::Untimed;
    }
    let Some(id) = table::insert(&lock, code, is_own) else { return Verdict::Untimed };
    python::Py_IncRef(code);
    Verdict::Timed(id)
}

unsafe fn switch_events_on(code: Object) -> Option<()> {
    if !uses_monitoring() {
        return Some(());
    }
    // Like a copy, a callee has no stored rule. Any callee's id gives the same events.
    let mut rule =
        CodeRule { code: code as u64, function: FIRST_CALLEE, flags: flag::COPY, ..CodeRule::default() };
    monitoring::apply_rule(&raw mut rule)
}

/// Switches off the events of a callee that is off, once none of its calls is open.
unsafe fn retire(code: Object, id: u16) -> Verdict {
    if recorder::has_calls_of(id) || uses_monitoring() && monitoring::clear_local_events(code).is_none() {
        return Verdict::Undecided;
    }
    // Without a GIL, another thread may have admitted a call before the events were cleared.
    if recorder::has_calls_of(id) {
        switch_events_on(code);
        return Verdict::Undecided;
    }
    Verdict::Untimed
}

unsafe fn introduce(code: Object, frame: Object, id: u16) -> Option<()> {
    let ending = |bytes: &'static [u8], length: usize| {
        bytes.get(bytes.len().saturating_sub(length)..).unwrap_or_default()
    };
    let module = ending(python::module_name(read(frame, settings().frame_globals)), MAX_NAME_BYTES);
    let name = ending(text(read(code, settings().code_qualified_name)), MAX_NAME_BYTES);
    let file = ending(text(read(code, settings().code_file)), MAX_FILE_BYTES);
    recorder::introduce_callee(id, &[module, name, file], read(code, settings().code_line))
}

/// Forgets the callees, and releases their code.
pub unsafe fn release(_: &StateLock) {
    table::clear(|code| python::Py_DecRef(code));
    if table::are_timed() {
        for starts in &STARTS_OUTSIDE {
            starts.store(0, Relaxed);
        }
    }
}

/// Forgets the callees without touching any Python object.
pub fn forget() {
    table::clear(|_| ());
}
