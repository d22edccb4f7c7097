//! Counts and times the garbage collections that each thread runs.

use std::cell::Cell;

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyDict;
use pyo3::{intern, wrap_pyfunction};

use crate::interpreter::Interpreter;
use crate::sys::process::now_ns;

#[derive(Clone, Copy, Default)]
pub struct Collections {
    pub by_generation: [u64; 3],
    pub time_ns: u64,
}

thread_local! {
    static SO_FAR: Cell<Collections> = Cell::default();
    static STARTED_NS: Cell<Option<u64>> = const { Cell::new(None) };
}

impl Collections {
    pub fn of_this_thread() -> Self {
        SO_FAR.get()
    }

    /// Adds the collections between two readings.
    pub fn add_between(&mut self, before: Self, after: Self) {
        for generation in 0..3 {
            self.by_generation[generation] +=
                after.by_generation[generation] - before.by_generation[generation];
        }
        self.time_ns += after.time_ns - before.time_ns;
    }
}

#[pyfunction]
fn count_collection(phase: &Bound<'_, PyAny>, details: &Bound<'_, PyDict>) -> PyResult<()> {
    let py = phase.py();
    if phase.eq(intern!(py, "start"))? {
        STARTED_NS.set(Some(now_ns()));
        return Ok(());
    }
    let Some(started_ns) = STARTED_NS.take() else { return Ok(()) };
    let generation: usize = details.as_any().get_item(intern!(py, "generation"))?.extract()?;
    let mut collections = SO_FAR.get();
    collections.by_generation[generation.min(2)] += 1;
    collections.time_ns += now_ns() - started_ns;
    SO_FAR.set(collections);
    Ok(())
}

/// Adds a function to `gc.callbacks`, the first time that this is called.
pub fn start_counting(py: Python<'_>) -> PyResult<()> {
    static IS_COUNTING: PyOnceLock<()> = PyOnceLock::new();
    let add_callback = || {
        let callbacks = Interpreter::get(py)?.gc.bind(py).getattr("callbacks")?;
        callbacks.call_method1("append", (wrap_pyfunction!(count_collection, py)?,)).map(drop)
    };
    IS_COUNTING.get_or_try_init(py, add_callback).copied()
}
