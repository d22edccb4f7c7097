//! The outline of a report: a view has sections, a section has cards, and a card has blocks.

use serde::Serialize;

use super::chart::{Bar, Chart};
use super::fact::Fact;
use super::findings::FindingList;
use super::flame_graph::FlameGraph;
use super::table::{Cell, Table, TableBuilder};
use super::text::Text;
use super::timeline::Timeline;
use super::visibility::Visibility;

/// Everything that a report says, in the order in which the console says it.
#[derive(Default)]
pub struct View {
    /// The kind of result, such as "trace".
    pub kind: String,
    /// What was measured, such as "Process 42 for 2.00 s".
    pub subject: Option<String>,
    /// When and on what it was measured.
    pub setting: Vec<Text>,
    /// A view that has this list opens with it, and not with the headline of its main section.
    pub findings: Option<FindingList>,
    pub sections: Vec<Section>,
    /// What a reader must know before trusting the report. The texts do not end in a full stop.
    pub warnings: Vec<Text>,
    /// On the console, no blank line comes before the warnings.
    pub are_warnings_attached: bool,
}

#[derive(Default)]
pub struct Section {
    pub title: Text,
    /// For a section about one function or group, this is where it is defined, or its main figures.
    pub source: Option<Text>,
    /// The name by which a [`Cell`] can link to the section.
    pub anchor: Option<String>,
    pub headline: Option<Headline>,
    /// The section matters most, so it is not folded. A full report with no list of findings starts with it.
    pub is_main: bool,
    /// The section explains the main one, so it stays right after that if the full report moves it to the top.
    pub follows_main: bool,
    /// On the console, no blank line comes before the section.
    pub is_attached: bool,
    pub visibility: Visibility,
    pub cards: Vec<Card>,
}

impl Section {
    pub fn new(title: impl Into<Text>, cards: impl IntoIterator<Item = Card>) -> Self {
        Self { title: title.into().clipped_as_name(), cards: cards.into_iter().collect(), ..Self::default() }
    }

    pub fn shown(self, visibility: Visibility) -> Self {
        Self { visibility, ..self }
    }

    pub fn attached(self) -> Self {
        Self { is_attached: true, ..self }
    }
}

/// The headline that the full report gives a section. The sentences that support it are in the
/// section's cards: see [`Card::is_evidence`].
#[derive(Default, Serialize)]
pub struct Headline {
    /// What the verdict is a verdict on, such as "Bottleneck".
    pub label: Text,
    /// The verdict is a word or two, such as "lock", and may be empty.
    pub verdict: Text,
    /// The function that the headline is about, if there is one.
    pub subject: Text,
    pub text: Text,
    /// The few figures that matter most, each with its label.
    pub figures: Vec<(&'static str, Text)>,
}

/// A group of blocks under one title. A card that has nothing to show is left out.
#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a hint for another format")]
pub struct Card {
    pub title: Text,
    /// The full report prints these qualifications under the title.
    pub notes: Vec<String>,
    /// The card's facts support the section's headline, so the full report shows them with the headline and not
    /// as a card.
    pub is_evidence: bool,
    /// In HTML, the card can stand beside another.
    pub is_narrow: bool,
    /// HTML collapses the card until the reader expands it, and Markdown leaves it out.
    pub is_folded: bool,
    /// On the console, no blank line comes before the card.
    pub is_attached: bool,
    pub visibility: Visibility,
    pub blocks: Vec<Block>,
}

impl Card {
    pub fn new(title: impl Into<Text>) -> Self {
        Self { title: title.into().clipped_as_name(), ..Self::default() }
    }

    /// Makes a card that the summary leaves out.
    pub fn detail(title: impl Into<Text>) -> Self {
        Self::new(title).shown(Visibility::DETAIL)
    }

    pub fn untitled(block: impl Into<Block>) -> Self {
        Self::default().with(block)
    }

    pub fn evidence(facts: Vec<Fact>) -> Self {
        Self { is_evidence: true, ..Self::untitled(facts) }
    }

    /// Returns whether the card has nothing but tables with no rows.
    pub fn is_empty(&self) -> bool {
        self.blocks.iter().all(|block| matches!(block, Block::Table(table) if table.rows.is_empty()))
    }

    pub fn note(mut self, note: impl Into<String>) -> Self {
        self.notes.push(note.into());
        self
    }

    pub fn narrow(self) -> Self {
        Self { is_narrow: true, ..self }
    }

    pub fn attached(self) -> Self {
        Self { is_attached: true, ..self }
    }

    pub fn shown(self, visibility: Visibility) -> Self {
        Self { visibility, ..self }
    }

    pub fn with(mut self, block: impl Into<Block>) -> Self {
        self.blocks.push(block.into());
        self
    }
}

/// One piece of a card's content. A format leaves out the kinds of block that it cannot draw.
#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Block {
    Facts(Vec<Fact>),
    Table(Table),
    /// A histogram with few enough bins to be drawn in characters.
    TextHistogram(Vec<HistogramBin>),
    Chart(Box<Chart>),
    /// The parts of a whole, side by side in one bar.
    StackedBar(Vec<Bar>),
    /// A few labelled bars to compare. A table in the same section has their figures too.
    Bars(Vec<(Text, Cell)>),
    FlameGraph(FlameGraph),
    /// The search box and the switches for all flame graphs of the report.
    FlameControls {
        has_slow_calls: bool,
    },
    Timeline(Timeline),
}

#[derive(Serialize)]
pub struct HistogramBin {
    pub from: String,
    pub to: String,
    pub count: u64,
}

impl From<Vec<Fact>> for Block {
    fn from(facts: Vec<Fact>) -> Self {
        Self::Facts(facts)
    }
}

impl From<Fact> for Block {
    fn from(fact: Fact) -> Self {
        Self::Facts(vec![fact])
    }
}

impl<T> From<TableBuilder<T>> for Block {
    fn from(table: TableBuilder<T>) -> Self {
        Self::Table(table.build())
    }
}

impl From<Chart> for Block {
    fn from(chart: Chart) -> Self {
        Self::Chart(Box::new(chart))
    }
}
