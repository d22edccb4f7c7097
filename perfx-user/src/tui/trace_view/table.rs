//! Lays out the lines of the view's table.

use perfx_results::model::Completeness;
use perfx_results::model::completeness::coverage_percent;
use perfx_results::text::nanoseconds;
use ratatui::style::Stylize;
use ratatui::text::Line;

use super::snapshot::{Row, Snapshot};
use crate::tui::widgets::{compact_number, fit_to_width};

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
/// Routes are long, so a table with groups has no p90 in a terminal that is narrower than this.
const MIN_WIDTH_FOR_GROUP_P90: u16 = 100;
/// The list takes this many columns for its cursor.
const MARGIN: &str = "  ";
const GROUP_INDENT: &str = "  ";
/// The length of the longest method of a request.
const MAX_METHOD_WIDTH: usize = 7;

/// The columns that fit in the terminal. The name gets the remaining width.
pub struct TableLayout {
    is_shown: [bool; COLUMNS.len()],
    name_width: usize,
}

impl TableLayout {
    pub fn new(terminal_width: u16, has_groups: bool) -> Self {
        let is_shown = COLUMNS.map(|column| match column.heading {
            "p90" if has_groups => terminal_width >= MIN_WIDTH_FOR_GROUP_P90,
            _ => terminal_width >= column.min_terminal_width,
        });
        let shown = COLUMNS.iter().zip(is_shown).filter(|&(_, is_shown)| is_shown);
        let cells_width: usize = shown.map(|(column, _)| column.width).sum();
        Self { is_shown, name_width: usize::from(terminal_width).saturating_sub(MARGIN.len() + cells_width) }
    }

    pub fn heading(&self, title: &str) -> Line<'static> {
        let title = format!("{MARGIN}{}", fit_to_width(title, self.name_width));
        self.line(title, &COLUMNS.map(|column| column.heading.to_owned())).bold()
    }

    pub fn row(&self, row: &Row, snapshot: &Snapshot) -> Line<'static> {
        let name = match self.name_width.checked_sub(GROUP_INDENT.len()) {
            Some(width) if row.is_group() => format!("{GROUP_INDENT}{}", fit_key(&row.name, width)),
            _ => fit_to_width(&row.name, self.name_width),
        };
        self.line(name, &cells(row, snapshot))
    }

    fn line(&self, name: String, cells: &[String; COLUMNS.len()]) -> Line<'static> {
        let mut line = Line::from(vec![name.into()]);
        for (index, cell) in cells.iter().enumerate().filter(|&(index, _)| self.is_shown[index]) {
            let Column { heading, width, .. } = COLUMNS[index];
            let text = format!("{cell:>width$}");
            let shows_errors = heading == "errors" && cell.contains(|digit| ('1'..='9').contains(&digit));
            line.push_span(if shows_errors { text.red() } else { text.into() });
        }
        line
    }
}

/// Fits a group's key to exactly `width` columns. A long route loses its start, but keeps its method, and an
/// estimate keeps its mark.
pub fn fit_key(key: &str, width: usize) -> String {
    let kept = match key.split_once(' ') {
        _ if key.starts_with('~') => 1,
        Some((method, _))
            if method.len() <= MAX_METHOD_WIDTH && method.bytes().all(|byte| byte.is_ascii_uppercase()) =>
        {
            method.len() + 1
        }
        _ => 0,
    };
    if width <= 2 * kept {
        return fit_to_width(key, width);
    }
    format!("{}{}", &key[..kept], fit_to_width(&key[kept..], width - kept))
}

/// Formats a row's figures, one for each of [`COLUMNS`].
fn cells(row: &Row, snapshot: &Snapshot) -> [String; COLUMNS.len()] {
    let completeness = snapshot.completeness(row.id.function);
    let format_count = |number| {
        let figure = compact_number(number);
        if row.is_estimate { format!("~{figure}") } else { completeness.total(figure) }
    };
    // The sign of an estimate or of a lower bound takes the place of the space before the unit.
    let format_time = |time_ns| match completeness {
        _ if row.is_estimate => format!("~{}", nanoseconds(time_ns).replace(' ', "")),
        Completeness::Censored => completeness.percentile(nanoseconds(time_ns).replace(' ', "")),
        _ => nanoseconds(time_ns),
    };
    let [median, p90, p99] = row.percentiles.map(|time_ns| time_ns.map(format_time));
    let seen = if row.is_group() {
        // The coverage is that of the whole function.
        Some(String::new())
    } else {
        let exposure = snapshot.status.exposure(row.id.function, row.calls > 0);
        exposure.map(|exposure| coverage_percent(exposure.cpu_coverage()))
    };
    let cells = [
        Some(format_count(row.calls as f64)),
        row.rate.map(format_count),
        row.errors.map(|errors| format_count(errors as f64)),
        median,
        p90,
        p99,
        seen,
    ];
    cells.map(|cell| cell.unwrap_or_else(|| "-".to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_key_keeps_its_method_or_its_mark() {
        let keys = ["POST /shops/<shop>/items", "~shop.views.checkout", "GET /", "\x1b[2J /a"];
        assert_eq!(
            keys.map(|key| fit_key(key, 12)),
            ["POST …/items", "~…s.checkout", "GET /       ", r"\u{1b}[2J /a"]
        );
    }
}
