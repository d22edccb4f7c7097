//! Puts one row of a comparison into words. The reports, including JUnit XML, and the messages on stderr all
//! use these phrases.

use std::fmt::Write as _;

use super::{clip, units};
use crate::model::comparison::{Comparison, FIRST_CALL, ROUND_TRIPS};
use crate::model::completeness::at_least;
use crate::text::capitalized;

/// Says what was compared, such as "time of shop.total against main".
pub fn subject(comparison: &Comparison) -> String {
    let metric = match comparison.metric.as_str() {
        "wall_ns" => "time",
        "p99_wall_ns" => "tail time (p99)",
        "p95_wall_ns" => "tail time (p95)",
        "p90_wall_ns" => "tail time (p90)",
        "mean_wall_ns" => "mean time",
        "total_wall_ns" => "total time",
        FIRST_CALL => "first call's time",
        "warm_wall_ns" => "warm time",
        "cold_wall_ns" => "cold time",
        "total_cpu_ns" => "CPU time with child processes",
        "work" => "instruction count",
        "warm_work" => "warm instruction count",
        "cold_work" => "cold instruction count",
        "peak_memory_bytes" => "peak memory",
        "peak_rss_growth_bytes" => "peak memory with native allocations",
        "peak_rss_bytes" => "peak resident memory",
        "gpu_time_ns" => "GPU time",
        ROUND_TRIPS => "round trips per call",
        other => other,
    };
    let mut subject = format!("{metric} of {}", comparison.group.as_ref().unwrap_or(&comparison.function));
    let qualifiers = [
        ("for each call of", &comparison.caller),
        ("in", &comparison.test),
        ("against", &comparison.against),
    ];
    for (preposition, name) in qualifiers {
        if let Some(name) = name {
            let _ = write!(subject, " {preposition} {name}");
        }
    }
    subject
}

pub(super) fn baseline(comparison: &Comparison) -> String {
    at_least(comparison.baseline_is_lower_bound, units::for_key(&comparison.metric)(comparison.baseline))
}

pub(super) fn current(comparison: &Comparison) -> String {
    at_least(comparison.current_is_lower_bound, units::for_key(&comparison.metric)(comparison.current))
}

/// Writes the 95 % interval of the ratio.
pub(super) fn interval(comparison: &Comparison) -> String {
    match comparison.interval {
        Some([low, high]) => format!("{} to {}", format_ratio(low), format_ratio(high)),
        None => "none".to_owned(),
    }
}

/// Returns whether the ratio says anything. It does not for round trips where there were none.
pub(super) fn has_ratio(comparison: &Comparison) -> bool {
    !comparison.is_of_round_trips() || comparison.baseline > 0.0
}

pub(super) fn ratio(comparison: &Comparison) -> String {
    if has_ratio(comparison) { format_ratio(comparison.ratio) } else { "none".to_owned() }
}

pub(super) fn format_ratio(ratio: f64) -> String {
    match ratio {
        ..0.1 => format!("{ratio:.4}"),
        ..10.0 => format!("{ratio:.2}"),
        _ => format!("{ratio:.0}"),
    }
}

/// Gives all of a comparison but its verdict, in one line with no full stop.
pub fn sentence(comparison: &Comparison) -> String {
    let mut figures = format!("{}: {} to {}", subject(comparison), baseline(comparison), current(comparison));
    if !comparison.is_of_round_trips() {
        let _ = write!(
            figures,
            ", {} times (95 % interval: {}; threshold {} %)",
            ratio(comparison),
            interval(comparison),
            comparison.threshold_percent
        );
    }
    match &comparison.note {
        Some(note) => format!("{figures}. {}", capitalized(&clip::sentence(note))),
        None => figures,
    }
}
