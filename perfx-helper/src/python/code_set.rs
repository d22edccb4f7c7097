//! A set of code objects that keeps none of them alive.

use core::ptr::{null, null_mut};

use super::ffi::{self, Object, PyTuple_GetItem};
use super::objects::{Owned, none};
use crate::static_cell::Shared;

/// The entries of freed code are removed when the set reaches twice its size after the last removal, plus
/// this number.
const MIN_GROWTH: isize = 1_024;

pub struct CodeSet {
    /// A dict from each code object's address to a weak reference. The objects cannot be the keys, because
    /// they compare by value.
    references: Shared<Object>,
    /// The size at which the entries of freed code are next removed.
    prune_at: Shared<isize>,
}

impl CodeSet {
    pub const fn new() -> Self {
        Self { references: Shared::new(null_mut()), prune_at: Shared::new(MIN_GROWTH) }
    }

    /// Creates the dict. This must succeed before any other method is used.
    pub unsafe fn create(&self) -> Option<()> {
        if self.references.get().is_null() {
            self.references.set(Owned::new(ffi::PyDict_New())?.leak());
        }
        Some(())
    }

    /// Drops the pointer to the dict, once the interpreter that owned it has been finalized.
    pub unsafe fn forget(&self) {
        self.references.set(null_mut());
    }

    pub unsafe fn add(&self, code: Object) -> Option<()> {
        let references = self.references.get();
        if ffi::PyDict_Size(references) >= self.prune_at.get() {
            self.remove_where(|code| Some(code.is_none()))?;
            self.prune_at.set(2 * ffi::PyDict_Size(references) + MIN_GROWTH);
        }
        let address = Owned::new(ffi::PyLong_FromVoidPtr(code))?;
        let reference = Owned::new(ffi::PyWeakref_NewRef(code, null_mut()))?;
        (ffi::PyDict_SetItem(references, address.0, reference.0) == 0).then_some(())
    }

    /// Empties the set, and calls `visit` with each code object that is still alive.
    pub unsafe fn drain(&self, mut visit: impl FnMut(Object) -> Option<()>) -> Option<()> {
        self.remove_where(|code| {
            if let Some(code) = code {
                visit(code)?;
            }
            Some(true)
        })
    }

    pub unsafe fn snapshot(&self) -> Option<Snapshot> {
        Owned::new(ffi::PyDict_Items(self.references.get())).map(Snapshot)
    }

    /// Removes the entries for which `should_remove` returns true. It is given `None` for code that has
    /// been freed.
    unsafe fn remove_where(
        &self,
        mut should_remove: impl FnMut(Option<Object>) -> Option<bool>,
    ) -> Option<()> {
        self.snapshot()?.each_entry(|address, code| {
            // Without a GIL, another thread may have removed the entry first.
            if should_remove(code)? && ffi::PyDict_DelItem(self.references.get(), address) != 0 {
                ffi::PyErr_Clear();
            }
            Some(())
        })
    }
}

/// The members that a [`CodeSet`] had at one time.
pub struct Snapshot(Owned);

impl Snapshot {
    /// Calls `visit` with each code object that is still alive.
    pub unsafe fn each(&self, mut visit: impl FnMut(Object) -> Option<()>) -> Option<()> {
        self.each_entry(|_, code| code.map_or(Some(()), &mut visit))
    }

    unsafe fn each_entry(&self, mut visit: impl FnMut(Object, Option<Object>) -> Option<()>) -> Option<()> {
        let items = self.0.0;
        (0..ffi::PyList_Size(items)).try_for_each(|index| {
            let item = ffi::PyList_GetItem(items, index);
            // Calling a weak reference gives its object, or `None` if that has been freed.
            let code = Owned::new(ffi::PyObject_CallFunction(PyTuple_GetItem(item, 1), null()))?;
            visit(PyTuple_GetItem(item, 0), (code.0 != none()).then_some(code.0))
        })
    }
}
