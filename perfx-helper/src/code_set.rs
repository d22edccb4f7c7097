//! A set of code objects that keeps none of them alive.

use core::ptr::{null, null_mut};

use crate::python::{self, Object, Owned, PyTuple_GetItem, Shared};

/// Entries of freed code are dropped once the set has doubled, and has grown by this many more.
const LEAST_GROWTH: isize = 1_024;

pub struct CodeSet {
    /// A dict from each object's address to a weak reference. Code objects themselves compare by value.
    references: Shared<Object>,
    prune_at: Shared<isize>,
}

impl CodeSet {
    pub const fn new() -> Self {
        Self { references: Shared::new(null_mut()), prune_at: Shared::new(LEAST_GROWTH) }
    }

    /// Must succeed before any other method is used.
    pub unsafe fn create(&self) -> Option<()> {
        if self.references.get().is_null() {
            self.references.set(Owned::new(python::PyDict_New())?.leak());
        }
        Some(())
    }

    /// The interpreter is gone, and the dict with it.
    pub unsafe fn forget(&self) {
        self.references.set(null_mut());
    }

    pub unsafe fn add(&self, code: Object) -> Option<()> {
        let references = self.references.get();
        if python::PyDict_Size(references) >= self.prune_at.get() {
            self.remove_where(|code| Some(code.is_none()))?;
            self.prune_at.set(2 * python::PyDict_Size(references) + LEAST_GROWTH);
        }
        let address = Owned::new(python::PyLong_FromVoidPtr(code))?;
        let reference = Owned::new(python::PyWeakref_NewRef(code, null_mut()))?;
        (python::PyDict_SetItem(references, address.0, reference.0) == 0).then_some(())
    }

    /// Empties the set, and shows `visit` the code that is still alive.
    pub unsafe fn drain(&self, mut visit: impl FnMut(Object) -> Option<()>) -> Option<()> {
        self.remove_where(|code| {
            if let Some(code) = code {
                visit(code)?;
            }
            Some(true)
        })
    }

    pub unsafe fn snapshot(&self) -> Option<Snapshot> {
        Owned::new(python::PyDict_Items(self.references.get())).map(Snapshot)
    }

    /// `should_go` is given `None` for code that has been freed.
    unsafe fn remove_where(&self, mut should_go: impl FnMut(Option<Object>) -> Option<bool>) -> Option<()> {
        self.snapshot()?.each_entry(|address, code| {
            // Without a GIL, another thread may have removed the entry first.
            if should_go(code)? && python::PyDict_DelItem(self.references.get(), address) != 0 {
                python::PyErr_Clear();
            }
            Some(())
        })
    }
}

/// The members that a [`CodeSet`] had at one time.
pub struct Snapshot(Owned);

impl Snapshot {
    /// Shows `visit` the code that is still alive.
    pub unsafe fn each(&self, mut visit: impl FnMut(Object) -> Option<()>) -> Option<()> {
        self.each_entry(|_, code| code.map_or(Some(()), &mut visit))
    }

    unsafe fn each_entry(&self, mut visit: impl FnMut(Object, Option<Object>) -> Option<()>) -> Option<()> {
        let items = self.0.0;
        (0..python::PyList_Size(items)).try_for_each(|index| {
            let item = python::PyList_GetItem(items, index);
            let code = Owned::new(python::PyObject_CallFunction(PyTuple_GetItem(item, 1), null()))?;
            visit(PyTuple_GetItem(item, 0), (code.0 != python::none()).then_some(code.0))
        })
    }
}
