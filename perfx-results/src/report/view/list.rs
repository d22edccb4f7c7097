//! The view of what `perfx list` finds.

use super::elements::{Card, Column, Limit, Section, Table, View};
use crate::model::listing::Listing;

/// The column of names is at most this wide. A longer name shifts the rest of its own line only.
const MAX_NAME_WIDTH: usize = 48;

pub fn view(listing: &Listing) -> View {
    let longest_name = listing.functions.iter().map(|function| function.name.chars().count()).max();
    let name_width = longest_name.unwrap_or(0).min(MAX_NAME_WIDTH);
    let table = Table::of(&listing.functions, Limit::NONE)
        .headless()
        .column(Column::words("function").width(name_width), |function| function.name.clone())
        .column(Column::name("source"), |function| format!("{}:{}", function.file, function.line))
        .sparse_column(Column::name("engine"), |function| {
            function.obstacle.as_ref().map(|obstacle| format!("(needs --engine hook: {obstacle})"))
        });
    View {
        kind: "list".to_owned(),
        sections: vec![Section::new("", [Card::untitled(table)])],
        ..View::default()
    }
}
