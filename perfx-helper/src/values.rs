//! Evaluates perfx's expressions in the frame of a call that is ending, and records their values.
//!
//! No code of the program runs. An attribute that is a property, or any other descriptor but a slot, has no value.

use core::sync::atomic::{AtomicU64, Ordering};

use crate::hook::{Expression, ExpressionStep, MAX_EXPRESSIONS, VALUE_BYTES, action, step_kind, value_kind};
use crate::mailbox::{MAILBOX, settings};
use crate::python::{self, Object, Owned, PendingError, new_reference, read};
use crate::recorder;

// These are flags of a class. CPython's stable ABI fixes their values.
const INTEGER: u64 = 1 << 24;
const LIST: u64 = 1 << 25;
const TUPLE: u64 = 1 << 26;
const STRING: u64 = 1 << 28;
const DICT: u64 = 1 << 29;

#[inline(never)]
pub unsafe fn report(code: u64, function: u16, frame: Object) {
    if !recorder::is_admitted(frame, function) {
        return;
    }
    let _pending = PendingError::set_aside();
    let count = AtomicU64::from_ptr(&raw mut MAILBOX.expression_count).load(Ordering::Acquire) as usize;
    let all = core::slice::from_raw_parts(
        (&raw const MAILBOX.expressions).cast::<Expression>(),
        count.min(MAX_EXPRESSIONS),
    );
    for expression in all.iter().filter(|expression| expression.code == code) {
        if evaluate(expression, frame).and_then(|value| record(value.0, expression.label)).is_none() {
            python::PyErr_Clear();
        }
    }
}

unsafe fn class_of(object: Object) -> Object {
    read(object, settings().object_class)
}

unsafe fn has_flag(object: Object, flag: u64) -> bool {
    read::<u64>(class_of(object), settings().class_flags) & flag != 0
}

/// Takes a new reference to an object, unless it is null.
unsafe fn own(borrowed: Object) -> Option<Owned> {
    if borrowed.is_null() { None } else { Some(Owned(new_reference(borrowed))) }
}

unsafe fn evaluate(expression: &Expression, frame: Object) -> Option<Owned> {
    let mut value = own(python::variable(frame, expression.variable))?;
    if class_of(value.0) == &raw mut python::PyCell_Type {
        value = Owned::new(python::PyCell_Get(value.0))?;
    }
    for step in expression.steps.iter().take_while(|step| step.kind != step_kind::END) {
        value = follow(value.0, step)?;
    }
    Some(value)
}

unsafe fn follow(object: Object, step: &ExpressionStep) -> Option<Owned> {
    if step.kind == step_kind::INDEX {
        return item(object, step.index as isize);
    }
    let name = Owned::new(python::PyUnicode_InternFromString(step.name.as_ptr().cast()))?;
    if step.kind == step_kind::KEY {
        if !has_flag(object, DICT) {
            return None;
        }
        // A borrowed reference would not be safe without a GIL. The method of `dict` itself ignores what a
        // subclass overrides.
        if settings().is_free_threaded != 0 {
            return python::call!(&raw mut python::PyDict_Type, c"get", c"OO", object, name.0);
        }
        return own(python::PyDict_GetItem(object, name.0));
    }
    let in_class = python::_PyType_Lookup(class_of(object), name.0);
    let would_run_code = !in_class.is_null()
        && class_of(in_class) != &raw mut python::PyMemberDescr_Type
        && read::<usize>(class_of(in_class), settings().class_descriptor_get) != 0;
    if would_run_code { None } else { Owned::new(python::PyObject_GenericGetAttr(object, name.0)) }
}

unsafe fn item(sequence: Object, index: isize) -> Option<Owned> {
    let from_start = |length: isize| if index < 0 { length.wrapping_add(index) } else { index };
    if has_flag(sequence, TUPLE) {
        return own(python::PyTuple_GetItem(sequence, from_start(python::PyTuple_Size(sequence))));
    }
    if !has_flag(sequence, LIST) {
        return None;
    }
    python::call!(&raw mut python::PyList_Type, c"__getitem__", c"On", sequence, index)
}

unsafe fn record(value: Object, label: u32) -> Option<()> {
    let report = |kind: u8, bytes: &[u8]| {
        recorder::report_text(action::VALUE, u64::from(label) << 8 | u64::from(kind), &[bytes])
    };
    if has_flag(value, STRING) {
        let text = python::text(value);
        return report(value_kind::STRING, text.get(..VALUE_BYTES).unwrap_or(text));
    }
    if !has_flag(value, INTEGER) {
        return report(value_kind::ADDRESS, &(value as u64).to_le_bytes());
    }
    let number = python::PyLong_AsLong(value);
    if !python::PyErr_Occurred().is_null() {
        return None;
    }
    report(value_kind::INTEGER, &number.to_le_bytes())
}
