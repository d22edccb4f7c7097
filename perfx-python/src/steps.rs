//! Runs a generator or a coroutine for a span, and tells the span when it stops and goes on.

use pyo3::call::PyCallArgs;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple};

use crate::span::Span;

/// What `yield from` or `await` takes in the place of the generator or the coroutine itself. It adds no frame to
/// a traceback.
#[pyclass(frozen, module = "perfx._native")]
pub struct Steps {
    span: Py<Span>,
    inner: Py<PyAny>,
    /// Whether each step ends at a `yield`, and not at an `await`.
    yields_items: bool,
}

impl Steps {
    /// The span keeps running after an exception, which includes `StopIteration`, since the wrapper runs next.
    fn step<'py>(
        &self,
        method: &Bound<'py, PyString>,
        arguments: impl PyCallArgs<'py>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = method.py();
        let span = self.span.bind(py);
        Span::resume(span)?;
        let yielded = self.inner.bind(py).call_method1(method, arguments)?;
        if self.yields_items {
            Span::pause(span)?;
        } else {
            span.get().suspend();
        }
        Ok(yielded)
    }
}

#[pymethods]
impl Steps {
    #[new]
    fn new(span: Py<Span>, inner: Py<PyAny>, yields_items: bool) -> Self {
        Self { span, inner, yields_items }
    }

    fn __iter__(steps: Bound<'_, Self>) -> Bound<'_, Self> {
        steps
    }

    fn __await__(steps: Bound<'_, Self>) -> Bound<'_, Self> {
        steps
    }

    fn __next__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.step(intern!(py, "send"), (py.None(),))
    }

    fn send<'py>(&self, value: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        self.step(intern!(value.py(), "send"), (value,))
    }

    #[pyo3(signature = (*exception))]
    fn throw<'py>(&self, exception: &Bound<'py, PyTuple>) -> PyResult<Bound<'py, PyAny>> {
        self.step(intern!(exception.py(), "throw"), exception)
    }

    fn close<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        Span::resume(self.span.bind(py))?;
        self.inner.bind(py).call_method0(intern!(py, "close"))
    }

    /// Gives `cr_frame`, `cr_await` and the like, with which debuggers follow a chain of coroutines.
    fn __getattr__<'py>(&self, name: &Bound<'py, PyString>) -> PyResult<Bound<'py, PyAny>> {
        self.inner.bind(name.py()).getattr(name)
    }

    /// Lets the garbage collector free an abandoned task, whose coroutine refers back to it.
    fn __traverse__(&self, visit: pyo3::PyVisit<'_>) -> Result<(), pyo3::PyTraverseError> {
        visit.call(&self.inner)
    }
}
