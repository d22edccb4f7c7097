//! Formats a metric's values in the unit that its key ends in.

use super::clip;
use crate::text::{bytes, duration, percent, with_commas};

/// A function that writes a number with its unit.
pub type Formatter = fn(f64) -> String;

/// The endings of keys, each with its formatter.
const UNITS: [(&str, Formatter); 8] = [
    ("ns", duration),
    ("bytes_per_second", |rate| bytes(rate) + "/s"),
    ("bytes", bytes),
    ("percent", |value| percent(value / 100.0)),
    ("watts", |value| format!("{value:.1} W")),
    ("joules", |value| format!("{value:.1} J")),
    ("celsius", |value| format!("{value:.0} °C")),
    ("hertz", |value| format!("{:.0} MHz", value / 1e6)),
];

/// Formats a number that has no unit, with fewer decimals the larger it is.
pub fn unitless(number: f64) -> String {
    let sign = if number < 0.0 { "-" } else { "" };
    match number.abs() {
        1e15.. => format!("{number:.2e}"),
        size @ 1e3.. => format!("{sign}{}", with_commas(size.round() as u64)),
        _ if number.fract() == 0.0 => format!("{number}"),
        ..0.01 => format!("{number:.1e}"),
        ..10.0 => format!("{number:.2}"),
        _ => format!("{number:.1}"),
    }
}

/// Splits a key into what comes before its unit, and the unit's formatter.
fn split(key: &str) -> (&str, Formatter) {
    for (unit, formatter) in UNITS {
        if key == unit {
            return (key, formatter);
        }
        if let Some(stem) = key.strip_suffix(unit).and_then(|rest| rest.strip_suffix('_')) {
            return (stem, formatter);
        }
    }
    (key, unitless)
}

/// Gives the formatter for a metric's key, such as `gpu_time_ns`.
pub fn for_key(key: &str) -> Formatter {
    split(key).1
}

/// Gives the formatter for the unit of a device's reading. A count is rounded to two decimals.
pub fn for_unit(unit: &str) -> Formatter {
    match UNITS.iter().find(|(known, _)| *known == unit) {
        Some(&(_, formatter)) => formatter,
        None => |value| ((value * 100.0).round() / 100.0).to_string(),
    }
}

/// Names a metric in words, without its unit: `gpu_time_ns` becomes "gpu time".
pub fn metric_name(key: &str) -> String {
    clip::name(split(key).0).replace('_', " ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_gives_the_unit() {
        let keys = ["gpu_time_ns", "rx_bytes_per_second", "clock_hertz", "gc_gen0_collections", "bytes"];
        assert_eq!(
            keys.map(|key| for_key(key)(2e6)),
            ["2.00 ms", "2.00 MB/s", "2 MHz", "2,000,000", "2.00 MB"]
        );
    }
}
