//! The words for a comparison, which all formats share.

use super::units;
use crate::model::comparison::Comparison;
use crate::model::completeness::at_least;

/// Such as "time of shop.total against main".
pub fn subject(one: &Comparison) -> String {
    let metric = match one.metric.as_str() {
        "wall_ns" => "time",
        "p99_wall_ns" => "tail time (p99)",
        "p95_wall_ns" => "tail time (p95)",
        "p90_wall_ns" => "tail time (p90)",
        "mean_wall_ns" => "mean time",
        "total_wall_ns" => "total time",
        "peak_memory_bytes" => "peak memory",
        "gpu_time_ns" => "GPU time",
        other => other,
    };
    let context =
        [("for each call of", &one.caller), ("in", &one.test), ("against", &one.against)].into_iter();
    let context: String =
        context.filter_map(|(word, what)| Some(format!(" {word} {}", what.as_ref()?))).collect();
    format!("{metric} of {}{context}", one.function)
}

/// The baseline, the current value, the ratio and its interval.
pub fn figures(one: &Comparison) -> [String; 4] {
    let show = units::of(&one.metric);
    let interval = one
        .interval
        .map_or_else(|| "none".to_owned(), |[low, high]| format!("{} to {}", times(low), times(high)));
    let baseline = at_least(one.baseline_is_lower_bound, show(one.baseline));
    let current = at_least(one.current_is_lower_bound, show(one.current));
    [baseline, current, times(one.ratio), interval]
}

pub fn times(ratio: f64) -> String {
    match ratio {
        ..0.1 => format!("{ratio:.4}"),
        ..10.0 => format!("{ratio:.2}"),
        _ => format!("{ratio:.0}"),
    }
}

pub fn sentence(one: &Comparison) -> String {
    let [baseline, current, ratio, interval] = figures(one);
    let note = one.note.as_ref().map(|note| format!(". {}", units::capitalized(note))).unwrap_or_default();
    format!(
        "{}: {baseline} to {current}, {ratio} times (95 % interval: {interval}; threshold {} %){note}",
        subject(one),
        one.threshold_percent
    )
}
