//! Devices, for a terminal.

use serde_json::Value;

use super::{Lines, warnings, wrap};
use crate::model::Measured;
use crate::model::device::{Device, Gauge, Inventory, Scope};
use crate::text;

const DEVICES_SHOWN: usize = 16;

/// What a trace or a benchmark shows of the devices that were read during it.
pub fn readings(devices: &[Device]) -> Vec<String> {
    let mut read: Vec<&Device> = devices.iter().filter(|device| gauges(device).next().is_some()).collect();
    if read.is_empty() {
        return Vec::new();
    }
    // On a machine with many, those that the process uses matter most.
    read.sort_by_key(|device| gauges(device).all(|(_, gauge)| gauge.scope == Scope::Device));
    let mut lines = vec!["Devices, over the whole measurement; none of this is a single call's".to_owned()];
    for device in read.iter().take(DEVICES_SHOWN) {
        lines.push(format!("{} {} ({})", device.kind, device.name, device.id));
        lines.push(row("", ["mean", "max"], "of", ""));
        for (key, gauge) in gauges(device) {
            let most = if gauge.unit == "joules" { String::new() } else { amount(gauge.max, &gauge.unit) };
            let figures = [&*amount(gauge.mean, &gauge.unit), &most];
            lines.push(row(&label(key, &gauge.unit), figures, whose(gauge), &window(gauge)));
        }
        lines.extend(gaps(device));
    }
    if read.len() > DEVICES_SHOWN {
        lines.push(format!("and {} more; --format json has them all", read.len() - DEVICES_SHOWN));
    }
    lines.push(String::new());
    lines
}

impl Lines for Inventory {
    fn lines(&self) -> Vec<String> {
        let mut lines = vec![format!("{:<7} {:<8} device", "kind", "backend")];
        for device in &self.devices {
            lines.push(format!("{:<7} {:<8} {} ({})", device.kind, device.backend, device.name, device.id));
            lines.extend(device.properties.0.iter().map(|(key, value)| property(key, value)));
            lines.extend(gauges(device).map(|(key, gauge)| {
                format!(
                    "  {:<30} {:<11} {}",
                    label(key, &gauge.unit),
                    amount(gauge.last, &gauge.unit),
                    window(gauge)
                )
            }));
            lines.extend(gaps(device));
            lines.push(String::new());
        }
        if !self.absent.is_empty() {
            lines.push("Absent".to_owned());
        }
        for absence in &self.absent {
            lines.extend(wrap(&format!("{:<7} {:<8} ", absence.kind, absence.backend), &absence.reason));
        }
        lines.extend(warnings(&self.warnings));
        lines
    }
}

fn gauges(device: &Device) -> impl Iterator<Item = (&str, &Gauge)> {
    device.metrics.0.iter().filter_map(|(key, metric)| Some((&**key, metric.value()?)))
}

/// What is missing, with the metrics that share a reason together.
fn gaps(device: &Device) -> Vec<String> {
    if let Some(reason) = &device.unavailable {
        return wrap("  unavailable: ", reason);
    }
    let mut groups: Vec<((&str, &str), Vec<String>)> = Vec::new();
    for (key, metric) in &device.metrics.0 {
        let heading = match metric {
            Measured::Unavailable { unavailable } => ("  unavailable: ", &**unavailable),
            Measured::Value(Gauge { missed: Some(missed), .. }) => ("  with gaps: ", &*missed.reason),
            Measured::Value(_) => continue,
        };
        let name = label(key, crate::model::device::unit_of(key).unwrap_or_default());
        match groups.iter_mut().find(|(known, _)| *known == heading) {
            Some((_, names)) => names.push(name),
            None => groups.push((heading, vec![name])),
        }
    }
    let describe =
        |((title, reason), names): (_, Vec<String>)| wrap(title, &format!("{} ({reason})", names.join(", ")));
    groups.into_iter().flat_map(describe).collect()
}

fn row(name: &str, [mean, most]: [&str; 2], whose: &str, note: &str) -> String {
    format!("  {name:<31} {mean:>9} {most:>9}  {whose:<8} {note}")
}

fn whose(gauge: &Gauge) -> &'static str {
    match gauge.scope {
        Scope::Device => "device",
        Scope::Process => "process",
    }
}

fn window(gauge: &Gauge) -> String {
    match gauge.window_ns.map(text::nanoseconds) {
        Some(window) if gauge.unit == "joules" => format!("in {window}"),
        Some(window) => format!("{window} means"),
        None => String::new(),
    }
}

fn label(key: &str, unit: &str) -> String {
    key.strip_suffix(unit).unwrap_or(key).trim_end_matches('_').replace('_', " ")
}

fn property(key: &str, value: &Value) -> String {
    let unit = crate::model::device::unit_of(key).filter(|_| value.is_number()).unwrap_or_default();
    let shown = match (value, value.as_f64()) {
        (Value::String(text), _) => text.clone(),
        (_, Some(number)) if !unit.is_empty() => amount(number, unit),
        _ => value.to_string(),
    };
    format!("  {:<30} {shown}", label(key, unit))
}

fn amount(value: f64, unit: &str) -> String {
    match unit {
        "percent" => text::percent(value / 100.0),
        "bytes" => text::bytes(value),
        "bytes_per_second" => text::bytes(value) + "/s",
        "watts" => format!("{value:.1} W"),
        "joules" => format!("{value:.1} J"),
        "celsius" => format!("{value:.0} °C"),
        "hertz" => format!("{:.0} MHz", value / 1e6),
        _ => ((value * 100.0).round() / 100.0).to_string(),
    }
}
