//! The section on the benchmarks that failed, were skipped, or exist on one side only.

use super::elements::{Card, Cell, Column, Limit, Section, Table, Text};
use crate::model::unmeasured::{Status, Unmeasured};
use crate::report::clip;

const ROWS: Limit = Limit::in_full(300);
/// How many failures have their output shown.
const MAX_OUTPUTS: usize = 10;
const MAX_OUTPUT_LINES: usize = 12;
const PYTEST_FOLDERS: [&str; 2] = ["/_pytest/", "/pluggy/"];

fn worst_first(unmeasured: &[Unmeasured]) -> impl Iterator<Item = &Unmeasured> {
    Status::WORST_FIRST
        .into_iter()
        .flat_map(|status| unmeasured.iter().filter(move |one| one.status == status))
}

fn status_cell(row: &Unmeasured) -> Cell {
    let hue = if row.has_failed() { "regressed" } else { "quiet" };
    Cell { is_strong: row.has_failed(), ..Cell::from(row.status.name()).hue(hue) }
}

/// Returns the last lines of a failure's output, which have the line that raised.
fn last_lines(output: &str) -> Vec<&str> {
    // The stack dump after a crash or a time-out has the innermost frame first, and pytest's frames last.
    let is_pytests_frame = |line: &str| {
        line.starts_with("  File ")
            && !line.contains(", in ")
            && PYTEST_FOLDERS.iter().any(|folder| line.contains(folder))
    };
    let lines: Vec<&str> = output.trim_end().lines().filter(|line| !is_pytests_frame(line)).collect();
    let dump = lines.iter().rposition(|line| line.ends_with("(most recent call first):"));
    let first = dump.unwrap_or(lines.len().saturating_sub(MAX_OUTPUT_LINES));
    lines.into_iter().skip(first).take(MAX_OUTPUT_LINES).collect()
}

fn output_card(failure: &Unmeasured) -> Card {
    let table = Table::of(last_lines(&failure.output), Limit::NONE)
        .column(Column::words(Text::detail("the end of its output")).after("    "), |line| {
            Cell::code(clip::name(line))
        })
        .headless();
    Card::new(format!("Output of {}", failure.function)).with(table)
}

/// Gives `None` if every benchmark was measured.
pub fn section(unmeasured: &[Unmeasured]) -> Option<Section> {
    if unmeasured.is_empty() {
        return None;
    }
    let table = Table::of(worst_first(unmeasured), ROWS)
        .column(Column::words("status").width(7), |row| status_cell(row))
        .column(Column::name("benchmark"), |row| Cell::code(&row.function))
        .column(Column::words("why").below(9).wrapping(), |row| {
            Cell::prose(clip::sentence(&row.explanation()))
        })
        .headless();
    let mut cards = vec![Card::untitled(table).attached()];

    // The parameters of one benchmark often all fail in the same way, which is shown once.
    let mut shown: Vec<&Unmeasured> = Vec::new();
    for failure in unmeasured.iter().filter(|one| one.has_failed() && !one.output.trim().is_empty()) {
        if shown.len() < MAX_OUTPUTS && shown.iter().all(|earlier| earlier.output != failure.output) {
            shown.push(failure);
        }
    }
    cards.extend(shown.into_iter().map(output_card));
    Some(Section::new("Benchmarks without a result", cards))
}
