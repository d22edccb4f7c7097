//! The sentence that opens the report of a trace in which nothing stands out.

use super::{clip, phrases};
use crate::model::completeness::at_least;
use crate::model::group::CallGroup;
use crate::model::{Completeness, Distribution, FunctionResult, Trace};
use crate::text::{nanoseconds, percent, plural_ending, with_commas};

/// The sentence describes at most this many entry points.
const MAX_ENTRY_POINTS: usize = 3;

/// A function of which some calls ended, with their wall times.
type Timed<'a> = (&'a FunctionResult, &'a Distribution);

fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", with_commas(number), plural_ending(number, noun))
}

fn percentiles(wall: &Distribution, seen: Completeness) -> String {
    let time = |time_ns| seen.percentile(nanoseconds(time_ns));
    match wall.count {
        1 => format!("which took {}", time(wall.max)),
        _ => format!("median {}, p99 {}", time(wall.median), time(wall.p99)),
    }
}

/// Gives a phrase such as "1,200 requests on 3 routes, median 1.20 ms, p99 3.00 ms".
fn describe_entry_point((function, wall): Timed, unit: &str) -> String {
    let seen = function.completeness();
    let unit = clip::label(unit);
    let mut calls = seen.total(counted(function.calls, &unit));
    let named = function.groups.iter().filter(|group| group.is_named()).count() as u64;
    if named > 0 && function.grouped_by.is_none() {
        let may_lack_some =
            function.groups.iter().any(|group| group.is_estimate || group.key == CallGroup::OTHER);
        let (preposition, noun) = if unit == "request" { ("on", "route") } else { ("of", "kind") };
        calls = format!("{calls} {preposition} {}", at_least(may_lack_some, counted(named, noun)));
    }
    let description = format!("{calls}, {}", percentiles(wall, seen));
    match function.groups.iter().filter_map(|group| group.errors).fold(0, u64::saturating_add) {
        0 => description,
        errors => {
            let may_lack_some = seen != Completeness::Whole
                || function.groups.iter().any(|group| group.is_estimate || group.errors.is_none());
            format!("{description}; {} failed", at_least(may_lack_some, with_commas(errors)))
        }
    }
}

/// Names the callee that has the most self time, with its share of the time of all traced calls, if it is the user's.
fn heaviest_callee(trace: &Trace) -> Option<String> {
    let callee = trace.callees.as_ref()?.functions.first().filter(|callee| callee.is_own)?;
    let total_ns = trace.tree.iter().map(|root| root.wall_ns).fold(0, u64::saturating_add);
    // The traced functions' own lines may take more than any callee.
    let is_heaviest = trace.tree.iter().all(|root| root.self_ns <= callee.self_ns);
    if !is_heaviest || !(1..=total_ns).contains(&callee.self_ns) {
        return None;
    }
    let share = percent(callee.self_ns as f64 / total_ns as f64);
    Some(format!("{share} of the time is in {}", clip::label(&callee.name)))
}

fn describe_function(trace: &Trace, (function, wall): Timed) -> String {
    let seen = function.completeness();
    let calls = if function.is_script() && function.calls == 1 {
        format!("the script ran for {}", nanoseconds(wall.total))
    } else {
        let calls = seen.total(counted(function.calls, "call"));
        format!("{calls} of {}, {}", clip::label(&function.name), percentiles(wall, seen))
    };
    // The callees are summed over all traced functions, so they describe one only if it is alone.
    let callee = if trace.functions.len() == 1 { heaviest_callee(trace) } else { None };
    match callee.or_else(|| phrases::largest_cause(function.explanation.value()?)) {
        Some(most_time) => format!("{calls}; {most_time}"),
        None => calls,
    }
}

fn describe_no_calls(trace: &Trace) -> String {
    let unit = trace.functions.iter().find_map(|function| function.unit_of_work.as_deref());
    let unit = clip::label(unit.unwrap_or("call"));
    let length = nanoseconds(trace.duration_ns);
    match trace.functions.iter().map(|function| function.open_call_count).fold(0, u64::saturating_add) {
        0 => format!("No {unit} was seen in {length}"),
        _ if trace.functions.iter().all(FunctionResult::is_script) => {
            format!("The script was still running after {length}")
        }
        open => format!("No {unit} ended in {length}, with {} still open", with_commas(open)),
    }
}

/// Sums up a trace that has no findings, in one sentence with no full stop. Names in it are escaped for a
/// terminal.
pub fn plain_summary(trace: &Trace) -> String {
    let mut timed: Vec<Timed> = trace
        .functions
        .iter()
        .filter_map(|function| Some((function, function.metrics.wall_ns.value()?)))
        .collect();
    timed.sort_by_key(|(_, wall)| std::cmp::Reverse(wall.total));
    let Some(&heaviest) = timed.first() else { return describe_no_calls(trace) };

    let entry_points: Vec<String> = timed
        .iter()
        .filter_map(|&one| Some(describe_entry_point(one, one.0.unit_of_work.as_deref()?)))
        .take(MAX_ENTRY_POINTS)
        .collect();
    let description =
        if entry_points.is_empty() { describe_function(trace, heaviest) } else { entry_points.join("; ") };
    format!("Nothing stands out: {description}")
}
