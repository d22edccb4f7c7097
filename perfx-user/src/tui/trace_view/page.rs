//! Draws the full-screen view of a trace: a table of functions, charts of the selected one, and slow calls.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use perfx_results::model::breakdown::{self, located};
use perfx_results::model::completeness::coverage_percent;
use perfx_results::model::{Call, Completeness};
use perfx_results::text::{self, count, nanoseconds, percent};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Stylize;
use ratatui::text::Line;

use super::snapshot::{FunctionRow, SharedSnapshot, Snapshot};
use crate::sys::locking::lock;
use crate::trace::ids::FunctionId;
use crate::trace::pipeline::aggregate::{TimePart, TimeSplit};
use crate::tui::keys::Key;
use crate::tui::terminal::Page;
use crate::tui::widgets::{
    ACCENT, FreeRows, SelectableList, compact_number, draw_lines, draw_sparkline, fit_to_width, title_line,
    wrap_message,
};

struct Column {
    heading: &'static str,
    width: usize,
    /// A terminal that is narrower than this does not show the column.
    min_terminal_width: u16,
}

const COLUMNS: [Column; 7] = [
    Column { heading: "calls", width: 7, min_terminal_width: 0 },
    Column { heading: "calls/s", width: 8, min_terminal_width: 56 },
    Column { heading: "errors", width: 7, min_terminal_width: 48 },
    Column { heading: "median", width: 8, min_terminal_width: 0 },
    Column { heading: "p90", width: 8, min_terminal_width: 76 },
    Column { heading: "p99", width: 8, min_terminal_width: 40 },
    Column { heading: "seen", width: 6, min_terminal_width: 64 },
];
const CHART_ROWS: usize = 6;
/// The charts are left out if fewer rows than this remain between the title and the footer.
const MIN_ROWS_FOR_CHARTS: u16 = 12;
/// The width of the bar for a share of 100 %.
const BAR_WIDTH: usize = 10;

pub struct TracePage {
    subject: String,
    slower_than: Option<Duration>,
    snapshot: SharedSnapshot,
    /// The rows of the table, by function id.
    list: SelectableList<FunctionId>,
}

impl TracePage {
    pub fn new(subject: String, slower_than: Option<Duration>, snapshot: SharedSnapshot) -> Self {
        Self { subject, slower_than, snapshot, list: SelectableList::new() }
    }

    fn draw_table(&mut self, buffer: &mut Buffer, area: Rect, snapshot: &Snapshot) {
        let mut free = FreeRows(area);
        let title = if snapshot.function_count >= usize::from(area.height) {
            format!("function ({} of {})", self.list.selected_index() + 1, snapshot.function_count)
        } else {
            "function".to_owned()
        };
        let mut heading = table_line(area.width, &title, &COLUMNS.map(|column| column.heading.to_owned()));
        heading.spans.insert(0, "  ".into());
        draw_lines(buffer, free.take_top(1), [heading.bold()]);
        if snapshot.rows.is_empty() {
            draw_lines(buffer, free.0, ["  No process has the functions yet.".into()]);
        }
        let numbers = snapshot.rows.iter().map(|row| row.id).collect();
        self.list.draw(buffer, free.0, numbers, |index| {
            let row = &snapshot.rows[index];
            table_line(area.width, &row.name, &cells(row, snapshot))
        });
    }

    fn draw_slow_calls(&self, buffer: &mut Buffer, area: Rect, snapshot: &Snapshot) {
        let which = match self.slower_than {
            Some(limit) => format!("over {}", nanoseconds(limit.as_nanos() as u64)),
            None => "each among the slowest so far".to_owned(),
        };
        let heading =
            Line::from(vec!["Latest slow calls".bold(), format!("  {which}; times are UTC").into()]);
        let name_width = if snapshot.function_count > 1 { usize::from(area.width) / 4 } else { 0 };
        let latest_first = snapshot.slow_calls.iter().rev();
        let lines =
            latest_first.map(|slow| slow_call_line(&fit_to_width(&slow.function, name_width), &slow.call));
        draw_lines(buffer, area, std::iter::once(heading).chain(lines));
    }
}

impl Page for TracePage {
    fn draw(&mut self, buffer: &mut Buffer) {
        let snapshot = Arc::clone(&lock(&self.snapshot));
        let width = buffer.area.width;
        let mut free = FreeRows(buffer.area);
        let title =
            title_line("perfx trace", &self.subject, &status_text(&snapshot), snapshot.elapsed, width);
        draw_lines(buffer, free.take_top(1), [title]);
        draw_lines(buffer, free.take_bottom(1), [footer_text(&snapshot).dim().into()]);
        let mut message = wrap_message(snapshot.message.as_deref(), width);
        message.truncate(usize::from(free.0.height) / 6);
        draw_lines(buffer, free.take_bottom(message.len()), message);

        let has_charts = free.0.height >= MIN_ROWS_FOR_CHARTS;
        let mut reserved_rows = 0;
        if has_charts {
            free.take_top(1);
            reserved_rows = CHART_ROWS + 3;
        }
        // The table and the slow calls share the rows that the charts leave.
        let max_table_rows = (usize::from(free.0.height).saturating_sub(reserved_rows) / 2).max(1);
        let table_area = free.take_top(1 + snapshot.rows.len().clamp(1, max_table_rows));
        self.draw_table(buffer, table_area, &snapshot);
        if has_charts && let Some(row) = snapshot.rows.get(self.list.selected_index()) {
            free.take_top(1);
            draw_charts(buffer, free.take_top(CHART_ROWS), row);
            free.take_top(1);
        }
        self.draw_slow_calls(buffer, free.0, &snapshot);
    }

    fn handle_key(&mut self, key: Key) {
        if let Key::Move(rows) = key {
            self.list.move_selection(rows);
        }
    }
}

/// Returns the counts of processes and of lost events, for the title.
fn status_text(snapshot: &Snapshot) -> String {
    let status = &snapshot.status;
    let mut parts = vec![count(status.processes, "process")];
    if status.unprobed_processes > 0 {
        parts.push(format!("{} not traced", status.unprobed_processes));
    }
    // A call that was already under way when perfx attached is not shown as a loss.
    let losses = status.lost.iter().filter(|(cause, _)| *cause != "start_not_seen");
    let lost: u64 = losses.map(|(_, events)| events).sum();
    if lost > 0 {
        parts.push(format!("{} lost", count(lost, "event")));
    }
    parts.join(", ")
}

fn footer_text(snapshot: &Snapshot) -> String {
    let mut footer = "q stop and report".to_owned();
    if snapshot.rows.len() > 1 {
        footer.push_str("   ↑↓ choose a function");
    }
    if snapshot.rows.iter().any(|row| snapshot.completeness(row.id) != Completeness::Whole) {
        footer.push_str("   ≥ marks a lower bound");
    }
    footer
}

/// Formats a function's figures, one for each of [`COLUMNS`].
fn cells(row: &FunctionRow, snapshot: &Snapshot) -> [String; 7] {
    let completeness = snapshot.completeness(row.id);
    let format_count = |id| completeness.total(compact_number(id));
    let format_time = |time_ns| match completeness {
        // The sign of a lower bound takes the place of the space before the unit.
        Completeness::Censored => completeness.percentile(nanoseconds(time_ns).replace(' ', "")),
        _ => nanoseconds(time_ns),
    };
    let [median, p90, p99] = row.percentiles.map(|time_ns| time_ns.map(format_time));
    let exposure = snapshot.status.exposure(row.id, row.calls > 0);
    let cells = [
        Some(format_count(row.calls as f64)),
        row.rate.map(format_count),
        Some(format_count(row.errors as f64)),
        median,
        p90,
        p99,
        exposure.map(|exposure| coverage_percent(exposure.cpu_coverage())),
    ];
    cells.map(|cell| cell.unwrap_or_else(|| "-".to_owned()))
}

/// Lays out a name and those of the cells that fit in the terminal. The name gets the remaining width.
fn table_line(terminal_width: u16, name: &str, cells: &[String; 7]) -> Line<'static> {
    let shown = COLUMNS.iter().zip(cells).filter(|(column, _)| terminal_width >= column.min_terminal_width);
    let cells_width: usize = shown.clone().map(|(column, _)| column.width).sum();
    let name_width = usize::from(terminal_width).saturating_sub(2 + cells_width);
    let mut line = Line::from(vec![fit_to_width(name, name_width).into()]);
    for (&Column { heading, width, .. }, cell) in shown {
        let text = format!("{cell:>width$}");
        let shows_errors = heading == "errors" && !["0", "≥0", heading].contains(&cell.as_str());
        line.push_span(if shows_errors { text.red() } else { text.into() });
    }
    line
}

fn slow_call_line(name: &str, call: &Call) -> Line<'static> {
    let mostly = call.details.as_ref().and_then(|details| details.mostly.as_ref());
    let why =
        mostly.map(|part| text::printable(&located(part.cause, part.place.as_ref()))).unwrap_or_default();
    // These characters of an RFC 3339 date are the time of day.
    let time = call.started_at.get(11..19).unwrap_or_default();
    let wall = nanoseconds(call.wall_ns);
    let gap = if name.is_empty() { "" } else { "  " };
    let raised = if call.error { "raised; " } else { "" };
    Line::from(vec![format!("  {time} {wall:>7}  {name}{gap}").into(), raised.red(), why.into()])
}

/// Returns the name and the share of each part of the time, the largest first. If there are CPU samples, the
/// CPU time is split by cause, in proportion to the samples of each cause.
fn time_shares(split: &TimeSplit) -> Vec<(&'static str, f64)> {
    let total_ns: u64 = split.times_ns.values().sum();
    let total_samples: u64 = split.samples.values().sum();
    let mut parts: Vec<(&str, u64)> = Vec::new();
    for (&part, &time_ns) in &split.times_ns {
        match part {
            TimePart::Cpu if total_samples > 0 => {
                for (&cause, &samples) in &split.samples {
                    let cause_ns = time_ns as f64 * samples as f64 / total_samples as f64;
                    parts.push((breakdown::words(cause), cause_ns as u64));
                }
            }
            TimePart::Cpu => parts.push(("on a CPU", time_ns)),
            TimePart::Wait(cause) => parts.push((breakdown::words(cause), time_ns)),
            TimePart::Blocked => parts.push(("blocked", time_ns)),
            TimePart::Unknown => parts.push(("not known", time_ns)),
        }
    }
    parts.sort_by_key(|&(_, time_ns)| Reverse(time_ns));
    parts.into_iter().map(|(name, time_ns)| (name, time_ns as f64 / total_ns as f64)).collect()
}

/// Draws a function's charts. On the left are the number of calls and the slowest call in each second, and on
/// the right is the function's time by cause.
fn draw_charts(buffer: &mut Buffer, area: Rect, row: &FunctionRow) {
    let half = area.width / 2;
    let mut left = FreeRows(Rect { width: half.saturating_sub(2), ..area });
    let right = Rect { x: half, width: area.width - half, ..area };

    let calls: Vec<u64> = row.seconds.iter().map(|second| second.calls).collect();
    let slowest: Vec<u64> = row.seconds.iter().map(|second| second.slowest_ns).collect();
    draw_sparkline(buffer, left.take_top(CHART_ROWS / 2), "Calls each second", &calls, |peak| {
        compact_number(peak as f64)
    });
    draw_sparkline(buffer, left.0, "Slowest each second", &slowest, nanoseconds);

    let mut lines = vec!["Where the time goes".bold().into()];
    for (name, share) in time_shares(&row.split).into_iter().filter(|&(_, share)| share >= 0.001) {
        let bar = format!("{:BAR_WIDTH$}", "█".repeat((share * BAR_WIDTH as f64).round() as usize));
        lines.push(Line::from(vec![bar.fg(ACCENT), format!("{:>6} {name}", percent(share)).into()]));
    }
    draw_lines(buffer, right, lines);
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;
    use crate::trace::session::Exposure;
    use crate::trace::session::Status;
    use crate::trace::session::Times;
    use crate::tui::trace_view::snapshot::SecondStats;

    #[test]
    fn a_row_that_the_guard_has_cut_shows_lower_bounds_and_the_work_seen() {
        let row = FunctionRow {
            id: FunctionId(0),
            name: "shop.pay".to_owned(),
            calls: 800,
            errors: 0,
            rate: Some(90.0),
            percentiles: [Some(2_000_000), Some(3_000_000), Some(7_000_000)],
            seconds: Vec::new(),
            split: TimeSplit::default(),
        };
        let mut status = Status { lost: vec![("cut_by_gap", 3)], ..Status::default() };
        status.exposures.insert(
            FunctionId(0),
            Exposure::new(Times { wall_ns: 100, cpu_ns: 100 }, Times { wall_ns: 91, cpu_ns: 12 }),
        );
        let snapshot =
            Snapshot { rows: vec![row], function_count: 1, status: Arc::new(status), ..Snapshot::default() };
        let mut buffer = Buffer::empty(Rect::new(0, 0, 80, 24));
        TracePage::new(String::new(), None, Arc::new(Mutex::new(Arc::new(snapshot)))).draw(&mut buffer);
        let screen: String = buffer.content.iter().map(ratatui::buffer::Cell::symbol).collect();
        let screen = screen.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(screen.contains("shop.pay ≥800 ≥90 ≥0 ≥2.00ms ≥3.00ms ≥7.00ms 12 %"), "{screen}");
        assert!(screen.contains("lower bound"));
    }

    #[test]
    fn any_size_can_be_drawn() {
        let row = |id| FunctionRow {
            id,
            name: "店.\x1b[2J".repeat(40),
            calls: u64::MAX,
            errors: 1,
            rate: Some(0.2),
            percentiles: [Some(1), None, Some(1 << 50)],
            seconds: vec![SecondStats { calls: 3, slowest_ns: 1 << 50 }; 120],
            split: TimeSplit { times_ns: [(TimePart::Cpu, 5)].into(), ..TimeSplit::default() },
        };
        let message = Some("a\n".repeat(99));
        let snapshot = Snapshot {
            rows: (0..30).map(FunctionId).map(row).collect(),
            function_count: 30,
            message,
            ..Snapshot::default()
        };
        let mut page = TracePage::new("process 1".to_owned(), None, Arc::new(Mutex::new(Arc::new(snapshot))));
        for (width, height) in (1..90).step_by(3).flat_map(|width| (1..26).map(move |height| (width, height)))
        {
            let mut buffer = Buffer::empty(Rect::new(0, 0, width, height));
            page.handle_key(Key::Move(1));
            page.draw(&mut buffer);
            assert!(buffer.content.iter().all(|cell| !cell.symbol().contains(char::is_control)));
        }
    }
}
