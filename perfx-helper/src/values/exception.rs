//! Records the class of the exception with which a traced call ends, and the line that raised it.

use core::ffi::c_int;
use core::ptr::null_mut;

use super::memory::OwnMemory;
use super::{Batch, bounded_name};
use crate::hook::FIRST_CALLEE;
use crate::hook::expressions::{Memory as _, ValueHeader, value_kind};
use crate::mailbox::{MAILBOX, settings};
use crate::python::{self, Object, Owned, PendingError, read, text};
use crate::recorder;

/// The line of an exception that has passed through more frames than this is not looked for.
const MAX_TRACEBACK_ENTRIES: usize = 1_024;
/// This flag of a class says that it is an exception's. CPython's stable ABI fixes its value.
const EXCEPTION_CLASS: u64 = 1 << 30;
/// From 3.11, an exception's traceback follows its dict, its arguments and its notes.
const EXCEPTION_TRACEBACK: u32 = 24;
/// These are offsets from the first field of a traceback entry, which leads to the next entry.
const ENTRY_FRAME: u32 = 8;
const ENTRY_INSTRUCTION: u32 = 16;
const ENTRY_LINE: u32 = 20;

unsafe fn field<T>(object: Object, offset: u32) -> T {
    read(object, MAILBOX.expressions.offsets.first_field + offset)
}

unsafe fn class_of(object: Object) -> Object {
    read(object, settings().object_class)
}

/// Records the exception that `sys.monitoring` has passed to a callback.
#[inline(never)]
pub unsafe fn report(function: u16, frame: Object, exception: Object) {
    let Some(token) = traced_call(function, frame) else { return };
    let mut memory = OwnMemory::new();
    let has_traceback = is_exception(exception) && memory.lock(exception as u64);
    let traceback = if has_traceback { field(exception, EXCEPTION_TRACEBACK) } else { null_mut() };
    record(token, class_of(exception), innermost(&mut memory, traceback));
}

/// Records the exception that is pending before 3.12. A profile function is called with none.
#[inline(never)]
pub unsafe fn report_pending(function: u16, frame: Object) {
    let Some(token) = traced_call(function, frame) else { return };
    let pending = PendingError::set_aside();
    // An exception that C code has raised may not have an instance yet.
    let class = if is_exception(pending.value()) { class_of(pending.value()) } else { pending.class() };
    record(token, class, innermost(&mut OwnMemory::new(), pending.traceback()));
}

unsafe fn traced_call(function: u16, frame: Object) -> Option<u64> {
    if function >= FIRST_CALLEE { None } else { recorder::admitted_token(frame, function) }
}

unsafe fn is_exception(object: Object) -> bool {
    !object.is_null() && read::<u64>(class_of(object), settings().class_flags) & EXCEPTION_CLASS != 0
}

/// Returns the entry of a traceback in which the exception was raised.
unsafe fn innermost(memory: &mut OwnMemory, mut entry: Object) -> Option<Object> {
    for _ in 0..MAX_TRACEBACK_ENTRIES {
        if entry.is_null()
            || class_of(entry) != &raw mut python::PyTraceBack_Type
            || !memory.lock(entry as u64)
        {
            return None;
        }
        let next: Object = field(entry, 0);
        if next.is_null() {
            return Some(entry);
        }
        entry = next;
    }
    None
}

/// Returns the function, the file and the line of a traceback's entry.
unsafe fn place<'a>(entry: Object) -> Option<([&'a [u8]; 2], c_int)> {
    let frame: Object = field(entry, ENTRY_FRAME);
    if frame.is_null() {
        return None;
    }
    // The frame keeps its code alive.
    let code = Owned::new(python::PyFrame_GetCode(frame))?;
    let line = match field(entry, ENTRY_LINE) {
        // Recent releases work the line out only when it is asked for.
        -1 => line_at(code.0, field(entry, ENTRY_INSTRUCTION)),
        line => line,
    };
    Some(([settings().code_name, settings().code_file].map(|name| text(read(code.0, name))), line))
}

/// Returns the line of the instruction at a byte offset. A program can make a traceback with any offset, and Python
/// does not check it.
unsafe fn line_at(code: Object, offset: c_int) -> c_int {
    // From 3.11 a code object's size, which follows its class, is the number of its instructions.
    let bytes = if settings().minor < 11 { 0 } else { 2 * read::<isize>(code, settings().object_class + 8) };
    if (0..bytes).contains(&(offset as isize)) { python::PyCode_Addr2Line(code, offset) } else { 0 }
}

unsafe fn record(token: u64, class: Object, entry: Option<Object>) {
    let name = if class.is_null() { &[] } else { bounded_name(read(class, settings().class_name)) };
    let ([function, file], line) = entry.and_then(|entry| place(entry)).unwrap_or_default();
    let header = ValueHeader {
        kind: value_kind::EXCEPTION,
        argument: line.max(0).cast_unsigned(),
        ..ValueHeader::default()
    };
    Batch { token, is_at_end: true, is_empty: true }
        .record(header, &[name, &[0], function, &[0], file, &[0]]);
}
