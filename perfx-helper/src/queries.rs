//! Counts the queries of SQLite, which has no socket for the kernel to watch.
//!
//! The helper wraps the methods of `sqlite3.Cursor` that run a query. It reads neither the query nor its parameters.
//! A query's event has only a hash of its stack, and the stack itself is sent when that hash is new.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use crate::hook::{MAX_FUNCTIONS, TEXT_BYTES, action};
use crate::lease::is_wanted;
use crate::mailbox::{MAILBOX, installed_session, load, settings};
use crate::python::{self, Callback, Method, Object, read};
use crate::recorder::{self, arena, threads};
use crate::ring::{Event, QUERY_STACKS};
use crate::static_cell::Shared;

/// The methods of `sqlite3.Connection` with these names call those of a new cursor.
const METHODS: [(&core::ffi::CStr, Wrapper); 3] =
    [(c"execute", on_query::<0>), (c"executemany", on_query::<1>), (c"executescript", on_query::<2>)];
/// The distance in a method's descriptor from its `ob_type` field to its `d_method` field.
const CLASS_TO_METHOD: u32 = 32;
const FRAMES_PER_EVENT: usize = TEXT_BYTES / size_of::<Event>();
const MAX_FRAMES: usize = 2 * FRAMES_PER_EVENT;
/// A stack is sent again after this many uses, in case perfx has missed it.
const MAX_USES: u64 = 1 << 10;

/// The methods' convention differs between versions, but none has more than these arguments.
type Wrapper = unsafe extern "C" fn(Object, usize, usize, usize, usize) -> Object;

/// The entries of the method table that hold a wrapper, and the functions that they held before.
static ENTRIES: [Shared<*mut Method>; 3] = [const { Shared::new(core::ptr::null_mut()) }; _];
static ORIGINALS: [Shared<Option<Wrapper>>; 3] = [const { Shared::new(None) }; _];
/// The hash of each stack that perfx has, above the number of its uses.
static SENT: [AtomicU64; QUERY_STACKS] = [const { AtomicU64::new(0) }; _];

unsafe extern "C" {
    static mut PyMethodDescr_Type: u8;
    fn PyModule_GetDict(module: Object) -> Object;
}

/// Wraps the methods, if the program has imported SQLite.
pub unsafe fn install() -> Option<()> {
    let _pending = python::PendingError::set_aside();
    let found = |object: Object| (!object.is_null()).then_some(object);
    let module = found(python::PyDict_GetItemString(python::PyImport_GetModuleDict(), c"_sqlite3".as_ptr()))?;
    let cursor = found(python::PyDict_GetItemString(found(PyModule_GetDict(module))?, c"Cursor".as_ptr()))?;
    for (((name, wrapper), entry), original) in METHODS.into_iter().zip(&ENTRIES).zip(&ORIGINALS) {
        let descriptor = python::attribute(cursor, name)?;
        let is_native = read::<Object>(descriptor.0, settings().object_class) == &raw mut PyMethodDescr_Type;
        if is_native && entry.get().is_null() {
            let method: *mut Method = read(descriptor.0, settings().object_class + CLASS_TO_METHOD);
            original.set(Some(core::mem::transmute::<Callback, Wrapper>((*method).function)));
            entry.set(method);
            (&raw mut (*method).function).cast::<Wrapper>().write_volatile(wrapper);
        }
    }
    Some(())
}

/// Restores the methods. A wrapper stays if another tool has since wrapped it in turn.
pub unsafe fn uninstall() {
    for (((_, wrapper), entry), original) in METHODS.into_iter().zip(&ENTRIES).zip(&ORIGINALS) {
        if let Some((method, original)) = entry.get().as_mut().zip(original.get()) {
            let function = (&raw mut method.function).cast::<Wrapper>();
            if core::ptr::fn_addr_eq(*function, wrapper) {
                function.write_volatile(original);
                entry.set(core::ptr::null_mut());
            }
        }
    }
}

unsafe extern "C" fn on_query<const INDEX: usize>(
    cursor: Object,
    a: usize,
    b: usize,
    c: usize,
    d: usize,
) -> Object {
    if is_wanted() && python::PyInterpreterState_Get() == python::PyInterpreterState_Main() {
        report();
    }
    ORIGINALS[INDEX].get().map_or(core::ptr::null_mut(), |original| original(cursor, a, b, c, d))
}

/// Lists the frames of the thread's traced calls, the innermost first, each as its code and its instruction.
unsafe fn frames(outermost: Object) -> impl Iterator<Item = Event> {
    let caller = move |&frame: &Object| (frame != outermost).then(|| read(frame, settings().frame_previous));
    let mut next = Some(python::current_frame());
    let chain = core::iter::from_fn(move || {
        let frame = next.filter(|frame| !frame.is_null())?;
        next = caller(&frame);
        Some(frame)
    });
    chain.take(MAX_FRAMES).filter_map(|frame| {
        let code = python::code_of(frame);
        if code.is_null() || !python::is_code(code) {
            return None;
        }
        // The first line and the name tell this code from any that had its address before.
        let name: u64 = read(code, settings().code_name);
        let identity =
            (name >> 4 ^ u64::from(read::<u32>(code, settings().code_line))) % MAX_FUNCTIONS as u64;
        let instruction: u32 = read(frame, settings().frame_instruction);
        Some(Event { subject: code as u64, stamp: identity << 32 | u64::from(instruction) })
    })
}

unsafe fn report() -> Option<()> {
    let ring = arena::ring().filter(|_| load(&raw mut MAILBOX.is_paused) == 0)?;
    let token = threads::current()?.outermost;
    if token == 0 {
        return None;
    }
    let outermost = (token << 16 >> 16) as Object;
    // The overhead guard prices a query as one more event of the call.
    ring.events.get((token >> 48) as usize).unwrap_or(&ring.callee_events).fetch_add(1, Relaxed);

    // A new session and a forked child have a new ring, whose replay has no stacks.
    let seed = u64::from(installed_session()) << 32 ^ MAILBOX.state.ring;
    let mix = |hash: u64, frame: Event| {
        (hash.rotate_left(23) ^ frame.subject ^ frame.stamp.rotate_left(29))
            .wrapping_mul(0x9e37_79b9_7f4a_7c15)
    };
    let hash = frames(outermost).fold(seed, mix) >> 17;
    let sent = &SENT[hash as usize % QUERY_STACKS];
    if sent.load(Relaxed) / MAX_USES != hash {
        send_stack(hash, outermost)?;
        sent.store(hash * MAX_USES, Relaxed);
    }
    sent.fetch_add(1, Relaxed);
    recorder::report_text(action::QUERY, hash, &[])
}

#[inline(never)]
unsafe fn send_stack(hash: u64, outermost: Object) -> Option<()> {
    let mut frames = frames(outermost);
    for is_continued in [0, 1] {
        let mut part = [Event { subject: 0, stamp: 0 }; FRAMES_PER_EVENT];
        let count = part.iter_mut().zip(&mut frames).map(|(slot, frame)| *slot = frame).count();
        let bytes = core::slice::from_raw_parts(part.as_ptr().cast::<u8>(), count * size_of::<Event>());
        recorder::report_text(action::QUERY_STACK, hash << 1 | is_continued, &[bytes])?;
    }
    Some(())
}
