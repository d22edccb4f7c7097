//! Arranges a view as a page, which the Markdown and HTML formats then write in their own syntax.
//!
//! A page opens with the findings or with its main section's headline, and drops the elements that only the console's summary shows. Its text
//! has no markup, and its size is bounded however large the result is.

use serde::Serialize;

use super::clip;
use super::view::elements::{
    Block, Card, Fact, FactKind, FindingList, Headline, Limit, Row, Section, Table, Text, View,
};
use crate::text::{capitalized, full_sentence};

/// The full report shows at most this many items in a list of facts or warnings.
const SENTENCES: Limit = Limit::in_full(50);

#[derive(Serialize)]
pub struct Page {
    pub kind: String,
    /// What was measured, when, and on what.
    pub setting: Vec<String>,
    pub findings: Option<FindingList>,
    /// A page with a list of findings has no conclusion at its top.
    pub conclusion: Option<Conclusion>,
    pub warnings: Vec<String>,
    pub sections: Vec<PageSection>,
}

/// A headline, with the sentences that its section's cards give in support.
#[derive(Serialize)]
pub struct Conclusion {
    pub headline: Headline,
    pub evidence: Vec<String>,
    pub advice: Vec<String>,
}

#[derive(Serialize)]
pub struct PageSection {
    pub anchor: String,
    pub title: String,
    pub source: Option<String>,
    /// The section's cards are collapsed until the reader expands them.
    pub is_folded: bool,
    /// This is `None` if the conclusion has moved to the top of the page.
    pub conclusion: Option<Conclusion>,
    pub cards: Vec<PageCard>,
}

#[derive(Serialize)]
pub struct PageCard {
    pub title: String,
    pub note: String,
    pub is_narrow: bool,
    pub is_folded: bool,
    pub blocks: Vec<Block>,
}

/// Drops the facts that only the summary shows, cuts the rest to the limit `SENTENCES`, and says how many
/// were cut.
fn limit_facts(mut facts: Vec<Fact>) -> Vec<Fact> {
    facts.retain(|fact| fact.text.is_in_full());
    let more = Text::more(facts.len(), SENTENCES);
    facts.truncate(SENTENCES.full);
    if more.is_in_full() {
        facts.push(Fact::unlabelled(more));
    }
    facts
}

fn to_sentence(fact: &Fact, qualifiers: &[String]) -> String {
    let mut sentence = fact.text.full();
    if !fact.label.is_empty() && fact.kind != FactKind::Advice {
        sentence = format!("{}: {sentence}", fact.label);
    }
    if !qualifiers.is_empty() && fact.kind != FactKind::Advice {
        sentence = format!("{} ({})", sentence.trim_end_matches('.'), qualifiers.join("; "));
    }
    full_sentence(&sentence)
}

impl Conclusion {
    fn new(headline: Headline, evidence_cards: Vec<Card>) -> Self {
        let mut conclusion = Self { headline, evidence: Vec::new(), advice: Vec::new() };
        for card in evidence_cards {
            for block in card.blocks {
                let Block::Facts(facts) = block else { continue };
                let (advice, evidence) = facts.into_iter().partition(|fact| fact.kind == FactKind::Advice);
                let sentences =
                    |facts| limit_facts(facts).into_iter().map(|fact| to_sentence(&fact, &card.notes));
                conclusion.evidence.extend(sentences(evidence));
                conclusion.advice.extend(sentences(advice));
            }
        }
        conclusion
    }
}

/// Removes the rows, columns and notes that only the summary has.
fn full_table(mut table: Table) -> Table {
    table.rows.retain(|row| row.visibility.in_full);
    for Row { cells, .. } in &mut table.rows {
        let mut columns = table.columns.iter();
        cells.retain(|_| columns.next().is_some_and(|column| column.visibility.in_full));
        for cell in cells {
            cell.notes.retain(Text::is_in_full);
        }
    }
    table.columns.retain(|column| column.visibility.in_full);
    table.more = table.more.map(|more| full_sentence(&more));
    table
}

/// Gives `None` for a block that has nothing to show on a page.
fn full_block(block: Block) -> Option<Block> {
    let block = match block {
        Block::Facts(facts) => Block::Facts(limit_facts(facts)),
        Block::Table(table) => Block::Table(full_table(table)),
        other => other,
    };
    let is_empty = match &block {
        Block::Facts(facts) => facts.is_empty(),
        Block::Table(table) => table.rows.is_empty(),
        Block::Bars(bars) => bars.is_empty(),
        Block::TextHistogram(_) => true,
        Block::Chart(_)
        | Block::StackedBar(_)
        | Block::FlameGraph(_)
        | Block::FlameControls { .. }
        | Block::Timeline(_) => false,
    };
    if is_empty { None } else { Some(block) }
}

impl PageCard {
    fn new(card: Card) -> Option<Self> {
        let blocks: Vec<Block> = card.blocks.into_iter().filter_map(full_block).collect();
        if blocks.is_empty() {
            return None;
        }
        let note = capitalized(&clip::sentence(&card.notes.join("; ")));
        Some(Self {
            title: card.title.full(),
            note,
            is_narrow: card.is_narrow,
            is_folded: card.is_folded,
            blocks,
        })
    }
}

impl PageSection {
    fn new(section: Section, index: usize) -> Self {
        let cards = section.cards.into_iter().filter(|card| card.visibility.in_full);
        let (evidence, others): (Vec<Card>, Vec<Card>) = cards.partition(|card| card.is_evidence);
        Self {
            anchor: section.anchor.unwrap_or_else(|| format!("section-{index}")),
            title: section.title.full(),
            is_folded: section.source.is_some() && !section.is_main,
            source: section.source.as_ref().map(Text::full),
            conclusion: section.headline.map(|headline| Conclusion::new(headline, evidence)),
            cards: others.into_iter().filter_map(PageCard::new).collect(),
        }
    }
}

impl From<View> for Page {
    fn from(mut view: View) -> Self {
        view.sections.retain(|section| section.visibility.in_full);
        let opens_with_main_section = view.findings.is_none();
        if opens_with_main_section {
            view.sections.sort_by_key(|section| (!section.is_main, !section.follows_main));
        }
        let mut conclusion = None;
        let mut sections = Vec::new();
        for (index, section) in view.sections.into_iter().enumerate() {
            let is_main = section.is_main;
            let mut section = PageSection::new(section, index);
            if is_main && opens_with_main_section {
                conclusion = section.conclusion.take();
            }
            if section.source.is_some() || !section.cards.is_empty() {
                sections.push(section);
            }
        }

        let setting = view.subject.into_iter().chain(view.setting.iter().map(Text::full));
        let warnings = limit_facts(view.warnings.into_iter().map(Fact::unlabelled).collect());
        Self {
            kind: clip::name(&view.kind),
            setting: setting.map(|fact| clip::label(&fact)).collect(),
            findings: view.findings,
            conclusion,
            warnings: warnings.iter().map(|warning| to_sentence(warning, &[])).collect(),
            sections,
        }
    }
}
