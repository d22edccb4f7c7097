//! How long the calls took: the distribution, its course over time, and every other metric.

use super::axis::Axis;
use super::chart::Chart;
use super::table::{self, Cell, Column, numbers, words};
use super::{Block, Card, units};
use crate::model::completeness::at_least;
use crate::model::run::Figures;
use crate::model::timeline::Period;
use crate::model::{Completeness, Distribution};
use crate::text::{count, duration, nanoseconds, percent, some_of};

type Figure = fn(&Period) -> u64;

const MOST_BINS: usize = 56;
/// A narrower bin would be empty only because a result's own buckets are 1 % wide.
const LEAST_BIN_RATIO: f64 = 1.02;
const MOST_PERIODS: usize = 256;
const MOST_METRICS: usize = 100;
/// They have a table of their own.
const TIMES: [&str; 6] = ["wall_ns", "self_ns", "cpu_ns", "runqueue_ns", "blocked_ns", "suspended_ns"];

/// `noun` is what was counted: calls, or iterations.
pub fn histogram(wall: &Distribution<f64>, noun: &str, seen: Completeness) -> Card {
    let x = Axis::logarithmic([wall.min.max(0.1), wall.max.max(0.1)], duration).at_least(1.5);
    let bins = ((x.value_at(1.0) / x.value_at(0.0)).log(LEAST_BIN_RATIO) as usize).clamp(1, MOST_BINS);
    let bins = bins.min(16 + 2 * wall.count.isqrt() as usize);
    let mut counts = vec![0_u64; bins];
    for (&value, &number) in wall.histogram.values.iter().zip(&wall.histogram.counts) {
        let bin = &mut counts[((x.share(value) * bins as f64) as usize).min(bins - 1)];
        *bin = bin.saturating_add(number);
    }
    let card = Card::new("Latency").narrow().note(format!("{noun}s by wall time, on a logarithmic scale"));
    let Some(&most) = counts.iter().max().filter(|&&most| most > 0) else { return card };
    let mut chart = Chart::counting(
        &format!("A histogram of wall time, from {} to {}", duration(wall.min), duration(wall.max)),
        x,
        most,
    );
    for (bin, &number) in counts.iter().enumerate().filter(|(_, number)| **number > 0) {
        let [from, to] = [bin, bin + 1].map(|edge| x.value_at(edge as f64 / bins as f64));
        let tip = format!("{} to {}: {}", duration(from), duration(to), seen.total(count(number, noun)));
        chart.bar([from, to], number as f64, "main", tip);
    }
    for (label, value) in [("median", wall.median), ("p99", wall.p99)] {
        chart.mark(value, format!("{label} {}", seen.percentile(duration(value))));
    }
    of_the_calls_seen(card, seen).with(chart.block())
}

fn of_the_calls_seen(card: Card, seen: Completeness) -> Card {
    if seen == Completeness::Whole { card } else { card.add_note("only the calls that were seen are drawn") }
}

pub fn over_time(periods: &[Period], duration_ns: u64, seen: Completeness) -> Card {
    let periods = &periods[..periods.len().min(MOST_PERIODS)];
    let Some(length_ns) = periods.iter().map(|period| period.length_ns).max() else { return Card::default() };
    let ends = |period: &Period| {
        [period.start_ns, period.start_ns.saturating_add(period.length_ns)].map(|end| end as f64)
    };
    let x = Axis::linear(periods.iter().map(|period| ends(period)[1]).chain([duration_ns as f64]), duration);
    let y = Axis::logarithmic(
        periods.iter().flat_map(|period| [period.median_ns.max(1) as f64, period.max_ns.max(1) as f64]),
        duration,
    );
    let mut latency =
        Chart::new("The median, p99 and longest wall time in each period", x, y.at_least(2.0)).low();
    let mut calls = Chart::counting(
        "The calls that ended in each period",
        x,
        periods.iter().map(|period| period.calls).max().unwrap_or(0),
    )
    .low();
    for period in periods {
        let tip = format!(
            "At {}: {}, {}; median {}, p99 {}, longest {}",
            nanoseconds(period.start_ns),
            seen.total(count(period.calls, "call")),
            seen.total(count(period.errors, "error")),
            seen.percentile(nanoseconds(period.median_ns)),
            seen.percentile(nanoseconds(period.p99_ns)),
            seen.total(nanoseconds(period.max_ns))
        );
        latency.region(ends(period), "clear", tip.clone());
        calls.bar(ends(period), period.calls as f64, "quiet", tip.clone());
        if period.errors > 0 {
            calls.bar(ends(period), period.errors as f64, "regressed", tip);
        }
    }
    let lines: [(_, _, Figure); 3] = [
        ("quiet", "longest", |one| one.max_ns),
        ("second", "p99", |one| one.p99_ns),
        ("main", "median", |one| one.median_ns),
    ];
    // Among fewer calls, p99 is the longest.
    let has_tail = periods.iter().any(|period| period.calls > 100);
    for (hue, meaning, figure) in lines.into_iter().filter(|(_, meaning, _)| has_tail || *meaning != "p99") {
        let hue = if hue == "quiet" && !has_tail { "second" } else { hue };
        let mut end = 0.0;
        let points = periods.iter().flat_map(|period| {
            let [from, to] = ends(period);
            let gap = (from > std::mem::replace(&mut end, to)).then_some(None);
            gap.into_iter().chain([Some((from.midpoint(to), figure(period).max(1) as f64))])
        });
        latency.line(points, hue);
        latency.key(hue, meaning);
    }
    calls.key("quiet", "calls");
    if periods.iter().any(|period| period.errors > 0) {
        calls.key("regressed", "errors");
    }
    let note = format!(
        "by when each call ended, in periods of {}; percentiles are within 7 %",
        nanoseconds(length_ns)
    );
    of_the_calls_seen(Card::new("Latency over time").narrow().note(note), seen)
        .with(latency.block())
        .with(calls.block())
}

fn rows<'a>(
    metrics: impl Iterator<Item = (&'a str, &'a Distribution<f64>)>,
    has_totals: bool,
    seen: Completeness,
) -> Option<Block> {
    const COLUMNS: [Column; 10] = [
        words("metric"),
        numbers("min"),
        numbers("median"),
        numbers("p90"),
        numbers("p95"),
        numbers("p99"),
        numbers("max"),
        numbers("mean"),
        numbers("stddev"),
        numbers("total"),
    ];
    let columns = &COLUMNS[..COLUMNS.len() - usize::from(!has_totals)];
    table::of(columns, metrics, MOST_METRICS, |(key, values)| {
        let Distribution { min, median, p90, p95, p99, max, mean, stddev, total, .. } = *values;
        let is_shared =
            ["process_", "rss_", "peak_rss_", "other_threads_"].iter().any(|start| key.starts_with(start));
        let caveats = [
            is_shared.then(|| "of the process, not of the call alone".to_owned()),
            values.resolution.map(|step| format!("to within {}", units::of(key)(step as f64))),
            values
                .running_share
                .filter(|_| values.multiplexed == Some(true))
                .map(|share| format!("counted {} of the time, and scaled up", percent(share))),
        ];
        let label =
            Cell::from(units::words(key)).note(caveats.into_iter().flatten().collect::<Vec<_>>().join("; "));
        let figures = [min, median, p90, p95, p99, max, mean, stddev, total];
        let cells = figures.into_iter().zip(&columns[1..]).map(|(figure, column)| {
            // Only a time is known to grow with the length of a call.
            let seen = if TIMES.contains(&key) { seen } else { seen.min(Completeness::Partial) };
            at_least(seen.lower_bounds().contains(&column.title), units::of(key)(figure)).into()
        });
        [label].into_iter().chain(cells).collect()
    })
}

pub fn percentiles(metrics: &Figures, is_traced: bool, seen: Completeness) -> Card {
    let figure = |key| Some((key, metrics.value(key)?));
    let has_children =
        figure("wall_ns").zip(figure("self_ns")).is_some_and(|((_, wall), (_, own))| own.total < wall.total);
    let times = TIMES.into_iter().filter(|&key| key != "self_ns" || has_children).filter_map(figure);
    let note = if is_traced {
        figure("wall_ns").map(|(_, wall)| format!("over {}", units::count(wall.count, "call")))
    } else {
        figure("blocked_ns").map(|_| {
            "wall and cpu are timed; the others are from a separate pass under the tracer".to_owned()
        })
    };
    Card::new("Percentiles").note(note.unwrap_or_default()).with(rows(times, is_traced, seen))
}

pub fn other_metrics(metrics: &Figures, seen: Completeness) -> Card {
    let others = metrics.0.iter().filter(|(key, _)| !TIMES.contains(&&**key));
    let (zero, some): (Vec<_>, Vec<_>) = others
        .filter_map(|(key, metric)| Some((&**key, metric.value()?)))
        .partition(|(_, values)| values.min == 0.0 && values.max == 0.0);
    let zero: Vec<String> = zero.into_iter().map(|(key, _)| units::words(key)).collect();
    let zero =
        (!zero.is_empty()).then(|| Block::text(format!("Zero in every call: {}.", some_of(&zero, 40))));
    Card::new("Other metrics").note("for one call").with(rows(some.into_iter(), false, seen)).with(zero)
}
