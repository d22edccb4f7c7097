//! Table cells for a trace's figures. Each has a "≥" if the trace missed enough to make it a lower bound.

use super::elements::{Cell, Text};
use crate::model::{Completeness, Distribution, Measured};
use crate::text::nanoseconds;

pub fn count_text(number: u64, seen: Completeness) -> Text {
    Text::number(number).map(|number| seen.total(number))
}

pub fn count_cell(number: u64, seen: Completeness) -> Cell {
    count_text(number, seen).into()
}

/// Shows the percentile of a time that `pick` selects.
pub fn percentile_cell(
    time_ns: &Measured<Distribution>,
    pick: fn(&Distribution) -> u64,
    seen: Completeness,
) -> Cell {
    Cell::or_dash(time_ns.value().map(|values| seen.percentile(nanoseconds(pick(values)))))
}

/// Shows the sum of a time over all calls.
pub fn total_cell(time_ns: &Measured<Distribution>, seen: Completeness) -> Cell {
    Cell::or_dash(time_ns.value().map(|values| seen.total(nanoseconds(values.total))))
}

/// Returns the time of day, such as 12:00:01.250, of an RFC 3339 date.
pub fn time_of_day(date: &str) -> &str {
    date.get(11..23).unwrap_or_default()
}

pub fn time_of_day_cell(date: &str) -> Cell {
    Cell::code(time_of_day(date))
}
