//! The words that several formats share. They escape nothing.

use std::collections::HashMap;

use super::units::name;
use crate::model::breakdown::located;
use crate::model::completeness::coverage_percent;
use crate::model::explanation::Part;
use crate::model::{
    Completeness, Conditions, CopyPenalty, FunctionResult, Measured, OpenCall, Overhead, Pid, Trace,
};
use crate::text::{count, nanoseconds, percent};

/// What was traced, and for how long.
pub fn extent(trace: &Trace) -> String {
    let duration = nanoseconds(trace.duration_ns);
    match trace.merged_from.len() {
        0 => format!("Process {} for {duration}", trace.target.pid),
        runs => format!("Merged from {runs} traces of up to {duration}"),
    }
}

/// Such as "7.0 % coverage".
pub fn coverage(function: &FunctionResult) -> String {
    format!("{} coverage", coverage_percent(function.work_seen()))
}

/// Says which of a function's figures are lower bounds, and why. `None` if all are exact.
pub fn lower_bounds(function: &FunctionResult) -> Option<String> {
    let measure = if function.cpu_coverage.value().is_some() { "the work, by CPU time" } else { "the time" };
    let tail = match function.completeness() {
        Completeness::Whole => return None,
        Completeness::Partial => "",
        Completeness::Censored => {
            ". So are the percentiles and means, because gaps in the tracing hide long calls most"
        }
    };
    let cause = match function.work_seen() {
        1.0.. => "perfx disarmed its probes for a time".to_owned(),
        share => format!("perfx saw {} of {measure}", coverage_percent(share)),
    };
    Some(format!("{cause}, so the calls, errors, totals and maxima are lower bounds{tail}"))
}

/// The same for each function of a trace that has lower bounds, with its name.
pub fn all_lower_bounds(trace: &Trace) -> impl Iterator<Item = String> {
    let describe =
        |function: &FunctionResult| Some(format!("{}: {}", name(&function.name), lower_bounds(function)?));
    trace.functions.iter().filter_map(describe)
}

/// For the call tree, whose nodes have only a function's name.
pub fn completeness_by_name(trace: &Trace) -> HashMap<&str, Completeness> {
    trace.functions.iter().map(|function| (function.name.as_str(), function.completeness())).collect()
}

pub fn overhead(overhead: &Overhead) -> String {
    let budget =
        overhead.budget_percent.map_or_else(|| "no budget".to_owned(), |budget| format!("budget {budget} %"));
    let copies = match &overhead.copy_penalty {
        Some(CopyPenalty { factor, exposure: Measured::Value(exposure), .. }) => format!(
            " Bulk copies ran {factor:.0} times slower, and took {} of the target's CPU time.",
            percent(*exposure)
        ),
        _ => String::new(),
    };
    format!(
        "{} a call, about half of it inside each duration and not subtracted; {} of one CPU in all ({budget}).{copies}",
        nanoseconds(overhead.cost_per_call_ns),
        percent(overhead.percent / 100.0)
    )
}

pub fn commit(conditions: &Conditions) -> Option<String> {
    let changes = if conditions.git_dirty == Some(true) { " with changes" } else { "" };
    Some(format!("{:.10}{changes}", conditions.git_commit.as_ref()?))
}

/// Native code has no line.
pub fn source(file: &str, line: u32) -> String {
    if line == 0 { file.to_owned() } else { format!("{file}:{line}") }
}

pub fn process_name(pid: Option<Pid>) -> String {
    pid.map_or_else(|| "all later ones".to_owned(), |pid| pid.to_string())
}

pub fn age(call: &OpenCall) -> String {
    format!("{}{}", if call.age_is_lower_bound { "at least " } else { "" }, nanoseconds(call.age_ns))
}

/// Such as "46.0 ms of lock wait at cache.py:31".
pub fn mostly(part: &Part) -> String {
    format!("{} of {}{}", nanoseconds(part.time_ns), located(part.cause, part.place.as_ref()), sampled(part))
}

pub fn sampled(part: &Part) -> String {
    part.samples.map_or_else(String::new, |samples| format!(" ({})", count(samples, "sample")))
}
