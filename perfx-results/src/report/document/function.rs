//! A traced function's finding and chapter.

use serde::Deserialize;

use super::context::Unavailable;
use super::explanation::{self, time_of_day};
use super::table::{self, Cell, numbers, words};
use super::units::{self, whole};
use super::{Card, Chapter, Finding, latency, sentences};
use crate::model::completeness::coverage_percent;
use crate::model::run::{Figures, TestRow};
use crate::model::{Call, Completeness, FunctionResult, OpenCall, Split};
use crate::report::phrases::{self, age, mostly, process_name};
use crate::text::{count, duration, nanoseconds};

const MOST_CALLS: usize = 10;
const MOST_ROWS: usize = 20;

pub fn source(file: &str, line: u32) -> String {
    units::name(&phrases::source(file, line))
}

pub fn finding(function: &FunctionResult) -> Finding {
    let mut finding = explanation::finding(&function.bottleneck, function.explanation.value());
    let (wall, oldest) =
        (function.metrics.wall_ns.value(), function.open_calls.iter().max_by_key(|call| call.age_ns));
    let open = oldest.map(|call| {
        format!("{} had not ended, the oldest after {}", count(function.open_call_count, "call"), age(call))
    });
    let seen = function.completeness();
    if finding.headline.is_empty() {
        let typical =
            wall.map(|wall| format!("A typical call takes {}", seen.percentile(nanoseconds(wall.median))));
        finding.headline = typical.or(open.clone()).unwrap_or_else(|| "No call was seen".to_owned());
    }
    let cut = function.censored.as_ref().filter(|censored| censored.cut_calls > 0).map(|censored| {
        format!(
            "Not timed: {} cut by a gap, the longest after {}",
            count(censored.cut_calls, "call"),
            nanoseconds(censored.longest_cut_ns)
        )
    });
    let notes = function.notes.iter().map(|note| format!("Note: {note}"));
    finding.evidence.extend(sentences(open.filter(|_| wall.is_some()).into_iter().chain(cut).chain(notes)));
    finding.figures =
        vec![("calls", seen.total(whole(function.calls))), ("errors", seen.total(whole(function.errors)))];
    if let Some(wall) = wall {
        finding.figures.extend([
            ("median", seen.percentile(nanoseconds(wall.median))),
            ("p99", seen.percentile(nanoseconds(wall.p99))),
            ("longest", seen.total(nanoseconds(wall.max))),
            ("total", seen.total(nanoseconds(wall.total))),
        ]);
    }
    finding
        .figures
        .extend((function.open_call_count > 0).then(|| ("still open", whole(function.open_call_count))));
    if let Some(bounds) = phrases::lower_bounds(function) {
        finding.figures.push(("coverage", coverage_percent(function.work_seen())));
        finding.evidence.insert(0, format!("{bounds}."));
    }
    Finding { subject: units::name(&function.name), ..finding }
}

fn slowest(calls: &[Call]) -> Card {
    let columns = [
        words("started (UTC)"),
        numbers("wall"),
        numbers("cpu"),
        numbers("blocked"),
        numbers("thread"),
        words("mostly"),
    ];
    Card::new("Slowest calls").with(table::of(&columns, calls, MOST_CALLS, |call| {
        let part = |of: fn(&Split) -> u64| {
            call.split.as_ref().map_or_else(|| "-".to_owned(), |split| nanoseconds(of(split))).into()
        };
        let suspended_ns = call.split.as_ref().map(|split| split.suspended_ns).filter(|&time| time > 0);
        let suspended = suspended_ns.map(|time| format!("{} suspended", nanoseconds(time)));
        vec![
            time_of_day(&call.started_at).note(if call.error { "raised" } else { "" }),
            Cell::from(nanoseconds(call.wall_ns)).note(suspended.unwrap_or_default()),
            part(|split| split.cpu_ns),
            part(|split| split.blocked_ns),
            call.thread.to_string().into(),
            call.details
                .as_ref()
                .and_then(|details| details.mostly.as_ref())
                .map(mostly)
                .unwrap_or_default()
                .into(),
        ]
    }))
}

fn open(calls: &[OpenCall]) -> Card {
    let columns = [words("process"), words("thread"), numbers("age")];
    Card::new("Still open").narrow().with(table::of(&columns, calls, MOST_CALLS, |call| {
        [
            call.pid.to_string(),
            call.thread.map_or_else(|| "unknown".to_owned(), |thread| thread.to_string()),
            age(call),
        ]
        .map(Cell::from)
        .into()
    }))
}

fn processes(function: &FunctionResult) -> Card {
    let rows = &function.processes;
    let columns = [
        words("process"),
        numbers("calls"),
        numbers("errors"),
        numbers("median"),
        numbers("p99"),
        numbers("time armed"),
    ];
    Card::new("By process").narrow().with(table::of(
        &columns,
        rows.iter().filter(|_| rows.len() > 1),
        MOST_ROWS,
        |row| {
            let dash = || "-".to_owned();
            let seen = function.completeness_in(row);
            let [calls, errors] = [row.calls, row.errors].map(|number| seen.total(whole(number)));
            let [median, p99] = row.wall_ns.value().map_or_else(
                || [dash(), dash()],
                |wall| [wall.median, wall.p99].map(|time_ns| seen.percentile(nanoseconds(time_ns))),
            );
            let name = process_name(row.pid);
            [name, calls, errors, median, p99, row.coverage.map_or_else(dash, coverage_percent)]
                .map(Cell::from)
                .into()
        },
    ))
}

fn tests(rows: &[TestRow], seen: Completeness) -> Card {
    let mut timed: Vec<_> =
        rows.iter().filter_map(|row| Some((row, row.metrics.value("wall_ns")?))).collect();
    timed.sort_by(|left, right| right.1.total.total_cmp(&left.1.total));
    let columns = [words("test"), numbers("calls"), numbers("errors"), numbers("median"), numbers("total")];
    Card::new("By test").with(table::of(&columns, timed, MOST_ROWS, |(row, wall)| {
        let figures = [
            seen.total(whole(row.calls)),
            seen.total(whole(row.errors)),
            seen.percentile(duration(wall.median)),
            seen.total(duration(wall.total)),
        ];
        [Cell::code(row.test.as_deref().unwrap_or("(outside any test)"))]
            .into_iter()
            .chain(figures.map(Cell::from))
            .collect()
    }))
}

pub fn chapter(function: &FunctionResult, duration_ns: u64, unavailable: &mut Unavailable) -> Chapter {
    let (name, mut cards) = (&function.name, Vec::new());
    let seen = function.completeness();
    // By their keys, the metrics are a list, and one that is added later needs no code here.
    let metrics = serde_json::to_value(&function.metrics).and_then(Figures::deserialize).unwrap_or_default();
    if let Some(wall) = metrics.value("wall_ns") {
        unavailable.add_metrics(name, &metrics);
        cards.push(latency::histogram(wall, "call", seen));
        let periods = unavailable.take("latency over time", name, &function.over_time);
        cards.extend(periods.map(|periods| latency::over_time(periods, duration_ns, seen)));
        cards.push(latency::percentiles(&metrics, true, seen));
        if let Some(explained) = unavailable.take("the split by cause and line", name, &function.explanation)
        {
            unavailable.take("slow against typical", name, &explained.slow_vs_typical);
            cards.extend(explanation::cards(explained));
        }
    } else {
        unavailable.take("every metric", name, &function.metrics.wall_ns);
    }
    cards.extend([
        slowest(&function.slowest_calls),
        open(&function.open_calls),
        processes(function),
        tests(&function.tests, seen),
        latency::other_metrics(&metrics, seen),
    ]);
    let source =
        format!("{} · {} engine", source(&function.file, function.line), units::label(&function.engine));
    Chapter { source: Some(source), ..Chapter::new(name, cards) }
}
