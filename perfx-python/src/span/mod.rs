//! One call of a site, from its start to its end.
//!
//! Making a span has no effect, and `__enter__` starts it. So Ctrl-C cannot come between a span's start and the
//! statement that ends it.

mod clocks;
mod generators;
pub mod lineage;
mod state;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use perfx_results::model::instrumented::Timing;
use pyo3::exceptions::{PyException, PyGeneratorExit};
use pyo3::intern;
use pyo3::prelude::*;

use self::clocks::Phase;
use self::lineage::{in_context, lineage, nearest_in_progress, set_context, set_parent};
pub use self::state::Span;
use crate::meters::Meters;
use crate::muted::Muted;
use crate::profiler::Places;
use crate::raised::Raised;
use crate::record::{DeviceReadings, Record};
use crate::site::Site;
use crate::sys::process::{Thread, now_ns};
use crate::sys::{call, context, lock};

/// What is left to deal with once a span's clocks have stopped.
struct Stopped<'py> {
    record: Record,
    parent: Option<Bound<'py, Span>>,
    places: Places,
    devices: Option<Py<PyAny>>,
    has_had_children: bool,
    has_open_children: bool,
}

/// Turns a failure of perfx's own Python code into `None`. An interruption, such as by Ctrl-C, passes.
pub fn unless_failed<T>(py: Python<'_>, outcome: PyResult<T>) -> PyResult<Option<T>> {
    match outcome {
        Err(error) if error.is_instance_of::<PyException>(py) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Makes a span for one call of `site`. Python calls a function faster than it calls a class.
#[pyfunction]
#[pyo3(signature = (site, /))]
pub fn new_span(site: Py<Site>) -> Span {
    Span::new(site)
}

impl Span {
    /// Starts the call, unless the decorators are muted.
    pub fn start(span: &Bound<'_, Self>) -> PyResult<()> {
        let py = span.py();
        let this = span.get();
        let site = this.site.get();
        let current = context::get(py)?;
        if Muted::is_in_force(&current) {
            return Ok(());
        }
        let parent = nearest_in_progress(current.cast_into_exact().ok());
        let has_meters = site.options.cpu || site.options.memory;
        let devices = unless_failed(py, site.read_devices(py))?.flatten();
        let has_shared_thread = has_meters && unless_failed(py, site.may_switch_greenlets(py))? == Some(true);
        context::set(span.as_any())?;

        let mut places = Places::default();
        if Places::are_needed() && site.history.is_some() {
            let of_parent = parent.as_ref().map(|parent| lock(&parent.get().state).places.clone());
            places = of_parent.unwrap_or_default().enter(&site.region);
        }
        let mut state = lock(&this.state);
        state.places = places;
        state.devices = devices;
        state.has_shared_thread = has_shared_thread;
        if let Some(parent) = &parent {
            let above = parent.get();
            this.names_above.store(above.names_above.load(Relaxed) | above.site.get().name_bit(), Relaxed);
            state.first_parent = Some(Arc::clone(&above.site.get().region));
            state.parent = Some(parent.clone().unbind());
        }
        if has_meters {
            state.meters.insert(Box::new(Meters::new(site.options))).resume();
        }
        let started_ns = now_ns();
        state.started_ns = started_ns;
        state.clocks.set_phase(Phase::Running, started_ns);
        drop(state);
        if let Some(parent) = parent {
            lock(&parent.get().state).clocks.enter_child(started_ns);
        }
        Ok(())
    }

    /// Goes on after an `await` or a `yield`.
    pub fn resume(span: &Bound<'_, Self>) -> PyResult<()> {
        match span.get().phase() {
            Phase::Suspended => span.get().change_phase(span.py(), Phase::Suspended, Phase::Running),
            Phase::Paused => generators::resume(span)?,
            Phase::Running | Phase::Ended => {}
        }
        Ok(())
    }

    /// Stops the clocks and the meters. Returns `None` if the span has not started, or has already ended.
    fn stop<'py>(&self, py: Python<'py>) -> Option<Stopped<'py>> {
        let ended_ns = now_ns();
        let mut state = lock(&self.state);
        if state.clocks.phase() == Phase::Ended {
            return None;
        }
        let was_in_progress = state.clocks.is_in_progress();
        state.clocks.set_phase(Phase::Ended, ended_ns);
        let wall_ns = state.clocks.wall.total_ns;
        let suspended_ns = state.clocks.suspended.total_ns;
        let figures = state.meters.take().map(|meters| {
            let timing =
                Timing { wall_time_ns: wall_ns, suspended_time_ns: suspended_ns, ..Timing::default() };
            Box::new(meters.finish(timing, state.clocks.suspensions))
        });
        let record = Record {
            region: Arc::clone(&self.site.get().region),
            parent: state.first_parent.take(),
            thread: Thread::current(),
            started_ns: state.started_ns,
            ended_ns,
            wall_ns,
            self_ns: state.clocks.own.total_ns.min(wall_ns),
            suspended_ns,
            is_recursive: false,
            has_shared_thread: state.has_shared_thread,
            raised: None,
            figures,
            devices: None,
            object: OnceLock::new(),
        };
        let stopped = Stopped {
            record,
            parent: state.parent.as_ref().map(|parent| parent.bind(py).clone()),
            places: std::mem::take(&mut state.places),
            devices: state.devices.take(),
            has_had_children: state.clocks.has_had_children,
            has_open_children: state.clocks.has_open_children(),
        };
        drop(state);
        if was_in_progress && let Some(parent) = &stopped.parent {
            lock(&parent.get().state).clocks.leave_child(ended_ns);
        }
        Some(stopped)
    }

    /// Returns whether `parent` or an ancestor of it has this span's name, and is still in progress.
    fn is_inside_its_own_name(&self, parent: Option<&Bound<'_, Self>>) -> bool {
        let site = self.site.get();
        self.names_above.load(Relaxed) & site.name_bit() != 0
            && lineage(parent.cloned()).any(|ancestor| {
                let ancestor = ancestor.get();
                ancestor.site.get().has_same_name(site) && lock(&ancestor.state).clocks.is_in_progress()
            })
    }

    /// Ends the call, and returns its record. `exception` is Python's `None` if the call has returned.
    pub fn finish(span: &Bound<'_, Self>, exception: &Bound<'_, PyAny>) -> PyResult<Option<Arc<Record>>> {
        let py = span.py();
        let this = span.get();
        let Some(stopped) = this.stop(py) else { return Ok(None) };
        let mut record = stopped.record;
        record.is_recursive = this.is_inside_its_own_name(stopped.parent.as_ref());
        if stopped.has_had_children {
            let ancestor = nearest_in_progress(stopped.parent);
            if lineage(in_context(py)?).any(|one| one.is(span)) {
                set_context(py, ancestor.as_ref())?;
            }
            // A task that was made in this span may start later, and then needs the link. A task that is already
            // in progress must not, or tasks that start one another would form a chain that grows for ever.
            set_parent(this, if stopped.has_open_children { None } else { ancestor.as_ref() });
        }
        if let Some(readings) = stopped.devices {
            let stop = readings.bind(py).getattr(intern!(py, "stop"));
            let has_gpu = stop.and_then(|stop| call(&stop, ())?.is_truthy());
            record.devices = unless_failed(py, has_gpu)?.map(|has_gpu| DeviceReadings { readings, has_gpu });
        }
        // A generator that is closed early has not failed.
        if !exception.is_none() && !exception.is_instance_of::<PyGeneratorExit>() {
            record.raised = Some(Box::new(Raised::describe(exception)));
        }
        stopped.places.leave(&record);
        let record = Arc::new(record);
        if let Some(history) = &this.site.get().history {
            history.add(Arc::clone(&record));
        }
        Ok(Some(record))
    }
}

#[pymethods]
impl Span {
    fn __enter__(span: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        Self::start(&span)?;
        Ok(span)
    }

    #[pyo3(signature = (_class, exception, _traceback, /))]
    fn __exit__(
        span: &Bound<'_, Self>,
        _class: &Bound<'_, PyAny>,
        exception: &Bound<'_, PyAny>,
        _traceback: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        Self::finish(span, exception).map(drop)
    }

    /// Ends a call that has returned. This does nothing after `__exit__`.
    fn end(span: &Bound<'_, Self>) -> PyResult<()> {
        Self::finish(span, span.py().None().bind(span.py())).map(drop)
    }

    /// Stops the clocks at a `yield`.
    pub fn pause(span: &Bound<'_, Self>) -> PyResult<()> {
        generators::pause(span)
    }
}
