//! A report as GitHub-flavoured Markdown, for a pull request or a job's summary. It has no charts.

use super::document::table::{Cell, Table};
use super::document::{Block, Card, Chapter, Document, Finding};
use crate::text::printable;

/// Nothing in the text can then start markup, a link, a mention or a new cell.
fn escape(text: &str) -> String {
    let mut safe = String::new();
    for character in printable(text).chars() {
        match character {
            '<' => safe += "&lt;",
            '>' => safe += "&gt;",
            '&' => safe += "&amp;",
            // Addresses and mentions are looked for after backslashes are gone. A word joiner stays.
            '@' => safe += "\\@&#8288;",
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '#' | '!' | '$' => {
                safe.extend(['\\', character]);
            }
            _ => safe.push(character),
        }
    }
    safe.replace("://", "\\://").replace("www.", "www\\.")
}

/// For the start of a line, where a list, a rule or indented code could begin.
fn paragraph(text: &str) -> String {
    let mut safe = escape(text.trim_start());
    let digits = safe.find(|character: char| !character.is_ascii_digit()).unwrap_or(0);
    let rest = &safe[digits..];
    let is_numbered = digits > 0 && matches!(rest.as_bytes(), [b'.' | b')'] | [b'.' | b')', b' ', ..]);
    if is_numbered || safe.starts_with(['-', '+', '=', ':']) {
        safe.insert(digits, '\\');
    }
    safe
}

fn cell(cell: &Cell) -> String {
    let emphasis = if cell.is_strong { "**" } else { "" };
    let note = if cell.note.is_empty() { String::new() } else { format!(" ({})", escape(&cell.note)) };
    format!("{}{emphasis}{}{emphasis}{note}", "· ".repeat(cell.depth), escape(&cell.text))
}

fn row(cells: impl Iterator<Item = String>) -> String {
    format!("| {} |", cells.collect::<Vec<_>>().join(" | "))
}

fn table(Table { columns, rows, more }: &Table) -> String {
    let titles = row(columns.iter().map(|column| column.title.to_owned()));
    let alignments =
        row(columns.iter().map(|column| if column.is_numeric { "--:" } else { "---" }.to_owned()));
    let rows = rows.iter().map(|cells| row(cells.iter().map(cell)));
    let more = more.iter().map(|more| format!("\n{}", paragraph(more)));
    [titles, alignments].into_iter().chain(rows).chain(more).collect::<Vec<_>>().join("\n")
}

fn list(items: impl Iterator<Item = String>) -> String {
    items.map(|item| format!("- {item}")).collect::<Vec<_>>().join("\n")
}

fn finding(finding: &Finding) -> Vec<String> {
    let verdict = (!finding.verdict.is_empty())
        .then(|| format!("**{}**: {}.", finding.label, escape(&finding.verdict)));
    let subject = (!finding.subject.is_empty()).then(|| format!("{}:", paragraph(&finding.subject)));
    let opening = [verdict, subject, Some(format!("{}.", paragraph(&finding.headline)))];
    let figures = finding.figures.iter().map(|(label, figure)| format!("{label}: {}", escape(figure)));
    let advice = finding.advice.iter().map(|advice| format!("**Advice**: {}", escape(advice)));
    vec![
        opening.into_iter().flatten().collect::<Vec<_>>().join(" "),
        figures.collect::<Vec<_>>().join(" · "),
        list(finding.evidence.iter().map(|signal| paragraph(signal)).chain(advice)),
    ]
}

fn card(card: &Card) -> Vec<String> {
    let blocks = card.blocks.iter().filter_map(|block| match block {
        Block::Text(text) => Some(paragraph(text)),
        Block::Table(rows) => Some(table(rows)),
        Block::Facts(facts) => {
            Some(list(facts.iter().map(|(label, fact)| format!("{}: {}", paragraph(label), escape(fact)))))
        }
        Block::Chart(_) | Block::Band(_) | Block::Bars(_) | Block::Flame(_) => None,
    });
    let blocks: Vec<String> = blocks.collect();
    let title = if card.title.is_empty() { String::new() } else { format!("##### {}", escape(&card.title)) };
    let note = if card.blocks.iter().any(|block| matches!(block, Block::Chart(_))) { "" } else { &card.note };
    if blocks.is_empty() { blocks } else { [vec![title, paragraph(note)], blocks].concat() }
}

fn chapter(chapter: &Chapter) -> Vec<String> {
    let mut cards: Vec<String> = chapter.cards.iter().flat_map(card).collect();
    if cards.is_empty() && chapter.finding.is_none() {
        return cards;
    }
    if chapter.is_folded {
        cards.insert(0, "<details><summary>Details</summary>".to_owned());
        cards.push("</details>".to_owned());
    }
    let heading = [
        format!("#### {}", escape(&chapter.title)),
        paragraph(chapter.source.as_deref().unwrap_or_default()),
    ];
    heading.into_iter().chain(chapter.finding.iter().flat_map(finding)).chain(cards).collect()
}

pub fn render(document: &Document) -> String {
    let mut parts = vec![format!("### perfx {}", escape(&document.kind))];
    parts.extend(document.finding.iter().flat_map(finding));
    parts.extend(document.warnings.iter().map(|warning| format!("> **Warning**: {}", escape(warning))));
    parts.extend(document.chapters.iter().flat_map(chapter));
    parts.retain(|part| !part.is_empty());
    parts.join("\n\n") + "\n"
}
