//! What was read from devices. No reading is a single call's.

use super::axis::Axis;
use super::chart::Chart;
use super::context::Unavailable;
use super::table::{self, Cell, numbers, words};
use super::{Card, Chapter, units};
use crate::model::device::{Device, Gauge, Scope};
use crate::text::{duration, nanoseconds};

const MOST_READINGS: usize = 200;
const MOST_CHARTS: usize = 48;
const MOST_POINTS: usize = 240;

struct Reading<'a> {
    device: String,
    key: &'a str,
    gauge: &'a Gauge,
}

impl Reading<'_> {
    fn scope(&self) -> String {
        let whose = match self.gauge.scope {
            Scope::Device => "the whole device, whoever uses it",
            Scope::Process => "the measured processes",
        };
        let window = self
            .gauge
            .window_ns
            .map(|window_ns| format!("; each reading averages {}", nanoseconds(window_ns)));
        format!("{whose}{}", window.unwrap_or_default())
    }

    fn card(&self) -> Card {
        let Gauge { series, unit, scope, .. } = self.gauge;
        let means = series.chunks(series.len().div_ceil(MOST_POINTS).max(1)).map(|near| {
            let mean = |of: fn(&(u64, f64)) -> f64| near.iter().map(of).sum::<f64>() / near.len() as f64;
            (mean(|point| point.0 as f64), mean(|point| point.1))
        });
        let points: Vec<(f64, f64)> = means.collect();
        let x = Axis::linear(points.iter().map(|point| point.0), duration);
        let y = Axis::linear(
            points.iter().map(|point| point.1).chain((unit == "percent").then_some(100.0)),
            units::of(unit),
        );
        let title = format!("{}: {}", self.device, units::words(self.key));
        let mut chart = Chart::new(&format!("{title}, over time"), x, y.roomy()).low();
        chart.line(points.into_iter().map(Some), if *scope == Scope::Device { "main" } else { "second" });
        Card::new(&title).narrow().note(self.scope()).with(chart.block())
    }
}

pub fn chapter(devices: &[Device], unavailable: &mut Unavailable) -> Chapter {
    let mut readings = Vec::new();
    for (index, device) in devices.iter().enumerate() {
        let name = units::label(if device.name.is_empty() { &device.kind } else { &device.name });
        let neighbours =
            [index.checked_sub(1), Some(index + 1)].into_iter().filter_map(|index| devices.get(index?));
        let has_a_twin = neighbours.into_iter().any(|other| other.name == device.name);
        let name = if has_a_twin { format!("{name} ({})", units::label(&device.id)) } else { name };
        for (key, gauge) in &device.metrics.0 {
            let gauge = unavailable.take(&units::words(key), &name, gauge);
            readings.extend(gauge.map(|gauge| Reading { device: name.clone(), key, gauge }));
        }
    }
    let columns = [
        words("device"),
        words("metric"),
        numbers("min"),
        numbers("mean"),
        numbers("max"),
        numbers("last"),
        numbers("readings"),
    ];
    let rows = table::of(&columns, &readings, MOST_READINGS, |reading| {
        let Gauge { ref unit, count, min, mean, max, last, .. } = *reading.gauge;
        let labels = [(&reading.device).into(), Cell::from(units::words(reading.key)).note(reading.scope())];
        labels
            .into_iter()
            .chain([min, mean, max, last].map(|value| units::of(unit)(value).into()))
            .chain([units::whole(count).into()])
            .collect()
    });
    // What never changed says all that it has to say in the table.
    let charted = readings
        .iter()
        .filter(|reading| reading.gauge.series.len() > 1 && reading.gauge.min < reading.gauge.max);
    let mut summary = Card::new("Readings").note("none of them belongs to a single call").with(rows);
    if charted.clone().count() > MOST_CHARTS {
        summary = summary.add_note(&format!("only the first {MOST_CHARTS} that changed are charted"));
    }
    Chapter::new("Devices", charted.take(MOST_CHARTS).map(Reading::card).chain([summary]))
}
