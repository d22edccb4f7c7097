//! Charts of how long the calls took: a histogram, and the latency in each period of the trace.

use super::elements::{Axis, Block, Card, Chart, HistogramBin};
use super::metric_list::Number;
use crate::model::timeline::Period;
use crate::model::{Completeness, Distribution};
use crate::text::{count, duration, nanoseconds};

const MAX_CHART_BINS: usize = 56;
const MAX_TEXT_BINS: usize = 12;
/// The least ratio between the two edges of a bin. The buckets of a result's histogram are 1 % wide, so a
/// narrower bin could be empty merely because no bucket falls in it. Its labels would also look like its
/// neighbour's.
const MIN_BIN_RATIO: f64 = 1.02;
const MAX_PERIODS: usize = 256;
/// Among this many calls or fewer, p99 is the longest call, and gets no line of its own.
const MAX_CALLS_WITHOUT_P99: u64 = 100;

/// Counts the calls in each of `bins` equal parts of a scale. `position` maps a time to that scale,
/// from 0 to 1.
fn count_by_bin<N: Number>(wall: &Distribution<N>, bins: usize, position: impl Fn(f64) -> f64) -> Vec<u64> {
    let mut counts = vec![0_u64; bins];
    for (&value, &calls) in wall.histogram.values.iter().zip(&wall.histogram.counts) {
        let bin = ((position(value.to_f64()) * bins as f64) as usize).min(bins - 1);
        counts[bin] = counts[bin].saturating_add(calls);
    }
    counts
}

fn text_histogram<N: Number>(wall: &Distribution<N>) -> Block {
    let shortest = wall.min.to_f64().max(1.0);
    let log_span = (wall.max.to_f64().max(1.0) / shortest).ln();
    let bins = ((log_span / MIN_BIN_RATIO.ln()) as usize).clamp(1, MAX_TEXT_BINS);
    let edge = |bin: usize| duration(shortest * (log_span * bin as f64 / bins as f64).exp());
    let counts = count_by_bin(wall, bins, |time| (time / shortest).ln() / log_span);
    let describe = |(bin, count)| HistogramBin { from: edge(bin), to: edge(bin + 1), count };
    Block::TextHistogram(counts.into_iter().enumerate().map(describe).collect())
}

/// Gives `None` if the result has no buckets to draw.
fn histogram_chart<N: Number>(wall: &Distribution<N>, noun: &str, seen: Completeness) -> Option<Chart> {
    let shortest = wall.min.to_f64();
    let longest = wall.max.to_f64();
    let axis = Axis::logarithmic([shortest.max(0.1), longest.max(0.1)], duration).spanning_at_least(1.5);
    let narrowest_bins = (axis.value_at(1.0) / axis.value_at(0.0)).log(MIN_BIN_RATIO) as usize;
    // A few calls in many bins would show only noise.
    let bins = narrowest_bins.clamp(1, MAX_CHART_BINS).min(16 + 2 * wall.count.isqrt() as usize);
    let counts = count_by_bin(wall, bins, |time| axis.share(time));
    let max_count = counts.iter().copied().max().filter(|&max_count| max_count > 0)?;

    let description =
        format!("A histogram of wall time, from {} to {}", duration(shortest), duration(longest));
    let mut chart = Chart::of_counts(&description, axis, max_count);
    for (bin, &number) in counts.iter().enumerate().filter(|(_, number)| **number > 0) {
        let [from, to] = [bin, bin + 1].map(|edge| axis.value_at(edge as f64 / bins as f64));
        let tooltip = format!("{} to {}: {}", duration(from), duration(to), seen.total(count(number, noun)));
        chart.add_bar([from, to], number as f64, "main", tooltip);
    }
    for (label, time) in [("median", wall.median.to_f64()), ("p99", wall.p99.to_f64())] {
        chart.add_marker(time, format!("{label} {}", seen.percentile(duration(time))));
    }
    Some(chart)
}

fn note_unseen_calls(card: Card, seen: Completeness) -> Card {
    if seen == Completeness::Whole { card } else { card.note("only the calls that were seen are drawn") }
}

/// Shows the distribution of the wall time. `noun` is what was counted: a call, or an iteration.
///
/// The scale is logarithmic, so that a far tail leaves the bulk visible.
pub fn histogram<N: Number>(wall: &Distribution<N>, noun: &str, seen: Completeness) -> Card {
    let mut card = Card::new("Latency")
        .narrow()
        .note(format!("{noun}s by wall time, on a logarithmic scale"))
        .with(text_histogram(wall));
    if let Some(chart) = histogram_chart(wall, noun, seen) {
        card = card.with(chart);
    }
    note_unseen_calls(card, seen)
}

fn time_range(period: &Period) -> [f64; 2] {
    [period.start_ns as f64, period.start_ns.saturating_add(period.length_ns) as f64]
}

fn period_tooltip(period: &Period, seen: Completeness) -> String {
    format!(
        "At {}: {}, {}; median {}, p99 {}, longest {}",
        nanoseconds(period.start_ns),
        seen.total(count(period.calls, "call")),
        seen.total(count(period.errors, "error")),
        seen.percentile(nanoseconds(period.median_ns)),
        seen.percentile(nanoseconds(period.p99_ns)),
        seen.total(nanoseconds(period.max_ns))
    )
}

/// Gives a point in the middle of each period, and a break wherever periods are missing.
fn line_points(periods: &[Period], time_ns: fn(&Period) -> u64) -> Vec<Option<(f64, f64)>> {
    let mut points = Vec::new();
    let mut previous_end = 0.0;
    for period in periods {
        let [start, end] = time_range(period);
        if start > previous_end {
            points.push(None);
        }
        points.push(Some((start.midpoint(end), time_ns(period).max(1) as f64)));
        previous_end = end;
    }
    points
}

fn latency_chart(periods: &[Period], time_axis: Axis, seen: Completeness) -> Chart {
    let times = periods.iter().flat_map(|period| [period.median_ns, period.max_ns]);
    let y_axis =
        Axis::logarithmic(times.map(|time_ns| time_ns.max(1) as f64), duration).spanning_at_least(2.0);
    let mut chart =
        Chart::new("The median, p99 and longest wall time in each period", time_axis, y_axis).low();
    for period in periods {
        chart.add_region(time_range(period), "clear", period_tooltip(period, seen));
    }
    let mut add_line = |hue, meaning, time_ns| {
        chart.add_line(line_points(periods, time_ns), hue);
        chart.add_legend(hue, meaning);
    };
    if periods.iter().any(|period| period.calls > MAX_CALLS_WITHOUT_P99) {
        add_line("quiet", "longest", |period| period.max_ns);
        add_line("second", "p99", |period| period.p99_ns);
    } else {
        add_line("second", "longest", |period| period.max_ns);
    }
    add_line("main", "median", |period| period.median_ns);
    chart
}

fn calls_chart(periods: &[Period], time_axis: Axis, seen: Completeness) -> Chart {
    let max_calls = periods.iter().map(|period| period.calls).max().unwrap_or(0);
    let mut chart = Chart::of_counts("The calls that ended in each period", time_axis, max_calls).low();
    for period in periods {
        chart.add_bar(time_range(period), period.calls as f64, "quiet", period_tooltip(period, seen));
        if period.errors > 0 {
            chart.add_bar(
                time_range(period),
                period.errors as f64,
                "regressed",
                period_tooltip(period, seen),
            );
        }
    }
    chart.add_legend("quiet", "calls");
    if periods.iter().any(|period| period.errors > 0) {
        chart.add_legend("regressed", "errors");
    }
    chart
}

/// Shows the wall time and the number of calls in each period. Gives `None` if there is no period.
pub fn over_time(periods: &[Period], duration_ns: u64, seen: Completeness) -> Option<Card> {
    let periods = &periods[..periods.len().min(MAX_PERIODS)];
    let length_ns = periods.iter().map(|period| period.length_ns).max()?;
    let ends = periods.iter().map(|period| time_range(period)[1]);
    let time_axis = Axis::linear(ends.chain([duration_ns as f64]), duration);
    let card = Card::detail("Latency over time")
        .narrow()
        .note(format!("by when each call ended, in periods of {}", nanoseconds(length_ns)))
        .note("percentiles are within 7 %")
        .with(latency_chart(periods, time_axis, seen))
        .with(calls_chart(periods, time_axis, seen));
    Some(note_unseen_calls(card, seen))
}
