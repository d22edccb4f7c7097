//! The cards and the headline on how a function's time and memory grow with its input.

use super::elements::{Axis, Card, Cell, Chart, Column, Fact, Headline, Limit, Table, TableBuilder, Text};
use super::unavailable::Unavailable;
use crate::analysis::complexity::{MemoryPoints, fitted};
use crate::model::complexity::{Complexity, Estimate, Fit};
use crate::report::clip;
use crate::report::units::{self, Formatter};
use crate::text::{bytes, duration, percent};

const POINTS: Limit = Limit::in_full(100);
const MAX_FITS: usize = 12;
/// A fitted curve is drawn as this many straight segments.
const CURVE_SEGMENTS: u32 = 96;
/// The best few fits are drawn, one in each of these hues.
const CURVE_HUES: [&str; 3] = ["main", "second", "quiet"];

pub fn headline(complexity: &Complexity) -> Headline {
    let best_model = complexity.time.best_model.as_deref().map(clip::label);
    let mut figures = Vec::new();
    if best_model.is_some() {
        figures.push(("confidence", percent(complexity.time.confidence).into()));
    }
    if let Some(model) = complexity.memory.value().and_then(|memory| memory.best_model.as_ref()) {
        figures.push(("memory", clip::label(model).into()));
    }
    if let Some(largest) = complexity.points.last() {
        figures.push(("largest n", Text::number(largest.n)));
        figures.push(("time there", duration(largest.time_ns).into()));
    }
    let text = match &best_model {
        Some(model) => format!("The time grows as {model}"),
        None => "No model fits the times".to_owned(),
    };
    Headline {
        label: clip::label(&complexity.label).into(),
        verdict: best_model.as_deref().unwrap_or("unknown").into(),
        text: text.into(),
        figures,
        ..Headline::default()
    }
}

fn estimate_facts(label: &str, estimate: &Estimate) -> [Fact; 2] {
    let mut answer = match &estimate.best_model {
        Some(model) => format!("{model}, confidence {}", percent(estimate.confidence)),
        None if estimate.fits.is_empty() => "inconclusive".to_owned(),
        None => "no model fits".to_owned(),
    };
    if let [_best, others @ ..] = &estimate.candidates[..]
        && !others.is_empty()
    {
        answer = format!("{answer}; not ruled out: {}", others.join(", "));
    }
    [Fact::new(label, answer), Fact::unlabelled(&estimate.note)].map(|fact| fact.indent(2).label_width(8))
}

fn estimates_card(complexity: &Complexity) -> Card {
    let mut facts = Vec::from(estimate_facts("Time", &complexity.time));
    if let Some(memory) = complexity.memory.value() {
        facts.extend(estimate_facts("Memory", memory));
    }
    if let Some(largest) = complexity.native_points.last() {
        let note = format!(
            "Native code allocates that memory, so it is the growth of the resident memory: {} at n = {}.",
            bytes(largest.peak_rss_growth_bytes),
            units::unitless(largest.n as f64)
        );
        facts.push(Fact::unlabelled(note).indent(2).label_width(8));
    }
    if complexity.fresh_args {
        facts.push(Fact::unlabelled("Each call had a fresh input.").indent(2));
    }
    Card { title: Text::from(&complexity.label), ..Card::evidence(facts) }
}

/// One quantity, time or memory, as it grew with `n`.
struct Growth<'a> {
    title: &'static str,
    estimate: &'a Estimate,
    /// Each point is an `n` and the value that was measured there, from the smallest `n` up.
    points: Vec<(f64, f64)>,
    formatter: Formatter,
    /// The amount that was added to each value before the models were fitted. It is subtracted again to draw
    /// a fitted curve.
    floor: f64,
}

impl Growth<'_> {
    /// Gives a fit's place among the models that are not ruled out, where 0 is the best.
    fn rank(&self, fit: &Fit) -> Option<usize> {
        self.estimate.candidates.iter().take(MAX_FITS).position(|model| *model == fit.model)
    }

    fn fits_best_first(&self) -> Vec<&Fit> {
        let order = |fit: &Fit| self.rank(fit).unwrap_or(usize::MAX);
        let mut fits: Vec<&Fit> = self.estimate.fits.iter().take(MAX_FITS).collect();
        fits.sort_by(|left, right| order(left).cmp(&order(right)).then(left.error.total_cmp(&right.error)));
        fits
    }

    /// A logarithmic scale cannot show zero.
    fn needs_linear_scale(&self) -> bool {
        self.points.iter().any(|point| point.1 <= 0.0)
    }

    fn chart(&self) -> Option<Chart> {
        let smallest = self.points.first()?.0;
        let largest = self.points.last()?.0;
        let values = self.points.iter().map(|point| point.1);
        let y_axis = if self.needs_linear_scale() {
            Axis::linear(values, self.formatter)
        } else {
            Axis::logarithmic(values, self.formatter)
        };
        let x_axis = Axis::logarithmic(self.points.iter().map(|point| point.0), units::unitless);
        let description = format!("{} at each size, and the models that fit", self.title);
        let mut chart = Chart::new(&description, x_axis, y_axis.with_headroom());
        chart.add_legend("ink", "measured");

        let candidates = self.fits_best_first().into_iter().filter(|fit| self.rank(fit).is_some());
        for (fit, hue) in candidates.zip(CURVE_HUES) {
            let curve = (0..=CURVE_SEGMENTS).map(|step| {
                let n = smallest * (largest / smallest).powf(f64::from(step) / f64::from(CURVE_SEGMENTS));
                Some((n, fitted(fit, n, largest)? - self.floor))
            });
            chart.add_line(curve, hue);
            chart.add_legend(hue, &fit.model);
        }
        for &(n, value) in self.points.iter().take(POINTS.full) {
            chart.add_dot(
                (n, value),
                "ink",
                format!("n = {}: {}", units::unitless(n), (self.formatter)(value)),
            );
        }
        Some(chart)
    }

    fn model_cell(&self, fit: &Fit) -> Cell {
        let cell = Cell::code(&fit.model);
        match (self.rank(fit), fit.step) {
            (Some(_), Some(step)) => {
                let factor = units::unitless(step.factor);
                cell.notes([format!("with a step of {factor} times at n = {}", units::unitless(step.from_n))])
            }
            _ => cell,
        }
    }

    fn fits_table(&self) -> TableBuilder<&Fit> {
        Table::of(self.fits_best_first(), Limit::NONE)
            .column(Column::words("model"), |fit| self.model_cell(fit))
            .column(Column::words("verdict"), |fit| match self.rank(fit) {
                Some(0) => Cell { is_strong: true, ..Cell::from("best") },
                Some(_) => Cell::from("not ruled out"),
                None => Cell::from("ruled out"),
            })
            .column(Column::figure("error"), |fit| percent(fit.error))
    }

    /// Gives `None` if nothing was measured.
    fn card(&self) -> Option<Card> {
        let scales = if self.needs_linear_scale() {
            "by n, which has a logarithmic scale"
        } else {
            "by n, on logarithmic scales"
        };
        Some(Card::detail(self.title).narrow().note(scales).with(self.chart()?).with(self.fits_table()))
    }
}

fn measurements_card(complexity: &Complexity) -> Card {
    let table =
        Table::of(&complexity.points, POINTS).column(Column::figure("n"), |point| Text::number(point.n));
    let card = Card::new(Text::detail("Measurements")).narrow();
    if complexity.points.iter().any(|point| point.calls.is_some()) {
        let table = table
            .column(Column::figure("calls"), |point| Cell::or_dash(point.calls.map(Text::number)))
            .column(Column::figure("CPU time"), |point| duration(point.time_ns));
        return card
            .note(format!("medians of the calls with about the same {}", complexity.workload))
            .with(table);
    }
    let table = table
        .column(Column::figure("size"), |point| Cell::or_dash(point.size.map(|size| size.to_string())))
        .column(Column::figure("time"), |point| duration(point.time_ns))
        .column(Column::figure("memory"), |point| Cell::or_dash(point.peak_memory_bytes.map(bytes)));
    card.note(format!("of the workload {}", complexity.workload)).with(table)
}

/// Gives the cards on the complexity of the function `owner`.
pub fn cards(complexity: &Complexity, owner: &str, unavailable: &mut Unavailable) -> Vec<Card> {
    let mut cards = vec![estimates_card(complexity)];
    let points = complexity.points.iter().map(|point| (point.n as f64, point.time_ns)).collect();
    let time = Growth { title: "Time", estimate: &complexity.time, points, formatter: duration, floor: 0.0 };
    cards.extend(time.card());

    if let Some(estimate) = unavailable.check("the growth of memory", owner, &complexity.memory) {
        let MemoryPoints { points, floor } = MemoryPoints::new(&complexity.points, &complexity.native_points);
        let memory = Growth { title: "Peak memory", estimate, points, formatter: bytes, floor };
        cards.extend(memory.card());
    }
    cards.push(measurements_card(complexity));
    cards
}
