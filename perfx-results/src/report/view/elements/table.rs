//! Tables, which are built a column at a time from a list of items.

use serde::Serialize;

use super::axis::position_percent;
use super::text::Text;
use super::visibility::{Limit, Visibility};
use crate::report::clip;

/// The console's width for a column of figures, unless the column sets another.
const FIGURE_WIDTH: usize = 8;

#[derive(Default, Serialize)]
pub struct Table {
    pub columns: Vec<Column>,
    pub rows: Vec<Row>,
    /// This sentence says how many rows are left out, and is empty if none is.
    pub more: Text,
    /// On the console, the table has no line of column titles.
    #[serde(skip)]
    pub is_headless: bool,
}

#[derive(Serialize)]
pub struct Row {
    /// There is one cell for each column.
    pub cells: Vec<Cell>,
    #[serde(skip)]
    pub visibility: Visibility,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ColumnKind {
    /// The cells are numbers, which are aligned to the right.
    Figure,
    /// The cells are words, which are aligned to the left.
    Words,
    /// The cells are names of any length. The console moves them to the end of the line, so that
    /// the other columns stay aligned.
    Name,
}

/// A column of a table. The fields after `visibility` are hints for the console, which has no grid
/// to lay a table out in.
#[derive(Serialize)]
pub struct Column {
    pub title: Text,
    pub kind: ColumnKind,
    #[serde(skip)]
    pub visibility: Visibility,
    /// A shorter cell is padded to this width.
    #[serde(skip)]
    pub width: usize,
    /// What comes before each cell, in place of the usual spaces.
    #[serde(skip)]
    pub separator: Option<&'static str>,
    /// The title is repeated before each cell, as in "thread 42".
    #[serde(skip)]
    pub repeats_title: bool,
    /// Each cell is on a line of its own under its row, after this many spaces.
    #[serde(skip)]
    pub indent_below: Option<usize>,
    /// Each cell is wrapped to the width of the console. No cell may follow it on its line.
    #[serde(skip)]
    pub wraps: bool,
}

impl Column {
    fn new(title: Text, kind: ColumnKind) -> Self {
        Self {
            title,
            kind,
            visibility: Visibility::ALWAYS,
            width: 0,
            separator: None,
            repeats_title: false,
            indent_below: None,
            wraps: false,
        }
    }

    pub fn figure(title: impl Into<Text>) -> Self {
        Self::new(title.into(), ColumnKind::Figure).width(FIGURE_WIDTH)
    }

    pub fn words(title: impl Into<Text>) -> Self {
        Self::new(title.into(), ColumnKind::Words)
    }

    pub fn name(title: impl Into<Text>) -> Self {
        Self::new(title.into(), ColumnKind::Name)
    }

    pub fn shown(self, visibility: Visibility) -> Self {
        Self { visibility, ..self }
    }

    /// Leaves the column out of the summary.
    pub fn detail(self) -> Self {
        self.shown(Visibility::DETAIL)
    }

    pub fn width(self, width: usize) -> Self {
        Self { width, ..self }
    }

    pub fn after(self, separator: &'static str) -> Self {
        Self { separator: Some(separator), ..self }
    }

    pub fn repeating_title(self) -> Self {
        Self { repeats_title: true, ..self }
    }

    pub fn below(self, indent: usize) -> Self {
        Self { indent_below: Some(indent), ..self }
    }

    pub fn wrapping(self) -> Self {
        Self { wraps: true, ..self }
    }
}

#[derive(Clone, Default, Serialize)]
pub struct Cell {
    pub text: Text,
    /// Each note qualifies the text, in brackets or in small print.
    pub notes: Vec<Text>,
    pub is_code: bool,
    pub is_strong: bool,
    /// The cell names a library's code, which HTML sets back.
    pub is_muted: bool,
    /// The cause, class or verdict whose colour the cell has. The stylesheet knows them by name.
    pub hue: String,
    /// The length of a bar beside the text, in percent of the room for one.
    pub bar: Option<f64>,
    /// How deep the row is in a tree.
    pub depth: usize,
    /// The anchor of the section that the cell links to.
    pub link: Option<String>,
}

impl<T: Into<Text>> From<T> for Cell {
    fn from(text: T) -> Self {
        Self::prose(text.into().clipped_as_name())
    }
}

impl Cell {
    /// Makes a cell that may be as long as a sentence. Any other is clipped like a name.
    pub fn prose(text: impl Into<Text>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    pub fn code(text: impl Into<Text>) -> Self {
        Self { is_code: true, ..Self::from(text) }
    }

    /// Shows a figure, or a dash if there is none.
    pub fn or_dash(figure: Option<impl Into<Self>>) -> Self {
        figure.map_or_else(|| Self::from("-"), Into::into)
    }

    pub fn notes(mut self, notes: impl IntoIterator<Item = impl Into<Text>>) -> Self {
        self.notes.extend(notes.into_iter().map(|note| note.into().clipped_as_name()));
        self
    }

    pub fn hue(self, hue: &str) -> Self {
        Self { hue: clip::label(hue), ..self }
    }

    /// Adds a bar that fills `share` of its room, from 0 to 1.
    pub fn bar(self, share: f64, hue: &str) -> Self {
        Self { bar: Some(position_percent(share)), ..self.hue(hue) }
    }
}

/// Holds the item behind each row of a table while the columns are added.
pub struct TableBuilder<T> {
    items: Vec<T>,
    table: Table,
}

impl Table {
    /// Starts a table with a row for each item, up to `limit`. The table says how many rows are left out.
    pub fn of<T>(items: impl IntoIterator<Item = T>, limit: Limit) -> TableBuilder<T> {
        let mut rest = items.into_iter();
        let items: Vec<T> = rest.by_ref().take(limit.longest()).collect();
        let row = |index| Row { cells: Vec::new(), visibility: limit.visibility_of(index) };
        let rows = (0..items.len()).map(row).collect();
        let more = Text::more(items.len() + rest.count(), limit);
        TableBuilder { items, table: Self { rows, more, ..Self::default() } }
    }

    /// Starts a table of the first items of a ranking. Unlike with [`Self::of`], only the full report says
    /// how many rows are left out.
    pub fn top<T>(items: impl IntoIterator<Item = T>, limit: Limit) -> TableBuilder<T> {
        let mut builder = Self::of(items, limit);
        builder.table.more = builder.table.more.shown(Visibility::DETAIL);
        builder
    }
}

impl<T> TableBuilder<T> {
    pub fn column<C: Into<Cell>>(mut self, column: Column, cell_of: impl Fn(&T) -> C) -> Self {
        for (row, item) in self.table.rows.iter_mut().zip(&self.items) {
            row.cells.push(cell_of(item).into());
        }
        self.table.columns.push(column);
        self
    }

    /// Adds a column that only some rows have a cell in. If none has, the column is left out.
    pub fn sparse_column<C: Into<Cell>>(self, column: Column, cell_of: impl Fn(&T) -> Option<C>) -> Self {
        if self.items.iter().all(|item| cell_of(item).is_none()) {
            return self;
        }
        self.column(column, |item| cell_of(item).map_or_else(Cell::default, Into::into))
    }

    /// Changes the items that the later columns are made from.
    pub fn map_items<U>(self, convert: impl Fn(T) -> U) -> TableBuilder<U> {
        TableBuilder { items: self.items.into_iter().map(convert).collect(), table: self.table }
    }

    /// Replaces each item by several rows, which count as one towards the limit. Call this before
    /// adding a column.
    pub fn expand<U>(self, rows_of: impl Fn(T) -> Vec<U>) -> TableBuilder<U> {
        let mut items = Vec::new();
        let mut rows = Vec::new();
        for (item, row) in self.items.into_iter().zip(&self.table.rows) {
            for part in rows_of(item) {
                items.push(part);
                rows.push(Row { cells: Vec::new(), visibility: row.visibility });
            }
        }
        TableBuilder { items, table: Table { rows, ..self.table } }
    }

    /// Hides each row from the summary or from the full report, if `visibility_of` excludes the row's item
    /// from it.
    pub fn rows_shown(mut self, visibility_of: impl Fn(&T) -> Visibility) -> Self {
        for (row, item) in self.table.rows.iter_mut().zip(&self.items) {
            row.visibility = row.visibility.intersect(visibility_of(item));
        }
        self
    }

    /// Hides all rows from the summary or from the full report, if `visibility` excludes it.
    pub fn shown(self, visibility: Visibility) -> Self {
        self.rows_shown(|_| visibility)
    }

    pub fn headless(mut self) -> Self {
        self.table.is_headless = true;
        self
    }

    pub fn build(self) -> Table {
        self.table
    }
}
