//! The words for a comparison, which all formats share.

use super::units;
use crate::model::run::Comparison;

/// Such as "time of shop.total against main".
pub fn subject(one: &Comparison) -> String {
    let metric = match one.metric.as_str() {
        "wall_ns" => "time",
        "peak_memory_bytes" => "peak memory",
        "gpu_time_ns" => "GPU time",
        other => other,
    };
    let context = [("in", &one.test), ("against", &one.against)].into_iter();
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
    [show(one.baseline), show(one.current), times(one.ratio), interval]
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
    format!(
        "{}: {baseline} to {current}, {ratio} times (95 % interval: {interval}; threshold {} %)",
        subject(one),
        one.threshold_percent
    )
}
