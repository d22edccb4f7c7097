//! The cards and the headline on a function that was benchmarked.

use super::elements::{Axis, Card, Chart, Fact, Headline, Text, Visibility};
use super::metric_list::MetricList;
use crate::analysis::benchmark::has_native_memory;
use crate::model::benchmark::Benchmark;
use crate::report::units;
use crate::text::{bytes, count, duration, some_of};

const MAX_OUTLIERS_NAMED: usize = 6;
const MAX_DOTS: usize = 300;

fn calls_per_second(benchmark: &Benchmark) -> String {
    let decimals = if benchmark.calls_per_second < 100.0 { 2 } else { 0 };
    format!("{:.decimals$}", benchmark.calls_per_second)
}

pub fn headline(benchmark: Option<&Benchmark>, metrics: &MetricList) -> Headline {
    let mut headline = Headline::default();
    if let Some(wall) = metrics.get("wall_ns") {
        let time = duration(wall.median);
        headline.text = match (metrics.get("warm_wall_ns"), metrics.get("cold_wall_ns")) {
            (Some(warm), _) => {
                format!("A call takes {time} cold, and {} from its cache", duration(warm.median))
            }
            (_, Some(cold)) => format!("A call takes {time}, and {} with cold caches", duration(cold.median)),
            (None, None) => format!("A call takes {time}"),
        }
        .into();
        headline.figures.push(("median", duration(wall.median).into()));
        headline.figures.push(("mean", duration(wall.mean).into()));
        headline.figures.push(("p99 of the iterations", duration(wall.p99).into()));
    }
    if let Some(benchmark) = benchmark {
        headline.figures.push(("calls a second", calls_per_second(benchmark).into()));
        if let Some(peak) = metrics.get("peak_memory_bytes") {
            headline.figures.push(("peak memory", bytes(peak.median).into()));
        }
    }
    headline
}

/// Says how much was timed.
pub fn sample_size_card(benchmark: &Benchmark, calls: u64) -> Card {
    let iterations = count(benchmark.iterations, "iteration");
    let processes = count(benchmark.samples.len() as u64, "process");
    let text = Text::count(calls, "call").map(|calls| format!("{iterations} in {processes}, {calls} in all"));
    Card::evidence(vec![Fact::unlabelled(text).one_line()]).attached()
}

/// Gives the interval of the mean, the peak memory and the outliers.
pub fn results_card(benchmark: &Benchmark, metrics: &MetricList) -> Card {
    let [low, high] = benchmark.interval_ns.map(duration);
    let mean = format!("{low} to {high} (95 % interval); {} calls a second", calls_per_second(benchmark));
    let mut facts = Vec::new();
    if benchmark.iterations > 1 {
        facts.push(Fact::new("Mean", mean).one_line());
    }

    if let (Some(allocated), Some(resident)) =
        (metrics.get("peak_memory_bytes"), metrics.get("peak_rss_bytes"))
    {
        let memory = format!(
            "{} allocated in a call; {} resident in the process",
            bytes(allocated.median),
            bytes(resident.median)
        );
        facts.push(Fact::new("Peak memory", memory).one_line());
        if let Some(growth) = metrics.get("peak_rss_growth_bytes")
            && has_native_memory(allocated.median, growth.median)
        {
            let growth = format!("the resident memory grew by {} in the first call", bytes(growth.median));
            facts.push(Fact::new("With native allocations", growth).one_line());
        }
    }
    if let Some(warm) = metrics.get("warm_wall_ns") {
        let times = format!(
            "the times above are with its cache cleared; a warm call takes {}",
            duration(warm.median)
        );
        facts.push(Fact::new("Cache", Text::from(times).shown(Visibility::SUMMARY_ONLY)).one_line());
    }
    if let Some(cold) = metrics.get("cold_wall_ns") {
        let times = format!(
            "it fills caches in its arguments or in what it calls; a cold call takes {}",
            duration(cold.median)
        );
        facts.push(Fact::new("Cache", Text::from(times).shown(Visibility::SUMMARY_ONLY)).one_line());
    }
    if benchmark.input.fresh_args {
        let freshness =
            Text::from("each call gets fresh ones, which are not timed").shown(Visibility::SUMMARY_ONLY);
        facts.push(Fact::new("Arguments", freshness).one_line());
    }
    let outliers: Vec<String> = benchmark.outliers.iter().map(|outlier| duration(outlier.wall_ns)).collect();
    facts.push(Fact::new("Outliers, which count too", some_of(&outliers, MAX_OUTLIERS_NAMED)));
    Card::evidence(facts)
}

/// Charts the time of each iteration, so that drift and differences between processes show.
pub fn iterations_card(benchmark: &Benchmark) -> Card {
    let mut iterations: Vec<(usize, f64)> = Vec::new();
    for (process, samples) in benchmark.samples.iter().enumerate() {
        iterations.extend(samples.wall_ns.iter().map(|&time_ns| (process, time_ns)));
    }
    let x_axis = Axis::linear([iterations.len() as f64 + 1.0], units::unitless);
    let y_axis =
        Axis::logarithmic(iterations.iter().map(|&(_, time_ns)| time_ns), duration).spanning_at_least(1.1);
    let mut chart = Chart::new("The time of a call in each iteration", x_axis, y_axis);
    let stride = iterations.len().div_ceil(MAX_DOTS).max(1);
    for (index, &(process, time_ns)) in iterations.iter().enumerate().step_by(stride) {
        let tooltip = format!("iteration {}, in process {}: {}", index + 1, process + 1, duration(time_ns));
        chart.add_dot((index as f64 + 1.0, time_ns), ["main", "second"][process % 2], tooltip);
    }
    let card = Card::detail("Iterations")
        .narrow()
        .note("a call's time in each; the colour changes with the process")
        .with(chart);
    if stride > 1 { card.note(format!("one in {stride} is drawn")) } else { card }
}

pub fn input_card(benchmark: &Benchmark) -> Card {
    let input = &benchmark.input;
    let freshness = if input.fresh_args { ", made anew for each call" } else { "" };
    Card::detail("Input").with(vec![
        Fact::new("Setup", &input.setup),
        Fact::new("Arguments", format!("{}{freshness}", input.args)),
        Fact::new("Keyword arguments", &input.kwargs),
        Fact::new("Warm-up", count(input.warmup, "iteration")),
        Fact::new("Timing loop", format!("{} of each call's time", duration(input.loop_ns))),
    ])
}
