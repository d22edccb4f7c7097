//! The full-screen view of `perfx top`.
//!
//! The sampling loop updates a [`TopView`], and the terminal's thread draws the latest snapshot.

mod page;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use perfx_results::model::breakdown::Place;
use perfx_results::model::profile::{Ranked, Sampled};

use self::page::{TopPage, TopSnapshot, TopState};
use super::terminal::{Screen, SuspendHandle};
use crate::sys::locking::lock;

/// How far back the chart of CPU use reaches.
const HISTORY_SECONDS: usize = 500;

/// The sampling loop's handle of the view. Dropping it restores the terminal.
pub struct TopView {
    _screen: Screen,
    state: Arc<Mutex<TopState>>,
    started: Instant,
    /// The CPU time in each recent second, in nanoseconds.
    cpu_history: VecDeque<u64>,
    /// When the current second began.
    second_start: Instant,
    /// The total CPU time at that moment.
    second_start_cpu_ns: u64,
}

impl TopView {
    /// Returns `None` if the terminal is not interactive.
    pub fn open(subject: String, suspend: &SuspendHandle) -> Option<Self> {
        let state = Arc::default();
        let started = Instant::now();
        Some(Self {
            _screen: Screen::open(TopPage::new(subject, Arc::clone(&state)), suspend)?,
            state,
            started,
            cpu_history: VecDeque::new(),
            second_start: started,
            second_start_cpu_ns: 0,
        })
    }

    /// Publishes the ranked functions, and the total CPU time and wall time so far. The chart is drawn from
    /// `measured_cpu_ns`, which also has the CPU time that no function has been charged yet.
    pub fn update(&mut self, functions: Vec<Ranked>, [cpu, wall]: [Sampled; 2], measured_cpu_ns: u64) {
        let span = self.second_start.elapsed();
        if span >= Duration::from_secs(1) {
            if self.cpu_history.len() > HISTORY_SECONDS {
                self.cpu_history.pop_front();
            }
            let cpu_ns = measured_cpu_ns.saturating_sub(self.second_start_cpu_ns);
            self.cpu_history.push_back((cpu_ns as f64 / span.as_secs_f64()) as u64);
            self.second_start = Instant::now();
            self.second_start_cpu_ns = measured_cpu_ns;
        }
        let cpu_history = self.cpu_history.iter().copied().collect();
        let snapshot = TopSnapshot { elapsed: self.started.elapsed(), functions, cpu, wall, cpu_history };
        lock(&self.state).snapshot = Arc::new(snapshot);
    }

    /// Returns the function that the user has asked to trace, if any, and clears the request.
    pub fn take_request(&mut self) -> Option<Place> {
        lock(&self.state).request.take()
    }

    /// Shows why the requested function cannot be traced, until the next key is pressed.
    pub fn refuse(&mut self, why: String) {
        lock(&self.state).refusal = Some(why);
    }
}
