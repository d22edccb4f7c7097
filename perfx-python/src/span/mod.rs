//! One call of a site, from its start to its end.
//!
//! A span's parent is the span in the context variable. Setting that variable is much of the cost of a call, so
//! a span with no children stays in it after its end. It then stands for its own parent.

mod clocks;

use std::sync::{Arc, Mutex, OnceLock};

use perfx_results::model::instrumented::{Region, Timing};
use pyo3::exceptions::{PyException, PyGeneratorExit};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyBool;

use self::clocks::Clocks;
pub use self::clocks::Phase;
use crate::meters::Meters;
use crate::profiler::Places;
use crate::record::{DeviceReadings, Raised, Record};
use crate::site::Site;
use crate::sys::process::{Thread, now_ns};
use crate::sys::{context, lock};

#[derive(Default)]
struct State {
    clocks: Clocks,
    started_ns: u64,
    parent: Option<Py<Span>>,
    /// The region of the first parent. A generator gets another parent each time that it resumes.
    first_parent: Option<Arc<Region>>,
    /// The value that the context variable had when the generator paused.
    context_at_pause: Option<Py<PyAny>>,
    meters: Option<Box<Meters>>,
    devices: Option<Py<PyAny>>,
    has_shared_thread: bool,
}

#[pyclass(frozen, module = "perfx._native")]
pub struct Span {
    site: Py<Site>,
    /// The `name_bit` of this span's site and of each ancestor's. It spares most calls the search for recursion.
    names: u64,
    is_recursive: bool,
    places: Places,
    state: Mutex<State>,
    record: OnceLock<Arc<Record>>,
}

/// Turns a failure of perfx's own Python code into `None`. An interruption, such as by Ctrl-C, passes.
fn unless_failed<T>(py: Python<'_>, outcome: PyResult<T>) -> PyResult<Option<T>> {
    match outcome {
        Err(error) if error.is_instance_of::<PyException>(py) => Ok(None),
        outcome => outcome.map(Some),
    }
}

fn parent_of<'py>(span: &Bound<'py, Span>) -> Option<Bound<'py, Span>> {
    lock(&span.get().state).parent.as_ref().map(|parent| parent.bind(span.py()).clone())
}

/// Lists `span`, and then its ancestors.
fn lineage(span: Option<Bound<'_, Span>>) -> impl Iterator<Item = Bound<'_, Span>> {
    std::iter::successors(span, parent_of)
}

/// Returns the span that is in progress where the context variable has this value.
fn span_in_progress(value: Bound<'_, PyAny>) -> Option<Bound<'_, Span>> {
    let mut span = value.cast_into_exact::<Span>().ok()?;
    loop {
        let state = lock(&span.get().state);
        if state.clocks.is_in_progress() {
            drop(state);
            return Some(span);
        }
        let parent = state.parent.as_ref()?.bind(span.py()).clone();
        drop(state);
        span = parent;
    }
}

fn set_context(py: Python<'_>, span: Option<&Bound<'_, Span>>) -> PyResult<()> {
    context::set(span.map_or(py.None().bind(py), Bound::as_any))
}

/// Starts a call of `site`. While the context variable is `False`, the span has already ended, and measures
/// nothing.
#[pyfunction]
#[pyo3(signature = (site, /))]
pub fn start(site: Bound<'_, Site>) -> PyResult<Bound<'_, Span>> {
    let py = site.py();
    let current = context::get(py)?;
    if current.is(PyBool::new(py, false)) {
        return Bound::new(py, Span::new(site, None, false));
    }
    let parent = span_in_progress(current);
    let options = site.get().options;
    let devices = unless_failed(py, site.get().read_devices(py))?.flatten();
    let has_shared_thread =
        options.cpu && unless_failed(py, site.get().may_switch_greenlets(py))? == Some(true);
    let span = Bound::new(py, Span::new(site, parent.as_ref(), Places::are_needed()))?;
    context::set(span.as_any())?;

    let mut state = lock(&span.get().state);
    state.devices = devices;
    state.has_shared_thread = has_shared_thread;
    state.first_parent = parent.as_ref().map(|parent| Arc::clone(&parent.get().site.get().region));
    state.parent = parent.clone().map(Bound::unbind);
    if options.cpu || options.memory {
        state.meters.insert(Box::new(Meters::new(options))).resume();
    }
    let started_ns = now_ns();
    state.started_ns = started_ns;
    state.clocks.set_phase(Phase::Running, started_ns);
    drop(state);
    if let Some(parent) = parent {
        lock(&parent.get().state).clocks.enter_child(started_ns);
    }
    Ok(span)
}

impl Span {
    fn new(site: Bound<'_, Site>, parent: Option<&Bound<'_, Self>>, is_profiled: bool) -> Self {
        let own = site.get();
        let names_above = parent.map_or(0, |parent| parent.get().names);
        let is_recursive = names_above & own.name_bit() != 0
            && lineage(parent.cloned()).any(|ancestor| ancestor.get().site.get().has_same_name(own));
        let mut places = Places::default();
        if is_profiled && own.history.is_some() {
            places = parent.map_or(&places, |parent| &parent.get().places).enter(&own.region);
        }
        Self {
            names: names_above | own.name_bit(),
            is_recursive,
            places,
            state: Mutex::default(),
            record: OnceLock::new(),
            site: site.unbind(),
        }
    }

    /// Stops the meters at an `await`.
    pub fn suspend(&self) {
        let mut state = lock(&self.state);
        if state.clocks.phase() == Phase::Running {
            state.clocks.set_phase(Phase::Suspended, now_ns());
            if let Some(meters) = &mut state.meters {
                meters.suspend();
            }
        }
    }

    /// Goes on after an `await` or a `yield`.
    pub fn resume(span: &Bound<'_, Self>) -> PyResult<()> {
        let phase = lock(&span.get().state).clocks.phase();
        let new_parent = match phase {
            Phase::Running | Phase::Ended => return Ok(()),
            Phase::Suspended => None,
            Phase::Paused => Self::restore_context(span)?,
        };
        let mut state = lock(&span.get().state);
        if let Some(meters) = &mut state.meters {
            meters.resume();
        }
        let now_ns = now_ns();
        state.clocks.set_phase(Phase::Running, now_ns);
        drop(state);
        if let Some(parent) = new_parent {
            lock(&parent.get().state).clocks.enter_child(now_ns);
        }
        Ok(())
    }

    /// Makes a paused generator current again, as a child of its consumer, which this returns.
    fn restore_context<'py>(span: &Bound<'py, Self>) -> PyResult<Option<Bound<'py, Self>>> {
        let py = span.py();
        // A task that the generator has started may consume it, and must not become its ancestor too.
        let consumer = span_in_progress(context::get(py)?)
            .filter(|consumer| !lineage(Some(consumer.clone())).any(|ancestor| ancestor.is(span)));
        let mut state = lock(&span.get().state);
        let inner = state.context_at_pause.take();
        state.parent = consumer.clone().map(Bound::unbind);
        drop(state);
        context::set(inner.as_ref().map_or(span.as_any(), |inner| inner.bind(py)))?;
        Ok(consumer)
    }

    /// Gives the context back to the parent of a span that has ended.
    fn leave_context(span: &Bound<'_, Self>) -> PyResult<()> {
        let py = span.py();
        let is_current = lineage(context::get(py)?.cast_into_exact().ok()).any(|one| one.is(span));
        // Without this link, ended spans cannot form a chain that grows for ever.
        let parent = lock(&span.get().state).parent.take();
        if is_current {
            set_context(py, parent.as_ref().map(|parent| parent.bind(py)))?;
        }
        Ok(())
    }

    /// Stops the clocks and the meters. Returns `None` if the span has already ended.
    fn stop(&self, py: Python<'_>) -> Option<(Record, Option<Py<PyAny>>, bool)> {
        let ended_ns = now_ns();
        let mut state = lock(&self.state);
        if state.clocks.phase() == Phase::Ended {
            return None;
        }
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
            is_recursive: self.is_recursive,
            has_shared_thread: state.has_shared_thread,
            raised: None,
            figures,
            devices: None,
            object: OnceLock::new(),
        };
        let parent = state.parent.as_ref().map(|parent| parent.clone_ref(py));
        let rest = (record, state.devices.take(), state.clocks.has_had_children);
        drop(state);
        if let Some(parent) = parent {
            lock(&parent.get().state).clocks.leave_child(ended_ns);
        }
        Some(rest)
    }

    /// Ends the call, unless it has already ended. `exception` is Python's `None` if the call has returned.
    fn finish(span: &Bound<'_, Self>, exception: &Bound<'_, PyAny>) -> PyResult<()> {
        let py = span.py();
        let this = span.get();
        let Some((mut record, readings, has_had_children)) = this.stop(py) else { return Ok(()) };
        if has_had_children {
            Self::leave_context(span)?;
        }
        if let Some(readings) = readings {
            let has_gpu = readings.call_method0(py, intern!(py, "stop")).and_then(|used| used.is_truthy(py));
            record.devices = unless_failed(py, has_gpu)?.map(|has_gpu| DeviceReadings { readings, has_gpu });
        }
        // A generator that is closed early has not failed.
        if !exception.is_none() && !exception.is_instance_of::<PyGeneratorExit>() {
            record.raised = Some(Box::new(Raised::describe(exception)));
        }
        this.places.leave(&record);
        let record = Arc::new(record);
        let site = this.site.get();
        if site.region.kind == "block" {
            this.record.get_or_init(|| Arc::clone(&record));
        }
        if let Some(history) = &site.history {
            history.add(record);
        }
        Ok(())
    }
}

#[pymethods]
impl Span {
    fn __enter__(span: Bound<'_, Self>) -> Bound<'_, Self> {
        span
    }

    #[pyo3(signature = (_class, exception, _traceback, /))]
    fn __exit__(
        span: &Bound<'_, Self>,
        _class: &Bound<'_, PyAny>,
        exception: &Bound<'_, PyAny>,
        _traceback: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        Self::finish(span, exception)
    }

    fn end(span: &Bound<'_, Self>) -> PyResult<()> {
        Self::finish(span, span.py().None().bind(span.py()))
    }

    /// Stops the clocks at a `yield`, and gives the context back to the consumer.
    pub fn pause(span: &Bound<'_, Self>) -> PyResult<()> {
        let py = span.py();
        let now_ns = now_ns();
        let inner = context::get(py)?;
        let mut state = lock(&span.get().state);
        if state.clocks.phase() != Phase::Running {
            return Ok(());
        }
        state.clocks.set_phase(Phase::Paused, now_ns);
        if let Some(meters) = &mut state.meters {
            meters.suspend();
        }
        state.context_at_pause = (!inner.is(span)).then(|| inner.clone().unbind());
        let consumer = state.parent.take().map(|parent| parent.into_bound(py));
        drop(state);
        if let Some(consumer) = &consumer {
            lock(&consumer.get().state).clocks.leave_child(now_ns);
        }
        set_context(py, consumer.as_ref())
    }

    /// Notes that other tasks have run on the thread during this block.
    fn share_thread(&self) {
        lock(&self.state).has_shared_thread = true;
    }

    /// Returns the result of a block that has ended.
    fn result<'py>(&self, make: &Bound<'py, PyAny>) -> PyResult<Option<Bound<'py, PyAny>>> {
        self.record.get().map(|record| record.object(make)).transpose()
    }
}
