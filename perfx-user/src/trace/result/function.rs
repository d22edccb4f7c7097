//! Builds the result for one traced function.

use std::collections::{BTreeSet, HashMap};

use perfx_results::analysis::{bottleneck, live_growth};
use perfx_results::model::complexity::Complexity;
use perfx_results::model::explanation::{Omission, ProcessFigures};
use perfx_results::model::timeline::Period;
use perfx_results::model::value::Captured;
use perfx_results::model::{Censoring, FunctionResult, Keyed, Lost, Measured, Metrics, OpenCall, ProcessRow};

use super::explanation::explain;
use super::groups;
use super::inputs::{FunctionInputs, TraceInputs};
use crate::cpython::CodeKind;
use crate::cpython::selection::SelectorId;
use crate::process::Pid;
use crate::trace::engines::EngineKind;
use crate::trace::pipeline::aggregate::{CallStats, FUNCTIONS_OVER_TIME, NO_CALLS, runs_on_event_loop};
use crate::trace::session::FunctionCoverageStats;

/// At most this many processes in which no call was seen get a row.
const MAX_ROWS_WITHOUT_CALLS: usize = 64;

pub fn result(
    trace: &TraceInputs,
    function: &FunctionInputs,
    processes: &[ProcessFigures],
    lost: &Lost,
) -> FunctionResult {
    let FunctionInputs { id, entry, stats, coverage_stats } = *function;
    let kind = match entry.selector_id {
        SelectorId::Function(_) => entry.kind.map_or("function", CodeKind::name),
        SelectorId::Block(_) => "block",
        SelectorId::Native(_) => "native",
        SelectorId::Script => "script",
    };
    let open_calls = open_calls(trace, function);
    let why_unexplained = why_unexplained(trace, function);
    let (bottleneck, explanation) = explain(trace, function, processes).unzip();
    let exposure = trace.summary.stats.unseen.added_to(coverage_stats.exposure, function.was_called());
    FunctionResult {
        name: entry.name.clone(),
        file: entry.file.clone(),
        line: entry.line,
        code_digest: entry.digest.map(|digest| format!("{digest:08x}")),
        kind: kind.into(),
        notes: entry.notes.clone(),
        engine: engine(trace, function).name().into(),
        calls: stats.all.calls,
        errors: stats.all.errors,
        exceptions: exceptions(trace, function),
        recursive_calls: stats.recursive_calls,
        open_call_count: coverage_stats.open_call_count + open_calls.len() as u64
            - coverage_stats.open_calls.len() as u64,
        open_calls,
        coverage: exposure.coverage(),
        cpu_coverage: Measured::Value(exposure.cpu_coverage()),
        censored: censoring(coverage_stats),
        may_lack_lost_calls: lost.ring_buffer_full > 0 || lost.table_full > 0,
        metrics: metrics(trace, function),
        bottleneck: bottleneck.unwrap_or_else(|| {
            bottleneck::unknown(format!("where a call's time goes, since {why_unexplained}"))
        }),
        explanation: Measured::or_because(explanation, why_unexplained),
        slowest_calls: groups::slowest_calls(trace, stats),
        unit_of_work: entry.entry_point.map(|row| row.protocol.unit_of_work().to_owned()),
        failed_calls: stats.errors.first_calls.clone(),
        complexity: complexity(function),
        grouped_by: entry.group_key().map(|value| value.expression.text.clone()),
        groups: groups::groups(trace, stats),
        over_time: over_time(trace, function),
        processes: process_rows(function),
        tests: trace.collector.by_test.as_ref().map(|by_test| by_test.rows(id)).unwrap_or_default(),
    }
}

/// A native function is traced by uprobes, whichever engine traces the Python ones.
fn engine(trace: &TraceInputs, function: &FunctionInputs) -> EngineKind {
    if matches!(function.entry.selector_id, SelectorId::Native(_)) {
        EngineKind::Uprobe
    } else {
        trace.engine
    }
}

fn exceptions(trace: &TraceInputs, function: &FunctionInputs) -> Measured<Keyed<u64>> {
    let errors = &function.stats.errors;
    let capabilities = trace.engine.capabilities();
    if matches!(function.entry.selector_id, SelectorId::Block(_) | SelectorId::Native(_)) {
        Measured::unavailable("the type of an exception is read only as a Python function ends")
    } else if capabilities.uses_watchpoints && errors.are_all_unknown() {
        Measured::unavailable(
            "the watch engine reads the type of an exception only from Python 3.11; --engine hook does on any",
        )
    } else if capabilities.uses_watchpoints || capabilities.has_helper {
        Measured::Value(errors.by_class())
    } else {
        let engine = trace.engine.name();
        Measured::unavailable(&format!(
            "the {engine} engine does not read the type of an exception; --engine hook does"
        ))
    }
}

fn complexity(function: &FunctionInputs) -> Option<Measured<Complexity>> {
    let sizes = &function.stats.inputs.sizes;
    let estimate = live_growth::estimate(&function.entry.size()?.expression.text, sizes.points());
    Some(Measured::or_because(estimate, sizes.obstacle.as_deref().unwrap_or(NO_CALLS)))
}

fn can_be_suspended(function: &FunctionInputs) -> bool {
    matches!(function.entry.kind, Some(CodeKind::Generator | CodeKind::Coroutine | CodeKind::AsyncGenerator))
}

/// The reason to give if no call's wall time could be split into CPU time and waiting.
fn why_no_split(trace: &TraceInputs, function: &FunctionInputs) -> &'static str {
    if can_be_suspended(function) && !engine(trace, function).capabilities().sees_suspensions {
        "the watch engine does not see a coroutine's steps; --engine hook does"
    } else if function.stats.explained.main_omission() == Some(Omission::Greenlets) {
        Omission::Greenlets.reason()
    } else if !trace.has_bpf {
        "without eBPF and perf events, the kernel does not say why a thread is off its CPU; root would"
    } else {
        "scheduler events were missed during every call"
    }
}

/// The reason to give if no call has its waits, lines and other details.
fn why_unexplained(trace: &TraceInputs, function: &FunctionInputs) -> &'static str {
    let stats = function.stats;
    if let Err(reason) = trace.collector.metrics.availability.explanations {
        reason
    } else if stats.all.calls == 0 {
        NO_CALLS
    } else if stats.recursive_calls == stats.all.calls {
        "the outermost call has not ended"
    } else if let Some(omission) = stats.explained.main_omission() {
        omission.reason()
    } else {
        why_no_split(trace, function)
    }
}

/// The reason to give if no call has GPU metrics.
fn why_no_gpu_metrics<'a>(trace: &TraceInputs<'a>) -> &'a str {
    let drivers = &trace.registry.drivers;
    match drivers.obstacle.as_deref() {
        Some(obstacle) => obstacle,
        None if drivers.is_empty() => "no CUDA or HIP library was loaded",
        None => "no call was made while a GPU's driver was loaded and probed",
    }
}

fn metrics(trace: &TraceInputs, function: &FunctionInputs) -> Metrics {
    let usage = function.stats.explained.distributions.to_usage(
        &trace.collector.metrics,
        runs_on_event_loop(function.entry.kind),
        why_unexplained(trace, function),
        why_no_gpu_metrics(trace),
    );
    function.stats.metrics(can_be_suspended(function), why_no_split(trace, function), usage)
}

/// Lists the open calls. If perfx has chosen the function, a websocket or an application's lifespan is not one.
fn open_calls(trace: &TraceInputs, function: &FunctionInputs) -> Vec<OpenCall> {
    let of_function =
        trace.collector.inspector.open_calls.iter().filter(|sampled| sampled.call.function == function.id);
    let mut by_frame: HashMap<_, _> =
        of_function.map(|sampled| ((sampled.pid, sampled.call.frame), sampled)).collect();
    let mut all = Vec::new();
    for call in &function.coverage_stats.open_calls {
        let mut open = unlocated_call(call.pid, call.age_ns);
        open.thread = call.thread;
        open.age_is_lower_bound = call.is_lower_bound;
        if !call.is_lower_bound {
            open.captured = trace.collector.captured_in_open_call(function.id, call.pid, call.frame);
        }
        all.push((open, by_frame.remove(&(call.pid, call.frame))));
    }
    // The calls that only the inspector has found have been suspended since before the trace.
    all.extend(
        by_frame.into_values().map(|sampled| (unlocated_call(sampled.pid, sampled.age_ns), Some(sampled))),
    );
    let mut calls = Vec::new();
    for (mut open, sampled) in all {
        if trace.collector.options.is_automatic && sampled.is_some_and(|sampled| sampled.is_connection) {
            continue;
        }
        if let Some(located) = sampled.filter(|sampled| !sampled.stack.is_empty()) {
            open.stack.clone_from(&located.stack);
            open.cause = located.samples.last().map(|last| last.cause);
        }
        calls.push(open);
    }
    calls
}

/// Makes an open call of which nothing is known but that it has at least this age.
fn unlocated_call(pid: Pid, age_ns: u64) -> OpenCall {
    OpenCall {
        pid: pid.into(),
        thread: None,
        age_ns,
        age_is_lower_bound: true,
        stack: Vec::new(),
        cause: None,
        captured: Captured::default(),
    }
}

fn censoring(coverage_stats: &FunctionCoverageStats) -> Option<Censoring> {
    (coverage_stats.gaps > 0).then_some(Censoring {
        longest_window_ns: coverage_stats.longest_window_ns,
        cut_calls: coverage_stats.cut_calls,
        longest_cut_ns: coverage_stats.longest_cut_ns,
    })
}

fn over_time(trace: &TraceInputs, function: &FunctionInputs) -> Measured<Vec<Period>> {
    match &function.stats.periods {
        Some(periods) => Measured::Value(periods.summary(&trace.summary.span())),
        None if function.stats.all.calls == 0 => Measured::unavailable(NO_CALLS),
        None => Measured::unavailable(&format!(
            "only the first {FUNCTIONS_OVER_TIME} functions to be called are followed over time"
        )),
    }
}

/// Makes a row for each process that called the function, and for each that may have called it unseen.
fn process_rows(FunctionInputs { stats, coverage_stats, .. }: &FunctionInputs) -> Vec<ProcessRow> {
    let mut pids: BTreeSet<_> = stats.by_process.keys().copied().collect();
    // The row without a pid holds the calls of the processes that got no row. If it exists, a process without
    // a row may have made calls, so none is listed as having made no calls.
    if !pids.contains(&None) {
        let partly_seen = coverage_stats.by_process.iter().filter(|(_, exposure)| exposure.coverage() < 1.0);
        let without_calls =
            partly_seen.map(|(&pid, _)| Some(pid)).filter(|pid| !stats.by_process.contains_key(pid));
        pids.extend(without_calls.take(MAX_ROWS_WITHOUT_CALLS));
    }
    let no_calls = CallStats::default();
    let row = |pid: Option<_>| {
        let calls = stats.process_row(pid).unwrap_or(&no_calls);
        let exposure = pid.and_then(|pid| coverage_stats.by_process.get(&pid));
        ProcessRow {
            pid: pid.map(Into::into),
            calls: calls.calls,
            errors: calls.errors,
            coverage: exposure.map(|exposure| exposure.coverage()),
            wall_ns: Measured::or_because(calls.wall.summary(), NO_CALLS),
        }
    };
    pids.into_iter().map(row).collect()
}
