//! Keeps what the live view of a trace shows, and hands a copy to the thread that draws it.

use std::cmp::Reverse;
use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use perfx_results::model::{Call, Completeness};

use super::dashboard::Dashboard;
use super::terminal::Screen;
use super::{Setting, slow_line};
use crate::sys::clock::monotonic_ns;
use crate::sys::locking::lock;
use crate::sys::stderr;
use crate::trace::pipeline::CompletedCall;
use crate::trace::pipeline::aggregate::{Aggregates, SlowCallDetector, TimeSplit};
use crate::trace::registry::Registry;
use crate::trace::session::processes::{Bulletin, Status};
use crate::trace::session::stats::Exposure;

const REFRESH: Duration = Duration::from_millis(200);
/// Refreshing takes at most one part in this many of the agent's time.
const THRIFT: u32 = 50;
const SECONDS_KEPT: u64 = 120;
/// The rate is over this many of the latest whole seconds.
const RATE_SECONDS: usize = 5;
const ROWS_KEPT: usize = 200;
const SLOW_CALLS_KEPT: usize = 50;
const SLOW_CALLS_PRINTED: usize = 10;
const NOTES_KEPT: usize = 200;

/// The calls that ended in one second of the trace.
#[derive(Clone, Copy, Default)]
pub struct Second {
    pub calls: u64,
    pub slowest_ns: u64,
}

#[derive(Default)]
struct Track {
    /// By their number, and only those that had calls.
    seconds: VecDeque<(u64, Second)>,
    split: TimeSplit,
    wall_ns: u64,
    tail: SlowCallDetector,
}

pub struct Row {
    pub number: u16,
    pub name: String,
    pub calls: u64,
    pub errors: u64,
    /// `None` during the first second.
    pub rate: Option<f64>,
    /// The median, the 90th and the 99th.
    pub percentiles: [Option<u64>; 3],
    /// Whole seconds, the latest last.
    pub seconds: Vec<Second>,
    pub split: TimeSplit,
}

#[derive(Default)]
pub struct Snapshot {
    pub elapsed: Duration,
    /// The one that has taken most time first.
    pub rows: Vec<Row>,
    pub functions: usize,
    pub status: Arc<Status>,
    /// The latest last.
    pub slow_calls: Vec<Arc<(String, Call)>>,
    pub note: Option<String>,
}

impl Snapshot {
    pub fn completeness(&self, function: u16) -> Completeness {
        completeness(&self.status, function)
    }
}

/// Which of a function's figures so far are lower bounds.
pub fn completeness(status: &Status, function: u16) -> Completeness {
    // Whether the function was called changes how much of its work is unseen, but not whether any is.
    let work_seen = status.exposure(function, true).map_or(1.0, Exposure::cpu_coverage);
    let has_cut_calls = status.lost.iter().any(|&(cause, calls)| cause == "cut_by_gap" && calls > 0);
    Completeness::new(work_seen, work_seen < 1.0 && has_cut_calls)
}

pub struct Board {
    screen: Screen,
    latest: Arc<Mutex<Arc<Snapshot>>>,
    registry: Registry,
    bulletin: Bulletin,
    has_limit: bool,
    started_ns: u64,
    next_refresh: Instant,
    tracks: HashMap<u16, Track>,
    slow_calls: VecDeque<Arc<(String, Call)>>,
    slow_count: u64,
    /// The lines that would have been printed, and the latest of them.
    notes: Vec<String>,
    latest_note: Option<String>,
}

impl Board {
    /// `None` if the terminal is not perfx's to take.
    pub fn open(setting: Setting, registry: Registry) -> Option<Self> {
        let latest = Arc::default();
        let page = Dashboard::new(setting.subject, setting.slower_than, Arc::clone(&latest));
        Some(Self {
            screen: Screen::open(page, &setting.handover)?,
            latest,
            registry,
            bulletin: setting.bulletin,
            has_limit: setting.slower_than.is_some(),
            started_ns: monotonic_ns(),
            next_refresh: Instant::now(),
            tracks: HashMap::new(),
            slow_calls: VecDeque::new(),
            slow_count: 0,
            notes: Vec::new(),
            latest_note: None,
        })
    }

    pub fn add(&mut self, function: &str, ended: &CompletedCall) {
        let (call, track) = (ended.event, self.tracks.entry(ended.event.function).or_default());
        let number = (call.start_ns + call.wall_ns).saturating_sub(self.started_ns) / 1_000_000_000;
        if track.seconds.back().is_none_or(|&(latest, _)| latest < number) {
            track.seconds.retain(|&(old, _)| old + SECONDS_KEPT >= number);
            track.seconds.push_back((number, Second::default()));
        }
        if let Some((_, second)) = track.seconds.back_mut() {
            (second.calls, second.slowest_ns) = (second.calls + 1, second.slowest_ns.max(call.wall_ns));
        }
        track.split.add_to_total(ended);
        track.wall_ns = track.wall_ns.saturating_add(call.wall_ns);
        let is_slow = if self.has_limit { ended.is_slow } else { track.tail.add(call.wall_ns) };
        if is_slow {
            self.slow_count += 1;
            if self.slow_calls.len() == SLOW_CALLS_KEPT {
                self.slow_calls.pop_front();
            }
            self.slow_calls.push_back(Arc::new((function.to_owned(), ended.describe())));
        }
    }

    pub fn note(&mut self, line: &str) {
        // There is a limit to warnings, but there can be a line for each function.
        if self.notes.len() < NOTES_KEPT || line.contains("warning: ") {
            self.notes.push(line.to_owned());
        }
        self.latest_note = Some(line.trim_start_matches("perfx:").trim_start().to_owned());
    }

    pub fn update(&mut self, aggregates: &Aggregates) {
        let started = Instant::now();
        if started < self.next_refresh {
            return;
        }
        let elapsed = Duration::from_nanos(monotonic_ns().saturating_sub(self.started_ns));
        let entries = self.registry.lock().entries.iter().map(|entry| entry.is_found).collect::<Vec<_>>();
        let mut numbers: Vec<u16> =
            (0..).zip(entries).filter_map(|(number, is_found)| is_found.then_some(number)).collect();
        numbers.sort_by_key(|number| Reverse(self.tracks.get(number).map(|track| track.wall_ns)));
        let rows =
            numbers.iter().take(ROWS_KEPT).map(|&number| self.row(number, aggregates, elapsed.as_secs()));
        let snapshot = Arc::new(Snapshot {
            elapsed,
            rows: rows.collect(),
            functions: numbers.len(),
            status: self.bulletin.latest(),
            slow_calls: self.slow_calls.iter().cloned().collect(),
            note: self.latest_note.clone(),
        });
        *lock(&self.latest) = snapshot;
        self.next_refresh = Instant::now() + REFRESH.max(started.elapsed() * THRIFT);
    }

    fn row(&self, number: u16, aggregates: &Aggregates, now: u64) -> Row {
        let (all, track) =
            (aggregates.functions.get(usize::from(number)).map(|one| &one.all), self.tracks.get(&number));
        let first = now.saturating_sub(SECONDS_KEPT);
        let mut seconds = vec![Second::default(); (now - first) as usize];
        let whole =
            track.into_iter().flat_map(|track| &track.seconds).filter(|(at, _)| (first..now).contains(at));
        whole.for_each(|&(at, second)| seconds[(at - first) as usize] = second);
        let recent = &seconds[seconds.len().saturating_sub(RATE_SECONDS)..];
        let name = self.registry.lock().entries[usize::from(number)].name.clone();
        Row {
            number,
            name,
            calls: all.map_or(0, |all| all.calls),
            errors: all.map_or(0, |all| all.errors),
            rate: (now > 0)
                .then(|| recent.iter().map(|second| second.calls).sum::<u64>() as f64 / recent.len() as f64),
            percentiles: [0.5, 0.9, 0.99].map(|quantile| all?.wall.percentile(quantile)),
            split: track.map(|track| track.split.clone()).unwrap_or_default(),
            seconds,
        }
    }

    /// Prints what has been held back, so that it stays on the screen.
    pub fn close(self) {
        drop(self.screen);
        self.notes.iter().for_each(|line| stderr::say(line));
        if self.has_limit {
            if self.slow_count > SLOW_CALLS_PRINTED as u64 {
                stderr::say(&format!(
                    "perfx: the last {SLOW_CALLS_PRINTED} of {} slow calls:",
                    self.slow_count
                ));
            }
            let last = self.slow_calls.iter().rev().take(SLOW_CALLS_PRINTED).rev();
            last.for_each(|slow| stderr::say(&slow_line(&slow.0, &slow.1)));
        }
    }
}
