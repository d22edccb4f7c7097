//! Draws the full-screen view of a trace: the findings, a table of functions and their groups, charts of the
//! selected row, and slow calls.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use perfx_results::model::Completeness;
use perfx_results::model::breakdown::{self, located};
use perfx_results::text::{self, count, nanoseconds, percent};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Stylize;
use ratatui::text::Line;

use super::findings::{Room, finding_lines};
use super::snapshot::{Row, RowId, SharedSnapshot, Snapshot};
use super::table::{TableLayout, fit_key};
use crate::sys::locking::lock;
use crate::trace::pipeline::aggregate::{TimePart, TimeSplit};
use crate::tui::keys::Key;
use crate::tui::slow_call::SlowCall;
use crate::tui::terminal::Page;
use crate::tui::widgets::{
    ACCENT, FreeRows, SelectableList, compact_number, draw_lines, draw_sparkline, fit_to_width, title_line,
    wrap_message, wrap_text,
};

const CHART_ROWS: usize = 6;
/// The blank rows above and below the table.
const GAP_ROWS: usize = 2;
/// The table's heading and that of the slow calls.
const HEADING_ROWS: usize = 2;
/// The table gets this many rows before the charts get any, and before the slow calls get a second one.
const MIN_TABLE_ROWS: usize = 4;
/// The first finding leaves this many rows for the table, with its heading.
const ROWS_BELOW_FINDINGS: usize = 2;
/// The width of the bar for a share of 100 %.
const BAR_WIDTH: usize = 10;

pub struct TracePage {
    subject: String,
    /// A note on what perfx has chosen to trace.
    choice: Option<String>,
    slower_than: Option<Duration>,
    snapshot: SharedSnapshot,
    list: SelectableList<RowId>,
}

impl TracePage {
    pub fn new(
        subject: String,
        choice: Option<String>,
        slower_than: Option<Duration>,
        snapshot: SharedSnapshot,
    ) -> Self {
        Self { subject, choice, slower_than, snapshot, list: SelectableList::new() }
    }

    /// Draws the latest message and the note on the choice, in the last of the `free` rows.
    fn draw_notes(&self, buffer: &mut Buffer, free: &mut FreeRows, snapshot: &Snapshot) {
        let Rect { width, height, .. } = free.0;
        let mut message = wrap_message(snapshot.message.as_deref(), width);
        message.truncate(usize::from(height) / 6);
        draw_lines(buffer, free.take_bottom(message.len()), message);
        let Some(choice) = &self.choice else { return };
        let lines = wrap_text(choice, width);
        if lines.len() <= usize::from(height) / 3 {
            draw_lines(
                buffer,
                free.take_bottom(lines.len()),
                lines.into_iter().map(|line| line.dim().into()),
            );
        }
    }

    fn draw_table(&mut self, buffer: &mut Buffer, area: Rect, snapshot: &Snapshot) {
        let mut free = FreeRows(area);
        let has_groups = snapshot.has_groups();
        let layout = TableLayout::new(area.width, has_groups);
        let noun = if has_groups { "function or group" } else { "function" };
        let title = if snapshot.row_count >= usize::from(area.height) {
            format!("{noun} ({} of {})", self.list.selected_index() + 1, snapshot.row_count)
        } else {
            noun.to_owned()
        };
        draw_lines(buffer, free.take_top(1), [layout.heading(&title)]);
        if snapshot.rows.is_empty() {
            draw_lines(buffer, free.0, ["  No process has the functions yet.".into()]);
        }
        let ids = snapshot.rows.iter().map(|row| row.id).collect();
        self.list.draw(buffer, free.0, ids, |index| layout.row(&snapshot.rows[index], snapshot));
    }

    fn draw_slow_calls(&self, buffer: &mut Buffer, area: Rect, snapshot: &Snapshot) {
        let which = match self.slower_than {
            Some(limit) => format!("over {}", nanoseconds(limit.as_nanos() as u64)),
            None => "each among the slowest so far".to_owned(),
        };
        let heading =
            Line::from(vec!["Latest slow calls".bold(), format!("  {which}; times are UTC").into()]);
        let name_width = match snapshot.row_count {
            ..=1 => 0,
            _ if snapshot.has_groups() => usize::from(area.width) / 3,
            _ => usize::from(area.width) / 4,
        };
        let lines = snapshot.slow_calls.iter().rev().map(|slow| slow_call_line(slow, name_width));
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
        let height = usize::from(free.0.height);
        let room = Room {
            width,
            rows: height / 3,
            rows_for_first: height.saturating_sub(ROWS_BELOW_FINDINGS).max(1),
        };
        let findings = finding_lines(&snapshot.findings, room);
        draw_lines(buffer, free.take_top(findings.len()), findings);
        self.draw_notes(buffer, &mut free, &snapshot);

        // The table and the slow calls share the rows that the charts and the headings leave.
        let table_rows = snapshot.rows.len().max(1);
        let min_table_rows = table_rows.min(MIN_TABLE_ROWS);
        let mut shared_rows = usize::from(free.0.height).saturating_sub(HEADING_ROWS);
        let has_gaps = shared_rows > GAP_ROWS + min_table_rows;
        if has_gaps {
            shared_rows -= GAP_ROWS;
        }
        // A blank row follows the charts.
        let has_charts = has_gaps && shared_rows > CHART_ROWS + 1 + min_table_rows;
        if has_charts {
            shared_rows -= CHART_ROWS + 1;
        }
        // Routes get more of the rows than functions do, since they are what a service's user looks for.
        let table_share = if snapshot.has_groups() { shared_rows * 3 / 4 } else { shared_rows.div_ceil(2) };
        free.take_top(has_gaps.into());
        let table_area = free.take_top(1 + table_share.clamp(min_table_rows, table_rows));
        self.draw_table(buffer, table_area, &snapshot);
        free.take_top(has_gaps.into());
        if has_charts && let Some(row) = snapshot.rows.get(self.list.selected_index()) {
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
        footer.push_str("   ↑↓ choose a row");
    }
    if snapshot.rows.iter().any(|row| row.is_estimate) {
        footer.push_str("   ~ estimate");
    }
    if snapshot.rows.iter().any(|row| snapshot.completeness(row.id.function) != Completeness::Whole) {
        footer.push_str("   ≥ lower bound");
    }
    footer
}

/// Lays out a slow call. It is named by its group, or else by its function.
fn slow_call_line(slow: &SlowCall, name_width: usize) -> Line<'static> {
    let call = &slow.call;
    let name = match &slow.group {
        Some(key) => fit_key(key, name_width),
        None => fit_to_width(&slow.function, name_width),
    };
    let mostly = call.details.as_ref().and_then(|details| details.mostly.as_ref());
    let why =
        mostly.map(|part| text::printable(&located(part.cause, part.place.as_ref()))).unwrap_or_default();
    // These characters of an RFC 3339 date are the time of day.
    let time = call.started_at.get(11..19).unwrap_or_default();
    let wall = nanoseconds(call.wall_ns);
    let gap = if name.is_empty() { "" } else { "  " };
    let outcome = if call.error {
        "raised; "
    } else if slow.has_failed {
        "failed; "
    } else {
        ""
    };
    Line::from(vec![format!("  {time} {wall:>7}  {name}{gap}").into(), outcome.red(), why.into()])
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

/// Draws a row's charts. On the left are the number of calls and the slowest call in each second, and on
/// the right is the time by cause.
fn draw_charts(buffer: &mut Buffer, area: Rect, row: &Row) {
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
    use crate::trace::ids::FunctionId;
    use crate::trace::session::Exposure;
    use crate::trace::session::Status;
    use crate::trace::session::Times;
    use crate::tui::trace_view::snapshot::SecondStats;

    #[test]
    fn a_row_that_the_guard_has_cut_shows_lower_bounds_and_the_work_seen() {
        let row = Row {
            id: RowId { function: FunctionId(0), group: None },
            is_estimate: false,
            name: "shop.pay".to_owned(),
            calls: 800,
            errors: Some(0),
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
            Snapshot { rows: vec![row], row_count: 1, status: Arc::new(status), ..Snapshot::default() };
        let mut buffer = Buffer::empty(Rect::new(0, 0, 80, 24));
        TracePage::new(String::new(), None, None, Arc::new(Mutex::new(Arc::new(snapshot)))).draw(&mut buffer);
        let screen: String = buffer.content.iter().map(ratatui::buffer::Cell::symbol).collect();
        let screen = screen.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(screen.contains("shop.pay ≥800 ≥90 ≥0 ≥2.00ms ≥3.00ms ≥7.00ms 12 %"), "{screen}");
        assert!(screen.contains("lower bound"));
    }

    #[test]
    fn any_size_can_be_drawn() {
        let row = |index: usize| Row {
            id: RowId { function: FunctionId(0), group: index.checked_sub(1) },
            is_estimate: index > 9,
            name: "店.\x1b[2J".repeat(40),
            calls: u64::MAX,
            errors: Some(1),
            rate: Some(0.2),
            percentiles: [Some(1), None, Some(1 << 50)],
            seconds: vec![SecondStats { calls: 3, slowest_ns: 1 << 50 }; 120],
            split: TimeSplit { times_ns: [(TimePart::Cpu, 5)].into(), ..TimeSplit::default() },
        };
        let message = Some("a\n".repeat(99));
        let snapshot = Snapshot {
            rows: (0..30).map(row).collect(),
            row_count: 30,
            findings: vec!["店 \x1b[2J".repeat(20); 5],
            message,
            ..Snapshot::default()
        };
        let mut page = TracePage::new(
            "process 1".to_owned(),
            Some("Found \x1b.".to_owned()),
            None,
            Arc::new(Mutex::new(Arc::new(snapshot))),
        );
        for (width, height) in (1..90).step_by(3).flat_map(|width| (1..26).map(move |height| (width, height)))
        {
            let mut buffer = Buffer::empty(Rect::new(0, 0, width, height));
            page.handle_key(Key::Move(1));
            page.draw(&mut buffer);
            assert!(buffer.content.iter().all(|cell| !cell.symbol().contains(char::is_control)));
        }
    }
}
