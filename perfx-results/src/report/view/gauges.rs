//! Describes a device's gauges in words. A gauge holds the readings of one metric. `perfx devices` and the
//! reports of traces and benchmarks share these descriptions.

use indexmap::IndexMap;

use super::elements::{Fact, Text};
use crate::model::Measured;
use crate::model::device::{Device, Gauge, unit_of};
use crate::text::nanoseconds;

/// Yields the key and the gauge of each of a device's metrics that could be read.
pub fn gauges(device: &Device) -> impl Iterator<Item = (&str, &Gauge)> {
    device.metrics.0.iter().filter_map(|(key, metric)| Some((&**key, metric.value()?)))
}

/// Names a metric or a property in words, without its unit.
pub fn label(key: &str, unit: &str) -> String {
    key.strip_suffix(unit).unwrap_or(key).trim_end_matches('_').replace('_', " ")
}

/// Does the same as [`label`], but finds the unit in the key. An unavailable metric has no gauge to take the
/// unit from.
pub fn label_by_key(key: &str) -> String {
    label(key, unit_of(key).unwrap_or_default())
}

/// A gauge of energy holds a sum over its window, where any other holds a mean.
pub fn is_energy(gauge: &Gauge) -> bool {
    gauge.unit == "joules"
}

/// Says how long a time each reading covers, if the source averages or sums over one.
pub fn window(gauge: &Gauge) -> Option<Text> {
    let window = nanoseconds(gauge.window_ns?);
    if is_energy(gauge) {
        Some(format!("in {window}").into())
    } else {
        Some(Text::abridged(format!("{window} means"), format!("each reading averages {window}")))
    }
}

#[derive(PartialEq, Eq, Hash)]
enum Gap<'a> {
    AllReadings { reason: &'a str },
    SomeReadings { reason: &'a str },
}

/// Says which of a device's readings are missing. Metrics that are missing for the same reason share one
/// fact.
pub fn gaps(device: &Device) -> Vec<Fact> {
    // Only the summary needs this fact. The full report lists a metric without any reading in its section
    // "Unavailable".
    let unavailable = |text: &str| Fact::new("unavailable", Text::summary_only(text)).indent(2);
    if let Some(reason) = &device.unavailable {
        return vec![unavailable(reason)];
    }
    let mut labels_by_gap: IndexMap<Gap, Vec<String>> = IndexMap::new();
    for (key, metric) in &device.metrics.0 {
        let gap = match metric {
            Measured::Unavailable { unavailable } => Gap::AllReadings { reason: unavailable },
            Measured::Value(Gauge { missed: Some(missed), .. }) => {
                Gap::SomeReadings { reason: &missed.reason }
            }
            Measured::Value(_) => continue,
        };
        labels_by_gap.entry(gap).or_default().push(label_by_key(key));
    }
    let describe = |(gap, labels): (Gap, Vec<String>)| match gap {
        Gap::AllReadings { reason } => unavailable(&format!("{} ({reason})", labels.join(", "))),
        Gap::SomeReadings { reason } => {
            Fact::new("with gaps", format!("{} ({reason})", labels.join(", "))).indent(2)
        }
    };
    labels_by_gap.into_iter().map(describe).collect()
}
