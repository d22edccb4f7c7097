//! Gives the helper the expressions that it evaluates as each call of an entry point ends.

use std::mem::offset_of;

use bytemuck::Zeroable;
use perfx_common::hook::{self, MAX_EXPRESSIONS, step_kind};

use super::mailbox::Mailbox;
use crate::cpython::frameworks::EntryPoint;
use crate::cpython::{Code, Expression, Heap, Object, Step};

/// Adds the expressions for `code` to the mailbox. Returns `None` if the code has none, or there is no room.
pub fn send(mailbox: &Mailbox, heap: &Heap, code: &Code) -> Option<()> {
    let mut compiled = Vec::new();
    for (role, text) in EntryPoint::of_code(&code.file, &code.name)?.expressions() {
        // A variable may be missing from this release of the framework.
        compiled.extend(compile(heap, code, &text.parse().ok()?, role as u32));
    }
    let count: usize = mailbox.field(offset_of!(hook::Mailbox, expression_count))?;
    if compiled.is_empty() || count.saturating_add(compiled.len()) > MAX_EXPRESSIONS {
        return None;
    }
    mailbox.write(offset_of!(hook::Mailbox, expressions) + count * size_of::<hook::Expression>(), &compiled);
    mailbox.write(offset_of!(hook::Mailbox, expression_count), &[count + compiled.len()]);
    Some(())
}

/// Returns `None` if the code lacks the expression's variable, or a name in the expression is too long.
fn compile(heap: &Heap, code: &Code, expression: &Expression, label: u32) -> Option<hook::Expression> {
    let mut compiled = hook::Expression {
        code: code.address,
        variable: heap.variable_offset(Object(code.address), &expression.variable)?,
        label,
        ..hook::Expression::zeroed()
    };
    for (compiled, step) in compiled.steps.iter_mut().zip(&expression.steps) {
        let name;
        (compiled.kind, name, compiled.index) = match step {
            Step::Attribute(name) => (step_kind::ATTRIBUTE, name.as_bytes(), 0),
            Step::Key(key) => (step_kind::KEY, key.as_bytes(), 0),
            Step::Index(index) => (step_kind::INDEX, &[][..], *index),
        };
        if name.len() >= compiled.name.len() {
            return None;
        }
        compiled.name[..name.len()].copy_from_slice(name);
    }
    Some(compiled)
}
