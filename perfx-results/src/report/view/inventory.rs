//! The view of what `perfx devices` finds.

use serde_json::Value;

use super::elements::{Card, Column, Limit, Section, Table, Text, View};
use super::gauges::{self, gauges};
use crate::model::device::{Absence, Device, Inventory, unit_of};
use crate::report::units;

/// A line under a device: one of its properties, or the latest reading of one of its gauges.
struct Attribute {
    label: String,
    value: String,
    window: Option<Text>,
}

fn property(key: &str, value: &Value) -> Attribute {
    let (unit, value) = match (value, unit_of(key), value.as_f64()) {
        (Value::String(text), ..) => ("", text.clone()),
        (_, Some(unit), Some(number)) => (unit, units::for_unit(unit)(number)),
        _ => ("", value.to_string()),
    };
    Attribute { label: gauges::label(key, unit), value, window: None }
}

fn kind_column() -> Column {
    Column::words("kind").width(7)
}

fn backend_column() -> Column {
    Column::words("backend").width(8)
}

/// Only the first device's card has the titles of the columns.
fn device_card(device: &Device, is_first: bool) -> Card {
    let identity = Table::of([device], Limit::NONE)
        .column(kind_column(), |device| device.kind.clone())
        .column(backend_column(), |device| device.backend.clone())
        .column(Column::words("device"), |device| format!("{} ({})", device.name, device.id));

    let properties = device.properties.0.iter().map(|(key, value)| property(key, value));
    let readings = gauges(device).map(|(key, gauge)| Attribute {
        label: gauges::label(key, &gauge.unit),
        value: units::for_unit(&gauge.unit)(gauge.last),
        window: gauges::window(gauge),
    });
    let attributes = Table::of(properties.chain(readings), Limit::NONE)
        .headless()
        .column(Column::words("attribute").after("  ").width(30), |attribute| attribute.label.clone())
        .column(Column::words("value").width(11), |attribute| attribute.value.clone())
        .sparse_column(Column::words("window"), |attribute| attribute.window.clone());

    Card::untitled(if is_first { identity } else { identity.headless() })
        .with(attributes)
        .with(gauges::gaps(device))
}

fn absent_card(absent: &[Absence]) -> Card {
    let table = Table::of(absent, Limit::NONE)
        .headless()
        .column(kind_column(), |absence| absence.kind)
        .column(backend_column(), |absence| absence.backend.clone())
        .column(Column::words("reason").wrapping(), |absence| absence.reason.clone());
    Card::new("Absent").with(table)
}

pub fn view(inventory: &Inventory) -> View {
    let devices = inventory.devices.iter().enumerate();
    let mut cards: Vec<Card> = devices.map(|(index, device)| device_card(device, index == 0)).collect();
    cards.push(absent_card(&inventory.absent));
    View {
        kind: "devices".to_owned(),
        sections: vec![Section::new("", cards)],
        warnings: inventory.warnings.iter().map(Text::from).collect(),
        are_warnings_attached: !inventory.absent.is_empty(),
        ..View::default()
    }
}
