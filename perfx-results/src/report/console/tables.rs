//! The console's tables of functions, processes and the call tree. Names come last, so that
//! one of any length leaves the columns in line.

use std::collections::{BTreeMap, HashMap};

use crate::model::completeness::coverage_percent;
use crate::model::run::TestRow;
use crate::model::{Completeness, Distribution, FunctionResult, Measured, Node, Pid, ProcessRow, Trace};
use crate::report::phrases::{self, process_name};
use crate::text::{duration, nanoseconds};

const ROWS_SHOWN: usize = 40;
const PROCESSES_SHOWN: usize = 16;

fn median_and_p99(metric: &Measured<Distribution>, seen: Completeness) -> [String; 2] {
    match metric.value() {
        Some(values) => [values.median, values.p99].map(|time_ns| seen.percentile(nanoseconds(time_ns))),
        None => ["-"; 2].map(str::to_owned),
    }
}

fn total(metric: &Measured<Distribution>, seen: Completeness) -> String {
    metric.value().map_or_else(|| "-".to_owned(), |values| seen.total(nanoseconds(values.total)))
}

fn counts(calls: u64, errors: u64, seen: Completeness) -> [String; 2] {
    [calls, errors].map(|count| seen.total(count.to_string()))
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
        let metrics = &function.metrics;
        let seen = function.completeness();
        let [calls, errors] = counts(function.calls, function.errors, seen);
        let open = if function.open_call_count == 0 {
            String::new()
        } else {
            format!(" ({} open)", function.open_call_count)
        };
        let coverage = if seen == Completeness::Whole {
            String::new()
        } else {
            format!(" ({})", phrases::coverage(function))
        };
        let [median, p99] = median_and_p99(&metrics.wall_ns, seen);
        let class = Some(&*function.bottleneck.class).filter(|class| !["unknown", ""].contains(class));
        let class = class.map(|class| format!(" [{class}]")).unwrap_or_default();
        row(
            [&calls, &errors, &median, &p99, &total(&metrics.wall_ns, seen), &total(&metrics.self_ns, seen)],
            &format!("{}{class}{open}{coverage}", function.name),
        )
    };
    let mut title = format!("{} of {} functions were called", called.len(), functions.len());
    if functions.iter().any(|function| function.completeness() != Completeness::Whole) {
        title = format!("At least {title}; ≥ marks a lower bound");
    }
    let header = row(["calls", "errors", "median", "p99", "total", "self"], "function");
    [vec![title, header], cut(called.iter().map(describe).collect(), ROWS_SHOWN)].concat()
}

/// Nothing for a single process.
pub fn processes(function: &FunctionResult) -> Vec<String> {
    let processes = &function.processes;
    let describe = |one: &ProcessRow| {
        let seen = function.completeness_in(one);
        let [calls, errors] = counts(one.calls, one.errors, seen);
        let [median, p99] = median_and_p99(&one.wall_ns, seen);
        let coverage = one.coverage.map_or_else(|| "-".to_owned(), coverage_percent);
        row([&calls, &errors, &median, &p99, &coverage], &process_name(one.pid))
    };
    if processes.len() < 2 {
        return Vec::new();
    }
    let header = row(["calls", "errors", "median", "p99", "armed"], "process");
    [vec![String::new(), header], cut(processes.iter().map(describe).collect(), PROCESSES_SHOWN)].concat()
}

pub fn processes_of_all(functions: &[FunctionResult]) -> Vec<String> {
    #[derive(Default)]
    struct Sum {
        calls: u64,
        errors: u64,
        seen: Completeness,
    }
    let mut sums: BTreeMap<Option<Pid>, Sum> = BTreeMap::new();
    for function in functions {
        for one in &function.processes {
            let sum = sums.entry(one.pid).or_default();
            sum.calls = sum.calls.saturating_add(one.calls);
            sum.errors = sum.errors.saturating_add(one.errors);
            sum.seen = sum.seen.max(function.completeness_in(one));
        }
    }
    if sums.len() < 2 {
        return Vec::new();
    }
    let rows = sums.into_iter().map(|(pid, sum)| {
        let [calls, errors] = counts(sum.calls, sum.errors, sum.seen);
        row([&calls, &errors], &process_name(pid))
    });
    [vec![String::new(), row(["calls", "errors"], "process")], cut(rows.collect(), PROCESSES_SHOWN)].concat()
}

pub fn tests(tests: &[TestRow], seen: Completeness) -> Vec<String> {
    let mut timed: Vec<_> =
        tests.iter().filter_map(|one| Some((one, one.metrics.value("wall_ns")?))).collect();
    timed.sort_by(|left, right| right.1.total.total_cmp(&left.1.total));
    let describe = |(one, wall): &(&TestRow, &Distribution<f64>)| {
        let [calls, errors] = counts(one.calls, one.errors, seen);
        row(
            [&calls, &errors, &seen.percentile(duration(wall.median)), &seen.total(duration(wall.total))],
            one.test.as_deref().unwrap_or("(outside any test)"),
        )
    };
    let header =
        (!timed.is_empty()).then(|| vec![String::new(), row(["calls", "errors", "median", "total"], "test")]);
    [header.unwrap_or_default(), cut(timed.iter().map(describe).collect(), PROCESSES_SHOWN)].concat()
}

/// Nothing unless some traced call ran inside another.
pub fn tree(trace: &Trace) -> Vec<String> {
    fn walk(nodes: &[Node], depth: usize, by_name: &HashMap<&str, Completeness>, rows: &mut Vec<String>) {
        for node in nodes {
            let name = format!("{}{}", "  ".repeat(depth), node.function);
            let seen = by_name.get(node.function.as_str()).copied().unwrap_or_default();
            let figures = [node.calls.to_string(), nanoseconds(node.wall_ns), nanoseconds(node.self_ns)];
            let [calls, wall, own] = figures.map(|figure| seen.total(figure));
            rows.push(row([&calls, &wall, &own], &name));
            walk(&node.children, depth + 1, by_name, rows);
        }
    }
    let roots = &trace.tree;
    if roots.iter().all(|root| root.children.is_empty()) {
        return Vec::new();
    }
    let mut rows = Vec::new();
    walk(roots, 0, &phrases::completeness_by_name(trace), &mut rows);
    [vec![String::new(), "Call tree".to_owned(), row(["calls", "total", "self"], "")], cut(rows, ROWS_SHOWN)]
        .concat()
}
