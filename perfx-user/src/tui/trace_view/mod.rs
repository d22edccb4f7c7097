//! The full-screen view of a trace.
//!
//! [`TraceView`] receives each call on the pipeline's reader thread, and periodically publishes a snapshot of
//! the statistics. The terminal's thread draws the latest snapshot.

mod page;
mod snapshot;

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use self::page::TracePage;
use self::snapshot::{FunctionRow, SecondStats, SharedSnapshot, Snapshot};
use super::slow_call::SlowCall;
use super::terminal::{Screen, SuspendHandle};
use crate::output::stderr;
use crate::sys::clock::monotonic_ns;
use crate::sys::locking::lock;
use crate::trace::diagnostics::Message;
use crate::trace::ids::FunctionId;
use crate::trace::pipeline::aggregate::{Aggregates, SlowCallDetector, TimeSplit};
use crate::trace::pipeline::{CompletedCall, FastMap};
use crate::trace::registry::Registry;
use crate::trace::session::SharedStatus;

const REFRESH_INTERVAL: Duration = Duration::from_millis(200);
/// The next snapshot waits at least this many times as long as the last one took to make, so that
/// snapshots take at most 2 % of the reader's time.
const REFRESH_COST_FACTOR: u32 = 50;
/// How far back the charts reach.
const HISTORY_SECONDS: u64 = 120;
/// The rate of calls is the mean of this many of the latest whole seconds.
const RATE_SECONDS: usize = 5;
const MAX_ROWS: usize = 200;
const MAX_SLOW_CALLS: usize = 50;
/// This many of the latest slow calls are printed when the view closes.
const SLOW_CALLS_PRINTED: usize = 10;
const MAX_MESSAGES: usize = 200;

/// What the view needs to know of the trace.
pub struct ViewOptions {
    /// What is traced, such as "process 7".
    pub subject: String,
    pub slower_than: Option<Duration>,
    pub status: SharedStatus,
    pub suspend: SuspendHandle,
}

/// What the view keeps of one function's calls, beyond what the aggregates have.
#[derive(Default)]
struct FunctionHistory {
    /// The recent seconds that had calls. Each is paired with its offset in seconds from the view's opening.
    seconds: VecDeque<(u64, SecondStats)>,
    split: TimeSplit,
    wall_ns: u64,
    detector: SlowCallDetector,
}

impl FunctionHistory {
    /// Adds a call that ended in the given `second`. If it arrives late, it counts in the latest second.
    fn add(&mut self, second: u64, call: &CompletedCall) {
        if self.seconds.back().is_none_or(|&(latest, _)| latest < second) {
            self.seconds.retain(|&(old, _)| old + HISTORY_SECONDS >= second);
            self.seconds.push_back((second, SecondStats::default()));
        }
        if let Some((_, stats)) = self.seconds.back_mut() {
            stats.calls += 1;
            stats.slowest_ns = stats.slowest_ns.max(call.event.wall_ns);
        }
        self.split.add_to_total(call);
        self.wall_ns = self.wall_ns.saturating_add(call.event.wall_ns);
    }

    /// Returns the whole seconds before the second `now`, including those without calls.
    fn seconds_before(&self, now: u64) -> Vec<SecondStats> {
        let first = now.saturating_sub(HISTORY_SECONDS);
        let mut seconds = vec![SecondStats::default(); (now - first) as usize];
        for &(second, stats) in &self.seconds {
            if (first..now).contains(&second) {
                seconds[(second - first) as usize] = stats;
            }
        }
        seconds
    }
}

pub struct TraceView {
    screen: Screen,
    snapshot: SharedSnapshot,
    registry: Registry,
    status: SharedStatus,
    /// Whether `--slower-than` decides which calls are slow.
    has_limit: bool,
    started_ns: u64,
    next_refresh: Instant,
    histories: FastMap<FunctionId, FunctionHistory>,
    /// The latest slow calls, the oldest first.
    slow_calls: VecDeque<Arc<SlowCall>>,
    slow_call_count: u64,
    /// The messages that would have been printed. They are held back until the view closes.
    messages: Vec<String>,
    latest_message: Option<String>,
}

impl TraceView {
    /// Returns `None` if the terminal is not interactive.
    pub fn open(options: ViewOptions, registry: Registry) -> Option<Self> {
        let snapshot = SharedSnapshot::default();
        let page = TracePage::new(options.subject, options.slower_than, Arc::clone(&snapshot));
        Some(Self {
            screen: Screen::open(page, &options.suspend)?,
            snapshot,
            registry,
            status: options.status,
            has_limit: options.slower_than.is_some(),
            started_ns: monotonic_ns(),
            next_refresh: Instant::now(),
            histories: FastMap::default(),
            slow_calls: VecDeque::new(),
            slow_call_count: 0,
            messages: Vec::new(),
            latest_message: None,
        })
    }

    pub fn add_call(&mut self, function: &str, call: &CompletedCall) {
        let event = call.event;
        let second = (event.start_ns + event.wall_ns).saturating_sub(self.started_ns) / 1_000_000_000;
        let history = self.histories.entry(FunctionId(event.function)).or_default();
        history.add(second, call);
        let is_slow = if self.has_limit { call.is_slow } else { history.detector.add(event.wall_ns) };
        if is_slow {
            self.slow_call_count += 1;
            if self.slow_calls.len() == MAX_SLOW_CALLS {
                self.slow_calls.pop_front();
            }
            self.slow_calls.push_back(Arc::new(SlowCall::new(function, call)));
        }
    }

    pub fn add_message(&mut self, message: &Message) {
        let line = message.to_string();
        // Warnings are always kept, since the session limits their number. Other messages are capped, because
        // there can be one for each traced function.
        if self.messages.len() < MAX_MESSAGES || matches!(message, Message::Warning(_)) {
            self.messages.push(line.clone());
        }
        self.latest_message = Some(line.trim_start_matches("perfx:").trim_start().to_owned());
    }

    /// Publishes a new snapshot if one is due.
    pub fn update(&mut self, aggregates: &Aggregates) {
        let started = Instant::now();
        if started < self.next_refresh {
            return;
        }
        let elapsed = Duration::from_nanos(monotonic_ns().saturating_sub(self.started_ns));
        let mut numbers = self.found_functions();
        numbers.sort_by_key(|id| Reverse(self.histories.get(id).map(|history| history.wall_ns)));
        let rows = numbers.iter().take(MAX_ROWS).map(|&id| self.row(id, aggregates, elapsed.as_secs()));
        let snapshot = Arc::new(Snapshot {
            elapsed,
            rows: rows.collect(),
            function_count: numbers.len(),
            status: self.status.latest(),
            slow_calls: self.slow_calls.iter().cloned().collect(),
            message: self.latest_message.clone(),
        });
        *lock(&self.snapshot) = snapshot;
        self.next_refresh = Instant::now() + REFRESH_INTERVAL.max(started.elapsed() * REFRESH_COST_FACTOR);
    }

    /// Returns the ids of the functions that have been found in some process.
    fn found_functions(&self) -> Vec<FunctionId> {
        let registry = self.registry.lock();
        (0..)
            .map(FunctionId)
            .zip(&registry.functions.entries)
            .filter(|(_, entry)| entry.is_found)
            .map(|(id, _)| id)
            .collect()
    }

    fn row(&self, id: FunctionId, aggregates: &Aggregates, now: u64) -> FunctionRow {
        let no_history = FunctionHistory::default();
        let history = self.histories.get(&id).unwrap_or(&no_history);
        let stats = aggregates.functions.get(id.index()).map(|function| &function.all);
        let seconds = history.seconds_before(now);
        let recent = &seconds[seconds.len().saturating_sub(RATE_SECONDS)..];
        let recent_calls: u64 = recent.iter().map(|second| second.calls).sum();
        let name = self.registry.lock().functions.get(id).name.clone();
        FunctionRow {
            id,
            name,
            calls: stats.map_or(0, |stats| stats.calls),
            errors: stats.map_or(0, |stats| stats.errors),
            rate: (!recent.is_empty()).then(|| recent_calls as f64 / recent.len() as f64),
            percentiles: [0.5, 0.9, 0.99].map(|quantile| stats?.wall.percentile(quantile)),
            split: history.split.clone(),
            seconds,
        }
    }

    /// Restores the terminal, and prints what was held back so that it stays on the screen.
    pub fn close(self) {
        drop(self.screen);
        for line in &self.messages {
            stderr::say(line);
        }
        if !self.has_limit {
            return;
        }
        if self.slow_call_count > SLOW_CALLS_PRINTED as u64 {
            stderr::say(&format!(
                "perfx: the last {SLOW_CALLS_PRINTED} of {} slow calls:",
                self.slow_call_count
            ));
        }
        for slow_call in self.slow_calls.iter().skip(self.slow_calls.len().saturating_sub(SLOW_CALLS_PRINTED))
        {
            stderr::say(&slow_call.to_line());
        }
    }
}
