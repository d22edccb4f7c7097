//! The console's tables of functions, processes and the call tree. Names come last, so that
//! one of any length leaves the columns in line.

use std::collections::BTreeMap;

use crate::model::run::TestRow;
use crate::model::{Distribution, FunctionResult, Measured, Node, Pid, ProcessRow};
use crate::report::phrases::process_name;
use crate::text::{duration, nanoseconds, percent};

const ROWS_SHOWN: usize = 40;
const PROCESSES_SHOWN: usize = 16;

fn cell(metric: &Measured<Distribution>, figure: fn(&Distribution) -> u64) -> String {
    metric.value().map_or_else(|| "-".to_owned(), |values| nanoseconds(figure(values)))
}

pub fn row<const N: usize>(cells: [&str; N], name: &str) -> String {
    cells.iter().fold(String::new(), |row, cell| format!("{row}{cell:>8} ")) + " " + name
}

fn cut(mut rows: Vec<String>, most: usize) -> Vec<String> {
    let more = rows.len().saturating_sub(most);
    rows.truncate(most);
    rows.extend((more > 0).then(|| format!("  and {more} more; --format json has them all")));
    rows
}

pub fn functions(functions: &[FunctionResult]) -> Vec<String> {
    let mut called: Vec<&FunctionResult> =
        functions.iter().filter(|function| function.was_called()).collect();
    called.sort_by_key(|function| {
        std::cmp::Reverse(function.metrics.wall_ns.value().map_or(u64::MAX, |wall| wall.total))
    });
    let describe = |function: &&FunctionResult| {
        let (metrics, [calls, errors]) =
            (&function.metrics, [function.calls, function.errors].map(|count| count.to_string()));
        let open = if function.open_call_count == 0 {
            String::new()
        } else {
            format!(" ({} open)", function.open_call_count)
        };
        let seen = if function.coverage < 1.0 {
            format!(" ({} coverage)", percent(function.coverage))
        } else {
            String::new()
        };
        let times = [
            cell(&metrics.wall_ns, |wall| wall.median),
            cell(&metrics.wall_ns, |wall| wall.p99),
            cell(&metrics.wall_ns, |wall| wall.total),
            cell(&metrics.self_ns, |own| own.total),
        ];
        let class = Some(&*function.bottleneck.class).filter(|class| !["unknown", ""].contains(class));
        let class = class.map(|class| format!(" [{class}]")).unwrap_or_default();
        row(
            [&calls, &errors, &times[0], &times[1], &times[2], &times[3]],
            &format!("{}{class}{open}{seen}", function.name),
        )
    };
    let title = format!("{} of {} functions were called", called.len(), functions.len());
    let header = row(["calls", "errors", "median", "p99", "total", "self"], "function");
    [vec![title, header], cut(called.iter().map(describe).collect(), ROWS_SHOWN)].concat()
}

/// Nothing for a single process.
pub fn processes(processes: &[ProcessRow]) -> Vec<String> {
    let describe = |one: &ProcessRow| {
        let (median, p99) = (cell(&one.wall_ns, |wall| wall.median), cell(&one.wall_ns, |wall| wall.p99));
        let coverage = one.coverage.map_or_else(|| "-".to_owned(), percent);
        row(
            [&one.calls.to_string(), &one.errors.to_string(), &median, &p99, &coverage],
            &process_name(one.pid),
        )
    };
    if processes.len() < 2 {
        return Vec::new();
    }
    let header = row(["calls", "errors", "median", "p99", "coverage"], "process");
    [vec![String::new(), header], cut(processes.iter().map(describe).collect(), PROCESSES_SHOWN)].concat()
}

pub fn processes_of_all(functions: &[FunctionResult]) -> Vec<String> {
    let mut sums: BTreeMap<Option<Pid>, [u64; 2]> = BTreeMap::new();
    for one in functions.iter().flat_map(|function| &function.processes) {
        let [calls, errors] = sums.entry(one.pid).or_default();
        (*calls, *errors) = (calls.saturating_add(one.calls), errors.saturating_add(one.errors));
    }
    if sums.len() < 2 {
        return Vec::new();
    }
    let rows = sums
        .into_iter()
        .map(|(pid, [calls, errors])| row([&calls.to_string(), &errors.to_string()], &process_name(pid)));
    [vec![String::new(), row(["calls", "errors"], "process")], cut(rows.collect(), PROCESSES_SHOWN)].concat()
}

pub fn tests(tests: &[TestRow]) -> Vec<String> {
    let mut timed: Vec<_> =
        tests.iter().filter_map(|one| Some((one, one.metrics.value("wall_ns")?))).collect();
    timed.sort_by(|left, right| right.1.total.total_cmp(&left.1.total));
    let describe = |(one, wall): &(&TestRow, &Distribution<f64>)| {
        let [median, total] = [wall.median, wall.total].map(duration);
        row(
            [&one.calls.to_string(), &one.errors.to_string(), &median, &total],
            one.test.as_deref().unwrap_or("(outside any test)"),
        )
    };
    let header =
        (!timed.is_empty()).then(|| vec![String::new(), row(["calls", "errors", "median", "total"], "test")]);
    [header.unwrap_or_default(), cut(timed.iter().map(describe).collect(), PROCESSES_SHOWN)].concat()
}

/// Nothing unless some traced call ran inside another.
pub fn tree(roots: &[Node]) -> Vec<String> {
    fn walk(nodes: &[Node], depth: usize, rows: &mut Vec<String>) {
        for node in nodes {
            let name = format!("{}{}", "  ".repeat(depth), node.function);
            rows.push(row(
                [&node.calls.to_string(), &nanoseconds(node.wall_ns), &nanoseconds(node.self_ns)],
                &name,
            ));
            walk(&node.children, depth + 1, rows);
        }
    }
    if roots.iter().all(|root| root.children.is_empty()) {
        return Vec::new();
    }
    let mut rows = Vec::new();
    walk(roots, 0, &mut rows);
    [vec![String::new(), "Call tree".to_owned(), row(["calls", "total", "self"], "")], cut(rows, ROWS_SHOWN)]
        .concat()
}
