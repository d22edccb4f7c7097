//! The sections on what accounts for each regression.

mod flame_graph;

use super::elements::{Block, Card, Cell, Column, Fact, Limit, Section, Table, Text, Visibility};
use crate::model::reason::{CallChange, LineChange, Reason, place};
use crate::report::units::{self, Formatter};
use crate::text::{full_sentence, with_commas};

const SECTIONS: Limit = Limit { summary: usize::MAX, full: 50 };
/// The flame graphs of more reasons would make the page too large.
const MAX_WITH_GRAPHS: usize = 12;
const LINE_ROWS: Limit = Limit { summary: 4, full: 10 };
const CALL_ROWS: Limit = Limit { summary: 3, full: 10 };
const FUNCTION_ROWS: Limit = Limit { summary: 0, full: 10 };
/// The console has room for this many characters of a line's source.
const SUMMARY_TEXT_CHARACTERS: usize = 72;

fn change([baseline, current]: [f64; 2], format: Formatter) -> Cell {
    let (sign, hue) = if current < baseline { ("-", "improved") } else { ("+", "regressed") };
    Cell::from(format!("{sign}{}", format((current - baseline).abs()))).hue(hue)
}

fn call_counts([baseline, current]: [u64; 2]) -> String {
    format!("{} to {}", with_commas(baseline), with_commas(current))
}

fn line_notes(line: &LineChange) -> Vec<Text> {
    let mut notes = Vec::new();
    if line.is_removed {
        notes.push("in the baseline".into());
    }
    match (&line.callee, &line.inside) {
        (Some(CallChange { function, calls, .. }), _) => {
            notes.push(Text::detail(format!("calls of {function}: {}", call_counts(*calls))));
        }
        (None, Some(library)) => notes.push(Text::detail(format!("inside {library}"))),
        (None, None) => {}
    }
    notes
}

fn source(line: &LineChange) -> Option<Cell> {
    if line.text.is_empty() {
        return None;
    }
    let mut start: String = line.text.chars().take(SUMMARY_TEXT_CHARACTERS).collect();
    if start.len() < line.text.len() {
        start.push('…');
    }
    Some(Cell::code(Text::abridged(start, &line.text)))
}

fn lines_card(reason: &Reason, format: Formatter) -> Card {
    let table = Table::top(&reason.lines, LINE_ROWS)
        .column(Column::figure("change").width(10), |line| change(line.cost, format))
        .column(Column::figure("baseline").width(9), |line| format(line.cost[0]))
        .column(Column::figure("current").width(9), |line| format(line.cost[1]))
        .column(Column::name("line"), |line| {
            Cell::code(format!("{} {}", place(&line.file, line.line), line.function).trim_start())
                .notes(line_notes(line))
        })
        .sparse_column(Column::words("source").below(6), |line| source(line));
    let basis = match reason.samples {
        Some(samples) => {
            let [baseline, current] = samples.map(with_commas);
            format!("for one call, estimated from {baseline} and {current} stack samples")
        }
        None => "bytecode instructions in one call, which are not a time".to_owned(),
    };
    Card::new(Text::detail("Lines"))
        .note(basis)
        .note("a line includes the libraries that it calls")
        .with(table)
}

fn functions_card(reason: &Reason, format: Formatter) -> Card {
    let table = Table::top(&reason.functions, FUNCTION_ROWS)
        .column(Column::figure("change"), |function| change(function.cost, format))
        .column(Column::figure("baseline"), |function| format(function.cost[0]))
        .column(Column::figure("current"), |function| format(function.cost[1]))
        .sparse_column(Column::figure("calls"), |function| function.calls.map(call_counts))
        .column(Column::name("function"), |function| {
            Cell::code(&function.function)
                .notes(Some(place(&function.file, function.line)).filter(|place| !place.is_empty()))
        });
    Card::detail("Functions").narrow().note("each has the sum of its own lines").with(table)
}

fn calls_card(reason: &Reason) -> Card {
    let table = Table::top(&reason.calls, CALL_ROWS)
        .column(Column::figure("baseline").width(20), |callee| with_commas(callee.calls[0]))
        .column(Column::figure("current").width(9), |callee| with_commas(callee.calls[1]))
        .column(Column::name("calls of"), |callee| {
            Cell::code(&callee.function).notes(callee.from.iter().map(|from| format!("from {from}")))
        });
    Card::new(Text::detail("Added calls"))
        .narrow()
        .note("counted exactly in one call of the benchmark")
        .with(table)
}

fn section(reason: &Reason) -> Section {
    let format = units::for_key(&reason.metric);
    let mut facts = vec![Fact::unlabelled(format!("{}.", reason.summary))];
    facts.extend(reason.notes.iter().map(|note| Fact::unlabelled(full_sentence(note))));
    let cards = [
        Card::untitled(facts).attached(),
        lines_card(reason, format),
        functions_card(reason, format),
        calls_card(reason),
    ];
    let metric = match reason.metric.split_once('_') {
        Some((state @ ("cold" | "warm"), _)) => format!(" ({state})"),
        Some(("total", _)) => " (CPU time)".to_owned(),
        _ => String::new(),
    };
    Section {
        follows_main: true,
        ..Section::new(format!("Why {}{metric} regressed", reason.function), cards)
    }
}

pub fn sections(reasons: &[Reason]) -> Vec<Section> {
    let mut sections = Vec::new();
    let mut has_controls = false;
    for (index, reason) in reasons.iter().enumerate() {
        let mut section = section(reason).shown(SECTIONS.visibility_of(index));
        let graphs = if index < MAX_WITH_GRAPHS { flame_graph::cards(reason) } else { Vec::new() };
        // One set of controls serves all the graphs of a page.
        if !graphs.is_empty() && !has_controls {
            let controls = Card::untitled(Block::FlameControls { has_slow_calls: false });
            section.cards.push(controls.shown(Visibility::DETAIL));
            has_controls = true;
        }
        section.cards.extend(graphs);
        sections.push(section);
    }
    sections
}
