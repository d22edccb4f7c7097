//! Reports switches between greenlets, so that no call is charged with another greenlet's work.
//!
//! The helper joins the chain of functions that `greenlet.settrace` installs, and passes each event on to
//! the function that was installed before.

use crate::lease::is_wanted;
use crate::libc::ThreadLocalWord;
use crate::mailbox::{MAILBOX, installed_session, load};
use crate::recorder;

use crate::python::{self, Method, Object, Owned, PendingError, attribute, call, none};

/// The session for which this thread has the helper's trace function.
static TRACED_SESSION: ThreadLocalWord = ThreadLocalWord::new();
static ON_SWITCH: Method = Method::new(on_switch);

pub unsafe fn prepare() -> Option<()> {
    TRACED_SESSION.create()
}

/// Gives this thread the helper's trace function, if greenlet is in use and the thread does not have it
/// yet. Each thread has its own trace function, so this is called whenever a traced call starts or resumes.
#[inline]
pub unsafe fn trace_this_thread() {
    if load(&raw mut MAILBOX.has_greenlets) != 0 && TRACED_SESSION.get() != installed_session() as usize {
        let _pending = PendingError::set_aside();
        if chain().is_some() {
            TRACED_SESSION.set(installed_session() as usize);
        }
    }
}

unsafe fn module() -> Option<Object> {
    // Late in the interpreter's shutdown, asking for the modules is a fatal error.
    if python::Py_IsInitialized() == 0 {
        return None;
    }
    let module = python::PyDict_GetItemString(python::PyImport_GetModuleDict(), c"greenlet".as_ptr());
    (!module.is_null()).then_some(module)
}

/// Puts the helper's trace function in front of the thread's current one.
#[cold]
unsafe fn chain() -> Option<Owned> {
    let previous = call!(module()?, c"gettrace", c"")?;
    let own = Owned::new(python::Py_BuildValue(c"OI".as_ptr(), previous.0, installed_session()))?;
    call!(module()?, c"settrace", c"(O)", ON_SWITCH.bind(own.0)?.0)
}

/// Restores the `previous` trace function, unless another tool has since put itself in front of the
/// helper's and will go on calling it.
#[cold]
unsafe fn unchain(own: Object, previous: Object) -> Option<Owned> {
    let present = call!(module()?, c"gettrace", c"")?;
    if attribute(present.0, c"__self__")?.0 != own {
        return None;
    }
    call!(module()?, c"settrace", c"(O)", previous)
}

unsafe fn is_parent(parent: Object, child: Object) -> bool {
    let _pending = PendingError::set_aside();
    attribute(child, c"parent").is_some_and(|found| found.0 == parent)
}

/// The trace function. `own` is a tuple of the previous trace function and the session's id.
unsafe extern "C" fn on_switch(own: Object, arguments: *const Object, _: isize) -> Object {
    // `unchain` drops greenlet's reference to `own`, so this takes another to keep the tuple alive.
    let own = Owned(python::new_reference(own));
    let event = *arguments;
    let greenlets = *arguments.add(1);
    let previous = python::PyTuple_GetItem(own.0, 0);
    if !is_wanted()
        || python::PyLong_AsLong(python::PyTuple_GetItem(own.0, 1)) != i64::from(installed_session())
    {
        let _pending = PendingError::set_aside();
        unchain(own.0, previous);
    } else if python::PyTuple_Size(greenlets) == 2 {
        let from = python::PyTuple_GetItem(greenlets, 0);
        let to = python::PyTuple_GetItem(greenlets, 1);
        recorder::report_switch(from, to, || is_parent(from, to));
    }
    if previous == none() {
        python::PyErr_Clear();
        return python::new_reference(previous);
    }
    python::PyObject_CallFunction(previous, c"OO".as_ptr(), event, greenlets)
}
