//! Adds up traces, or benchmarks, that have passed the checks in checks.rs.
//!
//! Each function here needs at least one value to add up. What cannot be added up, such as the id, the
//! environment and the warnings, is taken from the first value.

use std::collections::BTreeMap;
use std::mem::take;

use super::distributions::{merge_by_key, merge_traced_metrics};
use super::explanations::{Conclusions, merge_conclusions};
use super::findings::{merge_findings, merge_stalls};
use super::groups::merge_groups;
use super::lists::{group_by, largest, sum, take_all};
use super::stacks::merge_stacks;
use super::values::{merge_complexity, merge_exceptions, merge_failed_calls};
use crate::analysis::benchmark;
use crate::model::benchmark::Benchmark;
use crate::model::callees::{Callee, Callees};
use crate::model::run::{Run, TimedFunction};
use crate::model::{Censoring, FunctionResult, Keyed, Lost, Measured, Node, TestRow, Trace};

const SLOWEST_CALLS_KEPT: usize = 10;
/// A merge keeps at most this many devices, processes, open calls and callees.
const ROWS_KEPT: usize = 1_000;
const NOT_MERGED: &str = "it is not merged: see each result on its own";

fn first_rows<T>(mut rows: Vec<T>) -> Vec<T> {
    rows.truncate(ROWS_KEPT);
    rows
}

pub fn add_traces(mut all: Vec<Trace>) -> Trace {
    let functions =
        group_by(take_all(&mut all, |trace| &mut trace.functions), |function| function.name.clone());
    let hits = sum(&all, |trace| trace.overhead.hits);
    let gaps = sum(&all, |trace| trace.overhead.gaps);
    let percent = all.iter().map(|trace| trace.overhead.percent).sum();
    let mut merged = Trace {
        findings: merge_findings(all.iter_mut().map(|trace| trace.findings.take()).collect()),
        callees: add_callees(all.iter_mut().filter_map(|trace| trace.callees.take()).collect()),
        loop_stalls: merge_stalls(take_all(&mut all, |trace| &mut trace.loop_stalls)),
        duration_ns: all.iter().map(|trace| trace.duration_ns).max().unwrap_or(0),
        functions: functions.into_iter().map(add_traced_functions).collect(),
        tree: Node::merge_siblings(take_all(&mut all, |trace| &mut trace.tree)),
        processes: first_rows(take_all(&mut all, |trace| &mut trace.processes)),
        devices: first_rows(take_all(&mut all, |trace| &mut trace.devices)),
        stacks: merge_stacks(all.iter().map(|trace| &trace.stacks)),
        timeline: Measured::unavailable(NOT_MERGED),
        lost: add_losses(&all),
        ..all.swap_remove(0)
    };
    merged.overhead.hits = hits;
    merged.overhead.gaps = gaps;
    merged.overhead.percent = percent;
    merged
}

fn add_losses(all: &[Trace]) -> Lost {
    let mut other: BTreeMap<String, u64> = BTreeMap::new();
    for (cause, &count) in all.iter().flat_map(|trace| &trace.lost.other) {
        let total = other.entry(cause.clone()).or_default();
        *total = total.saturating_add(count);
    }
    Lost {
        ring_buffer_full: sum(all, |trace| trace.lost.ring_buffer_full),
        table_full: sum(all, |trace| trace.lost.table_full),
        start_not_seen: sum(all, |trace| trace.lost.start_not_seen),
        end_not_seen: sum(all, |trace| trace.lost.end_not_seen),
        cut_by_gap: sum(all, |trace| trace.lost.cut_by_gap),
        unexpected_state: sum(all, |trace| trace.lost.unexpected_state),
        unhandled_hits: sum(all, |trace| trace.lost.unhandled_hits),
        other,
    }
}

/// Adds up the callees of the traces that have any.
fn add_callees(mut all: Vec<Callees>) -> Option<Callees> {
    // The traces mostly switch off the same functions, so a sum would count those several times.
    let switched_off = all.iter().map(|callees| callees.switched_off).max()?;
    let add = |mut same: Vec<Callee>| Callee {
        calls: sum(&same, |callee| callee.calls),
        errors: sum(&same, |callee| callee.errors),
        wall_ns: sum(&same, |callee| callee.wall_ns),
        self_ns: sum(&same, |callee| callee.self_ns),
        ..same.swap_remove(0)
    };
    let by_name =
        group_by(take_all(&mut all, |callees| &mut callees.functions), |callee| callee.name.clone());
    let functions = largest(by_name.into_iter().map(add).collect(), ROWS_KEPT, |callee| callee.self_ns);
    Some(Callees { functions, switched_off })
}

fn add_traced_functions(mut same: Vec<FunctionResult>) -> FunctionResult {
    if same.len() == 1 {
        return same.remove(0);
    }
    let grouped_by = same.iter().find_map(|one| one.grouped_by.clone());
    let groups = merge_groups(&mut same, grouped_by.as_ref());
    let conclusions = same.iter_mut().filter(|one| one.calls > 0).map(|one| Conclusions {
        calls: one.calls,
        bottleneck: Some(take(&mut one.bottleneck)).filter(|bottleneck| !bottleneck.is_absent()),
        explanation: take(&mut one.explanation).into_value(),
    });
    let (bottleneck, explanation) = merge_conclusions(conclusions.collect());
    let open_calls = take_all(&mut same, |one| &mut one.open_calls);
    let slowest_calls = take_all(&mut same, |one| &mut one.slowest_calls);
    FunctionResult {
        unit_of_work: same.iter().find_map(|one| one.unit_of_work.clone()),
        groups,
        exceptions: merge_exceptions(&same),
        failed_calls: merge_failed_calls(&mut same),
        complexity: merge_complexity(&mut same),
        grouped_by,
        calls: sum(&same, |one| one.calls),
        errors: sum(&same, |one| one.errors),
        recursive_calls: sum(&same, |one| one.recursive_calls),
        open_call_count: sum(&same, |one| one.open_call_count),
        open_calls: largest(open_calls, ROWS_KEPT, |call| call.age_ns),
        coverage: same.iter().map(|one| one.coverage).fold(1.0, f64::min),
        cpu_coverage: lowest_cpu_coverage(&same),
        censored: merge_censoring(&same),
        may_lack_lost_calls: same.iter().any(|one| one.may_lack_lost_calls),
        metrics: merge_traced_metrics(&same.iter().map(|one| &one.metrics).collect::<Vec<_>>()),
        bottleneck,
        explanation,
        slowest_calls: largest(slowest_calls, SLOWEST_CALLS_KEPT, |call| call.wall_ns),
        over_time: Measured::unavailable(NOT_MERGED),
        processes: first_rows(take_all(&mut same, |one| &mut one.processes)),
        tests: add_tests(&mut same),
        ..same.swap_remove(0)
    }
}

/// Returns the lowest `cpu_coverage` of the results. An older result lacks that key, so its `coverage` is
/// used instead.
fn lowest_cpu_coverage(same: &[FunctionResult]) -> Measured<f64> {
    if same.iter().all(|one| one.cpu_coverage.value().is_none()) {
        return Measured::unavailable("no merged result has one");
    }
    Measured::Value(same.iter().map(FunctionResult::work_seen).fold(1.0, f64::min))
}

/// The merged figures are censored if those of any run are.
fn merge_censoring(same: &[FunctionResult]) -> Option<Censoring> {
    let censored: Vec<&Censoring> = same.iter().filter_map(|one| one.censored.as_ref()).collect();
    Some(Censoring {
        longest_window_ns: censored.iter().map(|one| one.longest_window_ns).max()?,
        cut_calls: sum(&censored, |one| one.cut_calls),
        longest_cut_ns: censored.iter().map(|one| one.longest_cut_ns).max()?,
    })
}

/// Adds up the rows of each test. If only some runs had tests, the calls of the other runs count as calls
/// outside any test.
fn add_tests(same: &mut [FunctionResult]) -> Vec<TestRow> {
    if same.iter().all(|one| one.tests.is_empty()) {
        return Vec::new();
    }
    let outside_any_test = |one: &FunctionResult| {
        let wall_ns = one.metrics.wall_ns.clone().map(|wall| wall.to_f64());
        TestRow {
            test: None,
            calls: one.calls,
            errors: one.errors,
            metrics: Keyed(vec![("wall_ns".into(), wall_ns)]),
        }
    };
    let without_tests: Vec<TestRow> =
        same.iter().filter(|one| one.tests.is_empty() && one.calls > 0).map(outside_any_test).collect();
    let rows = take_all(same, |one| &mut one.tests).into_iter().chain(without_tests);
    let add = |mut rows: Vec<TestRow>| TestRow {
        test: rows[0].test.take(),
        calls: sum(&rows, |row| row.calls),
        errors: sum(&rows, |row| row.errors),
        metrics: merge_by_key(rows.iter().map(|row| &row.metrics)),
    };
    group_by(rows, |row| row.test.clone()).into_iter().map(add).collect()
}

pub fn add_benchmarks(mut all: Vec<Run>) -> Run {
    let functions = group_by(take_all(&mut all, |run| &mut run.functions), |function| function.name.clone());
    // A benchmark that failed in one run stays a failure, even if another run has measured it.
    let unmeasured = group_by(take_all(&mut all, |run| &mut run.unmeasured), |one| {
        (one.function.clone(), one.status.name())
    });
    Run {
        unmeasured: unmeasured.into_iter().map(|mut same| same.swap_remove(0)).collect(),
        functions: functions.into_iter().map(add_timed_functions).collect(),
        devices: first_rows(take_all(&mut all, |run| &mut run.devices)),
        ..all.swap_remove(0)
    }
}

fn add_timed_functions(mut same: Vec<TimedFunction>) -> TimedFunction {
    if same.len() == 1 {
        return same.remove(0);
    }
    let conclusions = same.iter_mut().filter(|one| one.calls > 0).map(|one| Conclusions {
        calls: one.calls,
        bottleneck: one.bottleneck.take(),
        explanation: one.explanation.take().and_then(Measured::into_value),
    });
    let (bottleneck, explanation) = merge_conclusions(conclusions.collect());
    let mut metrics = merge_by_key(same.iter().map(|one| &one.metrics));
    let benchmarks: Option<Vec<Benchmark>> = same.iter_mut().map(|one| one.benchmark.take()).collect();
    let benchmark = benchmarks.map(|mut all| {
        let samples = take_all(&mut all, |one| &mut one.samples);
        benchmark::summary(all.swap_remove(0).input, samples)
    });
    if let Some(benchmark) = &benchmark {
        // The samples give exact percentiles, so their metrics replace those from the histograms.
        for (key, metric) in benchmark::metrics(&benchmark.samples).0 {
            metrics.insert(key, metric);
        }
    }
    TimedFunction {
        calls: sum(&same, |one| one.calls),
        errors: sum(&same, |one| one.errors),
        metrics,
        benchmark,
        bottleneck: Some(bottleneck),
        explanation: Some(explanation),
        ..same.swap_remove(0)
    }
}
