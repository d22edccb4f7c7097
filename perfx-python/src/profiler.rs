//! Hands each call to the profilers that are active.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use perfx_results::analysis::regions::{Position, Profile};
use perfx_results::model::Report;
use perfx_results::model::instrumented::Region;
use pyo3::prelude::*;

use crate::record::Record;
use crate::reports::{recording, to_json};
use crate::stopwatch::Stopwatch;
use crate::sys::lock;
use crate::sys::process::{now_ns, unix_ns};

#[derive(Default)]
struct State {
    profile: Profile,
    is_active: bool,
    active_time: Stopwatch,
}

type Shared = Arc<Mutex<State>>;

static ACTIVE: Mutex<Vec<Shared>> = Mutex::new(Vec::new());
/// Whether `ACTIVE` has any profiler. Reading this costs a call less than the lock would.
static IS_ANY_ACTIVE: AtomicBool = AtomicBool::new(false);

/// A call's place in each profiler that was active at its start, or `None` where there was no room for it.
#[derive(Clone, Default)]
pub struct Places(Vec<(Shared, Option<Position>)>);

impl Places {
    pub fn are_needed() -> bool {
        IS_ANY_ACTIVE.load(Relaxed)
    }

    /// Enters a call of `region`, which the call at these places makes.
    pub fn enter(&self, region: &Arc<Region>) -> Self {
        let place_in = |shared: &Shared| {
            let profile = &mut lock(shared).profile;
            let position = match self.0.iter().find(|(known, _)| Arc::ptr_eq(known, shared)) {
                Some((_, None)) => {
                    profile.lose_call();
                    None
                }
                caller => profile.start_call(caller.and_then(|(_, position)| *position), region),
            };
            (Arc::clone(shared), position)
        };
        Self(lock(&ACTIVE).iter().map(place_in).collect())
    }

    /// Adds the ended call. A profiler that has been stopped meanwhile keeps it as an open call.
    pub fn leave(&self, record: &Record) {
        if self.0.is_empty() {
            return;
        }
        let call = record.call();
        for (shared, position) in &self.0 {
            let mut state = lock(shared);
            if let (true, Some(position)) = (state.is_active, position) {
                state.profile.end_call(*position, &call);
            }
        }
    }
}

#[pyclass(frozen, module = "perfx._native")]
pub struct Profiler {
    shared: Shared,
    created_ns: u64,
}

#[pymethods]
impl Profiler {
    #[new]
    fn new() -> Self {
        Self { shared: Shared::default(), created_ns: now_ns() }
    }

    fn set_active(&self, is_active: bool) {
        let mut active = lock(&ACTIVE);
        active.retain(|other| !Arc::ptr_eq(other, &self.shared));
        if is_active {
            active.push(Arc::clone(&self.shared));
        }
        IS_ANY_ACTIVE.store(!active.is_empty(), Relaxed);
        let mut state = lock(&self.shared);
        state.is_active = is_active;
        state.active_time.set_running(is_active, now_ns());
    }

    /// Returns the JSON of a trace of the calls so far.
    fn report(&self, costs: &str) -> PyResult<String> {
        let mut recording = recording(costs)?;
        let mut state = lock(&self.shared);
        let is_active = state.is_active;
        state.active_time.set_running(is_active, now_ns());
        recording.started_at_ns = unix_ns(self.created_ns);
        recording.duration_ns = state.active_time.total_ns;
        let trace = state.profile.trace(recording);
        drop(state);
        to_json(&Report::Trace(trace))
    }
}

impl Drop for Profiler {
    fn drop(&mut self) {
        self.set_active(false);
    }
}
