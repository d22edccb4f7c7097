//! Puts the helper's frame evaluator in the interpreter's one slot for such a function, and takes it out
//! again.

use core::ffi::c_int;

use crate::hook::status;
use crate::libc::symbol;
use crate::mailbox::{MAILBOX, store};
use crate::python::{self, _PyEval_EvalFrameDefault, Object, Owned};
use crate::static_cell::Shared;

pub type Evaluator = unsafe extern "C" fn(thread: Object, frame: Object, throwing: c_int) -> Object;

#[derive(Clone, Copy)]
struct Slot {
    get: unsafe extern "C" fn(interpreter: Object) -> *const (),
    set: unsafe extern "C" fn(interpreter: Object, Evaluator),
    /// The helper's own evaluator.
    own: Evaluator,
}

static SLOT: Shared<Option<Slot>> = Shared::new(None);

impl Slot {
    /// Puts `new` in the slot if `old` is there, and returns whether it was.
    unsafe fn exchange(&self, old: Evaluator, new: Evaluator) -> bool {
        let interpreter = python::PyInterpreterState_Main();
        if (self.get)(interpreter) != old as *const () {
            return false;
        }
        (self.set)(interpreter, new);
        true
    }
}

/// Installs `own` as the evaluator. This fails if another tool has the slot.
#[allow(clippy::missing_transmute_annotations)]
pub unsafe fn install(own: Evaluator) -> Option<()> {
    let slot = Slot {
        get: core::mem::transmute(symbol(c"_PyInterpreterState_GetEvalFrameFunc")?),
        set: core::mem::transmute(symbol(c"_PyInterpreterState_SetEvalFrameFunc")?),
        own,
    };
    SLOT.set(Some(slot));
    MAILBOX.state.evaluator = own as *const () as u64;
    MAILBOX.state.evaluator_changes = 0;
    // The helper's evaluator may be there already: a tool that took the slot in an earlier session may have
    // restored it since.
    let take = || slot.exchange(_PyEval_EvalFrameDefault, own) || slot.exchange(own, own);
    if !take() && !run_empty_frame().is_some_and(|_| take()) {
        store(&raw mut MAILBOX.state.status, status::EVALUATOR_TAKEN);
        return None;
    }
    Some(())
}

/// Gives the evaluator in the slot a frame to run. If that is the helper of another release, which a killed
/// perfx has left behind, it then uninstalls itself.
unsafe fn run_empty_frame() -> Option<Owned> {
    let code = Owned::new(python::Py_CompileString(c"".as_ptr(), c"<perfx>".as_ptr(), python::FILE_INPUT))?;
    let globals = Owned::new(python::PyDict_New())?;
    Owned::new(python::PyEval_EvalCode(code.0, globals.0, globals.0))
}

/// Restores Python's own evaluator. Returns false if the helper's was not in the slot.
pub unsafe fn restore_default() -> bool {
    SLOT.get().is_some_and(|slot| slot.exchange(slot.own, _PyEval_EvalFrameDefault))
}

unsafe fn is_out() -> bool {
    MAILBOX.state.evaluator_changes % 2 == 1
}

/// Counts a removal or a return of the evaluator. The count lets perfx tell an evaluator that is out
/// for a while from one that another tool has replaced.
unsafe fn count_change() {
    let changes = &raw mut MAILBOX.state.evaluator_changes;
    changes.write_volatile(changes.read().wrapping_add(1));
}

/// Gives the slot back to Python until [`put_back`] is called. Returns false if another tool has the slot.
pub unsafe fn take_out() -> bool {
    if is_out() {
        return true;
    }
    count_change();
    let is_done = restore_default();
    if !is_done {
        count_change();
    }
    is_done
}

pub unsafe fn put_back() {
    if is_out()
        && let Some(slot) = SLOT.get()
    {
        slot.exchange(_PyEval_EvalFrameDefault, slot.own);
        count_change();
    }
}
