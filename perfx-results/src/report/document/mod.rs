//! What a report says, in the order in which it says it. Markdown and HTML only lay it out.
//!
//! All text in it is plain, and its size has a bound whatever the result.

mod axis;
mod chart;
mod complexity;
mod context;
mod devices;
mod explanation;
mod flame;
mod function;
mod latency;
mod run;
pub mod table;
mod trace;
mod verdicts;

use serde::Serialize;

use self::chart::Chart;
use self::flame::Flame;
use self::table::Table;
use super::units;

/// Functions with a chapter of their own.
const FUNCTIONS_DETAILED: usize = 12;
const FUNCTIONS_LISTED: usize = 300;
/// Of the evidence, the advice or the warnings.
const MOST_SENTENCES: usize = 50;

#[derive(Serialize)]
pub struct Document {
    pub kind: String,
    /// Where and when it was measured.
    pub setting: Vec<String>,
    pub finding: Option<Finding>,
    /// What a reader must know before trusting it.
    pub warnings: Vec<String>,
    pub chapters: Vec<Chapter>,
}

#[derive(Default, Serialize)]
pub struct Finding {
    /// Such as "Bottleneck" and "lock".
    pub label: &'static str,
    pub verdict: String,
    /// The function that it is about, if there is one.
    pub subject: String,
    pub headline: String,
    pub figures: Vec<(&'static str, String)>,
    pub evidence: Vec<String>,
    pub advice: Vec<String>,
}

#[derive(Default, Serialize)]
pub struct Chapter {
    pub title: String,
    /// For a function's: where it is defined.
    pub source: Option<String>,
    /// It is shown only on request.
    pub is_folded: bool,
    /// Unless that is the document's.
    pub finding: Option<Finding>,
    pub cards: Vec<Card>,
}

impl Chapter {
    fn new(title: &str, cards: impl IntoIterator<Item = Card>) -> Self {
        let cards = cards.into_iter().filter(|card| !card.blocks.is_empty()).collect();
        Self { title: units::name(title), cards, ..Self::default() }
    }
}

#[derive(Default, Serialize)]
pub struct Card {
    pub title: String,
    pub note: String,
    /// It can stand beside another.
    pub is_narrow: bool,
    pub blocks: Vec<Block>,
}

impl Card {
    fn new(title: &str) -> Self {
        Self { title: units::name(title), ..Self::default() }
    }

    fn note(self, note: impl AsRef<str>) -> Self {
        Self { note: units::capitalized(note.as_ref()), ..self }
    }

    fn add_note(self, more: &str) -> Self {
        let note = if self.note.is_empty() { more.to_owned() } else { format!("{}; {more}", self.note) };
        self.note(note)
    }

    fn narrow(self) -> Self {
        Self { is_narrow: true, ..self }
    }

    fn with(mut self, block: impl Into<Option<Block>>) -> Self {
        self.blocks.extend(block.into());
        self
    }
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Block {
    Text(String),
    Table(Table),
    Facts(Vec<(String, String)>),
    Chart(Box<Chart>),
    /// The parts of a whole, side by side.
    Band(Vec<chart::Bar>),
    /// A few lengths to compare, which a table has too.
    Bars(Vec<(&'static str, table::Cell)>),
    Flame(Flame),
}

impl Block {
    fn text(text: impl AsRef<str>) -> Self {
        Self::Text(units::sentence(text.as_ref()))
    }

    fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, String)>) -> Self {
        let facts = facts.into_iter().take(MOST_SENTENCES);
        Self::Facts(facts.map(|(label, fact)| (units::name(label), units::sentence(&fact))).collect())
    }
}

fn sentences<T: AsRef<str>>(all: impl IntoIterator<Item = T>) -> Vec<String> {
    let mut all = all.into_iter();
    let mut kept: Vec<String> =
        all.by_ref().take(MOST_SENTENCES).map(|text| units::full_sentence(text.as_ref())).collect();
    kept.extend(units::more(all.count()));
    kept
}

impl Document {
    fn new(
        kind: &str,
        setting: Vec<String>,
        finding: Option<Finding>,
        warnings: Vec<String>,
        mut chapters: Vec<Chapter>,
    ) -> Self {
        chapters.retain(|chapter| chapter.source.is_some() || !chapter.cards.is_empty());
        Self { kind: units::name(kind), setting, finding, warnings: sentences(warnings), chapters }
    }
}
