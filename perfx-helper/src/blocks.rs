//! Ranges of lines. `blocks.py` finds their edges; this reports when a frame crosses one.

use core::ffi::{CStr, c_int};

use crate::dialogue::{self, Turn, settings};
use crate::protocol::{Block, MAX_BLOCKS, NO_FUNCTION, Rule, action, flag, question};
use crate::python::{self, Object, Owned, PyLong_AsLong, PyTuple_GetItem, PyTuple_Size};
use crate::{greenlets, report, rules};

const SOURCE: &str = concat!(include_str!("blocks.py"), "\0");
const FILE_INPUT: c_int = 257;
/// By the two bits that `blocks.py` gives each block at each instruction.
const EDGE_ACTIONS: [u64; 4] = [u64::MAX, action::OPEN, action::CLOSE, action::CLOSE_RAISING];

/// The blocks in `mask`, the outermost first.
#[inline]
unsafe fn chosen(mask: u32) -> impl DoubleEndedIterator<Item = (usize, &'static Block)> {
    settings().blocks.iter().enumerate().filter(move |(index, _)| mask >> index & 1 == 1)
}

/// Reports that a frame stops running: for its blocks, and then for its function.
#[inline]
pub unsafe fn leave_all(rule: &Rule, frame: Object, block_action: u64, function_action: u64) {
    if rule.blocks != 0 {
        chosen(rule.blocks).rev().for_each(|(_, block)| report(block_action, frame, block.function.into()));
    }
    if rule.function != NO_FUNCTION {
        report(function_action, frame, rule.function.into());
    }
}

pub unsafe fn resume_all(rule: &Rule, frame: Object) {
    greenlets::follow();
    if rule.function != NO_FUNCTION {
        report(action::RESUME, frame, rule.function.into());
    }
    chosen(rule.blocks).for_each(|(_, block)| report(action::RESUME, frame, block.function.into()));
}

/// Reports the edges that lie at the byte `offset`. False if there are none.
pub unsafe fn cross(rule: &Rule, frame: Object, offset: c_int) -> bool {
    let (table, at) = (rule.edges as Object, offset.cast_unsigned() as usize / 2);
    if table.is_null() || at >= python::PyBytes_Size(table).cast_unsigned() / 4 {
        return false;
    }
    let edges = python::PyBytes_AsString(table).cast::<u32>().add(at).read_unaligned();
    let actions = || {
        chosen(rule.blocks)
            .map(move |(index, block)| (EDGE_ACTIONS[(edges >> (2 * index) & 3) as usize], block))
    };
    for (action, block) in
        actions().rev().filter(|(action, _)| matches!(*action, action::CLOSE | action::CLOSE_RAISING))
    {
        report(action, frame, block.function.into());
    }
    for (action, block) in actions().filter(|(action, _)| *action == action::OPEN) {
        greenlets::follow();
        report(action, frame, block.function.into());
    }
    edges != 0
}

unsafe fn run(function: &CStr, code: Object, mask: u32) -> Option<Owned> {
    let script =
        Owned::new(python::Py_CompileString(SOURCE.as_ptr().cast(), c"<perfx>".as_ptr(), FILE_INPUT))?;
    let builtins = python::PyEval_GetBuiltins();
    let globals = Owned::new(python::Py_BuildValue(c"{sO}".as_ptr(), c"__builtins__".as_ptr(), builtins))?;
    Owned::new(python::PyEval_EvalCode(script.0, globals.0, globals.0))?;
    let all = &settings().blocks;
    let all =
        Owned::new(python::PyBytes_FromStringAndSize(all.as_ptr().cast(), size_of_val(all).cast_signed()))?;
    let function = python::PyDict_GetItemString(globals.0, function.as_ptr());
    Owned::new(python::PyObject_CallFunction(function, c"OOI".as_ptr(), code, all.0, mask))
}

/// 3.12 and later: a word for each instruction.
pub unsafe fn edges(code: Object, mask: u32) -> Option<Owned> {
    python::shielded(|| run(c"edges", code, mask))
}

/// Before 3.12: the module's code with markers around its blocks, and rules for the markers.
pub unsafe fn rewrite(code: Object, mask: u32) -> Option<Owned> {
    let Some(result) = python::shielded(|| run(c"rewrite", code, mask)) else {
        python::report_failure();
        return None;
    };
    let items = |index| {
        let tuple = PyTuple_GetItem(result.0, index);
        (0..PyTuple_Size(tuple)).map(move |index| PyTuple_GetItem(tuple, index))
    };
    let number = |tuple, index| PyLong_AsLong(PyTuple_GetItem(tuple, index)).cast_unsigned();
    let turn = Turn::wait().filter(|_| crate::is_wanted())?;
    for verdict in items(1) {
        dialogue::tell(question::BLOCK, number(verdict, 0), number(verdict, 1));
    }
    for item in items(2) {
        let (index, edge) =
            (number(item, 1) as usize % MAX_BLOCKS, number(item, 2) as usize % EDGE_ACTIONS.len());
        let rule = Rule { code: PyTuple_GetItem(item, 0) as u64, function: NO_FUNCTION, ..Rule::default() };
        let function = settings().blocks[index].function as u16;
        let marker = Rule { detail: EDGE_ACTIONS[edge], function, flags: flag::MARKER, ..rule };
        rules::hold(&turn, if edge == 0 { Rule { blocks: 1 << index, ..rule } } else { marker });
    }
    let new = PyTuple_GetItem(result.0, 0);
    (new != python::none()).then(|| Owned(python::new_reference(new)))
}
