//! Before and after, and what each engine adds.

use super::axis::Axis;
use super::chart::Chart;
use super::context::Unavailable;
use super::table::{self, Cell, numbers, words};
use super::{Block, Card, Chapter, Finding, sentences, units};
use crate::model::comparison::{Comparison, Verdict};
use crate::model::engine_cost::EngineCost;
use crate::report::comparison::{figures, sentence, subject, times};
use crate::text::duration;

const WORST_FIRST: [Verdict; 4] =
    [Verdict::Regressed, Verdict::Inconclusive, Verdict::Improved, Verdict::Unchanged];
const MOST_TOLD: usize = 4;
const MOST_DRAWN: usize = 12;
const MOST_LISTED: usize = 1_000;

fn worst_first(all: &[Comparison]) -> impl Iterator<Item = &Comparison> {
    WORST_FIRST.into_iter().flat_map(move |verdict| all.iter().filter(move |one| one.verdict == verdict))
}

pub fn finding(all: &[Comparison]) -> Option<Finding> {
    let first = worst_first(all).next()?;
    let number = |verdict| all.iter().filter(|one| one.verdict == verdict).count();

    let headline = match (first.verdict, number(first.verdict)) {
        (Verdict::Unchanged, _) => "Nothing changed by more than its threshold".to_owned(),
        (Verdict::Inconclusive, _) => "The data can neither show a regression nor rule one out".to_owned(),
        (verdict, 1) => {
            format!("The {} {}, to {} times the baseline", subject(first), verdict.name(), times(first.ratio))
        }
        (verdict, several) => format!("{several} of {} figures {}", all.len(), verdict.name()),
    };
    let advice = match first.verdict {
        Verdict::Regressed => {
            Some("Trace or benchmark both versions, and compare their splits of the time and their hot lines")
        }
        // The note has the advice that fits its cause.
        Verdict::Inconclusive if first.note.is_some() => None,
        Verdict::Inconclusive => Some("Measure more calls or processes, on a quieter machine"),
        Verdict::Improved | Verdict::Unchanged => None,
    };
    let told = all.iter().filter(|one| one.verdict == first.verdict).take(MOST_TOLD);
    Some(Finding {
        label: "Verdict",
        verdict: first.verdict.name().to_owned(),
        headline: units::name(&headline),
        figures: WORST_FIRST.map(|verdict| (verdict.name(), number(verdict).to_string())).into(),
        evidence: sentences(told.map(sentence)),
        advice: sentences(advice),
        ..Finding::default()
    })
}

fn drawing(one: &Comparison) -> Card {
    let (hue, limit) = (one.verdict.name(), 1.0 + one.threshold_percent / 100.0);
    let [baseline, current, ratio, interval] = figures(one);
    let most = one.baseline.max(one.current);
    let sides = [("baseline", baseline, one.baseline, "quiet"), ("current", current, one.current, hue)];
    let sides = sides.map(|(label, shown, value, hue)| (label, Cell::from(shown).bar(value / most, hue)));

    let ends = one.interval.unwrap_or([one.ratio; 2]);
    let x = Axis::logarithmic([limit.powi(-2), limit.powi(2), one.ratio, ends[0], ends[1]], |ratio| {
        times(ratio) + " ×"
    });
    let mut chart = Chart::strip(&format!("The ratio is {ratio}, and its 95 % interval is {interval}"), x);
    chart.region(
        [1.0 / limit, limit],
        "faint",
        format!("within the threshold of {} %", one.threshold_percent),
    );
    chart.line(ends.map(|end| Some((end, 0.5))), hue);
    chart.dot((one.ratio, 0.5), hue, format!("{ratio} times; 95 % interval: {interval}"));
    chart.key(
        hue,
        if one.interval.is_some() {
            "current over baseline, with its 95 % interval"
        } else {
            "current over baseline"
        },
    );
    chart.key("faint", "within the threshold");
    Card::new(&subject(one))
        .narrow()
        .note(format!("{hue}, at {ratio} times the baseline"))
        .with(Block::Bars(sides.into()))
        .with(chart.block())
}

pub fn chapter(all: &[Comparison]) -> Chapter {
    let columns = [
        words("verdict"),
        words("what"),
        numbers("baseline"),
        numbers("current"),
        numbers("ratio"),
        numbers("95 % interval"),
        numbers("threshold"),
    ];
    let rows = table::of(&columns, worst_first(all), MOST_LISTED, |one| {
        let verdict = Cell {
            is_strong: one.verdict == Verdict::Regressed,
            ..Cell::from(one.verdict.name()).hue(one.verdict.name())
        };
        let threshold = format!("{} %", one.threshold_percent);
        [verdict, Cell::from(subject(one)).note(one.note.as_deref().unwrap_or_default())]
            .into_iter()
            .chain(figures(one).map(Cell::from))
            .chain([threshold.into()])
            .collect()
    });
    let cut = (all.len() > MOST_DRAWN).then(|| format!("the worst {MOST_DRAWN} are drawn above"));
    Chapter::new(
        "Before and after",
        worst_first(all)
            .take(MOST_DRAWN)
            .map(drawing)
            .chain([Card::default().note(cut.unwrap_or_default()).with(rows)]),
    )
}

pub fn cheapest_engine(engines: &[EngineCost]) -> Option<Finding> {
    let costs = engines.iter().filter_map(|one| Some((&one.engine, one.cost.value()?)));
    let (engine, cost) = costs.min_by(|left, right| left.1.added_ns.total_cmp(&right.1.added_ns))?;
    Some(Finding {
        label: "Cheapest engine",
        verdict: units::label(engine),
        headline: format!("Tracing adds {} to a call", duration(cost.added_ns)),
        figures: vec![("bare call", duration(cost.bare_ns)), ("traced over bare", times(cost.ratio))],
        ..Finding::default()
    })
}

pub fn engines(engines: &[EngineCost], unavailable: &mut Unavailable) -> Chapter {
    let costs: Vec<_> = engines
        .iter()
        .filter_map(|one| {
            Some((&one.engine, unavailable.take(&format!("the {} engine", one.engine), "", &one.cost)?))
        })
        .collect();
    let most_ns = costs.iter().map(|(_, cost)| cost.added_ns).fold(0.0, f64::max);
    let columns = [
        words("engine"),
        numbers("cost for a call"),
        numbers("bare call"),
        numbers("traced over bare"),
        numbers("95 % interval"),
    ];
    let rows = table::of(&columns, costs, MOST_DRAWN, |(engine, cost)| {
        let [low, high] = cost.interval.map(times);
        let added = Cell::from(duration(cost.added_ns)).bar(cost.added_ns / most_ns, "main");
        vec![
            engine.into(),
            added,
            duration(cost.bare_ns).into(),
            times(cost.ratio).into(),
            format!("{low} to {high}").into(),
        ]
    });
    Chapter::new("What tracing adds", [Card::default().note("with no guard").with(rows)])
}
