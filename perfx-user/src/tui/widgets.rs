//! The pieces that the live views share. Whatever comes from the target goes through [`fitted`] or
//! [`wrapped`], and no colour carries a meaning alone.

use std::time::Duration;

use perfx_results::text;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Sparkline, Widget};

pub const ACCENT: Color = Color::Cyan;
const MOST_WRAPPED: usize = 5;

/// Hands out an area's rows, from the top or from the bottom, for as long as there are any.
pub struct Rows(pub Rect);

impl Rows {
    pub fn top(&mut self, wanted: usize) -> Rect {
        let taken = Rect { height: wanted.min(self.0.height.into()) as u16, ..self.0 };
        (self.0.y, self.0.height) = (self.0.y + taken.height, self.0.height - taken.height);
        taken
    }

    pub fn bottom(&mut self, wanted: usize) -> Rect {
        let height = wanted.min(self.0.height.into()) as u16;
        self.0.height -= height;
        Rect { y: self.0.y + self.0.height, height, ..self.0 }
    }
}

pub fn put<'a>(buffer: &mut Buffer, area: Rect, lines: impl IntoIterator<Item = Line<'a>>) {
    area.rows().zip(lines).for_each(|(row, line)| line.render(row, buffer));
}

/// Inert, and exactly `width` columns wide. A name's end says most, so it is its start that is cut.
pub fn fitted(name: &str, width: usize) -> String {
    let (whole, columns) = (text::printable(name), |part: &str| Span::raw(part).width());
    let mut shown = whole.clone();
    if columns(&whole) > width {
        let ends = whole.char_indices().rev().take(2 * width).map(|(at, _)| &whole[at..]);
        let end = ends.take_while(|end| columns(end) < width).last().unwrap_or_default();
        shown = if width == 0 { String::new() } else { format!("…{end}") };
    }
    format!("{shown}{}", " ".repeat(width.saturating_sub(columns(&shown))))
}

pub fn wrapped(message: Option<&str>, width: u16) -> Vec<Line<'static>> {
    let Some(message) = message.map(text::printable) else { return Vec::new() };
    let lines = textwrap::wrap(&message, usize::from(width.max(1))).into_iter().take(MOST_WRAPPED);
    lines.map(|line| Line::from(line.into_owned()).yellow()).collect()
}

/// The command and its subject on the left, and `figures` and the time on the right.
pub fn title(command: &str, subject: &str, figures: &str, elapsed: Duration, width: u16) -> Line<'static> {
    let seconds = elapsed.as_secs();
    let right = format!("  {figures}  {}:{:02}:{:02}", seconds / 3_600, seconds / 60 % 60, seconds % 60);
    let room = usize::from(width).saturating_sub(command.len() + 2 + right.len());
    Line::from(vec![format!("{command}  ").bold().fg(ACCENT), fitted(subject, room).into(), right.into()])
}

/// A value for each second, the latest on the right, under a caption that gives the scale.
pub fn sparkline(
    buffer: &mut Buffer,
    area: Rect,
    caption: &str,
    values: &[u64],
    show: impl Fn(u64) -> String,
) {
    let (mut rows, values) = (Rows(area), &values[values.len().saturating_sub(area.width.into())..]);
    let peak = values.iter().copied().max().unwrap_or(0);
    let scale = if peak == 0 { String::new() } else { format!("  up to {}", show(peak)) };
    put(buffer, rows.top(1), [Line::from(vec![caption.bold(), scale.into()])]);
    // However small, a value shows.
    let least = peak.div_ceil(8 * u64::from(rows.0.height.max(1)));
    let heights = values.iter().map(|&value| if value == 0 { 0 } else { value.max(least) });
    Sparkline::default().data(heights).max(peak.max(1)).fg(ACCENT).render(rows.0, buffer);
}

/// At most six characters.
pub fn compact(number: f64) -> String {
    match number {
        ..99.95 if number.fract() != 0.0 => format!("{number:.1}"),
        ..999_999.5 => format!("{number:.0}"),
        ..999.95e6 => format!("{:.1}M", number / 1e6),
        _ => format!("{:.1}G", number / 1e9),
    }
}

/// The chosen row of a list that keeps changing. It is the first until the user moves.
pub struct Cursor<K> {
    chosen: Option<K>,
    /// The list as it was last drawn, which is what a key refers to.
    drawn: Vec<K>,
    scroll: usize,
}

impl<K: Clone + PartialEq> Cursor<K> {
    pub fn new() -> Self {
        Self { chosen: None, drawn: Vec::new(), scroll: 0 }
    }

    pub fn index(&self) -> usize {
        self.drawn.iter().position(|key| Some(key) == self.chosen.as_ref()).unwrap_or(0)
    }

    pub fn current(&self) -> Option<&K> {
        self.drawn.get(self.index())
    }

    pub fn step(&mut self, rows: isize) {
        let index = self.index().saturating_add_signed(rows).min(self.drawn.len().saturating_sub(1));
        self.chosen = self.drawn.get(index).cloned();
    }

    /// Draws as much of the list as fits. `line` makes one row, which gets two columns of margin.
    pub fn draw(
        &mut self,
        buffer: &mut Buffer,
        area: Rect,
        keys: Vec<K>,
        line: impl Fn(usize) -> Line<'static>,
    ) {
        self.drawn = keys;
        let (index, height) = (self.index(), usize::from(area.height).max(1));
        self.scroll = self
            .scroll
            .min(self.drawn.len().saturating_sub(height))
            .clamp((index + 1).saturating_sub(height), index);
        let marked = |at: usize| {
            let mut line = line(at);
            line.spans.insert(0, if at == index { "> " } else { "  " }.into());
            if at == index && self.drawn.len() > 1 { line.reversed() } else { line }
        };
        put(buffer, area, (self.scroll..self.drawn.len()).map(marked));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_fills_its_columns_exactly() {
        assert_eq!(
            [fitted("a.b", 4), fitted("shop.views", 6), fitted("a\x1b", 8)],
            ["a.b ", "…views", r"a\u{1b} "]
        );
        for width in 0..12 {
            assert_eq!(Span::raw(fitted("店.店店e\u{301}\n店", width)).width(), width);
        }
    }
}
