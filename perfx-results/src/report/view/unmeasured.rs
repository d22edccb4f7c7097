//! The section on the benchmarks that failed, were skipped, or exist on one side only.

use super::elements::{Card, Cell, Column, Limit, Section, Table, Text};
use crate::model::unmeasured::{Status, Unmeasured};
use crate::report::clip;

const ROWS: Limit = Limit::in_full(300);
/// How many failures have their output shown.
const MAX_OUTPUTS: usize = 10;
const MAX_OUTPUT_LINES: usize = 12;

fn worst_first(unmeasured: &[Unmeasured]) -> impl Iterator<Item = &Unmeasured> {
    Status::WORST_FIRST
        .into_iter()
        .flat_map(|status| unmeasured.iter().filter(move |one| one.status == status))
}

fn status_cell(row: &Unmeasured) -> Cell {
    let hue = if row.has_failed() { "regressed" } else { "quiet" };
    Cell { is_strong: row.has_failed(), ..Cell::from(row.status.name()).hue(hue) }
}

/// Shows the end of a traceback, which has the line that raised.
fn output_card(failure: &Unmeasured) -> Card {
    let mut lines: Vec<&str> = failure.output.trim_end().lines().rev().take(MAX_OUTPUT_LINES).collect();
    lines.reverse();
    let table = Table::of(lines, Limit::NONE)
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
