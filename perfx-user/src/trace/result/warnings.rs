//! Decides which warnings a trace's result carries, beside those that the session gave while it ran.

use std::collections::BTreeMap;

use perfx_results::model::explanation::Omission;
use perfx_results::model::{Lost, Overhead, Warning, WarningList};

use super::inputs::{FunctionInputs, TraceInputs};
use crate::cpython::selection::SelectorId;
use crate::trace::pipeline::symbolize::compile_functions;

/// On some CPUs watchpoints slow down bulk copies. The result warns of this *copy penalty* if it may be at
/// least this share of a function's wall time.
const NOTABLE_COPY_SHARE: f64 = 0.02;
/// Fewer samples in bulk copies than this can be chance.
const MIN_COPY_SAMPLES: u64 = 3;

pub fn all(
    trace: &TraceInputs,
    functions: &[FunctionInputs],
    overhead: &Overhead,
    lost: &Lost,
) -> WarningList {
    let mut warnings: WarningList = trace.summary.warnings.iter().cloned().collect();
    warnings.extend(about_frameworks(trace, functions));
    warnings.extend(about_missed_calls(trace, functions, lost));
    warnings.extend(about_limits(trace));
    warnings.extend(about_single_functions(functions, overhead.cost_per_call_ns));
    warnings.extend(about_unexplained_calls(trace, functions));
    warnings.extend(functions.iter().filter_map(|function| copy_penalty(trace, function)));
    warnings
}

fn about_frameworks(trace: &TraceInputs, functions: &[FunctionInputs]) -> Vec<Warning> {
    let mut warnings = Vec::new();
    if trace.registry.torch_has_compiled == Some(true)
        || functions
            .iter()
            .any(|function| function.stats.explained.compiler == Some(compile_functions::TORCH))
    {
        warnings.push(Warning::TorchCompiled);
    }
    let calls = functions.iter().map(|function| function.stats.explained.calls_without_gpu_metrics()).sum();
    if calls > 0 {
        warnings.push(Warning::GpuFiguresMissing { calls });
    }
    warnings
}

fn about_missed_calls(trace: &TraceInputs, functions: &[FunctionInputs], lost: &Lost) -> Vec<Warning> {
    let stats = &trace.summary.stats;
    let mut warnings = Vec::new();
    if stats.guard_gaps > 0 {
        let coverage = stats.armed.cpu_coverage();
        warnings.push(Warning::Censored { coverage, longest_window_ns: stats.longest_window_ns });
    }
    let throttled = functions.iter().filter(|function| function.was_throttled());
    let throttled: Vec<String> = throttled.map(|function| function.entry.name.clone()).collect();
    if !throttled.is_empty() {
        warnings.push(Warning::Throttled(throttled));
    }
    // A gap that the overhead guard did not make is a time in which perfx was stopped.
    if stats.gaps > stats.guard_gaps {
        warnings.push(Warning::PerfxStopped);
    }
    if lost.end_not_seen > 0 {
        let heap_frames = trace.engine.capabilities().uses_watchpoints
            && stats.python.is_some_and(|version| version.minor < 11)
            && !functions.iter().any(|function| matches!(function.entry.selector_id, SelectorId::Native(_)));
        warnings.push(Warning::EndsNotSeen { calls: lost.end_not_seen, heap_frames });
    }
    if lost.ring_buffer_full > 0 {
        warnings.push(Warning::FellBehind { calls: lost.ring_buffer_full });
    }
    if lost.table_full > 0 {
        warnings.push(Warning::TableFull);
    }
    if lost.unexpected_state + lost.unhandled_hits > 0 {
        warnings.push(Warning::HitsUnaccounted);
    }
    if stats.missed_processes > 0 {
        warnings.push(Warning::MissedProcesses(stats.missed_processes));
    }
    warnings
}

fn about_limits(trace: &TraceInputs) -> Vec<Warning> {
    let mut warnings = Vec::new();
    if trace.collector.by_test.as_ref().is_some_and(|by_test| by_test.has_overflowed) {
        warnings.push(Warning::TooManyTests);
    }
    if trace.registry.functions.has_overflowed {
        warnings.push(Warning::TooManyFunctions);
    }
    let calls = trace.collector.aggregates.off_tree;
    if calls > 0 {
        warnings.push(Warning::TreeTruncated { calls });
    }
    warnings
}

/// Each of these warnings names all the functions that it applies to.
fn about_single_functions(functions: &[FunctionInputs], cost_per_call_ns: u64) -> Vec<Warning> {
    // It is no surprise that some matches of a pattern never run, so they are reported as uncalled only if
    // none of the pattern's matches was called.
    let is_pattern_uncalled = |selector_id| {
        !functions.iter().any(|function| function.entry.selector_id == selector_id && function.was_called())
    };
    let mut replaced = Vec::new();
    let mut armed_late = Vec::new();
    let mut uncalled = Vec::new();
    let mut too_short = Vec::new();
    for function @ FunctionInputs { entry, stats, coverage_stats, .. } in functions {
        if coverage_stats.was_replaced {
            replaced.push(entry.name.clone());
        } else if coverage_stats.was_unprobed {
            armed_late.push(entry.name.clone());
        }
        // The summary says that a service has had no requests.
        let may_be_idle = entry.entry_point.is_some() || coverage_stats.gaps > 0;
        if !function.was_called() && !may_be_idle && is_pattern_uncalled(entry.selector_id) {
            uncalled.push(entry.name.clone());
        }
        if stats.all.wall.percentile(0.5).is_some_and(|median| median < 2 * cost_per_call_ns) {
            too_short.push(entry.name.clone());
        }
    }
    let mut warnings = Vec::new();
    if !replaced.is_empty() {
        warnings.push(Warning::CodeReplaced(replaced));
    }
    if !armed_late.is_empty() {
        warnings.push(Warning::ArmedLate(armed_late));
    }
    if !uncalled.is_empty() {
        warnings.push(Warning::NoCalls(uncalled));
    }
    if !too_short.is_empty() {
        warnings.push(Warning::ProbeDominates { functions: too_short, cost_per_call_ns });
    }
    warnings
}

/// Returns one warning for each reason why calls lack their details.
fn about_unexplained_calls(trace: &TraceInputs, functions: &[FunctionInputs]) -> Vec<Warning> {
    // Once a process has exited, the pipeline cannot tell whether it had greenlet. The session still knows.
    let has_greenlets = trace.summary.warnings.contains(&Warning::Greenlets);
    let mut totals: BTreeMap<Omission, u64> = BTreeMap::new();
    for (&reason, calls) in functions.iter().flat_map(|function| &function.stats.explained.omitted_calls) {
        let reason = if reason == Omission::Unknown && has_greenlets { Omission::Greenlets } else { reason };
        *totals.entry(reason).or_default() += calls;
    }
    totals.into_iter().map(|(reason, calls)| Warning::DetailsMissing { calls, reason }).collect()
}

fn copy_penalty(trace: &TraceInputs, function: &FunctionInputs) -> Option<Warning> {
    let costs = trace.summary.costs.watchpoints?;
    let wall = function.stats.all.wall.summary()?;
    let samples = function.stats.copy_samples;
    let share = (samples as f64 * costs.copy_sample_ns / wall.total.max(1) as f64).min(1.0);
    if samples < MIN_COPY_SAMPLES || share < NOTABLE_COPY_SHARE {
        return None;
    }
    Some(Warning::CopyPenalty {
        function: function.entry.name.clone(),
        share,
        samples,
        factor: costs.copy_factor,
    })
}
