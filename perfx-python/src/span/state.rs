//! What a span holds, and how it goes from one phase to another.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};

use perfx_results::model::instrumented::Region;
use pyo3::prelude::*;

use super::clocks::{Clocks, Phase};
use crate::meters::Meters;
use crate::profiler::Places;
use crate::site::Site;
use crate::sys::lock;
use crate::sys::process::now_ns;

#[derive(Default)]
pub struct State {
    pub clocks: Clocks,
    pub started_ns: u64,
    pub parent: Option<Py<Span>>,
    /// The region of the first parent. A generator gets another parent each time that it resumes.
    pub first_parent: Option<Arc<Region>>,
    /// The blocks that were open inside the generator when it paused, with the innermost first.
    pub paused_blocks: Vec<Py<Span>>,
    pub places: Places,
    pub meters: Option<Box<Meters>>,
    pub devices: Option<Py<PyAny>>,
    pub has_shared_thread: bool,
}

#[pyclass(frozen, module = "perfx._native")]
pub struct Span {
    pub(super) site: Py<Site>,
    /// The `name_bit` of each ancestor's site. It spares most calls the search for recursion.
    pub(super) names_above: AtomicU64,
    pub(super) state: Mutex<State>,
}

impl Span {
    pub fn new(site: Py<Site>) -> Self {
        Self { site, names_above: AtomicU64::new(0), state: Mutex::default() }
    }

    pub(super) fn phase(&self) -> Phase {
        lock(&self.state).clocks.phase()
    }

    pub(super) fn has_open_children(&self) -> bool {
        lock(&self.state).clocks.has_open_children()
    }

    /// Notes that other tasks have run on the thread during this span.
    pub fn share_thread(&self) {
        lock(&self.state).has_shared_thread = true;
    }

    /// Goes from one phase to another, if the span is in the first. One of the two is `Running`.
    pub(super) fn change_phase(&self, py: Python<'_>, from: Phase, to: Phase) {
        let mut state = lock(&self.state);
        if state.clocks.phase() != from {
            return;
        }
        if let (Phase::Running, Some(meters)) = (to, &mut state.meters) {
            meters.resume();
        }
        let now_ns = now_ns();
        state.clocks.set_phase(to, now_ns);
        if let (Phase::Running, Some(meters)) = (from, &mut state.meters) {
            meters.suspend();
        }
        let parent = state.parent.as_ref().map(|parent| parent.clone_ref(py));
        drop(state);
        match (parent, from, to) {
            (Some(parent), Phase::Paused, _) => lock(&parent.get().state).clocks.enter_child(now_ns),
            (Some(parent), _, Phase::Paused) => lock(&parent.get().state).clocks.leave_child(now_ns),
            _ => {}
        }
    }

    /// Stops the meters at an `await`.
    pub fn suspend(&self, py: Python<'_>) {
        self.change_phase(py, Phase::Running, Phase::Suspended);
    }
}
