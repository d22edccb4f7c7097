//! Phrases about a trace that are used both by `view` and by the formats that work without a view, such as
//! trace events and pprof. Only [`caveats`] and [`largest_cause`] escape the names in them.

use super::clip;
use crate::model::breakdown::{self, located};
use crate::model::completeness::coverage_percent;
use crate::model::explanation::{Explanation, Part};
use crate::model::{Completeness, FunctionResult, Trace};
use crate::text::{count, nanoseconds, percent};

/// Says which of a function's figures are lower bounds, and why. Gives `None` if all are exact.
pub fn lower_bounds(function: &FunctionResult) -> Option<String> {
    let about_percentiles = match function.completeness() {
        Completeness::Whole => return None,
        Completeness::Partial => "",
        Completeness::Censored => {
            ". So are the percentiles and means, because gaps in the tracing hide long calls most"
        }
    };
    let measure = if function.cpu_coverage.value().is_some() { "the work, by CPU time" } else { "the time" };
    let cause = match function.work_seen() {
        1.0.. if function.censored.is_none() => "the trace lost some calls".to_owned(),
        1.0.. => "perfx disarmed its probes for a time".to_owned(),
        share => format!("perfx saw {} of {measure}", coverage_percent(share)),
    };
    Some(format!("{cause}, so the calls, errors, totals and maxima are lower bounds{about_percentiles}"))
}

/// Lists what a reader must know before trusting a trace: its lower bounds and its warnings. Each
/// sentence stands alone, and is escaped and clipped.
pub fn caveats(trace: &Trace) -> Vec<String> {
    let mut caveats = Vec::new();
    for function in &trace.functions {
        if let Some(bounds) = lower_bounds(function) {
            caveats.push(format!("{}: {bounds}", clip::name(&function.name)));
        }
    }
    for warning in trace.warnings.iter() {
        caveats.push(format!("Warning: {}", clip::sentence(warning)));
    }
    caveats
}

/// Describes some time with its cause and line, such as "46.0 ms of lock wait at cache.py:31".
pub fn time_spent(part: &Part) -> String {
    let phrase = format!("{} of {}", nanoseconds(part.time_ns), located(part.cause, part.place.as_ref()));
    match sample_count(part).or_else(|| part.blocker()) {
        Some(note) => format!("{phrase} ({note})"),
        None => phrase,
    }
}

/// Says how many samples an estimated time rests on. Gives `None` for a time that was measured.
pub fn sample_count(part: &Part) -> Option<String> {
    part.samples.map(|samples| count(samples, "sample"))
}

/// Names the largest cause of the time, and its line if one line has more than half of that cause.
pub fn largest_cause(explanation: &Explanation) -> Option<String> {
    let largest = explanation.parts.first()?;
    let phrase = format!("{} of the time is {}", percent(largest.share), breakdown::words(largest.cause));
    let lists = [&explanation.hot_lines, &explanation.waiting_lines, &explanation.await_lines];
    let mut lines = lists.into_iter().flatten().map(|line| &line.part);
    let main_line = lines.find(|line| line.cause == largest.cause && line.time_ns > largest.time_ns / 2);
    match main_line.and_then(|line| line.place.as_ref()) {
        Some(place) => Some(clip::name(&format!("{phrase}, most of it at {place}"))),
        None => Some(phrase),
    }
}
