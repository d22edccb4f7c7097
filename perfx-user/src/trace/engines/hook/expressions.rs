//! Gives the helper the expressions that it evaluates: the user's, and those of the entry points.

use std::mem::offset_of;

use bytemuck::Zeroable;
use perfx_common::hook;
use perfx_common::hook::expressions::{MAX_PATHS, MAX_PLANS, Path, Plan, Read};

use super::mailbox::Mailbox;
use crate::cpython::frameworks::{EntryPoint, Role};
use crate::cpython::layout::Layout;
use crate::cpython::selection::Selection;
use crate::cpython::{Code, CodeKind, Expression, Heap, Object, RequestedValues, helper_path};
use crate::trace::ids::FunctionId;

const COUNTS: usize = offset_of!(hook::Mailbox, expressions.counts);
const LATEST_PLANS: usize = offset_of!(hook::Mailbox, expressions.latest_plans);
const PLANS: usize = offset_of!(hook::Mailbox, expressions.plans);
const PATHS: usize = offset_of!(hook::Mailbox, expressions.paths);

/// Empties the tables of a helper that is about to install itself, and gives it the paths of the user's values. Those
/// come first, each at its value's index. The path of a redacted value is left out.
pub fn reset(mailbox: &Mailbox, layout: &Layout, selection: &Selection) {
    let mut paths = vec![Path::zeroed(); selection.values.0.len()];
    for value in selection.values.0.iter().filter(|value| !value.is_redacted) {
        if let Some(path) = helper_path::compile(&value.expression.path, value.expression.takes_length) {
            paths[value.index] = path;
        }
    }
    mailbox.write(offset_of!(hook::Mailbox, expressions.offsets), &[helper_path::offsets(layout)]);
    mailbox.write(LATEST_PLANS, &[0_u32; MAX_PLANS]);
    mailbox.write(PATHS, &paths);
    mailbox.write(COUNTS, &[paths.len() as u32, 0]);
}

/// What is to be read in the calls of one code object.
#[derive(Default)]
struct Reads {
    at_start: Vec<Read>,
    at_end: Vec<Read>,
    /// The paths that the mailbox lacks.
    new_paths: Vec<Path>,
}

/// Adds the plan for `code` to the mailbox. Returns `None` if the code needs none, or there is no room.
pub fn send(
    mailbox: &Mailbox,
    heap: &Heap,
    values: &RequestedValues,
    function: FunctionId,
    code: &Code,
) -> Option<()> {
    let row = EntryPoint::of_code(&code.file, &code.name);
    if row.is_none() && values.is_empty() || code.kind == CodeKind::ClassBody {
        return None;
    }
    let [path_count, plan_count] = mailbox.field::<[u32; 2]>(COUNTS)?.map(|count| count as usize);
    let mut reads = Reads::default();
    reads.add_requested(heap, code, values);
    for (role, text) in row.map(EntryPoint::expressions).unwrap_or_default() {
        // A variable may be missing from this release of the framework.
        reads.add_of_entry_point(heap, code, role, &text.parse().ok()?, path_count);
    }
    let all = [&reads.at_start[..], &reads.at_end].concat();
    if all.is_empty() || path_count + reads.new_paths.len() > MAX_PATHS || plan_count >= MAX_PLANS {
        return None;
    }

    let latest = LATEST_PLANS + function.index() * size_of::<u32>();
    let mut plan = Plan {
        code: code.address,
        next: mailbox.field(latest)?,
        at_start: reads.at_start.len() as u16,
        at_end: reads.at_end.len() as u16,
        ..Plan::zeroed()
    };
    plan.reads.get_mut(..all.len())?.copy_from_slice(&all);
    mailbox.write(PATHS + path_count * size_of::<Path>(), &reads.new_paths);
    mailbox.write(PLANS + plan_count * size_of::<Plan>(), &[plan]);
    mailbox.write(COUNTS, &[(path_count + reads.new_paths.len()) as u32, plan_count as u32 + 1]);
    mailbox.write(latest, &[plan_count as u32 + 1]).then_some(())
}

impl Reads {
    fn add_requested(&mut self, heap: &Heap, code: &Code, values: &RequestedValues) {
        let arguments = heap.arguments(Object(code.address));
        for value in values.of_function(&arguments).iter().filter(|value| !value.is_redacted) {
            let read = |variable| Read {
                variable,
                path: value.index as u16,
                label: (Role::COUNT + value.index) as u16,
            };
            if value.expression.is_of_result(&arguments) {
                self.at_end.push(read(Read::RESULT));
            } else if let Some(offset) =
                heap.variable_offset(Object(code.address), &value.expression.path.variable)
            {
                self.at_start.push(read(offset));
            }
        }
    }

    /// `known_paths` is the number of paths in the mailbox.
    fn add_of_entry_point(
        &mut self,
        heap: &Heap,
        code: &Code,
        role: Role,
        expression: &Expression,
        known_paths: usize,
    ) -> Option<()> {
        let variable = heap.variable_offset(Object(code.address), &expression.variable)?;
        let path = (known_paths + self.new_paths.len()) as u16;
        self.new_paths.push(helper_path::compile(expression, false)?);
        self.at_end.push(Read { variable, path, label: role as u16 });
        Some(())
    }
}
