//! The section on what was read from devices during a trace or a benchmark.

use super::elements::{Axis, Card, Cell, Chart, Column, Fact, Limit, Section, Table, Text, Visibility};
use super::gauges::{self, gauges};
use super::unavailable::Unavailable;
use crate::model::device::{Device, Gauge, Scope};
use crate::report::{clip, units};
use crate::text::duration;

const DEVICES: Limit = Limit { summary: 16, full: 32 };
const GAUGES: Limit = Limit::in_full(32);
const MAX_CHARTS: usize = 48;
const MAX_CHART_POINTS: usize = 240;

const CAVEAT: &str = "over the whole measurement; none of this is a single call's";

/// Says whose use of the device a gauge measures.
fn scope(gauge: &Gauge) -> Text {
    match gauge.scope {
        Scope::Device => Text::abridged("device", "the whole device, whoever uses it"),
        Scope::Process => Text::abridged("process", "the measured processes"),
    }
}

/// Names a device briefly. The id is added if a neighbour in the list has the same name.
fn short_name(devices: &[Device], index: usize) -> String {
    let device = &devices[index];
    let name = clip::label(if device.name.is_empty() { &device.kind } else { &device.name });
    let neighbours = [index.checked_sub(1), Some(index + 1)].into_iter().flatten();
    if neighbours.filter_map(|index| devices.get(index)).any(|other| other.name == device.name) {
        format!("{name} ({})", clip::label(&device.id))
    } else {
        name
    }
}

fn table_card(device: &Device) -> Card {
    let amount = |gauge: &Gauge, value: f64| units::for_unit(&gauge.unit)(value);
    let table = Table::of(gauges(device), GAUGES)
        .column(Column::words(Text::detail("metric")).after("  ").width(31), |(key, gauge)| {
            let window = gauges::window(gauge).map(|window| window.shown(Visibility::DETAIL));
            Cell::from(gauges::label(key, &gauge.unit)).notes(window)
        })
        .map_items(|(_, gauge)| gauge)
        .column(Column::figure("min").detail(), |gauge| amount(gauge, gauge.min))
        .column(Column::figure("mean").width(9), |gauge| amount(gauge, gauge.mean))
        .column(Column::figure("max").width(9), |gauge| {
            Text::from(amount(gauge, gauge.max)).shown(Visibility::detail_unless(!gauges::is_energy(gauge)))
        })
        .column(Column::figure("last").detail(), |gauge| amount(gauge, gauge.last))
        .column(Column::figure("readings").detail(), |gauge| Text::number(gauge.count))
        .column(Column::words("of").after("  ").width(8), |gauge| scope(gauge))
        .sparse_column(Column::words("").shown(Visibility::SUMMARY_ONLY), |gauge| gauges::window(gauge));
    Card::new(format!("{} {} ({})", device.kind, device.name, device.id))
        .attached()
        .with(table)
        .with(gauges::gaps(device))
}

/// Averages neighbouring readings until they are few enough to draw.
fn chart_points(series: &[(u64, f64)]) -> Vec<(f64, f64)> {
    let mut points = Vec::new();
    for readings in series.chunks(series.len().div_ceil(MAX_CHART_POINTS).max(1)) {
        let time_ns: f64 = readings.iter().map(|reading| reading.0 as f64).sum();
        let value: f64 = readings.iter().map(|reading| reading.1).sum();
        points.push((time_ns / readings.len() as f64, value / readings.len() as f64));
    }
    points
}

fn chart_card(title: &str, gauge: &Gauge) -> Card {
    let points = chart_points(&gauge.series);
    let mut values: Vec<f64> = points.iter().map(|point| point.1).collect();
    if gauge.unit == "percent" {
        values.push(100.0);
    }
    let x_axis = Axis::linear(points.iter().map(|point| point.0), duration);
    let y_axis = Axis::linear(values, units::for_unit(&gauge.unit)).with_headroom();
    let mut chart = Chart::new(&format!("{title}, over time"), x_axis, y_axis).low();
    chart
        .add_line(points.into_iter().map(Some), if gauge.scope == Scope::Device { "main" } else { "second" });

    let mut card = Card::detail(title).narrow().note(scope(gauge).full());
    if let Some(window) = gauges::window(gauge) {
        card = card.note(window.full());
    }
    card.with(chart)
}

/// Charts each gauge that changed. The table says all that there is to say of the others.
fn chart_cards(devices: &[Device]) -> Vec<Card> {
    let mut cards = Vec::new();
    for (index, device) in devices.iter().enumerate() {
        for (key, gauge) in
            gauges(device).filter(|(_, gauge)| gauge.series.len() > 1 && gauge.min < gauge.max)
        {
            if cards.len() == MAX_CHARTS {
                let remark = format!("Only the first {MAX_CHARTS} readings that changed are charted");
                cards.push(Card::untitled(Fact::unlabelled(remark)).shown(Visibility::DETAIL));
                return cards;
            }
            let title = format!("{}: {}", short_name(devices, index), gauges::label(key, &gauge.unit));
            cards.push(chart_card(&title, gauge));
        }
    }
    cards
}

fn record_missing(devices: &[Device], unavailable: &mut Unavailable) {
    for (index, device) in devices.iter().enumerate() {
        let name = short_name(devices, index);
        if let Some(reason) = &device.unavailable {
            unavailable.add("every reading", &name, reason);
        }
        for (key, metric) in &device.metrics.0 {
            unavailable.check(&gauges::label_by_key(key), &name, metric);
        }
    }
}

/// Gives `None` if no device could be read.
pub fn section(devices: &[Device], unavailable: &mut Unavailable) -> Option<Section> {
    record_missing(devices, unavailable);
    let mut read: Vec<&Device> = devices.iter().filter(|device| gauges(device).next().is_some()).collect();
    if read.is_empty() {
        return None;
    }
    // On a machine with many devices, those that the measured processes use matter most.
    read.sort_by_key(|device| gauges(device).all(|(_, gauge)| gauge.scope == Scope::Device));

    let mut cards = chart_cards(devices);
    for (index, device) in read.iter().take(DEVICES.longest()).enumerate() {
        cards.push(table_card(device).note(CAVEAT).shown(DEVICES.visibility_of(index)));
    }
    cards.push(Card::untitled(Fact::unlabelled(Text::more(read.len(), DEVICES))).attached());
    Some(Section::new(Text::abridged(format!("Devices, {CAVEAT}"), "Devices"), cards))
}
