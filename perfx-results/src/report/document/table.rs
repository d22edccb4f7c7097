//! Tables of text, in which a cell may have a note or a bar.

use serde::Serialize;

use super::{Block, units};

#[derive(Serialize)]
pub struct Table {
    pub columns: Vec<Column>,
    pub rows: Vec<Vec<Cell>>,
    /// Says how many rows are left out.
    pub more: Option<String>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Column {
    pub title: &'static str,
    pub is_numeric: bool,
}

pub const fn words(title: &'static str) -> Column {
    Column { title, is_numeric: false }
}

pub const fn numbers(title: &'static str) -> Column {
    Column { title, is_numeric: true }
}

#[derive(Default, Serialize)]
pub struct Cell {
    pub text: String,
    pub note: String,
    pub is_code: bool,
    pub is_strong: bool,
    /// The cause, class or verdict whose colour it has.
    pub hue: String,
    /// In percent of the room for one.
    pub bar: Option<f64>,
    /// In a tree.
    pub depth: usize,
    /// The chapter that it leads to.
    pub chapter: Option<usize>,
}

impl<T: AsRef<str>> From<T> for Cell {
    fn from(text: T) -> Self {
        Self { text: units::name(text.as_ref()), ..Self::default() }
    }
}

impl Cell {
    pub fn code(text: impl AsRef<str>) -> Self {
        Self { is_code: true, ..text.into() }
    }

    pub fn note(self, note: impl AsRef<str>) -> Self {
        Self { note: units::name(note.as_ref()), ..self }
    }

    pub fn hue(self, hue: &str) -> Self {
        Self { hue: units::label(hue), ..self }
    }

    pub fn bar(self, share: f64, hue: &str) -> Self {
        Self { bar: Some(super::axis::percent(share)), ..self.hue(hue) }
    }
}

/// Nothing if there are no items.
pub fn of<T>(
    columns: &[Column],
    items: impl IntoIterator<Item = T>,
    most: usize,
    row: impl FnMut(T) -> Vec<Cell>,
) -> Option<Block> {
    let mut items = items.into_iter();
    let rows: Vec<Vec<Cell>> = items.by_ref().take(most).map(row).collect();
    (!rows.is_empty())
        .then(|| Block::Table(Table { columns: columns.to_vec(), rows, more: units::more(items.count()) }))
}
