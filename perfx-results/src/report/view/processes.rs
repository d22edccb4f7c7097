//! A trace's processes: what each used, and how the calls were divided between them.

use std::collections::BTreeMap;

use super::cells::{count_cell, percentile_cell};
use super::elements::{Card, Cell, Column, Fact, Limit, Section, Table, Text, Visibility};
use super::unavailable::Unavailable;
use crate::model::completeness::coverage_percent;
use crate::model::explanation::ProcessFigures;
use crate::model::{Completeness, Environment, FunctionResult, Pid, Trace};
use crate::text::{bytes, count, nanoseconds, percent, some_of};

const DESCRIBED: Limit = Limit { summary: 5, full: 20 };
const ROWS: Limit = Limit { summary: 16, full: 20 };
const MAX_CPUS_NAMED: usize = 8;

/// Names the process of a row. A result has a limited number of rows, and the row without a pid sums all
/// further processes.
fn process_name(pid: Option<Pid>) -> String {
    pid.map_or_else(|| "all later ones".to_owned(), |pid| pid.to_string())
}

/// Shows one function's calls in each process, unless there was only one process.
pub fn calls_of_function(function: &FunctionResult) -> Option<Card> {
    if function.processes.len() < 2 {
        return None;
    }
    let rows = function.processes.iter().map(|row| (row, function.completeness_in(row)));
    let table = Table::of(rows, ROWS)
        .column(Column::name("process"), |(row, _)| process_name(row.pid))
        .column(Column::figure("calls"), |&(row, seen)| count_cell(row.calls, seen))
        .column(Column::figure("errors"), |&(row, seen)| count_cell(row.errors, seen))
        .column(Column::figure("median"), |&(row, seen)| {
            percentile_cell(&row.wall_ns, |wall| wall.median, seen)
        })
        .column(Column::figure("p99"), |&(row, seen)| percentile_cell(&row.wall_ns, |wall| wall.p99, seen))
        .column(Column::figure("armed"), |(row, _)| Cell::or_dash(row.coverage.map(coverage_percent)));
    Some(Card::new(Text::detail("By process")).narrow().with(table))
}

/// Shows the calls of all functions together in each process, unless there was only one process.
pub fn calls_of_all(functions: &[FunctionResult]) -> Option<Card> {
    #[derive(Default)]
    struct Sum {
        calls: u64,
        errors: u64,
        seen: Completeness,
    }
    let mut sums: BTreeMap<Option<Pid>, Sum> = BTreeMap::new();
    for function in functions {
        for row in &function.processes {
            let sum = sums.entry(row.pid).or_default();
            sum.calls = sum.calls.saturating_add(row.calls);
            sum.errors = sum.errors.saturating_add(row.errors);
            sum.seen = sum.seen.max(function.completeness_in(row));
        }
    }
    if sums.len() < 2 {
        return None;
    }
    let table = Table::of(sums, ROWS)
        .column(Column::name("process"), |(pid, _)| process_name(*pid))
        .column(Column::figure("calls"), |(_, sum)| count_cell(sum.calls, sum.seen))
        .column(Column::figure("errors"), |(_, sum)| count_cell(sum.errors, sum.seen));
    Some(Card::new(Text::detail("By process")).narrow().with(table))
}

fn describe(process: &ProcessFigures, machine: &Environment, unavailable: &mut Unavailable) -> String {
    let owner = format!("process {}", process.pid);
    let mut items = Vec::new();
    if let Some(cpu_percent) = unavailable.check("CPU use", &owner, &process.cpu_percent) {
        items.push(format!("{} of one CPU", percent(cpu_percent / 100.0)));
    }
    let rss = bytes(process.rss_bytes as f64);
    items.push(format!("RSS {rss} (peak {})", bytes(process.peak_rss_bytes as f64)));
    items.push(count(process.threads, "thread"));

    let cpus: Vec<String> = process.affinity.iter().map(usize::to_string).collect();
    if machine.cpus == Some(cpus.len()) {
        items.push(format!("on all {}", count(cpus.len() as u64, "CPU")));
    } else {
        items.push(format!("on CPU {}", some_of(&cpus, MAX_CPUS_NAMED)));
    }
    if let Some(quota) = &process.cpu_quota {
        items.push(match unavailable.check("CPU quota", &owner, quota) {
            Some(quota) => format!(
                "limited to {} CPUs and throttled for {} in {}",
                quota.cpus,
                nanoseconds(quota.throttled_ns),
                count(quota.throttled_periods, "period")
            ),
            None => "CPU quota unavailable".to_owned(),
        });
    }
    items.join(", ") + if process.read_at_end { "" } else { "; last read before it exited" }
}

/// Says what each process used during the trace.
pub fn section(trace: &Trace, unavailable: &mut Unavailable) -> Section {
    let mut facts = Vec::new();
    for (index, process) in trace.processes.iter().take(DESCRIBED.longest()).enumerate() {
        let description = Text::from(describe(process, &trace.environment, unavailable));
        facts.push(Fact::new(
            format!("Process {}", process.pid),
            description.shown(DESCRIBED.visibility_of(index)),
        ));
    }
    facts.push(Fact::unlabelled(Text::more(trace.processes.len(), DESCRIBED).shown(Visibility::DETAIL)));
    Section::new(Text::detail("Processes"), [Card::untitled(facts)])
}
