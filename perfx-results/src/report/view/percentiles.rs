//! Tables with a row for each metric, and a column for each statistic from its minimum to its total.

use super::elements::{Card, Cell, Column, Fact, Limit, Table, TableBuilder, Text, Visibility};
use super::metric_list::MetricList;
use super::usage;
use crate::model::completeness::at_least;
use crate::model::{Completeness, Distribution};
use crate::report::units::{self, Formatter};
use crate::text::some_of;

const ROWS: Limit = Limit { summary: 100, full: 100 };
const MAX_ZEROS_NAMED: usize = 40;

/// The keys of the times that make up a call, each with its row's label.
const TIMES: [(&str, &str); 7] = [
    ("wall_ns", "wall"),
    ("self_ns", "self"),
    ("cpu_ns", "cpu"),
    ("child_cpu_ns", "child"),
    ("runqueue_ns", "runqueue"),
    ("blocked_ns", "blocked"),
    ("suspended_ns", "suspend"),
];
const CONTEXT_SWITCHES: &str = "context_switches";

/// A column's title, and the function that reads its statistic.
type Statistic = (&'static str, fn(&Distribution<f64>) -> f64);

const STATISTICS: [Statistic; 8] = [
    ("min", |values| values.min),
    ("median", |values| values.median),
    ("p90", |values| values.p90),
    ("p95", |values| values.p95),
    ("p99", |values| values.p99),
    ("max", |values| values.max),
    ("mean", |values| values.mean),
    ("stddev", |values| values.stddev),
];
const TOTAL: Statistic = ("total", |values| values.total);

struct MetricRow<'a> {
    key: &'a str,
    label: Text,
    values: &'a Distribution<f64>,
    formatter: Formatter,
}

impl<'a> MetricRow<'a> {
    fn new(key: &'a str, label: impl Into<Text>, values: &'a Distribution<f64>) -> Self {
        Self { key, label: label.into(), values, formatter: units::for_key(key) }
    }
}

fn is_time(key: &str) -> bool {
    TIMES.iter().any(|(time, _)| *time == key)
}

/// Adds a statistic's column. The summary's cells have no room for the `≥` of a lower bound, so the summary
/// puts it in the column's title.
fn add_statistic(
    table: TableBuilder<MetricRow<'_>>,
    (title, read): Statistic,
    mut column: Column,
    seen: Completeness,
) -> TableBuilder<MetricRow<'_>> {
    let is_lower_bound = |seen: Completeness| seen.lower_bounds().contains(&title);
    let mark = if is_lower_bound(seen) { "≥" } else { "" };
    column.title = Text::abridged(format!("{title}{mark}"), title);
    table.column(column, |row| {
        // Missing the long calls lowers the percentiles of a time, but need not lower those of other metrics,
        // such as page faults.
        let seen = if is_time(row.key) { seen } else { seen.min(Completeness::Partial) };
        let figure = (row.formatter)(read(row.values));
        Text::abridged(&figure, at_least(is_lower_bound(seen), figure.clone()))
    })
}

/// Gives a row for each time that was measured. The self time has one only if it differs from the wall time.
fn time_rows<'a>(metrics: &'a MetricList) -> Vec<MetricRow<'a>> {
    // The wall time and the self time are exactly equal unless a traced call ran inside, so the floats can be
    // compared.
    #[allow(clippy::float_cmp)]
    let has_traced_callees = match (metrics.get("wall_ns"), metrics.get("self_ns")) {
        (Some(wall), Some(own)) => wall.max != own.max || wall.total != own.total,
        _ => false,
    };
    let mut rows = Vec::new();
    for (key, label) in TIMES {
        if let Some(values) = metrics.get(key)
            && (key != "self_ns" || has_traced_callees)
        {
            rows.push(MetricRow::new(key, label, values));
        }
    }
    rows
}

/// Shows the times and the context switches of a traced function's calls.
pub fn of_trace(metrics: &MetricList, seen: Completeness) -> Card {
    let mut rows = time_rows(metrics);
    if let Some(values) = metrics.get(CONTEXT_SWITCHES) {
        let formatter =
            |number: f64| if number.fract() == 0.0 { format!("{number}") } else { format!("{number:.1}") };
        let label = Text::abridged("switches", "context switches");
        rows.push(MetricRow { formatter, ..MetricRow::new(CONTEXT_SWITCHES, label, values) });
    }
    let mut table =
        Table::of(rows, ROWS).column(Column::words(Text::detail("metric")).width(8), |row| row.label.clone());
    for statistic in STATISTICS.into_iter().chain([TOTAL]) {
        table = add_statistic(table, statistic, Column::figure("").width(7), seen);
    }

    let calls = metrics.get("wall_ns").map_or(0, |wall| wall.count);
    let mut card = Card::new(Text::detail("Percentiles"))
        .note(format!("over {}", Text::count(calls, "call").full()))
        .with(table);
    let missing =
        metrics.missing().filter(|&(key, _)| key != "self_ns" && (is_time(key) || key == CONTEXT_SWITCHES));
    if let Some((_, reason)) = missing.last() {
        card = card.with(Fact::new("The split is unavailable", Text::summary_only(reason)));
    }
    card
}

/// Shows the times of a benchmark's iterations. The summary has only the wall time and the CPU time, since
/// the others come from a separate pass under the tracer.
pub fn of_benchmark(metrics: &MetricList) -> Card {
    let label_width = if metrics.get("child_cpu_ns").is_some() { "child".len() } else { "wall".len() };
    let mut table = Table::of(time_rows(metrics), ROWS)
        .rows_shown(|row| Visibility::detail_unless(["wall_ns", "cpu_ns", "child_cpu_ns"].contains(&row.key)))
        .column(Column::words(Text::detail("metric")).width(label_width), |row| row.label.clone());
    for (index, statistic) in STATISTICS.into_iter().enumerate() {
        let column = if index == 0 { Column::figure("").after("") } else { Column::figure("") };
        table = add_statistic(table, statistic, column, Completeness::Whole);
    }
    let card = Card::new(Text::detail("Percentiles")).with(table);
    if metrics.get("blocked_ns").is_some() {
        card.note("wall and cpu are timed; the others are from a separate pass under the tracer")
    } else {
        card
    }
}

/// Shows the metrics that [`of_trace`] leaves out.
pub fn others_of_trace(metrics: &MetricList, seen: Completeness) -> Card {
    others(metrics, |key| !is_time(key) && key != CONTEXT_SWITCHES, seen).note("for one call")
}

/// Shows the metrics that [`of_benchmark`] leaves out.
pub fn others_of_benchmark(metrics: &MetricList) -> Card {
    others(metrics, |key| !is_time(key), Completeness::Whole)
}

fn others(metrics: &MetricList, is_wanted: fn(&str) -> bool, seen: Completeness) -> Card {
    let (zero, nonzero): (Vec<_>, Vec<_>) = metrics
        .measured()
        .filter(|(key, _)| is_wanted(key))
        .partition(|(_, values)| values.min == 0.0 && values.max == 0.0);

    let rows = nonzero.into_iter().map(|(key, values)| MetricRow::new(key, units::metric_name(key), values));
    let mut table = Table::of(rows, ROWS).column(Column::words("metric"), |row| {
        Cell::from(row.label.clone()).notes(usage::caveats(metrics, row.key, row.values))
    });
    for statistic in STATISTICS {
        table = add_statistic(table, statistic, Column::figure(""), seen);
    }
    let zero: Vec<String> = zero.into_iter().map(|(key, _)| units::metric_name(key)).collect();
    Card::detail("Other metrics")
        .with(table)
        .with(Fact::new("Zero in every call", some_of(&zero, MAX_ZEROS_NAMED)))
}
