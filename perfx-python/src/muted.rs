//! Keeps the cost of measuring decorated functions out of a benchmark's timed calls.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::sys::context;

/// No span starts inside a `with` statement of this, which takes the current span's place in the context variable.
#[pyclass(frozen, module = "perfx._native")]
pub struct Muted {
    outer: Py<PyAny>,
    /// A task or a thread that was started inside keeps its copy of the context after the statement has ended.
    has_ended: AtomicBool,
}

impl Muted {
    /// `current` is the value of the context variable.
    pub fn is_in_force(current: &Bound<'_, PyAny>) -> bool {
        current.cast_exact::<Self>().is_ok_and(|muted| !muted.get().has_ended.load(Relaxed))
    }
}

#[pymethods]
impl Muted {
    #[new]
    fn new(py: Python<'_>) -> PyResult<Self> {
        Ok(Self { outer: context::get(py)?.unbind(), has_ended: AtomicBool::new(false) })
    }

    fn __enter__(muted: &Bound<'_, Self>) -> PyResult<()> {
        context::set(muted.as_any())
    }

    #[pyo3(signature = (*exception))]
    fn __exit__(&self, exception: &Bound<'_, PyTuple>) -> PyResult<()> {
        self.has_ended.store(true, Relaxed);
        context::set(self.outer.bind(exception.py()))
    }
}
