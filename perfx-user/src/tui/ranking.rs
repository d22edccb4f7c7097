//! The live view of `perfx top`.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use perfx_results::model::breakdown::Place;
use perfx_results::model::profile::{Ranked, Sampled};
use perfx_results::text::{count, percent};
use ratatui::buffer::Buffer;
use ratatui::style::Stylize;
use ratatui::text::Line;

use super::keys::Key;
use super::terminal::{Handover, Page, Screen};
use super::widgets::{Cursor, Rows, fitted, put, sparkline, title, wrapped};
use crate::sys::locking::lock;

const SECONDS_KEPT: usize = 500;
const SECOND: Duration = Duration::from_secs(1);
const FIGURES_WIDTH: usize = 28;

#[derive(Clone, Default)]
struct Figures {
    elapsed: Duration,
    functions: Vec<Ranked>,
    /// Of the CPU time, and of the wall time.
    totals: [Sampled; 2],
    /// The CPU time of each second, in nanoseconds.
    load: VecDeque<u64>,
}

/// Its lock is never held while the terminal is written to.
#[derive(Default)]
struct Shared {
    figures: Arc<Figures>,
    request: Option<Place>,
    refusal: Option<String>,
}

/// The survey's side. Dropping it restores the terminal.
pub struct RankingView {
    _screen: Screen,
    shared: Arc<Mutex<Shared>>,
    started: Instant,
    load: VecDeque<u64>,
    /// When the latest second began, and the CPU time by then.
    second: (Instant, u64),
}

impl RankingView {
    /// `None` if the terminal is not perfx's to take.
    pub fn open(subject: String, handover: &Handover) -> Option<Self> {
        let (shared, started) = (Arc::default(), Instant::now());
        let page = Ranking { subject, shared: Arc::clone(&shared), cursor: Cursor::new(), is_by_wall: None };
        Some(Self {
            _screen: Screen::open(page, handover)?,
            shared,
            started,
            load: VecDeque::new(),
            second: (started, 0),
        })
    }

    pub fn update(&mut self, functions: Vec<Ranked>, totals: [Sampled; 2]) {
        let (span, cpu_ns) = (self.second.0.elapsed(), totals[0].time_ns);
        if span >= SECOND {
            self.load.drain(..self.load.len().saturating_sub(SECONDS_KEPT));
            self.load.push_back(((cpu_ns - self.second.1) as f64 / span.as_secs_f64()) as u64);
            self.second = (Instant::now(), cpu_ns);
        }
        let figures = Figures { elapsed: self.started.elapsed(), functions, totals, load: self.load.clone() };
        lock(&self.shared).figures = Arc::new(figures);
    }

    /// The function that the user has asked to trace.
    pub fn take_request(&mut self) -> Option<Place> {
        lock(&self.shared).request.take()
    }

    pub fn refuse(&mut self, why: String) {
        lock(&self.shared).refusal = Some(why);
    }
}

struct Ranking {
    subject: String,
    shared: Arc<Mutex<Shared>>,
    cursor: Cursor<Place>,
    /// `None` until the user has chosen.
    is_by_wall: Option<bool>,
}

impl Ranking {
    /// In an idle process, CPU time ranks nothing.
    fn ranks_by_wall(&self, figures: &Figures) -> bool {
        self.is_by_wall.unwrap_or(figures.totals[0].samples == 0)
    }
}

impl Page for Ranking {
    fn draw(&mut self, buffer: &mut Buffer) {
        let shared = lock(&self.shared);
        let (figures, refusal) = (Arc::clone(&shared.figures), shared.refusal.clone());
        drop(shared);
        let ([cpu, wall], width, mut rows) = (figures.totals, buffer.area.width, Rows(buffer.area));
        let is_by_wall = self.ranks_by_wall(&figures);
        put(
            buffer,
            rows.top(1),
            [title("perfx top", &self.subject, &count(wall.samples, "sample"), figures.elapsed, width)],
        );
        let other = if is_by_wall { "CPU" } else { "wall" };
        let keys = format!("Enter trace it   ↑↓ choose   s sort by {other} time   q stop and report");
        put(buffer, rows.bottom(1), [keys.dim().into()]);
        let refusal = wrapped(refusal.as_deref(), width);
        put(buffer, rows.bottom(refusal.len()), refusal);
        if rows.0.height >= 12 {
            let load: Vec<u64> = figures.load.iter().copied().collect();
            rows.top(1);
            sparkline(buffer, rows.top(3), "CPU use each second", &load, |peak| {
                format!("{} of one CPU", percent(peak as f64 / 1e9))
            });
            rows.top(1);
        }

        let (by_cpu, by_wall) =
            if is_by_wall { ("CPU time", "wall time ▼") } else { ("CPU time ▼", "wall time") };
        let headings = [
            format!("  {by_cpu:>13} {by_wall:>13}"),
            format!("  {0:>6} {1:>6} {0:>6} {1:>6}  function", "self", "total"),
        ];
        put(buffer, rows.top(2), headings.map(|heading| Line::from(heading).bold()));
        let mut ranked: Vec<&Ranked> = figures.functions.iter().collect();
        ranked.sort_by_key(|one| {
            let of =
                [one.self_cpu, one.total_cpu, one.self_wall, one.total_wall].map(|figure| figure.time_ns);
            Reverse(if is_by_wall { [of[2], of[3], of[0], of[1]] } else { of })
        });
        let room = usize::from(width).saturating_sub(FIGURES_WIDTH + 3);
        let (name_width, share) = (room * 3 / 5, |part: Sampled, whole: Sampled| match whole.time_ns {
            0 => "-".to_owned(),
            whole_ns => percent(part.time_ns as f64 / whole_ns as f64),
        });
        self.cursor.draw(buffer, rows.0, ranked.iter().map(|one| one.place.clone()).collect(), |at| {
            let one = ranked[at];
            Line::from(format!(
                "{:>6} {:>6} {:>6} {:>6}  {} {}",
                share(one.self_cpu, cpu),
                share(one.total_cpu, cpu),
                share(one.self_wall, wall),
                share(one.total_wall, wall),
                fitted(&one.place.function, name_width),
                fitted(&one.place.to_string(), room.saturating_sub(name_width + 1))
            ))
        });
    }

    fn press(&mut self, key: Key) {
        let mut shared = lock(&self.shared);
        shared.refusal = None;
        match key {
            Key::Move(rows) => self.cursor.step(rows),
            Key::Enter | Key::Letter(b't') => shared.request = self.cursor.current().cloned(),
            Key::Letter(b's' | b'\t') => {
                let figures = Arc::clone(&shared.figures);
                self.is_by_wall = Some(!self.ranks_by_wall(&figures));
            }
            Key::Letter(_) => {}
        }
    }
}
