//! Prepares code for timing *blocks*, which are ranges of lines.
//!
//! An *edge* is a place where control enters or leaves a block. Two Python scripts, which run inside the
//! target, find the edges. From 3.12 `edges.py` lists them, and line events report them. Before that,
//! `rewrite.py` compiles the module again with a *marker*, which is a call of an empty lambda, at each
//! edge.

use core::ffi::CStr;

use crate::hook::{Block, CodeRule, MAX_BLOCKS, NO_FUNCTION, action, flag, request};
use crate::lease::is_wanted;
use crate::lock::StateLock;
use crate::mailbox::settings;
use crate::python::{self, Object, Owned, PyLong_AsLong, PyTuple_GetItem, PyTuple_Size};
use crate::{failure, rpc, rules};

const EDGES_SCRIPT: &str = concat!(include_str!("edges.py"), "\0");
const REWRITE_SCRIPT: &str = concat!(include_str!("rewrite.py"), "\0");
/// The action for each kind of edge, indexed by the numbers that the scripts use. Zero is not an edge.
pub const EDGE_ACTIONS: [u8; 4] = [u8::MAX, action::OPEN, action::CLOSE, action::CLOSE_RAISING];

/// Returns the blocks that have a bit in `mask`, with their indices. The outermost comes first.
#[inline]
pub unsafe fn selected_blocks(mask: u32) -> impl DoubleEndedIterator<Item = (usize, &'static Block)> {
    settings().blocks.iter().enumerate().filter(move |(index, _)| mask >> index & 1 == 1)
}

/// Runs `source`, which must end with NUL, in a fresh namespace. Then calls its `function` with `code`, the
/// table of blocks, and `mask`.
unsafe fn run(source: &str, function: &CStr, code: Object, mask: u32) -> Option<Owned> {
    let script = Owned::new(python::Py_CompileString(
        source.as_ptr().cast(),
        c"<perfx>".as_ptr(),
        python::FILE_INPUT,
    ))?;
    let builtins = python::PyEval_GetBuiltins();
    let globals = Owned::new(python::Py_BuildValue(c"{sO}".as_ptr(), c"__builtins__".as_ptr(), builtins))?;
    Owned::new(python::PyEval_EvalCode(script.0, globals.0, globals.0))?;
    let all = &settings().blocks;
    let all =
        Owned::new(python::PyBytes_FromStringAndSize(all.as_ptr().cast(), size_of_val(all).cast_signed()))?;
    let function = python::PyDict_GetItemString(globals.0, function.as_ptr());
    Owned::new(python::PyObject_CallFunction(function, c"OOI".as_ptr(), code, all.0, mask))
}

/// From 3.12, returns the `bytes` object for [`CodeRule::edges`]. It has a `u32` for each instruction, with
/// two bits for each block.
pub unsafe fn edges(code: Object, mask: u32) -> Option<Owned> {
    python::run_deferring_signal_errors(|| run(EDGES_SCRIPT, c"edges", code, mask))
}

/// Before 3.12, returns a module's code with markers around its blocks, or `None` if it cannot be
/// rewritten. This also adds the markers' rules, and tells perfx the result for each block.
pub unsafe fn rewrite(code: Object, mask: u32) -> Option<Owned> {
    let Some(result) = python::run_deferring_signal_errors(|| run(REWRITE_SCRIPT, c"rewrite", code, mask))
    else {
        failure::report();
        return None;
    };
    let items = |index| {
        let tuple = PyTuple_GetItem(result.0, index);
        (0..PyTuple_Size(tuple)).map(move |index| PyTuple_GetItem(tuple, index))
    };
    let number = |tuple, index| PyLong_AsLong(PyTuple_GetItem(tuple, index)).cast_unsigned();
    let lock = StateLock::acquire()?;
    if !is_wanted() {
        return None;
    }
    for block in items(1) {
        rpc::notify(request::BLOCK, number(block, 0), number(block, 1));
    }
    for item in items(2) {
        let index = number(item, 1) as usize % MAX_BLOCKS;
        let edge = number(item, 2) as usize % EDGE_ACTIONS.len();
        let rule =
            CodeRule { code: PyTuple_GetItem(item, 0) as u64, function: NO_FUNCTION, ..CodeRule::default() };
        if edge == 0 {
            // This code is not a marker, but a generator or coroutine that contains the block.
            rules::insert(&lock, CodeRule { blocks: 1 << index, ..rule });
        } else {
            let function = settings().blocks[index].function as u16;
            rules::insert(
                &lock,
                CodeRule { detail: EDGE_ACTIONS[edge].into(), function, flags: flag::MARKER, ..rule },
            );
        }
    }
    let new = PyTuple_GetItem(result.0, 0);
    if new == python::none() { None } else { Some(Owned(python::new_reference(new))) }
}
