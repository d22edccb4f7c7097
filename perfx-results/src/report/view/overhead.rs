//! The section on what each engine adds to a call, for `perfx overhead`.

use super::elements::{Block, Card, Cell, Column, Headline, Limit, Section, Table, Text, Visibility};
use super::unavailable::Unavailable;
use crate::model::Measured;
use crate::model::engine_cost::{Cost, EngineCost};
use crate::report::clip;
use crate::report::comparison::format_ratio;
use crate::text::duration;

const ENGINES: Limit = Limit::in_full(12);

fn describe(cost: &Measured<Cost>) -> String {
    match cost {
        Measured::Value(cost) => {
            let [low, high] = cost.interval.map(format_ratio);
            format!(
                "{}: {} times the bare {} (95 % interval: {low} to {high})",
                duration(cost.added_ns),
                format_ratio(cost.ratio),
                duration(cost.bare_ns)
            )
        }
        Measured::Unavailable { unavailable } => format!("unavailable: {unavailable}"),
    }
}

fn cheapest(costs: &[(&str, &Cost)], function: &str) -> Option<Headline> {
    let (engine, cost) = costs.iter().min_by(|left, right| left.1.added_ns.total_cmp(&right.1.added_ns))?;
    Some(Headline {
        label: "Cheapest engine".into(),
        verdict: clip::label(engine).into(),
        subject: clip::name(function).into(),
        text: format!("Tracing adds {} to a call", duration(cost.added_ns)).into(),
        figures: vec![
            ("bare call", duration(cost.bare_ns).into()),
            ("traced over bare", format_ratio(cost.ratio).into()),
        ],
    })
}

fn bars(costs: &[(&str, &Cost)]) -> Block {
    let highest_ns = costs.iter().map(|(_, cost)| cost.added_ns).fold(0.0, f64::max);
    let bar = |&(engine, cost): &(&str, &Cost)| {
        (Text::from(engine), Cell::from(duration(cost.added_ns)).bar(cost.added_ns / highest_ns, "main"))
    };
    Block::Bars(costs.iter().take(ENGINES.full).map(bar).collect())
}

/// Builds the table of each engine's cost. `function` names the function whose calls were traced. Gives
/// `None` if no engine was tried.
pub fn section(engines: &[EngineCost], function: &str, unavailable: &mut Unavailable) -> Option<Section> {
    if engines.is_empty() {
        return None;
    }
    let mut costs = Vec::new();
    for EngineCost { engine, cost } in engines {
        if let Some(cost) = unavailable.check(&format!("the {engine} engine"), "", cost) {
            costs.push((engine.as_str(), cost));
        }
    }
    let table = Table::of(engines, ENGINES)
        .headless()
        .rows_shown(|row| Visibility { in_summary: true, in_full: row.cost.value().is_some() })
        .column(Column::words("engine").after("  ").width(7), |row| row.engine.clone())
        .column(Column::words("cost for a call").wrapping(), |row| describe(&row.cost));
    let card = Card::untitled(bars(&costs)).with(table).attached();
    Some(Section {
        headline: cheapest(&costs, function),
        ..Section::new("What tracing adds to a call, with no guard", [card])
    })
}
