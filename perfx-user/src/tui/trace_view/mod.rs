//! The full-screen view of a trace.
//!
//! [`TraceView`] receives each call on the pipeline's reader thread, and periodically publishes a snapshot of
//! the statistics. The terminal's thread draws the latest snapshot.

mod findings;
mod history;
mod page;
mod rows;
mod snapshot;
mod table;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use perfx_results::model::finding::Finding;

use self::page::TracePage;
use self::rows::RowSource;
use self::snapshot::{SharedSnapshot, Snapshot};
use super::finding_lines::sentence;
use super::slow_call::SlowCall;
use super::terminal::{Screen, SuspendHandle};
use crate::output::stderr;
use crate::sys::clock::monotonic_ns;
use crate::sys::locking::lock;
use crate::trace::diagnostics::Message;
use crate::trace::ids::FunctionId;
use crate::trace::pipeline::aggregate::{Aggregates, SlowCallDetector};
use crate::trace::pipeline::{CompletedCall, FastMap};
use crate::trace::registry::Registry;
use crate::trace::session::SharedStatus;

const REFRESH_INTERVAL: Duration = Duration::from_millis(200);
/// The next snapshot waits at least this many times as long as the last one took to make, so that
/// snapshots take at most 2 % of the reader's time.
const REFRESH_COST_FACTOR: u32 = 50;
const MAX_SLOW_CALLS: usize = 50;
/// This many of the latest slow calls are printed when the view closes.
const SLOW_CALLS_PRINTED: usize = 10;
const MAX_MESSAGES: usize = 200;

/// What the view needs to know of the trace.
pub struct ViewOptions {
    /// What is traced, such as "process 7".
    pub subject: String,
    /// A note on what perfx has chosen to trace. This is `None` if the user has named the functions.
    pub choice: Option<String>,
    pub slower_than: Option<Duration>,
    pub status: SharedStatus,
    pub suspend: SuspendHandle,
}

pub struct TraceView {
    screen: Screen,
    snapshot: SharedSnapshot,
    rows: RowSource,
    status: SharedStatus,
    /// Whether `--slower-than` decides which calls are slow.
    has_limit: bool,
    started_ns: u64,
    next_refresh: Instant,
    detectors: FastMap<FunctionId, SlowCallDetector>,
    findings: Vec<String>,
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
        let rows = RowSource::new(registry, options.choice.is_some());
        let page =
            TracePage::new(options.subject, options.choice, options.slower_than, Arc::clone(&snapshot));
        Some(Self {
            screen: Screen::open(page, &options.suspend)?,
            snapshot,
            rows,
            status: options.status,
            has_limit: options.slower_than.is_some(),
            started_ns: monotonic_ns(),
            next_refresh: Instant::now(),
            detectors: FastMap::default(),
            findings: Vec::new(),
            slow_calls: VecDeque::new(),
            slow_call_count: 0,
            messages: Vec::new(),
            latest_message: None,
        })
    }

    pub fn add_call(&mut self, function: &str, call: &CompletedCall) {
        let event = call.event;
        let second = (event.start_ns + event.wall_ns).saturating_sub(self.started_ns) / 1_000_000_000;
        self.rows.add(second, call);
        let is_slow = if self.has_limit {
            call.is_slow
        } else {
            self.detectors.entry(FunctionId(event.function)).or_default().add(event.wall_ns)
        };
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

    pub fn set_findings(&mut self, findings: &[Finding]) {
        self.findings = findings.iter().map(sentence).collect();
    }

    /// Publishes a new snapshot if one is due.
    pub fn update(&mut self, aggregates: &Aggregates) {
        let started = Instant::now();
        if started < self.next_refresh {
            return;
        }
        let elapsed = Duration::from_nanos(monotonic_ns().saturating_sub(self.started_ns));
        let (rows, functions_left_out) = self.rows.rows(aggregates, elapsed.as_secs());
        let snapshot = Arc::new(Snapshot {
            elapsed,
            findings: self.findings.clone(),
            row_count: rows.len() + functions_left_out,
            rows,
            status: self.status.latest(),
            slow_calls: self.slow_calls.iter().cloned().collect(),
            message: self.latest_message.clone(),
        });
        *lock(&self.snapshot) = snapshot;
        self.next_refresh = Instant::now() + REFRESH_INTERVAL.max(started.elapsed() * REFRESH_COST_FACTOR);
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
