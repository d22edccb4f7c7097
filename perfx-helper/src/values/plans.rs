//! Finds what perfx wants to be read in a call.

use core::sync::atomic::{AtomicU64, Ordering};

use crate::hook::expressions::{
    MAX_NAME_CHARACTERS, MAX_PATHS, MAX_PLANS, Name, Path, Plan, Read, Step, step_kind,
};
use crate::mailbox::{MAILBOX, load};
use crate::python::{self, Owned, PendingError};

/// Returns the plan for one of a function's code objects. Nearly every function has only one.
#[inline]
pub unsafe fn find(code: u64, function: u16) -> Option<&'static Plan> {
    let latest = (&raw mut MAILBOX.expressions.latest_plans).cast::<u32>();
    let mut number = load(latest.add(usize::from(function) % MAX_PLANS));
    loop {
        let index = number.checked_sub(1)? as usize % MAX_PLANS;
        let plan = &*(&raw const MAILBOX.expressions.plans).cast::<Plan>().add(index);
        if plan.code == code {
            return Some(plan);
        }
        // A plan leads only to earlier ones, so the search ends.
        number = plan.next.min(number - 1);
    }
}

/// Returns the path of a read, with its names hashed.
#[inline]
pub unsafe fn path(read: Read) -> Option<&'static Path> {
    let path = (&raw mut MAILBOX.expressions.paths).cast::<Path>().add(usize::from(read.path) % MAX_PATHS);
    let first = path.cast::<Step>();
    if (*first).kind != step_kind::END
        && hash_of(&raw mut (*first).name).load(Ordering::Acquire) == Name::UNHASHED
    {
        hash_names(path)?;
    }
    Some(&*path)
}

unsafe fn hash_of<'a>(name: *mut Name) -> &'a AtomicU64 {
    AtomicU64::from_ptr(&raw mut (*name).hash)
}

/// Hashes the first step's name last, so that it shows whether all are hashed.
#[cold]
unsafe fn hash_names(path: *mut Path) -> Option<()> {
    let _pending = PendingError::set_aside();
    for index in (0..(*path).steps.len()).rev() {
        let step = path.cast::<Step>().add(index);
        if (*step).kind != step_kind::END {
            hash(&raw mut (*step).method)?;
            hash(&raw mut (*step).name)?;
        }
    }
    Some(())
}

unsafe fn hash(name: *mut Name) -> Option<()> {
    let characters = ((*name).characters as usize).min(MAX_NAME_CHARACTERS).cast_signed();
    let data = (&raw const (*name).data).cast();
    let string =
        Owned::new(python::PyUnicode_FromKindAndData((*name).width.cast_signed(), data, characters))?;
    hash_of(name).store(python::PyObject_Hash(string.0).cast_unsigned(), Ordering::Release);
    Some(())
}
