//! Words for a call's captured values and its exception, and the cards on a function's exceptions and growth.

use super::cells::count_cell;
use super::complexity;
use super::elements::{Card, Cell, Column, Fact, Limit, Section, Table, Text, Visibility};
use super::unavailable::Unavailable;
use crate::model::value::{Captured, RaisedException};
use crate::model::{FunctionResult, Measured};
use crate::report::clip;

const CLASSES: Limit = Limit { summary: 5, full: RaisedException::MAX_CLASSES + 2 };
/// A file can hold more values than perfx writes.
const MAX_VALUES: usize = 10;

/// Gives each value as `expression = value`.
pub fn assignments(captured: &Captured) -> impl Iterator<Item = String> {
    captured.0.iter().take(MAX_VALUES).map(|(expression, value)| {
        let expression = clip::label(expression);
        match value {
            Measured::Value(value) => format!("{expression} = {}", clip::label(&value.to_string())),
            Measured::Unavailable { unavailable } => {
                format!("{expression} is unavailable: {}", clip::label(unavailable))
            }
        }
    })
}

/// Gives all of a call's values in one cell, unless it has none.
pub fn cell(captured: &Captured) -> Option<Cell> {
    let all: Vec<String> = assignments(captured).collect();
    (!all.is_empty()).then(|| Cell { is_code: true, ..Cell::prose(all.join("; ")) })
}

fn place(exception: &RaisedException) -> Option<String> {
    let file_name = exception.file.as_ref()?.rsplit('/').next()?;
    let function = exception.function.as_ref()?;
    Some(format!("{}:{} in {}", clip::label(file_name), exception.line?, clip::label(function)))
}

/// Gives a phrase such as `KeyError at views.py:12 in show`.
pub fn describe_exception(exception: &RaisedException) -> String {
    let class = clip::label(&exception.class);
    place(exception).map_or_else(|| class.clone(), |place| format!("{class} at {place}"))
}

/// Gives the card on a function's errors by class, if it has any.
pub fn exceptions_card(function: &FunctionResult, unavailable: &mut Unavailable) -> Option<Card> {
    if function.errors == 0 {
        return None;
    }
    let classes = unavailable.check("the types of exceptions", &function.name, &function.exceptions)?;
    let seen = function.completeness();
    let first_place = |class: &str| {
        let mut kept = function.failed_calls.iter().filter_map(|call| call.exception.as_ref());
        place(kept.find(|exception| exception.class == class)?)
    };
    let table = Table::of(&classes.0, CLASSES)
        .headless()
        .column(Column::figure("errors").width(6), |(_, errors)| count_cell(*errors, seen))
        .column(Column::name("exception"), |(class, _)| Cell::code(&**class))
        .sparse_column(Column::name("first raised at").after(", ").repeating_title(), |(class, _)| {
            first_place(class).map(Cell::code)
        });
    Some(Card::new("Exceptions").with(table))
}

/// Gives the cards on how a function's CPU time grows with `--size`.
pub fn growth_cards(function: &FunctionResult, unavailable: &mut Unavailable) -> Vec<Card> {
    match &function.complexity {
        None => Vec::new(),
        Some(Measured::Value(complexity)) => complexity::cards(complexity, &function.name, unavailable),
        Some(Measured::Unavailable { unavailable: reason }) => {
            unavailable.add("the growth with --size", &function.name, reason);
            vec![Card::untitled(Fact::new("The growth is unavailable", Text::summary_only(reason)))]
        }
    }
}

/// Gives the summary's section on the growth of an entry point, whose own section only the full report has.
pub fn growth_summary(function: &FunctionResult) -> Option<Section> {
    let cards = growth_cards(function, &mut Unavailable::default());
    (!cards.is_empty()).then(|| Section::new("", cards).shown(Visibility::SUMMARY_ONLY))
}
