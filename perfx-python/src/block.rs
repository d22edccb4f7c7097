//! The `with` statement of `performance_block`. One block can be open in several threads or tasks at once.

use std::sync::{Arc, Mutex};

use pyo3::intern;
use pyo3::prelude::*;

use crate::record::Record;
use crate::site::Site;
use crate::span::lineage::{in_context, lineage};
use crate::span::{Span, unless_failed};
use crate::sys::{call, lock};

struct Run {
    span: Py<Span>,
    /// The `LoopTurn` in which the run began, if an event loop of asyncio's was running.
    turn: Option<Py<PyAny>>,
}

#[pyclass(frozen, subclass, module = "perfx._native")]
pub struct Block {
    /// The block measures nothing if this is `None`.
    site: Option<Py<Site>>,
    is_in_coroutine: bool,
    /// This is `LoopTurn.current`.
    current_turn: Py<PyAny>,
    open: Mutex<Vec<Run>>,
    latest: Mutex<Option<Arc<Record>>>,
}

impl Block {
    /// Takes the innermost run of the calling thread or task, or else the run that has started last.
    fn take_run(&self, py: Python<'_>) -> PyResult<Option<Run>> {
        if lock(&self.open).len() > 1 {
            for span in lineage(in_context(py)?) {
                let mut open = lock(&self.open);
                if let Some(index) = open.iter().rposition(|run| run.span.is(&span)) {
                    return Ok(Some(open.remove(index)));
                }
            }
        }
        Ok(lock(&self.open).pop())
    }
}

#[pymethods]
impl Block {
    #[new]
    fn new(site: Option<Py<Site>>, is_in_coroutine: bool, current_turn: Py<PyAny>) -> Self {
        Self { site, is_in_coroutine, current_turn, open: Mutex::default(), latest: Mutex::default() }
    }

    fn __enter__(block: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        let py = block.py();
        let this = block.get();
        if let Some(site) = &this.site {
            let turn = unless_failed(py, call(this.current_turn.bind(py), ()))?;
            let turn = turn.filter(|turn| !turn.is_none()).map(Bound::unbind);
            let span = Bound::new(py, Span::new(site.clone_ref(py)))?;
            Span::start(&span)?;
            lock(&this.open).push(Run { span: span.unbind(), turn });
        }
        Ok(block)
    }

    #[pyo3(signature = (_class, exception, _traceback, /))]
    fn __exit__(
        &self,
        _class: &Bound<'_, PyAny>,
        exception: &Bound<'_, PyAny>,
        _traceback: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        let py = exception.py();
        let Some(Run { span, turn }) = self.take_run(py)? else { return Ok(()) };
        let may_have_awaited = match turn {
            Some(turn) => turn.getattr(py, intern!(py, "has_ended"))?.is_truthy(py)?,
            None => self.is_in_coroutine,
        };
        if may_have_awaited {
            span.get().share_thread();
        }
        let record = Span::finish(span.bind(py), exception)?;
        let earlier = std::mem::replace(&mut *lock(&self.latest), record);
        drop(earlier);
        Ok(())
    }

    /// Returns the result of the run that has ended last. `make` is as for `Record::object`.
    #[pyo3(name = "_result")]
    fn result<'py>(&self, make: &Bound<'py, PyAny>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let latest = lock(&self.latest).clone();
        latest.map(|record| record.object(make)).transpose()
    }
}
