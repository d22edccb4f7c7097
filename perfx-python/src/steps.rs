//! Runs a generator or a coroutine for a span, and tells the span when it stops and goes on.

use pyo3::exceptions::{PyGeneratorExit, PyRuntimeError, PyStopIteration};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple};

use crate::span::Span;
use crate::sys::call;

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
        arguments: Bound<'py, PyTuple>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = method.py();
        let span = self.span.bind(py);
        let method = self.inner.bind(py).getattr(method)?;
        Span::resume(span)?;
        let yielded = call(&method, arguments)?;
        if self.yields_items {
            Span::pause(span)?;
        } else {
            span.get().suspend(py);
        }
        Ok(yielded)
    }
}

#[pymethods]
impl Steps {
    #[new]
    #[pyo3(signature = (span, inner, *, yields_items))]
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
        self.send(py.None().bind(py))
    }

    fn send<'py>(&self, value: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        self.step(intern!(value.py(), "send"), PyTuple::new(value.py(), [value])?)
    }

    #[pyo3(signature = (*exception))]
    fn throw<'py>(&self, exception: Bound<'py, PyTuple>) -> PyResult<Bound<'py, PyAny>> {
        self.step(intern!(exception.py(), "throw"), exception)
    }

    /// This throws, since `close` would drop a generator's return value, and would not reach an async generator
    /// before Python 3.13.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        let exit = PyTuple::new(py, [py.get_type::<PyGeneratorExit>()])?;
        match self.throw(exit) {
            Ok(_) => Err(PyRuntimeError::new_err("generator ignored GeneratorExit")),
            // A newer Python makes this exception's value that of the wrapper's `yield from`.
            Err(error) if error.is_instance_of::<PyStopIteration>(py) && py.version_info() < (3, 12) => {
                Ok(())
            }
            Err(error) => Err(error),
        }
    }

    /// Gives `cr_frame`, `cr_await` and the like, with which debuggers follow a chain of coroutines.
    fn __getattr__<'py>(&self, name: &Bound<'py, PyString>) -> PyResult<Bound<'py, PyAny>> {
        self.inner.bind(name.py()).getattr(name)
    }

    /// An abandoned task is in a reference cycle that passes through this object. This lets the garbage collector
    /// see that cycle.
    fn __traverse__(&self, visit: pyo3::PyVisit<'_>) -> Result<(), pyo3::PyTraverseError> {
        visit.call(&self.inner)
    }
}
