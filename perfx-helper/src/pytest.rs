//! Records which test pytest is running. pytest puts the test's id in its environment, so the helper wraps
//! the two functions through which `os.environ` changes that.

use crate::hook::{action, location};
use crate::lease::is_wanted;
use crate::python::{self, Interception, Object};
use crate::static_cell::Shared;
use crate::{libc, recorder};

static INTERCEPTIONS: [Interception; 2] = [
    Interception::new(c"putenv", python::FASTCALL, on_call::<0>),
    Interception::new(c"unsetenv", python::ONE_ARGUMENT, on_call::<1>),
];
/// The hash of the id that the environment had last.
static LAST_ID: Shared<u64> = Shared::new(0);

unsafe fn current_test<'a>() -> &'a [u8] {
    libc::variable(c"PYTEST_CURRENT_TEST")
}

pub unsafe fn install() -> Option<()> {
    let module = python::PyDict_GetItemString(python::PyImport_GetModuleDict(), c"posix".as_ptr());
    // A process that a test has started inherits the id, and must not be taken for a test runner.
    LAST_ID.set(location::hash_module(current_test()));
    if module.is_null() {
        return Some(());
    }
    INTERCEPTIONS.iter().try_for_each(|interception| interception.install(module))
}

pub unsafe fn uninstall() {
    for interception in &INTERCEPTIONS {
        interception.uninstall();
    }
}

/// The wrapper for `INTERCEPTIONS[INDEX]`.
unsafe extern "C" fn on_call<const INDEX: usize>(
    module: Object,
    arguments: *const Object,
    count: isize,
) -> Object {
    let result = INTERCEPTIONS[INDEX].call_original(module, arguments, count);
    if is_wanted() && python::PyInterpreterState_Get() == python::PyInterpreterState_Main() {
        let id = current_test();
        let hash = location::hash_module(id);
        if LAST_ID.replace(hash) != hash {
            recorder::report_text(action::TEST, 0, &[id]);
        }
    }
    result
}
