//! Tables of a traced function's calls: the slowest, those still open, and those of each test.

use std::cmp::Reverse;

use super::cells::{count_cell, time_of_day_cell};
use super::elements::{Block, Card, Cell, Column, Limit, Section, Table, TableBuilder, Text, Visibility};
use super::{code_path, values};
use crate::model::{Call, Completeness, FunctionResult, OpenCall, Split, TestRow, breakdown};
use crate::report::phrases;
use crate::text::{duration, nanoseconds};

pub const OPEN_CALLS_ANCHOR: &str = "open-calls";
const NOTABLE_AGE_NS: u64 = 500_000_000;
const OPEN_AT_ENTRY_POINTS: Limit = Limit { summary: 3, full: 10 };
const CALLS: Limit = Limit { summary: 5, full: 10 };
const TESTS: Limit = Limit { summary: 16, full: 20 };

/// Returns whether a call was suspended for longer than it was blocked. The summary has room for only one of
/// those two times, and shows the longer.
fn is_mostly_suspended(split: &Split) -> bool {
    split.suspended_ns > split.blocked_ns.unwrap_or(0)
}

fn blocked_time(call: &Call) -> Option<Text> {
    let split = call.split.as_ref()?;
    let visibility = Visibility::detail_unless(!is_mostly_suspended(split));
    Some(Text::from(nanoseconds(split.blocked_ns?)).shown(visibility))
}

fn suspended_time(call: &Call) -> Option<Text> {
    let split = call.split.as_ref().filter(|split| split.suspended_ns > 0)?;
    let visibility = Visibility::detail_unless(is_mostly_suspended(split));
    Some(Text::from(nanoseconds(split.suspended_ns)).shown(visibility))
}

/// Names the cause that took most of a call's time. The summary shows this only if the line is known, since
/// the cause alone would repeat the times in the call's row.
fn largest_part(call: &Call) -> Option<Text> {
    let part = call.details.as_ref()?.mostly.as_ref()?;
    Some(Text::from(phrases::time_spent(part)).shown(Visibility::detail_unless(part.place.is_some())))
}

pub fn call_table(calls: &[Call]) -> TableBuilder<&Call> {
    let time = |title: &str| Column::figure(title).width(7).after("  ").repeating_title();
    Table::top(calls, CALLS)
        .headless()
        .column(Column::words("started (UTC)").after("  "), |call| time_of_day_cell(&call.started_at))
        .column(Column::figure("wall").width(7), |call| nanoseconds(call.wall_ns))
        .sparse_column(time("cpu"), |call| Some(nanoseconds(call.split.as_ref()?.cpu_ns)))
        .sparse_column(time("blocked"), |call| blocked_time(call))
        .sparse_column(time("suspend"), |call| suspended_time(call))
        .column(Column::words("thread").after("  ").repeating_title(), |call| call.thread.to_string())
        .sparse_column(Column::words("outcome").after("  "), |call| call.error.then_some("raised"))
        .sparse_column(Column::words("mostly").below(24), |call| largest_part(call))
        .sparse_column(Column::words("exception").below(24), |call| {
            call.exception.as_ref().map(values::describe_exception)
        })
        .sparse_column(Column::words("values").below(24), |call| values::cell(&call.captured))
}

pub fn slowest(calls: &[Call]) -> Card {
    Card::new(Text::abridged("Slowest calls (UTC)", "Slowest calls")).with(call_table(calls))
}

/// Says how long a call has been open.
pub fn age(call: &OpenCall) -> String {
    let qualifier = if call.age_is_lower_bound { "at least " } else { "" };
    format!("{qualifier}{}", nanoseconds(call.age_ns))
}

fn stack_cell(call: &OpenCall) -> Option<Cell> {
    if call.stack.is_empty() {
        return None;
    }
    Some(Cell { is_code: true, ..Cell::prose(code_path::of_stack(&call.stack)) })
}

fn open_call_table<'a>(calls: impl IntoIterator<Item = &'a OpenCall>, limit: Limit) -> Block {
    let thread = |call: &OpenCall| call.thread.map_or_else(|| "unknown".to_owned(), |id| id.to_string());
    let cause_cell = |cause| Cell::from(breakdown::activity(cause)).hue(breakdown::key(cause));
    Table::top(calls, limit)
        .headless()
        .column(Column::words("process").detail(), |call| call.pid.to_string())
        .column(Column::words("thread").after("  ").repeating_title(), |call| thread(call))
        .column(Column::words("for").after(", ").repeating_title(), |call| age(call))
        .sparse_column(Column::words("last seen").after(", ").repeating_title(), |call| {
            call.cause.map(cause_cell)
        })
        .sparse_column(Column::words("stack").below(4), |call| stack_cell(call))
        .sparse_column(Column::words("values").below(4), |call| values::cell(&call.captured))
        .into()
}

pub fn still_open(calls: &[OpenCall]) -> Card {
    let card = Card::new("Still open").with(open_call_table(calls, CALLS));
    if calls.iter().all(|call| call.stack.is_empty()) { card.narrow() } else { card }
}

/// Makes the section on the requests and tasks that had not ended, with the oldest first.
pub fn open_at_entry_points(functions: &[FunctionResult]) -> Option<Section> {
    let entry_points = functions.iter().filter(|function| function.is_entry_point());
    let total = entry_points.clone().map(|function| function.open_call_count).fold(0, u64::saturating_add);
    let mut calls: Vec<&OpenCall> = entry_points.flat_map(|function| &function.open_calls).collect();
    calls.sort_by_key(|call| Reverse(call.age_ns));
    // A busy service always has a few young calls in progress.
    let is_notable = calls.first()?.age_ns >= NOTABLE_AGE_NS;
    let title = Text::number(total).map(|total| format!("Still open: {total}"));
    let card = Card::untitled(open_call_table(calls, OPEN_AT_ENTRY_POINTS)).attached();
    let section = Section { anchor: Some(OPEN_CALLS_ANCHOR.to_owned()), ..Section::new(title, [card]) };
    Some(if is_notable { section } else { section.shown(Visibility::DETAIL) })
}

pub fn by_test(tests: &[TestRow], seen: Completeness) -> Card {
    let mut timed: Vec<_> =
        tests.iter().filter_map(|row| Some((row, row.metrics.value("wall_ns")?))).collect();
    timed.sort_by(|left, right| right.1.total.total_cmp(&left.1.total));
    let table = Table::of(timed, TESTS)
        .column(Column::name("test"), |(row, _)| {
            Cell::code(row.test.as_deref().unwrap_or("(outside any test)"))
        })
        .column(Column::figure("calls"), |(row, _)| count_cell(row.calls, seen))
        .column(Column::figure("errors"), |(row, _)| count_cell(row.errors, seen))
        .column(Column::figure("median"), |(_, wall)| seen.percentile(duration(wall.median)))
        .column(Column::figure("total"), |(_, wall)| seen.total(duration(wall.total)));
    Card::new(Text::detail("By test")).with(table)
}
