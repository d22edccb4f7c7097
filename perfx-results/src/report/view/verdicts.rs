//! The section on a comparison: each figure before and after, with its verdict.

use std::collections::HashSet;

use super::elements::{
    Axis, Block, Card, Cell, Chart, Column, ColumnKind, Fact, Headline, Limit, Section, Table, TableBuilder,
    Text, Visibility,
};
use crate::model::comparison::{Comparison, Verdict};
use crate::report::clip;
use crate::report::comparison::{self, format_ratio};
use crate::text::{count, full_sentence};

const WORST_FIRST: [Verdict; 4] =
    [Verdict::Regressed, Verdict::Inconclusive, Verdict::Improved, Verdict::Unchanged];
const ROWS: Limit = Limit::in_full(1_000);
/// How many of the worst comparisons the headline spells out.
const MAX_IN_EVIDENCE: usize = 4;
const MAX_CHARTS: usize = 12;

fn with_verdict(comparisons: &[Comparison], verdict: Verdict) -> impl Iterator<Item = &Comparison> {
    comparisons.iter().filter(move |comparison| comparison.verdict == verdict)
}

fn worst_first(comparisons: &[Comparison]) -> impl Iterator<Item = &Comparison> {
    WORST_FIRST.into_iter().flat_map(|verdict| with_verdict(comparisons, verdict))
}

fn headline(comparisons: &[Comparison], worst: &Comparison) -> Headline {
    let number_with = |verdict| with_verdict(comparisons, verdict).count();
    let verdict = worst.verdict.name();
    let text = match (worst.verdict, number_with(worst.verdict)) {
        (Verdict::Unchanged, _) => "Nothing changed by more than its threshold".to_owned(),
        (Verdict::Inconclusive, _) => "The data can neither show a regression nor rule one out".to_owned(),
        (_, 1) if worst.is_of_round_trips() => format!(
            "The {} {verdict}, from {} to {}",
            comparison::subject(worst),
            comparison::baseline(worst),
            comparison::current(worst)
        ),
        (_, 1) => format!(
            "The {} {verdict}, to {} times the baseline",
            comparison::subject(worst),
            format_ratio(worst.ratio)
        ),
        (_, several) => format!("{several} of {} figures {verdict}", comparisons.len()),
    };
    Headline {
        label: "Verdict".into(),
        verdict: verdict.into(),
        text: clip::name(&text).into(),
        figures: WORST_FIRST
            .map(|verdict| (verdict.name(), Text::number(number_with(verdict) as u64)))
            .into(),
        ..Headline::default()
    }
}

fn evidence_card(comparisons: &[Comparison], worst: &Comparison) -> Card {
    let as_bad = with_verdict(comparisons, worst.verdict).take(MAX_IN_EVIDENCE);
    let mut facts: Vec<Fact> = as_bad.map(comparison::sentence).map(Fact::list_item).collect();
    match worst.verdict {
        Verdict::Regressed if worst.is_of_round_trips() => {
            facts.push(Fact::advice(
                "See the peers in the current trace's report, which has the line of each round trip",
            ));
        }
        // A comparison that ran side by side finds the reason itself.
        Verdict::Regressed if worst.against.is_none() => facts.push(Fact::advice(
            "Trace or benchmark both versions, and compare their splits of the time and their hot lines",
        )),
        // A comparison's note has more specific advice, so this general advice is given only if there is no
        // note.
        Verdict::Inconclusive if worst.note.is_none() => {
            facts.push(Fact::advice("Measure more calls or processes, on a quieter machine"));
        }
        _ => {}
    }
    Card::evidence(facts).shown(Visibility::DETAIL)
}

/// Draws the ratio and its interval against the range that the threshold allows.
fn ratio_chart(compared: &Comparison) -> Chart {
    let hue = compared.verdict.name();
    let ratio = format_ratio(compared.ratio);
    let interval = comparison::interval(compared);
    let allowed = 1.0 + compared.threshold_percent / 100.0;
    let [low, high] = compared.interval.unwrap_or([compared.ratio; 2]);

    let span = [allowed.powi(-2), allowed.powi(2), compared.ratio, low, high];
    let axis = Axis::logarithmic(span, |ratio| format_ratio(ratio) + " ×");
    let mut chart =
        Chart::number_line(&format!("The ratio is {ratio}, and its 95 % interval is {interval}"), axis);
    let threshold = format!("within the threshold of {} %", compared.threshold_percent);
    chart.add_region([1.0 / allowed, allowed], "faint", threshold);
    chart.add_line([Some((low, 0.5)), Some((high, 0.5))], hue);
    chart.add_dot((compared.ratio, 0.5), hue, format!("{ratio} times; 95 % interval: {interval}"));
    let with_interval = if compared.interval.is_some() { ", with its 95 % interval" } else { "" };
    chart.add_legend(hue, &format!("current over baseline{with_interval}"));
    chart.add_legend("faint", "within the threshold");
    chart
}

fn chart_card(compared: &Comparison) -> Card {
    let verdict = compared.verdict.name();
    let larger = compared.baseline.max(compared.current);
    let baseline = Cell::from(comparison::baseline(compared)).bar(compared.baseline / larger, "quiet");
    let current = Cell::from(comparison::current(compared)).bar(compared.current / larger, verdict);
    Card::detail(comparison::subject(compared))
        .narrow()
        .note(format!("{verdict}, at {} times the baseline", format_ratio(compared.ratio)))
        .with(Block::Bars(vec![("baseline".into(), baseline), ("current".into(), current)]))
        .with(ratio_chart(compared))
}

fn table<'a>(
    comparisons: impl IntoIterator<Item = &'a Comparison>,
    subject: fn(&Comparison) -> String,
) -> TableBuilder<&'a Comparison> {
    let note = |row: &Comparison| Some(full_sentence(&clip::sentence(row.note.as_ref()?)));
    Table::of(comparisons, ROWS)
        .column(Column::words("verdict").width(12), |row| Cell {
            is_strong: row.verdict == Verdict::Regressed,
            ..Cell::from(row.verdict.name()).hue(row.verdict.name())
        })
        .column(Column::name(Text::detail("what")), |row| {
            Cell::from(subject(row)).notes(note(row).map(Text::detail))
        })
        .column(Column::figure("baseline"), |row| comparison::baseline(row))
        .column(Column::figure("current"), |row| comparison::current(row))
        .column(Column::figure("ratio").width(6), |row| comparison::ratio(row))
        .column(Column::words("95 % interval").after("  ").width(14), |row| comparison::interval(row))
        .column(Column::figure("threshold").detail(), |row| format!("{} %", row.threshold_percent))
        .sparse_column(Column::words("note").shown(Visibility::SUMMARY_ONLY).below(4).wrapping(), |row| {
            note(row)
        })
}

/// Gives `None` if nothing was compared.
pub fn section(comparisons: &[Comparison]) -> Option<Section> {
    let worst = worst_first(comparisons).next()?;
    let mut cards = vec![evidence_card(comparisons, worst)];
    cards.extend(
        worst_first(comparisons).take(MAX_CHARTS).filter(|row| comparison::has_ratio(row)).map(chart_card),
    );

    // The summary has every row, in the result's order. The full report may have to cut the table
    // short, so it starts with the worst.
    let mut card = Card::untitled(table(comparisons, comparison::subject).shown(Visibility::SUMMARY_ONLY))
        .with(table(worst_first(comparisons), comparison::subject).shown(Visibility::DETAIL));
    if comparisons.len() > MAX_CHARTS {
        card = card.note(format!("the worst {MAX_CHARTS} are drawn above"));
    }
    cards.push(card);
    Some(Section {
        headline: Some(headline(comparisons, worst)),
        ..Section::new(Text::detail("Before and after"), cards)
    })
}

/// Picks each benchmark's first figure, and any other that is not unchanged. The worst come first.
pub fn suite_rows(comparisons: &[Comparison]) -> Vec<&Comparison> {
    let mut seen = HashSet::new();
    let mut rows: Vec<&Comparison> = comparisons
        .iter()
        .filter(|row| seen.insert(&row.function) || row.verdict != Verdict::Unchanged)
        .collect();
    let rank = |row: &Comparison| WORST_FIRST.iter().position(|verdict| *verdict == row.verdict);
    let size = |row: &Comparison| if row.has_changed() { row.ratio.ln().abs() } else { 0.0 };
    rows.sort_by(|left, right| rank(left).cmp(&rank(right)).then(size(right).total_cmp(&size(left))));
    rows
}

/// Leaves out of a row's subject what most rows of a suite share: "time of", and the baseline's name.
fn short_subject(row: &Comparison) -> String {
    let whole = comparison::subject(row);
    let against = row.against.as_ref().map(|name| format!(" against {name}")).unwrap_or_default();
    let subject = whole.strip_suffix(&against).unwrap_or(&whole);
    subject.strip_prefix("time of ").unwrap_or(subject).to_owned()
}

/// Gives a suite's table of verdicts, and the charts of the figures that have changed.
pub fn suite_cards(comparisons: &[Comparison]) -> Vec<Card> {
    let rows = suite_rows(comparisons);
    let mut table = table(rows.iter().copied(), short_subject).build();
    // Counts of instructions can be wider than the usual column.
    for (index, column) in table.columns.iter_mut().enumerate() {
        if column.kind == ColumnKind::Figure {
            let widths = table.rows.iter().map(|row| row.cells[index].text.summary().chars().count());
            column.width = widths.fold(column.width, usize::max);
        }
    }
    let mut card = Card::untitled(Block::Table(table));
    let left_out = (comparisons.len() - rows.len()) as u64;
    if left_out > 0 {
        card = card.note(format!("the table leaves out {}", count(left_out, "other unchanged figure")));
    }
    let mut cards = vec![card];
    cards.extend(rows.into_iter().filter(|row| row.has_changed()).take(MAX_CHARTS).map(chart_card));
    cards
}
