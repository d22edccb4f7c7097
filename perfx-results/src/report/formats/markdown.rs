//! Writes a page as GitHub-flavoured Markdown, for a pull request or a job's summary. It has no charts.

use crate::report::format_definition::{Definition, Renderer};
use crate::report::page::{Conclusion, Page, PageCard, PageSection};
use crate::report::view::elements::{Block, Cell, Column, ColumnKind, Fact, FindingList, Table, Text};
use crate::text::printable;

pub const FORMAT: Definition = Definition {
    name: "markdown",
    aliases: &[],
    help: "For a pull request or a job's summary",
    noun: "Markdown",
    extensions: &[".md", ".markdown"],
    is_binary: false,
    renderer: Renderer::View(|view| Ok(render(&view.into()).into())),
};

/// Escapes text so that nothing in it can start markup, a link, a mention or a new cell.
fn escape(text: &str) -> String {
    let mut safe = String::new();
    for character in printable(text).chars() {
        match character {
            '<' => safe += "&lt;",
            '>' => safe += "&gt;",
            '&' => safe += "&amp;",
            // A backslash alone does not stop a mention, since GitHub removes it before looking for mentions
            // and addresses. An invisible word joiner after the `@` does.
            '@' => safe += "\\@&#8288;",
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '#' | '!' | '$' => {
                safe.extend(['\\', character]);
            }
            _ => safe.push(character),
        }
    }
    safe.replace("://", "\\://").replace("www.", "www\\.")
}

/// Escapes text that starts a line, where it could also begin a list, a rule or indented code.
fn escape_line_start(text: &str) -> String {
    let mut safe = escape(text.trim_start());
    let digits = safe.find(|character: char| !character.is_ascii_digit()).unwrap_or(0);
    let after_digits = &safe.as_bytes()[digits..];
    let is_numbered = digits > 0 && matches!(after_digits, [b'.' | b')'] | [b'.' | b')', b' ', ..]);
    if is_numbered || safe.starts_with(['-', '+', '=', ':']) {
        safe.insert(digits, '\\');
    }
    safe
}

fn cell(cell: &Cell) -> String {
    let indent = "· ".repeat(cell.depth);
    let emphasis = if cell.is_strong { "**" } else { "" };
    let text = format!("{indent}{emphasis}{}{emphasis}", escape(&cell.text.full()));
    if cell.notes.is_empty() {
        return text;
    }
    let notes: Vec<String> = cell.notes.iter().map(Text::full).collect();
    format!("{text} ({})", escape(&notes.join("; ")))
}

fn row(cells: impl Iterator<Item = String>) -> String {
    format!("| {} |", cells.collect::<Vec<_>>().join(" | "))
}

/// Writes the lines of a table with one column as indented code, in which Markdown reads no markup.
fn code_block(table: &Table) -> String {
    let lines = table.rows.iter().flat_map(|row| &row.cells).map(|line| format!("    {}", line.text.full()));
    lines.collect::<Vec<_>>().join("\n")
}

fn table(table: &Table) -> String {
    let is_all_code = table.rows.iter().flat_map(|row| &row.cells).all(|cell| cell.is_code);
    if table.is_headless && table.columns.len() == 1 && is_all_code {
        return code_block(table);
    }
    let alignment =
        |column: &Column| if column.kind == ColumnKind::Figure { "--:" } else { "---" }.to_owned();
    let mut lines = vec![
        row(table.columns.iter().map(|column| escape(&column.title.full()))),
        row(table.columns.iter().map(alignment)),
    ];
    for table_row in &table.rows {
        lines.push(row(table_row.cells.iter().map(cell)));
    }
    if table.more.is_in_full() {
        lines.push(format!("\n{}", escape_line_start(&table.more.full())));
    }
    lines.join("\n")
}

fn list(items: impl Iterator<Item = String>) -> String {
    items.map(|item| format!("- {item}")).collect::<Vec<_>>().join("\n")
}

fn fact(fact: &Fact) -> String {
    if fact.label.is_empty() {
        escape_line_start(&fact.text.full())
    } else {
        format!("{}: {}", escape_line_start(&fact.label), escape(&fact.text.full()))
    }
}

fn facts(facts: &[Fact]) -> String {
    match facts {
        [only] => fact(only),
        several => list(several.iter().map(fact)),
    }
}

fn findings(findings: &FindingList) -> String {
    if findings.items.is_empty() {
        return format!("{}.", escape_line_start(&findings.plain_summary.full()));
    }
    let mut lines = Vec::new();
    for (number, finding) in (1..).zip(&findings.items) {
        let label = if finding.is_estimate { " (estimate)" } else { "" };
        let summary = format!("{number}. **{}**{label}.", escape(finding.summary.full().trim()));
        if finding.path.is_in_full() {
            // A backslash at the end of a line breaks the line.
            lines.push(format!("{summary}\\\n   {}", escape_line_start(&finding.path.full())));
        } else {
            lines.push(summary);
        }
    }
    lines.join("\n")
}

fn conclusion(Conclusion { headline, evidence, advice }: &Conclusion) -> [String; 3] {
    let mut opening = Vec::new();
    if headline.verdict.is_in_full() {
        opening.push(format!(
            "**{}**: {}.",
            escape(&headline.label.full()),
            escape(&headline.verdict.full())
        ));
    }
    if headline.subject.is_in_full() {
        opening.push(format!("{}:", escape_line_start(&headline.subject.full())));
    }
    opening.push(format!("{}.", escape_line_start(&headline.text.full())));

    let figures: Vec<String> = headline
        .figures
        .iter()
        .map(|(label, figure)| format!("{label}: {}", escape(&figure.full())))
        .collect();
    let evidence = evidence.iter().map(|sentence| escape_line_start(sentence));
    let advice = advice.iter().map(|sentence| format!("**Advice**: {}", escape(sentence)));
    [opening.join(" "), figures.join(" · "), list(evidence.chain(advice))]
}

/// Gives no paragraph at all for a card that has only drawings.
fn card(card: &PageCard) -> Vec<String> {
    let mut body = Vec::new();
    for block in &card.blocks {
        match block {
            Block::Facts(items) => body.push(facts(items)),
            Block::Table(rows) => body.push(table(rows)),
            Block::TextHistogram(_)
            | Block::Chart(_)
            | Block::StackedBar(_)
            | Block::Bars(_)
            | Block::FlameGraph(_)
            | Block::FlameControls { .. }
            | Block::Timeline(_) => {}
        }
    }
    if body.is_empty() {
        return body;
    }
    let mut paragraphs = Vec::new();
    if !card.title.is_empty() {
        paragraphs.push(format!("##### {}", escape(&card.title)));
    }
    // The note of a card with a chart describes the chart, so Markdown leaves out both.
    if !card.blocks.iter().any(|block| matches!(block, Block::Chart(_))) {
        paragraphs.push(escape_line_start(&card.note));
    }
    paragraphs.extend(body);
    paragraphs
}

fn section(section: &PageSection) -> Vec<String> {
    let cards: Vec<String> = section.cards.iter().filter(|card| !card.is_folded).flat_map(card).collect();
    if cards.is_empty() && section.conclusion.is_none() {
        return cards;
    }
    let mut paragraphs = vec![format!("#### {}", escape(&section.title))];
    paragraphs.extend(section.source.as_deref().map(escape_line_start));
    paragraphs.extend(section.conclusion.iter().flat_map(conclusion));
    if section.is_folded && !cards.is_empty() {
        paragraphs.push("<details><summary>Details</summary>".to_owned());
        paragraphs.extend(cards);
        paragraphs.push("</details>".to_owned());
    } else {
        paragraphs.extend(cards);
    }
    paragraphs
}

fn render(page: &Page) -> String {
    let mut paragraphs = vec![format!("### perfx {}", escape(&page.kind))];
    paragraphs.extend(page.findings.as_ref().map(findings));
    paragraphs.extend(page.conclusion.iter().flat_map(conclusion));
    paragraphs.extend(page.warnings.iter().map(|warning| format!("> **Warning**: {}", escape(warning))));
    paragraphs.extend(page.sections.iter().flat_map(section));
    paragraphs.retain(|paragraph| !paragraph.is_empty());
    paragraphs.join("\n\n") + "\n"
}
