//! Results as Markdown, for a CI job's summary.

use super::comparison::{figures, subject, times};
use crate::model::Measured;
use crate::model::run::{Run, Verdict};
use crate::text::{bytes, duration, printable};

/// Nothing in the text can then start markup, a link, a mention or a new cell.
fn escape(text: &str) -> String {
    let mut safe = String::new();
    for character in printable(text).chars() {
        match character {
            '<' => safe += "&lt;",
            '>' => safe += "&gt;",
            '&' => safe += "&amp;",
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '#' | '!' | '$' | '@' => {
                safe.extend(['\\', character]);
            }
            _ => safe.push(character),
        }
    }
    safe.replace("://", "\\://").replace("www.", "www\\.")
}

fn table(header: &[&str], rows: impl Iterator<Item = Vec<String>>) -> Vec<String> {
    let line = |cells: Vec<String>| format!("| {} |", cells.join(" | "));
    let rows: Vec<String> = rows.map(line).collect();
    let top = [
        String::new(),
        line(header.iter().map(|&title| title.to_owned()).collect()),
        line(vec!["---".to_owned(); header.len()]),
    ];
    if rows.is_empty() { rows } else { [&top[..], &rows].concat() }
}

pub fn render(run: &Run) -> String {
    let mut lines = vec![format!("### perfx {}", escape(&run.kind))];
    lines.extend(table(
        &["verdict", "what", "baseline", "current", "ratio", "95 % interval", "threshold"],
        run.comparisons.iter().map(|one| {
            let emphasis = if one.verdict == Verdict::Regressed { "**" } else { "" };
            let start = [format!("{emphasis}{}{emphasis}", one.verdict.name()), escape(&subject(one))];
            [&start[..], &figures(one), &[format!("{} %", one.threshold_percent)]].concat()
        }),
    ));
    lines.extend(table(
        &["function", "calls", "median", "mean", "p99", "peak memory", "complexity"],
        run.functions.iter().map(|one| {
            let figure = |key| one.metrics.get(key).and_then(Measured::value);
            let time = figure("wall_ns")
                .map(|wall| [wall.median, wall.mean, wall.p99].map(duration))
                .unwrap_or_default();
            let revision =
                one.revision.as_ref().map(|commit| format!(" at {commit:.10}")).unwrap_or_default();
            let peak = figure("peak_memory_bytes").map(|peak| bytes(peak.median)).unwrap_or_default();
            let growth = one
                .complexity
                .as_ref()
                .map(|found| format!("{}: {}", found.label, found.time.candidates.join(" or ")))
                .unwrap_or_default();
            [
                &[escape(&(one.name.clone() + &revision)), one.calls.to_string()][..],
                &time,
                &[peak, escape(&growth)],
            ]
            .concat()
        }),
    ));
    lines.extend(table(
        &["engine", "cost for a call"],
        run.engines.iter().map(|one| {
            let cost = match &one.cost {
                Measured::Value(cost) => {
                    format!("{}, or {} times the time", duration(cost.added_ns), times(cost.ratio))
                }
                Measured::Unavailable { unavailable } => format!("unavailable: {}", escape(unavailable)),
            };
            vec![escape(&one.engine), cost]
        }),
    ));
    lines.extend((!run.warnings.is_empty()).then(String::new));
    lines.extend(run.warnings.iter().map(|warning| format!("- Warning: {}.", escape(warning))));
    lines.join("\n") + "\n"
}
