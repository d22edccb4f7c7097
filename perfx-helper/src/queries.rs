//! Counts the queries of SQLite, which has no socket for the kernel to watch.
//!
//! The helper wraps the methods that run a query. It reads neither the query nor its parameters.
//! A query's event has only a hash of its stack, and the stack itself is sent when that hash is new.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use crate::hook::{MAX_FUNCTIONS, TEXT_BYTES, action};
use crate::lease::is_wanted;
use crate::libc::ThreadLocalWord;
use crate::mailbox::{MAILBOX, installed_session, load, settings};
use crate::python::{self, Interception, Object, read};
use crate::recorder::token::frame_of;
use crate::recorder::{self, arena, threads};
use crate::ring::{Event, QUERY_STACKS};

/// The first three are the methods of `sqlite3.Cursor`, and the others those of `sqlite3.Connection`.
static INTERCEPTIONS: [Interception; 6] = [
    Interception::new(c"execute", python::FASTCALL, on_query::<0>),
    Interception::new(c"executemany", python::FASTCALL, on_query::<1>),
    Interception::new(c"executescript", python::ONE_ARGUMENT, on_query::<2>),
    Interception::new(c"execute", python::FASTCALL, on_query::<3>),
    Interception::new(c"executemany", python::FASTCALL, on_query::<4>),
    Interception::new(c"executescript", python::ONE_ARGUMENT, on_query::<5>),
];
/// The frame that is making a query on this thread, or zero. In some releases a connection's method calls a cursor's,
/// and the query must count once.
static QUERYING_FRAME: ThreadLocalWord = ThreadLocalWord::new();
const FRAMES_PER_EVENT: usize = TEXT_BYTES / size_of::<Event>();
const MAX_FRAMES: usize = 2 * FRAMES_PER_EVENT;
/// A stack is sent again after this many uses, in case perfx has missed it.
const MAX_USES: u64 = 1 << 10;

/// The hash of each stack that perfx has, above the number of its uses.
static SENT: [AtomicU64; QUERY_STACKS] = [const { AtomicU64::new(0) }; _];

/// Wraps the methods, if queries are wanted and the program has imported SQLite.
pub unsafe fn install() -> Option<()> {
    let _pending = python::PendingError::set_aside();
    // Late in the interpreter's shutdown, asking for the modules is a fatal error.
    if settings().counts_queries == 0 || python::Py_IsInitialized() == 0 {
        return None;
    }
    let module = python::PyDict_GetItemString(python::PyImport_GetModuleDict(), c"_sqlite3".as_ptr());
    if module.is_null() {
        return None;
    }
    QUERYING_FRAME.create()?;
    for (name, interceptions) in [c"Cursor", c"Connection"].into_iter().zip(INTERCEPTIONS.as_chunks::<3>().0)
    {
        let class = python::attribute(module, name)?;
        interceptions.iter().try_for_each(|interception| interception.install_in_class(class.0))?;
    }
    Some(())
}

pub unsafe fn uninstall() {
    for interception in &INTERCEPTIONS {
        interception.uninstall();
    }
}

/// The wrapper for `INTERCEPTIONS[INDEX]`.
unsafe extern "C" fn on_query<const INDEX: usize>(
    own: Object,
    arguments: *const Object,
    count: isize,
) -> Object {
    if !is_wanted() || python::PyInterpreterState_Get() != python::PyInterpreterState_Main() {
        return INTERCEPTIONS[INDEX].call_original(own, arguments, count);
    }
    let frame = python::current_frame() as usize;
    let outer_frame = QUERYING_FRAME.get();
    if frame != outer_frame {
        report();
    }
    QUERYING_FRAME.set(frame);
    let result = INTERCEPTIONS[INDEX].call_original(own, arguments, count);
    QUERYING_FRAME.set(outer_frame);
    result
}

/// Lists the frames of the thread's traced calls, the innermost first, each as its code and its instruction.
unsafe fn frames(outermost: Object) -> impl Iterator<Item = Event> {
    let caller = move |&frame: &Object| (frame != outermost).then(|| read(frame, settings().frame_previous));
    let is_frame = |frame: &Object| !frame.is_null();
    let innermost = Some(python::current_frame()).filter(is_frame);
    let chain = core::iter::successors(innermost, move |frame| caller(frame).filter(is_frame));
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
    let outermost = frame_of(token);
    // The overhead guard prices a query as one more event of the call.
    recorder::count_event(ring, token);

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
