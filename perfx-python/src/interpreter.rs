//! What the extension needs from the modules `sys` and `gc`.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyDict;

pub struct Interpreter {
    /// This is `sys.modules`.
    pub modules: Py<PyDict>,
    pub gc: Py<PyModule>,
    pub is_free_threaded: bool,
}

impl Interpreter {
    /// The extension calls this when it is imported, since no module can be imported once Python has begun to exit.
    pub fn get(py: Python<'_>) -> PyResult<&'static Self> {
        static INTERPRETER: PyOnceLock<Interpreter> = PyOnceLock::new();
        INTERPRETER.get_or_try_init(py, || {
            let sys = py.import("sys")?;
            Ok(Self {
                modules: sys.getattr("modules")?.cast_into()?.unbind(),
                gc: py.import("gc")?.unbind(),
                is_free_threaded: sys.getattr("abiflags")?.contains("t")?,
            })
        })
    }
}
