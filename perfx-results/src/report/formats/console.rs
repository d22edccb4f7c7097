//! The console format. It lays out the summary, which is the short form of a report, as text 80 columns wide.

use crate::report::format_definition::{Definition, Renderer};
use crate::report::view::elements::{
    Block, Card, Cell, Column, ColumnKind, Fact, FactKind, FindingList, HistogramBin, Section, Table, Text,
    View,
};
use crate::text::printable;

pub const FORMAT: Definition = Definition {
    name: "console",
    aliases: &[],
    help: "Text, 80 columns wide",
    noun: "text",
    extensions: &[".txt"],
    is_binary: false,
    renderer: Renderer::View(|view| Ok(render(&view).into())),
};

const WIDTH: usize = 80;
/// The length of a histogram's longest bar.
const BAR_WIDTH: u128 = 44;

/// Breaks `text` at spaces. The first line starts with `prefix`, and the others line up after it.
fn wrap(prefix: &str, text: &str) -> Vec<String> {
    let indent = " ".repeat(prefix.len().min(WIDTH / 2));
    let options = textwrap::Options::new(WIDTH)
        .break_words(false)
        .word_splitter(textwrap::WordSplitter::NoHyphenation)
        .initial_indent(prefix)
        .subsequent_indent(&indent);
    // Escaping comes first, since it makes the text longer.
    textwrap::wrap(&printable(text), options).into_iter().map(Into::into).collect()
}

fn fact_lines(fact: &Fact) -> Vec<String> {
    let text = fact.text.summary();
    if text.is_empty() {
        return Vec::new();
    }
    let label = match fact.kind {
        FactKind::ListItem => "- ".to_owned(),
        _ if fact.label.is_empty() => String::new(),
        _ => format!("{}: ", fact.label),
    };
    let prefix = format!("{}{label:<width$}", " ".repeat(fact.indent), width = fact.label_width);
    if fact.is_one_line { vec![prefix + text] } else { wrap(&prefix, text) }
}

/// Gives the indices of the columns that the console shows, in the order in which it shows them.
fn column_order(columns: &[Column]) -> Vec<usize> {
    let mut order: Vec<usize> =
        (0..columns.len()).filter(|&index| columns[index].visibility.in_summary).collect();
    order.sort_by_key(|&index| columns[index].kind == ColumnKind::Name);
    order
}

fn separator(column: &Column, is_first: bool) -> &'static str {
    match column.separator {
        Some(separator) => separator,
        None if is_first => "",
        None if column.kind == ColumnKind::Name => "  ",
        None => " ",
    }
}

fn padded(column: &Column, text: &str) -> String {
    let width = column.width;
    if column.kind == ColumnKind::Figure { format!("{text:>width$}") } else { format!("{text:<width$}") }
}

fn repeated_title(column: &Column) -> String {
    if column.repeats_title { format!("{} ", column.title.summary()) } else { String::new() }
}

fn header_line(columns: &[Column], order: &[usize]) -> String {
    let mut line = String::new();
    for (position, column) in order.iter().map(|&index| &columns[index]).enumerate() {
        if column.indent_below.is_none() {
            line += separator(column, position == 0);
            line += &padded(column, column.title.summary());
        }
    }
    line
}

fn row_lines(columns: &[Column], order: &[usize], cells: &[Cell]) -> Vec<String> {
    let mut line = String::new();
    let mut notes = String::new();
    let mut wrapped_text = None;
    let mut lines_below = Vec::new();
    for (position, &index) in order.iter().enumerate() {
        let column = &columns[index];
        let cell = &cells[index];
        let text = cell.text.summary();
        // An empty cell is skipped, unless its padding is needed to align the later cells under their titles.
        if text.is_empty() && (column.width == 0 || column.repeats_title) {
            continue;
        }
        if let Some(indent) = column.indent_below {
            let prefix = " ".repeat(indent) + &repeated_title(column);
            lines_below.extend(if column.wraps { wrap(&prefix, text) } else { vec![prefix + text] });
            continue;
        }
        line += separator(column, position == 0);
        line += &repeated_title(column);
        line += &"  ".repeat(cell.depth);
        if column.wraps {
            wrapped_text = Some(text);
        } else {
            line += &padded(column, text);
        }
        for note in cell.notes.iter().map(Text::summary).filter(|note| !note.is_empty()) {
            notes.extend([" (", note, ")"]);
        }
    }
    let mut lines = match wrapped_text {
        Some(text) => wrap(&line, &format!("{text}{notes}")),
        None => vec![line + &notes],
    };
    lines.extend(lines_below);
    lines
}

/// Gives no line at all for a table that has no rows. The lines are not yet escaped.
pub fn table_lines(table: &Table) -> Vec<String> {
    let order = column_order(&table.columns);
    let rows = table.rows.iter().filter(|row| row.visibility.in_summary);
    let mut lines: Vec<String> = rows.flat_map(|row| row_lines(&table.columns, &order, &row.cells)).collect();
    if lines.is_empty() {
        return lines;
    }
    if !table.is_headless {
        lines.insert(0, header_line(&table.columns, &order));
    }
    if !table.more.summary().is_empty() {
        lines.push(format!("  {}", table.more.summary()));
    }
    lines
}

fn histogram_lines(bins: &[HistogramBin]) -> Vec<String> {
    let tallest = bins.iter().map(|bin| bin.count).fold(1, u64::max);
    let line = |HistogramBin { from, to, count }: &HistogramBin| {
        let bar = "#".repeat((u128::from(*count) * BAR_WIDTH).div_ceil(tallest.into()) as usize);
        format!("{from:>9} - {to:>7} {count:>9}  {bar}")
    };
    bins.iter().map(line).collect()
}

fn block_lines(block: &Block) -> Vec<String> {
    match block {
        Block::Facts(facts) => facts.iter().flat_map(fact_lines).collect(),
        Block::Table(table) => table_lines(table),
        Block::TextHistogram(bins) => histogram_lines(bins),
        Block::Chart(_)
        | Block::StackedBar(_)
        | Block::Bars(_)
        | Block::FlameGraph(_)
        | Block::FlameControls { .. }
        | Block::Timeline(_) => Vec::new(),
    }
}

/// The report so far. Every line goes through [`Self::line`], so no part can forget to escape a name.
#[derive(Default)]
struct Output {
    text: String,
    /// A blank line is written only once another line follows it.
    needs_blank_line: bool,
}

impl Output {
    fn new_paragraph(&mut self) {
        self.needs_blank_line = !self.text.is_empty();
    }

    fn line(&mut self, line: &str) {
        if std::mem::take(&mut self.needs_blank_line) {
            self.text.push('\n');
        }
        self.text += &printable(line.trim_end());
        self.text.push('\n');
    }

    fn lines(&mut self, lines: &[String]) {
        for line in lines {
            self.line(line);
        }
    }

    fn heading(&mut self, view: &View) {
        let setting: Vec<&str> =
            view.setting.iter().map(Text::summary).filter(|fact| !fact.is_empty()).collect();
        match &view.subject {
            Some(subject) => self.line(&format!("{subject}: {}", setting.join(", "))),
            None if setting.is_empty() => {}
            None => self.lines(&wrap("", &setting.join(", "))),
        }
    }

    fn findings(&mut self, findings: &FindingList) {
        self.new_paragraph();
        if findings.items.is_empty() {
            self.lines(&wrap("", &format!("{}.", findings.plain_summary.summary())));
        }
        for (number, finding) in (1..).zip(&findings.items) {
            let label = if finding.is_estimate { " (estimate)" } else { "" };
            self.lines(&wrap(&format!("{number}. "), &format!("{}{label}.", finding.summary.summary())));
            if !finding.path.summary().is_empty() {
                self.line(&format!("   {}", finding.path.summary()));
            }
        }
    }

    fn card(&mut self, card: &Card) {
        let lines: Vec<String> = card.blocks.iter().flat_map(block_lines).collect();
        if lines.is_empty() {
            return;
        }
        if !card.is_attached {
            self.new_paragraph();
        }
        if !card.title.summary().is_empty() {
            self.line(card.title.summary());
        }
        self.lines(&lines);
    }

    fn section(&mut self, section: &Section) {
        if !section.is_attached {
            self.new_paragraph();
        }
        match (section.title.summary(), &section.source) {
            (title, Some(source)) => self.line(&format!("{title}  {}", source.summary())),
            ("", None) => {}
            (title, None) => self.line(title),
        }
        for card in section.cards.iter().filter(|card| card.visibility.in_summary) {
            self.card(card);
        }
    }
}

pub fn render(view: &View) -> String {
    let mut output = Output::default();
    output.heading(view);
    if let Some(findings) = &view.findings {
        output.findings(findings);
    }
    for section in view.sections.iter().filter(|section| section.visibility.in_summary) {
        output.section(section);
    }
    if !view.are_warnings_attached {
        output.new_paragraph();
    }
    for warning in view.warnings.iter().map(Text::summary).filter(|warning| !warning.is_empty()) {
        output.lines(&wrap("Warning: ", &format!("{warning}.")));
    }
    output.text
}
