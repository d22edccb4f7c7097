//! Where a function's time went: by cause, by line, and in its slow calls against its typical ones.

use super::bottleneck::CONTRAST_LABEL;
use super::cells::time_of_day_cell;
use super::elements::{Bar, Block, Card, Cell, Column, Limit, Table, Text, position_percent};
use super::peers;
use super::unavailable::Unavailable;
use crate::model::Measured;
use crate::model::breakdown::{self, Place};
use crate::model::explanation::{BlockingSteps, Contrast, Explanation, Line, Part};
use crate::report::phrases;
use crate::text::{count, duration, nanoseconds, percent, with_commas};

const CAUSES: Limit = Limit::in_full(24);
const LINES: Limit = Limit { summary: 5, full: 10 };
/// A smaller share of the wall time gets no row.
const MIN_SHARE: f64 = 0.005;
/// How many lines are named for each cause of the slow calls' extra time.
const MAX_LINES_FOR_A_CAUSE: usize = 2;

fn cause_cell(part: &Part) -> Cell {
    Cell::from(breakdown::words(part.cause)).notes(phrases::sample_count(part))
}

fn share_cell(part: &Part) -> Cell {
    Cell::from(percent(part.share)).bar(part.share, breakdown::key(part.cause))
}

fn mean_time(time_ns: u64, calls: u64) -> String {
    duration(time_ns as f64 / calls.max(1) as f64)
}

fn stacked_bar(parts: &[Part]) -> Block {
    let mut bars = Vec::new();
    let mut start = 0.0;
    for part in parts.iter().take(CAUSES.full) {
        bars.push(Bar {
            x: position_percent(start),
            width: position_percent(part.share),
            y: 0.0,
            height: 100.0,
            hue: breakdown::key(part.cause),
            tooltip: format!("{}: {}", breakdown::words(part.cause), percent(part.share)),
        });
        start += part.share;
    }
    Block::StackedBar(bars)
}

fn causes_card(explanation: &Explanation) -> Option<Card> {
    let notable: Vec<&Part> = explanation.parts.iter().filter(|part| part.share >= MIN_SHARE).collect();
    if notable.is_empty() {
        return None;
    }
    let table = Table::of(notable, CAUSES)
        .headless()
        .column(Column::name("cause"), |part| cause_cell(part))
        .column(Column::figure("share"), |part| share_cell(part))
        .column(Column::figure("total"), |part| nanoseconds(part.time_ns))
        .column(Column::figure("a call").detail(), |part| mean_time(part.time_ns, explanation.calls));
    let mut card = Card::new("Where the time went")
        .narrow()
        .note(format!("over {}", Text::count(explanation.calls, "outermost call").full()));
    if explanation.unexplained_calls > 0 {
        card = card
            .note(format!("the details of {} more were lost", with_commas(explanation.unexplained_calls)));
    }
    Some(card.with(stacked_bar(&explanation.parts)).with(table))
}

fn contrast_card(contrast: &Contrast) -> Card {
    let longest_ns = contrast.slow.mean_ns.max(contrast.typical.mean_ns).max(1) as f64;
    let groups = [("typical", &contrast.typical, "quiet"), ("slow", &contrast.slow, "second")];
    let groups = Table::of(groups, Limit::NONE)
        .column(Column::words("calls"), |&(label, ..)| label)
        .column(Column::figure("count"), |(_, group, _)| Text::number(group.calls))
        .column(Column::figure("mean"), |(_, group, hue)| {
            Cell::from(nanoseconds(group.mean_ns)).bar(group.mean_ns as f64 / longest_ns, hue)
        });

    let cause_with_lines = |part: &Part| {
        let lines = contrast.lines.iter().take(CAUSES.full).filter(|line| line.cause == part.cause);
        let places = lines
            .take(MAX_LINES_FOR_A_CAUSE)
            .filter_map(|line| Some(format!("{} at {}", nanoseconds(line.time_ns), line.place.as_ref()?)));
        cause_cell(part).notes(places)
    };
    let causes = Table::of(&contrast.differences, CAUSES)
        .column(Column::words("the extra time"), |part| cause_with_lines(part))
        .column(Column::figure("a call"), |part| nanoseconds(part.time_ns))
        .column(Column::figure("share"), |part| share_cell(part));
    Card::detail(CONTRAST_LABEL).narrow().note(&contrast.summary).with(groups).with(causes)
}

/// A row of a table of lines: a line of the user's code, or a library's line that it called.
struct LineRow<'a> {
    line: &'a Line,
    place: &'a Place,
    time_ns: u64,
    is_in_library: bool,
}

impl<'a> LineRow<'a> {
    /// Gives the row for a line of the user's code. A second row follows for the most expensive library line
    /// under it, if that has at least a quarter of the first row's time.
    fn with_library_line(line: &'a Line, place: &'a Place) -> Vec<Self> {
        let mut rows = vec![Self { line, place, time_ns: line.part.time_ns, is_in_library: false }];
        if let Some(inside) = line.inside.first()
            && inside.time_ns.saturating_mul(4) >= line.part.time_ns
        {
            rows.push(Self { line, place: &inside.place, time_ns: inside.time_ns, is_in_library: true });
        }
        rows
    }

    fn place_cell(&self) -> Cell {
        let place = if self.is_in_library { format!("in {}", self.place) } else { self.place.to_string() };
        let function = &*self.place.function;
        let cell =
            Cell::code(Text::abridged(format!("{place} {function}"), place)).notes([Text::detail(function)]);
        Cell { depth: usize::from(self.is_in_library), ..cell }
    }

    fn cause_cell(&self) -> Cell {
        if self.is_in_library {
            return Text::detail("part of the line above").into();
        }
        match self.line.waits {
            Some(waits) => Cell::from(breakdown::words(self.line.part.cause))
                .notes([count(waits, "time")])
                .notes(self.line.part.blocker()),
            None => cause_cell(&self.line.part),
        }
    }

    fn share_cell(&self) -> Cell {
        let part = &self.line.part;
        if !self.is_in_library {
            return share_cell(part);
        }
        let share = part.share * self.time_ns as f64 / part.time_ns.max(1) as f64;
        Cell::from(Text::detail(percent(share))).bar(share, breakdown::key(part.cause))
    }
}

fn lines_card(title: impl Into<Text>, lines: &[Line], calls: u64) -> Card {
    let notable = lines.iter().filter(|line| line.part.share >= MIN_SHARE);
    let located = notable.filter_map(|line| Some((line, line.part.place.as_ref()?)));
    let table = Table::top(located, LINES)
        .expand(|(line, place)| LineRow::with_library_line(line, place))
        .headless()
        .column(Column::name("line"), LineRow::place_cell)
        .column(Column::name("cause").after(": "), LineRow::cause_cell)
        .column(Column::figure("share"), LineRow::share_cell)
        .column(Column::figure("total"), |row| nanoseconds(row.time_ns))
        .column(Column::figure("a call").detail(), |row| mean_time(row.time_ns, calls));
    Card::new(title).with(table)
}

fn blocking_steps_card(steps: &BlockingSteps) -> Card {
    let title = format!(
        "{} blocked the event loop for {} or more",
        count(steps.count, "step"),
        nanoseconds(steps.threshold_ns)
    );
    let table = Table::top(&steps.longest, LINES)
        .headless()
        .column(Column::words("started (UTC)").after("  "), |step| time_of_day_cell(&step.started_at))
        .column(Column::figure("wall").width(7), |step| nanoseconds(step.wall_ns))
        .sparse_column(Column::name("mostly"), |step| step.mostly.as_ref().map(phrases::time_spent));
    Card::new(Text::abridged(format!("{title} (UTC)"), title)).with(table)
}

/// Gives the cards that explain the time of the function `owner`, or records why there are none.
pub fn cards(explanation: &Measured<Explanation>, owner: &str, unavailable: &mut Unavailable) -> Vec<Card> {
    let Some(explanation) = unavailable.check("the split by cause and line", owner, explanation) else {
        return Vec::new();
    };
    let contrast = unavailable.check("slow against typical", owner, &explanation.slow_vs_typical);
    let calls = explanation.calls;

    let mut cards = Vec::new();
    cards.extend(causes_card(explanation));
    cards.extend(contrast.map(contrast_card));
    cards.push(lines_card(Text::abridged("Hot lines (sampled)", "Hot lines"), &explanation.hot_lines, calls));
    cards.push(lines_card("Waiting lines", &explanation.waiting_lines, calls));
    cards.push(lines_card("Awaits", &explanation.await_lines, calls));
    cards.push(peers::card(&explanation.peers, calls));
    cards.extend(explanation.blocking_steps.as_ref().map(blocking_steps_card));
    cards
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn a_library_function_under_a_line_shows_its_own_share() {
        let line = json!({"cause": "compute", "function": "render", "file": "/srv/app.py", "line": 7,
            "time_ns": 80_000_000, "share": 0.8, "samples": 40,
            "inside": [{"function": "dumps", "file": "/lib/json.py", "line": 3, "time_ns": 30_000_000}]});
        let card = super::lines_card("Hot lines", &[serde_json::from_value(line).unwrap()], 10);
        let [super::Block::Table(table)] = &card.blocks[..] else { panic!("there is no table") };
        let rows = table.rows.iter().map(|row| &row.cells);
        let rows: Vec<[String; 4]> = rows
            .map(|cells| {
                [&cells[0].text, &cells[0].notes[0], &cells[2].text, &cells[4].text].map(super::Text::full)
            })
            .collect();
        assert_eq!(
            rows,
            [["app.py:7", "render", "80 %", "8.00 ms"], ["in json.py:3", "dumps", "30 %", "3.00 ms"]]
        );
    }
}
