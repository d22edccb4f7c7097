//! Records the values of perfx's expressions as a call starts and ends, and the exception with which it ends.
//!
//! The [`crate::hook::expressions::Reader`] evaluates the expressions, so no code of the program runs.

pub mod exception;
mod memory;
mod plans;

use core::ptr::null_mut;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use self::memory::OwnMemory;
use crate::hook::action;
use crate::hook::expressions::{Failure, Path, Read, Reader, Text, Value, ValueHeader, reason, value_kind};
use crate::mailbox::MAILBOX;
use crate::python::{self, Object};
use crate::{kernel, libc, recorder};

/// Without a GIL, an expression is tried this many times while other threads hold a lock that it needs.
const ATTEMPTS: u32 = 8;
const RETRY_MICROSECONDS: u32 = 50;
/// The lock may be the calling thread's own, so that no retry can succeed. After a read has used up its attempts,
/// none is retried for this long.
const RETRY_PAUSE_NS: u64 = 200_000_000;
static NO_RETRY_UNTIL_NS: AtomicU64 = AtomicU64::new(0);
const MAX_CLASS_NAME_BYTES: usize = 128;

/// The values of one call that are recorded together.
struct Batch {
    token: u64,
    is_at_end: bool,
    is_empty: bool,
}

/// Records the values that a call has at its start, which must have been recorded just before.
#[inline(never)]
pub unsafe fn report_at_start(code: u64, function: u16, frame: Object) {
    let Some(plan) = plans::find(code, function).filter(|plan| plan.at_start > 0) else { return };
    let Some(token) = recorder::admitted_token(frame, function) else { return };
    let mut batch = Batch { token, is_at_end: false, is_empty: true };
    for read in plan.reads.iter().take(plan.at_start.into()) {
        batch.add(*read, frame, null_mut());
    }
}

/// Records the values that a call has if `action` ends it, which must be recorded just after. `result` is null
/// unless the call returns something.
#[inline(never)]
pub unsafe fn report_at_end(code: u64, function: u16, frame: Object, action: u8, result: Object) {
    if matches!(action, action::AWAIT | action::YIELD | action::ABANDON) {
        return;
    }
    let Some(plan) = plans::find(code, function) else { return };
    let Some(token) = recorder::admitted_token(frame, function) else { return };
    // The exception has begun the batch of a call that raises.
    let mut batch = Batch { token, is_at_end: true, is_empty: action != action::RAISE };
    // The frame of a generator that is being freed has lost its variables.
    if matches!(action, action::RETURN | action::RAISE) {
        for read in plan.reads.iter().skip(plan.at_start.into()).take(plan.at_end.into()) {
            batch.add(*read, frame, result);
        }
    }
    if batch.is_empty {
        batch.record(ValueHeader { kind: value_kind::NOTHING, ..ValueHeader::default() }, &[]);
    }
}

#[allow(static_mut_refs)]
unsafe fn reader() -> Reader<'static, OwnMemory> {
    Reader { memory: OwnMemory::new(), offsets: &MAILBOX.expressions.offsets }
}

unsafe fn evaluate(
    reader: &mut Reader<OwnMemory>,
    read: Read,
    path: &Path,
    frame: Object,
    result: Object,
) -> Result<Value, Failure> {
    let start = match read.variable {
        Read::RESULT => result as u64,
        offset => reader.variable(python::variable(frame, offset) as u64)?,
    };
    reader.evaluate(start, path)
}

/// Returns the name of the class of `object`, which may be null.
unsafe fn class_name<'a>(reader: &Reader<OwnMemory>, object: u64) -> &'a [u8] {
    match if object == 0 { None } else { reader.class_name(object) } {
        Some(name) => bounded_name(name as *const u8),
        None => &[],
    }
}

unsafe fn bounded_name<'a>(name: *const u8) -> &'a [u8] {
    let length = (0..MAX_CLASS_NAME_BYTES).take_while(|&index| name.add(index).read_volatile() != 0).count();
    core::slice::from_raw_parts(name, length)
}

#[cold]
unsafe fn may_retry(attempt: u32) -> bool {
    let now_ns = libc::monotonic_ns();
    if attempt == ATTEMPTS {
        NO_RETRY_UNTIL_NS.store(now_ns.wrapping_add(RETRY_PAUSE_NS), Relaxed);
    }
    now_ns >= NO_RETRY_UNTIL_NS.load(Relaxed)
}

impl Batch {
    unsafe fn add(&mut self, read: Read, frame: Object, result: Object) {
        let Some(path) = plans::path(read) else { return };
        let label = read.label as u8;
        for attempt in 1..=ATTEMPTS {
            // The reader's locks keep the value alive until it has been recorded.
            let mut reader = reader();
            match evaluate(&mut reader, read, path, frame, result) {
                Ok(value) => return self.record_value(&reader, label, value),
                Err(Failure { reason: reason::LOCKED, .. }) if may_retry(attempt) => {}
                Err(Failure { reason, step, object }) => {
                    let argument = u32::from(step) << 8 | u32::from(reason);
                    let header =
                        ValueHeader { kind: value_kind::FAILURE, label, argument, ..ValueHeader::default() };
                    return self.record(header, &[class_name(&reader, object)]);
                }
            }
            drop(reader);
            kernel::sleep(RETRY_MICROSECONDS * attempt);
        }
    }

    #[inline]
    unsafe fn record_value(&mut self, reader: &Reader<OwnMemory>, label: u8, value: Value) {
        let header = |kind| ValueHeader { kind, label, ..ValueHeader::default() };
        match value {
            Value::None => self.record(header(value_kind::NONE), &[]),
            Value::Bool(is_true) => {
                self.record(header(value_kind::BOOL), &[&u64::from(is_true).to_le_bytes()]);
            }
            Value::Integer(number) => self.record(header(value_kind::INTEGER), &[&number.to_le_bytes()]),
            Value::Float(bits) => self.record(header(value_kind::FLOAT), &[&bits.to_le_bytes()]),
            Value::String(text) => self.record_text(header(value_kind::STRING), text),
            Value::Bytes(text) => self.record_text(header(value_kind::BYTES), text),
            Value::Object(object) => {
                self.record(header(value_kind::OBJECT), &[&object.to_le_bytes(), class_name(reader, object)]);
            }
        }
    }

    unsafe fn record_text(&mut self, header: ValueHeader, text: Text) {
        let bytes = core::slice::from_raw_parts(text.data as *const u8, text.characters * text.width);
        self.record(ValueHeader { is_cut: text.is_cut, argument: text.width as u32, ..header }, &[bytes]);
    }

    #[inline]
    unsafe fn record(&mut self, header: ValueHeader, pieces: &[&[u8]]) {
        let header = ValueHeader { is_at_end: self.is_at_end, begins_batch: self.is_empty, ..header };
        self.is_empty = false;
        recorder::report_value(header.to_detail(), self.token, pieces);
    }
}
