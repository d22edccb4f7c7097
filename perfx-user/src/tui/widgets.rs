//! The widgets that the full-screen views share.
//!
//! All text from the target must go through [`fit_to_width`] or [`wrap_text`], which escape control
//! characters. No view may use colour as the only sign of something.

use std::borrow::Cow;
use std::time::Duration;

use perfx_results::text;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Sparkline, Widget};

pub const ACCENT: Color = Color::Cyan;
const MAX_MESSAGE_LINES: usize = 5;

/// The part of an area that is not yet used. Rows are taken from its top or its bottom. If fewer rows are
/// left than are wanted, the caller gets those that are left.
pub struct FreeRows(pub Rect);

impl FreeRows {
    pub fn take_top(&mut self, wanted: usize) -> Rect {
        let taken = Rect { height: wanted.min(self.0.height.into()) as u16, ..self.0 };
        self.0.y += taken.height;
        self.0.height -= taken.height;
        taken
    }

    pub fn take_bottom(&mut self, wanted: usize) -> Rect {
        let height = wanted.min(self.0.height.into()) as u16;
        self.0.height -= height;
        Rect { y: self.0.y + self.0.height, height, ..self.0 }
    }
}

pub fn draw_lines<'a>(buffer: &mut Buffer, area: Rect, lines: impl IntoIterator<Item = Line<'a>>) {
    for (row, line) in area.rows().zip(lines) {
        line.render(row, buffer);
    }
}

/// Escapes a name, and pads or cuts it to exactly `width` columns. It cuts the start, because the end of
/// a name says the most.
pub fn fit_to_width(name: &str, width: usize) -> String {
    let columns = |text: &str| Span::raw(text).width();
    let mut shown = text::printable(name);
    if width == 0 {
        return String::new();
    }
    if columns(&shown) > width {
        // Some characters have zero width, so a suffix of any length could fit. `take` bounds the search.
        let suffixes = shown.char_indices().rev().take(2 * width).map(|(start, _)| &shown[start..]);
        let longest = suffixes.take_while(|suffix| columns(suffix) < width).last().unwrap_or_default();
        shown = format!("…{longest}");
    }
    format!("{shown}{}", " ".repeat(width.saturating_sub(columns(&shown))))
}

/// Escapes a text, and wraps it at its spaces, so that a file's name stays in one piece.
pub fn wrap_text(text: &str, width: u16) -> Vec<String> {
    let options = textwrap::Options::new(usize::from(width.max(1)))
        .word_separator(textwrap::WordSeparator::AsciiSpace)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::wrap(&text::printable(text), options).into_iter().map(Cow::into_owned).collect()
}

/// Escapes a message and wraps it into a few yellow lines.
pub fn wrap_message(message: Option<&str>, width: u16) -> Vec<Line<'static>> {
    let Some(message) = message else { return Vec::new() };
    let lines = wrap_text(message, width).into_iter().take(MAX_MESSAGE_LINES);
    lines.map(|line| Line::from(line).yellow()).collect()
}

/// Returns a view's first line, with the command and its subject on the left, and `status` and the
/// elapsed time on the right.
pub fn title_line(
    command: &str,
    subject: &str,
    status: &str,
    elapsed: Duration,
    width: u16,
) -> Line<'static> {
    let seconds = elapsed.as_secs();
    let right = format!("  {status}  {}:{:02}:{:02}", seconds / 3_600, seconds / 60 % 60, seconds % 60);
    let room = usize::from(width).saturating_sub(command.len() + 2 + right.len());
    Line::from(vec![
        format!("{command}  ").bold().fg(ACCENT),
        fit_to_width(subject, room).into(),
        right.into(),
    ])
}

/// Draws a value for each second, the latest on the right, under a caption that gives the peak.
pub fn draw_sparkline(
    buffer: &mut Buffer,
    area: Rect,
    caption: &str,
    values: &[u64],
    format_peak: impl Fn(u64) -> String,
) {
    let mut rows = FreeRows(area);
    let values = &values[values.len().saturating_sub(area.width.into())..];
    let peak = values.iter().copied().max().unwrap_or(0);
    let scale = if peak == 0 { String::new() } else { format!("  up to {}", format_peak(peak)) };
    draw_lines(buffer, rows.take_top(1), [Line::from(vec![caption.bold(), scale.into()])]);
    // Any value above zero gets at least the lowest bar, which is an eighth of a row.
    let least = peak.div_ceil(8 * u64::from(rows.0.height.max(1)));
    let heights = values.iter().map(|&value| if value == 0 { 0 } else { value.max(least) });
    Sparkline::default().data(heights).max(peak.max(1)).fg(ACCENT).render(rows.0, buffer);
}

/// Formats a number in at most six characters.
pub fn compact_number(number: f64) -> String {
    match number {
        ..99.95 if number.fract() != 0.0 => format!("{number:.1}"),
        ..999_999.5 => format!("{number:.0}"),
        ..999.95e6 => format!("{:.1}M", number / 1e6),
        _ => format!("{:.1}G", number / 1e9),
    }
}

/// A scrolling list with one selected row. Each row has an identifying key of type `K`, so the same row stays
/// selected when the list is reordered. The first row is selected until the user moves the selection.
pub struct SelectableList<K> {
    selected: Option<K>,
    /// The keys of the rows as they were last drawn, which is the order that the user moves through.
    drawn: Vec<K>,
    scroll: usize,
}

impl<K: Clone + PartialEq> SelectableList<K> {
    pub fn new() -> Self {
        Self { selected: None, drawn: Vec::new(), scroll: 0 }
    }

    pub fn selected_index(&self) -> usize {
        self.drawn.iter().position(|key| Some(key) == self.selected.as_ref()).unwrap_or(0)
    }

    pub fn selected(&self) -> Option<&K> {
        self.drawn.get(self.selected_index())
    }

    pub fn move_selection(&mut self, rows: isize) {
        let index = self.selected_index().saturating_add_signed(rows).min(self.drawn.len().saturating_sub(1));
        self.selected = self.drawn.get(index).cloned();
    }

    /// Draws as much of the list as fits. `line` makes the row with a given index, which then gets a
    /// margin of two columns.
    pub fn draw(
        &mut self,
        buffer: &mut Buffer,
        area: Rect,
        keys: Vec<K>,
        line: impl Fn(usize) -> Line<'static>,
    ) {
        self.drawn = keys;
        let index = self.selected_index();
        let height = usize::from(area.height).max(1);
        // The list scrolls no further than its end, and then just enough to show the selected row.
        self.scroll = self.scroll.min(self.drawn.len().saturating_sub(height));
        self.scroll = self.scroll.clamp((index + 1).saturating_sub(height), index);
        let marked = |row: usize| {
            let mut line = line(row);
            line.spans.insert(0, if row == index { "> " } else { "  " }.into());
            if row == index && self.drawn.len() > 1 { line.reversed() } else { line }
        };
        draw_lines(buffer, area, (self.scroll..self.drawn.len()).map(marked));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_fills_its_columns_exactly() {
        assert_eq!(
            [fit_to_width("a.b", 4), fit_to_width("shop.views", 6), fit_to_width("a\x1b", 8)],
            ["a.b ", "…views", r"a\u{1b} "]
        );
        for width in 0..12 {
            assert_eq!(Span::raw(fit_to_width("店.店店e\u{301}\n店", width)).width(), width);
        }
    }
}
