//! The table of the lines that stalled an event loop.

use super::code_path;
use super::elements::{Card, Cell, Column, Limit, Section, Table, Text};
use crate::model::breakdown;
use crate::model::finding::LoopStall;
use crate::text::nanoseconds;

pub const ANCHOR: &str = "loop-stalls";
const ROWS: Limit = Limit { summary: 3, full: 20 };

/// The summary has room for only the line that blocked the loop, and has the cause in the same cell.
fn path_cell(stall: &LoopStall) -> Cell {
    let path = code_path::of_lines(&stall.path, stall.inside.as_ref());
    let full = if path.is_in_full() { path.full() } else { "no known line".to_owned() };
    let summary = match stall.path.last() {
        Some(place) => format!("{place} {}", place.function),
        None => full.clone(),
    };
    let summary = format!("{summary}: {}", breakdown::words(stall.cause));
    Cell { is_code: true, ..Cell::prose(Text::abridged(summary, full)) }
}

pub fn section(stalls: &[LoopStall]) -> Option<Section> {
    let longest_ns = stalls.iter().map(|stall| stall.total_ns).max()?.max(1) as f64;
    let table = Table::of(stalls, ROWS)
        .column(Column::name(Text::detail("line")), |stall| path_cell(stall))
        .column(Column::words("cause").detail(), |stall| {
            Cell::from(breakdown::words(stall.cause)).hue(breakdown::key(stall.cause))
        })
        .column(Column::figure("stalls").width(6), |stall| Text::number(stall.count))
        .column(Column::figure("longest").width(7), |stall| nanoseconds(stall.longest_ns))
        .column(Column::figure("total").width(7), |stall| {
            Cell::from(nanoseconds(stall.total_ns))
                .bar(stall.total_ns as f64 / longest_ns, breakdown::key(stall.cause))
        });
    let card = Card::untitled(table)
        .note("during a stall, the loop runs no other task")
        .note("each is measured to within about 10 ms, and counts from 20 ms")
        .attached();
    Some(Section { anchor: Some(ANCHOR.to_owned()), ..Section::new("Stalls of the event loop", [card]) })
}
