//! Draws the ranking of `perfx top`, and handles its keys.

use std::cmp::Reverse;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use perfx_results::model::breakdown::Place;
use perfx_results::model::profile::{Ranked, Sampled};
use perfx_results::text::{count, percent};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Stylize;
use ratatui::text::Line;

use crate::sys::locking::lock;
use crate::tui::keys::Key;
use crate::tui::terminal::Page;
use crate::tui::widgets::{
    FreeRows, SelectableList, draw_lines, draw_sparkline, fit_to_width, title_line, wrap_message,
};

/// The width of the four percentages and the margins. The rest of a row shows the function's name and
/// location.
const FIXED_WIDTH: usize = 31;
/// The chart is left out if fewer rows than this remain between the title and the footer.
const MIN_ROWS_FOR_CHART: u16 = 12;

#[derive(Default)]
pub struct TopSnapshot {
    pub elapsed: Duration,
    pub functions: Vec<Ranked>,
    /// The CPU time of all samples.
    pub cpu: Sampled,
    /// The wall time of all samples.
    pub wall: Sampled,
    /// The CPU time in each recent second, in nanoseconds.
    pub cpu_history: Vec<u64>,
}

/// What the sampling loop and the page share. Its lock is never held while the terminal is written to.
#[derive(Default)]
pub struct TopState {
    pub snapshot: Arc<TopSnapshot>,
    /// The function that the user has asked to trace.
    pub request: Option<Place>,
    /// Why the last request could not be met.
    pub refusal: Option<String>,
}

pub struct TopPage {
    subject: String,
    state: Arc<Mutex<TopState>>,
    list: SelectableList<Place>,
    /// Whether the user has chosen to sort by wall time. This is `None` until they choose.
    chose_wall_time: Option<bool>,
}

impl TopPage {
    pub fn new(subject: String, state: Arc<Mutex<TopState>>) -> Self {
        Self { subject, state, list: SelectableList::new(), chose_wall_time: None }
    }

    /// The default is to sort by CPU time, unless the target is idle and has none.
    fn sorts_by_wall_time(&self, snapshot: &TopSnapshot) -> bool {
        self.chose_wall_time.unwrap_or(snapshot.cpu.samples == 0)
    }

    fn draw_table(&mut self, buffer: &mut Buffer, area: Rect, snapshot: &TopSnapshot) {
        let mut free = FreeRows(area);
        let by_wall_time = self.sorts_by_wall_time(snapshot);
        let (cpu_heading, wall_heading) =
            if by_wall_time { ("CPU time", "wall time ▼") } else { ("CPU time ▼", "wall time") };
        let headings = [
            format!("  {cpu_heading:>13} {wall_heading:>13}"),
            format!("  {0:>6} {1:>6} {0:>6} {1:>6}  function", "self", "total"),
        ];
        draw_lines(buffer, free.take_top(2), headings.map(|heading| Line::from(heading).bold()));

        let mut functions: Vec<&Ranked> = snapshot.functions.iter().collect();
        functions.sort_by_key(|function| {
            let cpu = (function.self_cpu.time_ns, function.total_cpu.time_ns);
            let wall = (function.self_wall.time_ns, function.total_wall.time_ns);
            Reverse(if by_wall_time { (wall, cpu) } else { (cpu, wall) })
        });
        let names_width = usize::from(area.width).saturating_sub(FIXED_WIDTH);
        let function_width = names_width * 3 / 5;
        let place_width = names_width.saturating_sub(function_width + 1);
        let places = functions.iter().map(|function| function.place.clone()).collect();
        self.list.draw(buffer, free.0, places, |index| {
            let function = functions[index];
            Line::from(format!(
                "{:>6} {:>6} {:>6} {:>6}  {} {}",
                share(function.self_cpu, snapshot.cpu),
                share(function.total_cpu, snapshot.cpu),
                share(function.self_wall, snapshot.wall),
                share(function.total_wall, snapshot.wall),
                fit_to_width(&function.place.function, function_width),
                fit_to_width(&function.place.to_string(), place_width)
            ))
        });
    }
}

impl Page for TopPage {
    fn draw(&mut self, buffer: &mut Buffer) {
        let state = lock(&self.state);
        let snapshot = Arc::clone(&state.snapshot);
        let refusal = state.refusal.clone();
        drop(state);

        let width = buffer.area.width;
        let mut free = FreeRows(buffer.area);
        let samples = count(snapshot.wall.samples, "sample");
        let title = title_line("perfx top", &self.subject, &samples, snapshot.elapsed, width);
        draw_lines(buffer, free.take_top(1), [title]);
        let other_order = if self.sorts_by_wall_time(&snapshot) { "CPU" } else { "wall" };
        let footer = format!("Enter trace it   ↑↓ choose   s sort by {other_order} time   q stop and report");
        draw_lines(buffer, free.take_bottom(1), [footer.dim().into()]);
        let refusal = wrap_message(refusal.as_deref(), width);
        draw_lines(buffer, free.take_bottom(refusal.len()), refusal);
        if free.0.height >= MIN_ROWS_FOR_CHART {
            free.take_top(1);
            draw_sparkline(buffer, free.take_top(3), "CPU use each second", &snapshot.cpu_history, |peak| {
                format!("{} of one CPU", percent(peak as f64 / 1e9))
            });
            free.take_top(1);
        }
        self.draw_table(buffer, free.0, &snapshot);
    }

    fn handle_key(&mut self, key: Key) {
        let mut state = lock(&self.state);
        state.refusal = None;
        match key {
            Key::Move(rows) => self.list.move_selection(rows),
            Key::Enter | Key::Letter(b't') => state.request = self.list.selected().cloned(),
            Key::Letter(b's' | b'\t') => {
                self.chose_wall_time = Some(!self.sorts_by_wall_time(&state.snapshot));
            }
            Key::Letter(_) => {}
        }
    }
}

fn share(part: Sampled, total: Sampled) -> String {
    if total.time_ns == 0 { "-".to_owned() } else { percent(part.time_ns as f64 / total.time_ns as f64) }
}
