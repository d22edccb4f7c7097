//! Reports greenlet switches, so that no call is charged for another greenlet's work.

use crate::dialogue::{MAILBOX, load};
use crate::protocol::action;
use crate::python::{self, Method, Object, Owned, PendingError, attribute, call, none};
use crate::{installed, is_wanted, report, thread_local};

/// The session for which this thread has a trace function.
static FOLLOWED: thread_local::Word = thread_local::Word::new();
static ON_SWITCH: Method = Method::new(on_switch);

pub unsafe fn prepare() -> Option<()> {
    FOLLOWED.create()
}

/// greenlet's trace function is per thread, so a thread gets one with its first traced call.
#[inline]
pub unsafe fn follow() {
    if load(&raw mut MAILBOX.has_greenlets) != 0 && FOLLOWED.get() != installed() as usize {
        let _pending = PendingError::set_aside();
        if chain().is_some() {
            FOLLOWED.set(installed() as usize);
        }
    }
}

unsafe fn module() -> Option<Object> {
    // Late in shutdown, asking for the modules is fatal.
    if python::Py_IsInitialized() == 0 {
        return None;
    }
    let module = python::PyDict_GetItemString(python::PyImport_GetModuleDict(), c"greenlet".as_ptr());
    (!module.is_null()).then_some(module)
}

#[cold]
unsafe fn chain() -> Option<Owned> {
    let previous = call!(module()?, c"gettrace", c"")?;
    let own = Owned::new(python::Py_BuildValue(c"OI".as_ptr(), previous.0, installed()))?;
    call!(module()?, c"settrace", c"(O)", ON_SWITCH.bind(own.0)?.0)
}

/// Steps out of the chain, unless another tool has joined it since and will call this one.
#[cold]
unsafe fn unchain(own: Object, previous: Object) -> Option<Owned> {
    let present = call!(module()?, c"gettrace", c"")?;
    (attribute(present.0, c"__self__")?.0 == own).then(|| call!(module()?, c"settrace", c"(O)", previous))?
}

unsafe fn is_parent(parent: Object, child: Object) -> bool {
    let _pending = PendingError::set_aside();
    attribute(child, c"parent").is_some_and(|found| found.0 == parent)
}

/// `own` holds the previous trace function and the session.
unsafe extern "C" fn on_switch(own: Object, arguments: *const Object, _: isize) -> Object {
    // Leaving the chain drops the reference that greenlet had.
    let own = Owned(python::new_reference(own));
    let (event, greenlets, previous) = (*arguments, *arguments.add(1), python::PyTuple_GetItem(own.0, 0));
    if !is_wanted() || python::PyLong_AsLong(python::PyTuple_GetItem(own.0, 1)) != i64::from(installed()) {
        let _pending = PendingError::set_aside();
        unchain(own.0, previous);
    } else if python::PyTuple_Size(greenlets) == 2 {
        let from = python::PyTuple_GetItem(greenlets, 0);
        let to = python::PyTuple_GetItem(greenlets, 1);
        let action = if is_parent(from, to) { action::SWITCH_TO_CHILD } else { action::SWITCH };
        report(action, from, to as u64);
    }
    if previous == none() {
        python::PyErr_Clear();
        return python::new_reference(previous);
    }
    python::PyObject_CallFunction(previous, c"OO".as_ptr(), event, greenlets)
}
