//! Draws the live view of a trace.

use std::cmp::Reverse;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use perfx_results::model::breakdown::{self, Cause, located};
use perfx_results::model::completeness::coverage_percent;
use perfx_results::model::{Call, Completeness};
use perfx_results::text::{self, count, nanoseconds, percent};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Stylize;
use ratatui::text::Line;

use super::board::{Row, Snapshot};
use super::keys::Key;
use super::terminal::Page;
use super::widgets::{ACCENT, Cursor, Rows, compact, fitted, put, sparkline, title, wrapped};
use crate::sys::locking::lock;
use crate::trace::pipeline::aggregate::{TimePart, TimeSplit};

/// The heading of each figure, its width, and the least width of terminal that shows it.
const COLUMNS: [(&str, usize, u16); 7] = [
    ("calls", 7, 0),
    ("calls/s", 8, 56),
    ("errors", 7, 48),
    ("median", 8, 0),
    ("p90", 8, 76),
    ("p99", 8, 40),
    ("seen", 6, 64),
];
const CHART_ROWS: usize = 6;
/// With fewer rows left there are no charts.
const CHARTS_NEED: u16 = 12;

pub struct Dashboard {
    subject: String,
    slower_than: Option<Duration>,
    latest: Arc<Mutex<Arc<Snapshot>>>,
    cursor: Cursor<u16>,
}

impl Dashboard {
    pub fn new(subject: String, slower_than: Option<Duration>, latest: Arc<Mutex<Arc<Snapshot>>>) -> Self {
        Self { subject, slower_than, latest, cursor: Cursor::new() }
    }

    fn table(&mut self, buffer: &mut Buffer, area: Rect, snapshot: &Snapshot) {
        let shown = || COLUMNS.iter().enumerate().filter(|(_, column)| area.width >= column.2);
        let name_width =
            usize::from(area.width).saturating_sub(2 + shown().map(|(_, column)| column.1).sum::<usize>());
        let line = |name: &str, cells: [String; 7]| {
            let cells = shown().map(|(at, &(heading, width, _))| {
                let cell = format!("{:>width$}", cells[at]);
                if heading == "errors" && !["0", "≥0", heading].contains(&&*cells[at]) {
                    cell.red()
                } else {
                    cell.into()
                }
            });
            std::iter::once(fitted(name, name_width).into()).chain(cells).collect::<Line>()
        };
        let mut rows = Rows(area);
        let mut heading = match snapshot.functions {
            all if all >= usize::from(area.height) => {
                line(&format!("function ({} of {all})", self.cursor.index() + 1), headings())
            }
            _ => line("function", headings()),
        };
        heading.spans.insert(0, "  ".into());
        put(buffer, rows.top(1), [heading.bold()]);
        if snapshot.rows.is_empty() {
            put(buffer, rows.0, ["  No process has the functions yet.".into()]);
        }
        self.cursor.draw(buffer, rows.0, snapshot.rows.iter().map(|row| row.number).collect(), |at| {
            let (row, absent) = (&snapshot.rows[at], || "-".to_owned());
            let seen = snapshot.completeness(row.number);
            // The sign of a lower bound takes the place of the space before the unit.
            let time = |time_ns| match seen {
                Completeness::Censored => seen.percentile(nanoseconds(time_ns).replace(' ', "")),
                _ => nanoseconds(time_ns),
            };
            let [median, p90, p99] = row.percentiles.map(|value| value.map_or_else(absent, time));
            let exposure = snapshot.status.exposure(row.number, row.calls > 0);
            let coverage = exposure.map_or_else(absent, |exposure| coverage_percent(exposure.cpu_coverage()));
            let [calls, errors] = [row.calls, row.errors].map(|number| seen.total(compact(number as f64)));
            let rate = row.rate.map_or_else(absent, |rate| seen.total(compact(rate)));
            line(&row.name, [calls, rate, errors, median, p90, p99, coverage])
        });
    }

    fn slow_calls(&self, buffer: &mut Buffer, area: Rect, snapshot: &Snapshot) {
        let which = self.slower_than.map_or_else(
            || "each among the slowest so far".to_owned(),
            |limit| format!("over {}", nanoseconds(limit.as_nanos() as u64)),
        );
        let heading =
            Line::from(vec!["Latest slow calls".bold(), format!("  {which}; times are UTC").into()]);
        let name_width = if snapshot.functions > 1 { usize::from(area.width) / 4 } else { 0 };
        let lines =
            snapshot.slow_calls.iter().rev().map(|slow| slow_call(&fitted(&slow.0, name_width), &slow.1));
        put(buffer, area, std::iter::once(heading).chain(lines));
    }
}

fn headings() -> [String; 7] {
    COLUMNS.map(|(heading, ..)| heading.to_owned())
}

fn slow_call(name: &str, call: &Call) -> Line<'static> {
    let mostly = call.details.as_ref().and_then(|details| details.mostly.as_ref());
    let why =
        mostly.map(|part| text::printable(&located(part.cause, part.place.as_ref()))).unwrap_or_default();
    let (time, wall) = (call.started_at.get(11..19).unwrap_or_default(), nanoseconds(call.wall_ns));
    let gap = if name.is_empty() { "" } else { "  " };
    let raised = if call.error { "raised; " } else { "" };
    Line::from(vec![format!("  {time} {wall:>7}  {name}{gap}").into(), raised.red(), why.into()])
}

/// Each part in words, with its share, the largest first. The samples divide the CPU time.
fn shares(split: &TimeSplit) -> Vec<(&'static str, f64)> {
    let (whole_ns, samples) = (split.times_ns.values().sum::<u64>(), split.samples.values().sum::<u64>());
    let mut parts: Vec<(&str, u64)> = Vec::new();
    for (&part, &time_ns) in &split.times_ns {
        let of_cpu = |(&cause, &found): (&Cause, &u64)| {
            (breakdown::words(cause), (time_ns as f64 * found as f64 / samples as f64) as u64)
        };
        match part {
            TimePart::Cpu if samples > 0 => parts.extend(split.samples.iter().map(of_cpu)),
            TimePart::Cpu => parts.push(("on a CPU", time_ns)),
            TimePart::Wait(cause) => parts.push((breakdown::words(cause), time_ns)),
            TimePart::Blocked => parts.push(("blocked", time_ns)),
            TimePart::Unknown => parts.push(("not known", time_ns)),
        }
    }
    parts.sort_by_key(|&(_, time_ns)| Reverse(time_ns));
    parts.into_iter().map(|(words, time_ns)| (words, time_ns as f64 / whole_ns as f64)).collect()
}

fn charts(buffer: &mut Buffer, area: Rect, row: &Row) {
    const BAR: usize = 10;
    let half = area.width / 2;
    let (mut left, right) = (
        Rows(Rect { width: half.saturating_sub(2), ..area }),
        Rect { x: half, width: area.width - half, ..area },
    );
    let (calls, slowest): (Vec<u64>, Vec<u64>) =
        row.seconds.iter().map(|second| (second.calls, second.slowest_ns)).unzip();
    sparkline(buffer, left.top(CHART_ROWS / 2), "Calls each second", &calls, |peak| compact(peak as f64));
    sparkline(buffer, left.0, "Slowest each second", &slowest, nanoseconds);
    let bars = shares(&row.split).into_iter().filter(|&(_, share)| share >= 0.001).map(|(words, share)| {
        let bar = format!("{:BAR$}", "█".repeat((share * BAR as f64).round() as usize));
        Line::from(vec![bar.fg(ACCENT), format!("{:>6} {words}", percent(share)).into()])
    });
    put(buffer, right, std::iter::once("Where the time goes".bold().into()).chain(bars));
}

impl Page for Dashboard {
    fn draw(&mut self, buffer: &mut Buffer) {
        let (snapshot, width) = (Arc::clone(&lock(&self.latest)), buffer.area.width);
        let (status, mut rows) = (&snapshot.status, Rows(buffer.area));
        // A call that was under way at the attach is no fault.
        let lost: u64 = status
            .lost
            .iter()
            .filter(|(cause, _)| *cause != "start_not_seen")
            .map(|(_, events)| events)
            .sum();
        let figures = [
            Some(count(status.processes, "process")),
            (status.unprobed_processes > 0).then(|| format!("{} not traced", status.unprobed_processes)),
            (lost > 0).then(|| format!("{} lost", count(lost, "event"))),
        ];
        let figures = figures.into_iter().flatten().collect::<Vec<_>>().join(", ");
        put(buffer, rows.top(1), [title("perfx trace", &self.subject, &figures, snapshot.elapsed, width)]);
        let keys = if snapshot.rows.len() > 1 {
            "q stop and report   ↑↓ choose a function"
        } else {
            "q stop and report"
        };
        let has_bounds =
            snapshot.rows.iter().any(|row| snapshot.completeness(row.number) != Completeness::Whole);
        let legend = if has_bounds { "   ≥ marks a lower bound" } else { "" };
        put(buffer, rows.bottom(1), [format!("{keys}{legend}").dim().into()]);
        let mut note = wrapped(snapshot.note.as_deref(), width);
        note.truncate(usize::from(rows.0.height) / 6);
        put(buffer, rows.bottom(note.len()), note);

        let is_roomy = rows.0.height >= CHARTS_NEED;
        rows.top(is_roomy.into());
        let most =
            (usize::from(rows.0.height).saturating_sub(if is_roomy { CHART_ROWS + 3 } else { 0 }) / 2).max(1);
        self.table(buffer, rows.top(1 + snapshot.rows.len().clamp(1, most)), &snapshot);
        if let Some(row) = snapshot.rows.get(self.cursor.index()).filter(|_| is_roomy) {
            rows.top(1);
            charts(buffer, rows.top(CHART_ROWS), row);
            rows.top(1);
        }
        self.slow_calls(buffer, rows.0, &snapshot);
    }

    fn press(&mut self, key: Key) {
        if let Key::Move(rows) = key {
            self.cursor.step(rows);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trace::session::coverage::Times;
    use crate::trace::session::processes::Status;
    use crate::trace::session::stats::Exposure;
    use crate::tui::board::Second;

    #[test]
    fn a_row_that_the_guard_has_cut_shows_lower_bounds_and_the_work_seen() {
        let row = Row {
            number: 0,
            name: "shop.pay".to_owned(),
            calls: 800,
            errors: 0,
            rate: Some(90.0),
            percentiles: [Some(2_000_000), Some(3_000_000), Some(7_000_000)],
            seconds: Vec::new(),
            split: TimeSplit::default(),
        };
        let mut status = Status { lost: vec![("cut_by_gap", 3)], ..Status::default() };
        status
            .exposures
            .insert(0, Exposure::new(Times { wall_ns: 100, cpu_ns: 100 }, Times { wall_ns: 91, cpu_ns: 12 }));
        let snapshot =
            Snapshot { rows: vec![row], functions: 1, status: Arc::new(status), ..Snapshot::default() };
        let mut buffer = Buffer::empty(Rect::new(0, 0, 80, 24));
        Dashboard::new(String::new(), None, Arc::new(Mutex::new(Arc::new(snapshot)))).draw(&mut buffer);
        let screen: String = buffer.content.iter().map(ratatui::buffer::Cell::symbol).collect();
        let screen = screen.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(screen.contains("shop.pay ≥800 ≥90 ≥0 ≥2.00ms ≥3.00ms ≥7.00ms 12 %"), "{screen}");
        assert!(screen.contains("lower bound"));
    }

    #[test]
    fn any_size_can_be_drawn() {
        let row = |number| Row {
            number,
            name: "店.\x1b[2J".repeat(40),
            calls: u64::MAX,
            errors: 1,
            rate: Some(0.2),
            percentiles: [Some(1), None, Some(1 << 50)],
            seconds: vec![Second { calls: 3, slowest_ns: 1 << 50 }; 120],
            split: TimeSplit { times_ns: [(TimePart::Cpu, 5)].into(), ..TimeSplit::default() },
        };
        let note = Some("a\n".repeat(99));
        let snapshot =
            Snapshot { rows: (0..30).map(row).collect(), functions: 30, note, ..Snapshot::default() };
        let mut page = Dashboard::new("process 1".to_owned(), None, Arc::new(Mutex::new(Arc::new(snapshot))));
        for (width, height) in (1..90).step_by(3).flat_map(|width| (1..26).map(move |height| (width, height)))
        {
            let mut buffer = Buffer::empty(Rect::new(0, 0, width, height));
            page.press(Key::Move(1));
            page.draw(&mut buffer);
            assert!(buffer.content.iter().all(|cell| !cell.symbol().contains(char::is_control)));
        }
    }
}
