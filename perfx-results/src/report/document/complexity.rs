//! How the time and the memory grow with the input.

use super::axis::Axis;
use super::chart::Chart;
use super::context::Unavailable;
use super::table::{self, Cell, numbers, words};
use super::units::{self, Show};
use super::{Card, Finding, sentences};
use crate::analysis::complexity::{MEMORY_FLOOR_BYTES, fitted};
use crate::model::complexity::{Complexity, Estimate, Fit};
use crate::text::{bytes, duration, percent, some_of};

const MOST_POINTS: usize = 100;
const MOST_FITS: usize = 12;
const CURVE_POINTS: u32 = 96;
const HUES: [&str; 3] = ["main", "second", "quiet"];

pub fn finding(found: &Complexity) -> Finding {
    let Estimate { best_model, candidates, confidence, note, .. } = &found.time;
    let memory = found.memory.value();
    let mut figures: Vec<_> = best_model.iter().map(|_| ("confidence", percent(*confidence))).collect();
    figures.extend(
        memory.and_then(|memory| memory.best_model.as_ref()).map(|model| ("memory", units::label(model))),
    );
    figures.extend(
        found
            .points
            .last()
            .into_iter()
            .flat_map(|last| [("largest n", units::whole(last.n)), ("time there", duration(last.time_ns))]),
    );
    let others = candidates.get(1..).filter(|others| !others.is_empty());
    let evidence = [
        Some(note.clone()),
        others.map(|others| format!("Not ruled out: {}", some_of(others, MOST_FITS))),
        memory.map(|memory| format!("Memory: {}", memory.note)),
        found.fresh_args.then(|| "Each call had a fresh input".to_owned()),
    ];
    Finding {
        label: "Empirical Complexity Estimate",
        verdict: best_model.as_deref().map_or_else(|| "unknown".to_owned(), units::label),
        headline: units::label(&best_model.as_ref().map_or_else(
            || "No model fits the times".to_owned(),
            |model| format!("The time grows as {model}"),
        )),
        figures,
        evidence: sentences(evidence.into_iter().flatten()),
        ..Finding::default()
    }
}

/// The fits are of the values plus `floor`.
fn growth(title: &str, estimate: &Estimate, points: &[(f64, f64)], show: Show, floor: f64) -> Card {
    let (Some(&(smallest, _)), Some(&(largest, _))) = (points.first(), points.last()) else {
        return Card::default();
    };
    let (values, has_zero) = (points.iter().map(|point| point.1), points.iter().any(|point| point.1 <= 0.0));
    let y = if has_zero { Axis::linear(values, show) } else { Axis::logarithmic(values, show) };
    let x = Axis::logarithmic(points.iter().map(|point| point.0), units::plain);
    let mut chart = Chart::new(&format!("{title} at each size, and the models that fit"), x, y.roomy());
    let rank = |fit: &Fit| estimate.candidates.iter().take(MOST_FITS).position(|model| *model == fit.model);
    let mut fits: Vec<&Fit> = estimate.fits.iter().take(MOST_FITS).collect();
    fits.sort_by(|left, right| {
        rank(left)
            .unwrap_or(usize::MAX)
            .cmp(&rank(right).unwrap_or(usize::MAX))
            .then(left.error.total_cmp(&right.error))
    });
    chart.key("ink", "measured");
    for (fit, hue) in fits.iter().filter(|fit| rank(fit).is_some()).zip(HUES) {
        let sizes = (0..=CURVE_POINTS)
            .map(|step| smallest * (largest / smallest).powf(f64::from(step) / f64::from(CURVE_POINTS)));
        chart.line(sizes.map(|n| Some((n, fitted(fit, n, largest)? - floor))), hue);
        chart.key(hue, &fit.model);
    }
    for &(n, value) in points.iter().take(MOST_POINTS) {
        chart.dot((n, value), "ink", format!("n = {}: {}", units::plain(n), show(value)));
    }
    let rows = table::of(&[words("model"), words("verdict"), numbers("error")], fits, MOST_FITS, |fit| {
        let verdict = match rank(fit) {
            Some(0) => Cell { is_strong: true, .."best".into() },
            Some(_) => "not ruled out".into(),
            None => "ruled out".into(),
        };
        let step = fit.step.map(|step| {
            format!("with a step of {} times at n = {}", units::plain(step.factor), units::plain(step.from_n))
        });
        vec![
            Cell::code(&fit.model).note(step.filter(|_| rank(fit).is_some()).unwrap_or_default()),
            verdict,
            percent(fit.error).into(),
        ]
    });
    let scales = if has_zero { "by n, which has a logarithmic scale" } else { "by n, on logarithmic scales" };
    Card::new(title).narrow().note(scales).with(chart.block()).with(rows)
}

pub fn cards(found: &Complexity, owner: &str, unavailable: &mut Unavailable) -> Vec<Card> {
    let times: Vec<_> = found.points.iter().map(|point| (point.n as f64, point.time_ns)).collect();
    let peaks: Vec<_> =
        found.points.iter().filter_map(|point| Some((point.n as f64, point.peak_memory_bytes?))).collect();
    let mut cards = vec![growth("Time", &found.time, &times, duration, 0.0)];
    let memory = unavailable.take("the growth of memory", owner, &found.memory);
    cards.extend(memory.map(|memory| growth("Peak memory", memory, &peaks, bytes, MEMORY_FLOOR_BYTES)));
    let columns = [numbers("n"), numbers("size"), numbers("time"), numbers("peak memory")];
    let rows = table::of(&columns, &found.points, MOST_POINTS, |point| {
        let [size, peak] =
            [point.size.map(|size| units::plain(size as f64)), point.peak_memory_bytes.map(bytes)]
                .map(|cell| cell.unwrap_or_else(|| "-".to_owned()));
        [units::whole(point.n), size, duration(point.time_ns), peak].map(Cell::from).into()
    });
    cards.push(
        Card::new("Measurements").narrow().note(format!("of the workload {}", found.workload)).with(rows),
    );
    cards
}
