//! The card on one call that a result keeps: its timeline, its tree against a typical call, and its lines.

use super::cells::time_of_day;
use super::elements::{Block, Card, Cell, Column, Fact, Limit, Table, TableBuilder, Text, Visibility};
use super::folding::{self, Role, Row, TreeNode};
use super::{call_timeline, values};
use crate::model::Call;
use crate::model::breakdown;
use crate::model::call_profile::CallNode;
use crate::model::explanation::Part;
use crate::report::phrases;
use crate::text::{nanoseconds, percent};

/// How many of the slowest calls of a group or a function have a card.
const SLOW_CALLS: usize = 3;
const NODES: Limit = Limit { summary: 12, full: 40 };
const LINES: Limit = Limit { summary: 3, full: 6 };
/// A node stands out if it is slower than in a typical call by this share of the whole call.
const NOTABLE_EXTRA_SHARE: f64 = 0.1;

impl TreeNode for CallNode {
    fn name(&self) -> &str {
        &self.function
    }

    fn wall_ns(&self) -> u64 {
        self.wall_ns
    }

    fn self_ns(&self) -> u64 {
        self.self_ns
    }

    fn children(&self) -> &[Self] {
        &self.children
    }
}

fn tree_table(call: &Call) -> TableBuilder<Row<'_, CallNode>> {
    let share = |time_ns: u64| time_ns as f64 / call.wall_ns.max(1) as f64;
    let wall_cell = |node: &CallNode| {
        let extra_ns = node.typical_ns.map_or(0, |typical_ns| node.wall_ns.saturating_sub(typical_ns));
        let hue = if share(extra_ns) >= NOTABLE_EXTRA_SHARE { "second" } else { "quiet" };
        Cell::from(nanoseconds(node.wall_ns)).bar(share(node.wall_ns), hue)
    };
    let rows = folding::rows(&call.tree, |node| if node.is_own { Role::Own } else { Role::Library });
    Table::of(rows, NODES)
        .column(Column::name(Text::detail("function")), Row::name_cell)
        .column(Column::figure("calls").width(6), |row| {
            if row.is_chain() { Text::default() } else { Text::number(row.node.calls) }
        })
        .column(Column::figure("wall").width(7), |row| wall_cell(row.node))
        .sparse_column(Column::figure("typical").width(7), |row| row.node.typical_ns.map(nanoseconds))
        .column(Column::figure("self").detail(), |row| nanoseconds(row.self_ns))
        .sparse_column(Column::figure("waiting").width(7), |row| row.node.waiting_ns.map(nanoseconds))
}

/// Lists lines with the cause, the time and the share of each.
pub fn lines_table(lines: &[Part]) -> TableBuilder<&Part> {
    let place_cell = |line: &Part| match &line.place {
        Some(place) => Cell::code(format!("{place} {}", place.function)),
        None => Cell::from("no known line"),
    };
    Table::top(lines, LINES)
        .headless()
        .column(Column::name("line"), |line| place_cell(line))
        .column(Column::name("cause").after(": "), |line| {
            Cell::from(breakdown::words(line.cause)).notes(phrases::sample_count(line)).notes(line.blocker())
        })
        .column(Column::figure("share").width(6), |line| {
            Cell::from(percent(line.share)).bar(line.share, breakdown::key(line.cause))
        })
        .column(Column::figure("time").width(7), |line| nanoseconds(line.time_ns))
}

fn has_callees(call: &Call) -> bool {
    call.tree.iter().any(|root| !root.children.is_empty())
}

/// Makes a call's card. The summary shows the tree, or the lines if there is no tree.
pub fn card(name: &str, call: &Call, typical: Option<&Call>) -> Card {
    let mut title = format!("{name}: {}", nanoseconds(call.wall_ns));
    if let Some(typical) = typical {
        title = format!("{title}, against a typical {}", nanoseconds(typical.wall_ns));
    }
    let started = time_of_day(&call.started_at);
    let mut card = Card::new(title)
        .note(format!("from {started} UTC, in thread {} of process {}", call.thread, call.pid));
    if call.error {
        card = card.note("it ended in an error");
    }
    let raised =
        call.exception.iter().map(|exception| format!("raised {}", values::describe_exception(exception)));
    let facts: Vec<Fact> = values::assignments(&call.captured)
        .chain(raised)
        .map(|text| Fact::unlabelled(text).indent(2))
        .collect();
    // A call with nothing else to show is in the table of the slowest calls.
    if !facts.is_empty() && (call.timeline.is_some() || !call.lines.is_empty()) {
        card = card.with(facts);
    }
    if let Some(timeline) = call_timeline::draw(call) {
        card = card.with(Block::Timeline(timeline));
    }
    if has_callees(call) {
        card = card.note(folding::NOTE).with(tree_table(call));
    }
    card.with(lines_table(&call.lines).shown(Visibility::detail_unless(!has_callees(call))))
}

/// Makes the full report's cards on the slowest calls and on a typical one. All but the first are folded.
pub fn cards(unit: &str, slowest: &[Call], typical: Option<&Call>) -> Vec<Card> {
    let names: [&str; SLOW_CALLS] = ["Slowest", "Second slowest", "Third slowest"];
    let mut cards: Vec<Card> = names
        .iter()
        .zip(slowest)
        .map(|(name, call)| card(&format!("{name} {unit}"), call, typical))
        .collect();
    cards.extend(typical.map(|call| card(&format!("Typical {unit}"), call, None)));
    for (index, card) in cards.iter_mut().enumerate() {
        card.is_folded = index > 0;
        card.visibility = Visibility::DETAIL;
    }
    cards
}
