//! The report on a benchmark, a complexity run, a comparison or an overhead run.

use super::axis::Axis;
use super::chart::Chart;
use super::context::{self, Unavailable};
use super::table::{self, Cell, numbers, words};
use super::units::{self, whole};
use super::{
    Block, Card, Chapter, Document, FUNCTIONS_DETAILED, FUNCTIONS_LISTED, Finding, complexity, devices,
    explanation, function, latency, sentences, verdicts,
};
use crate::model::benchmark::Benchmark;
use crate::model::run::{Run, TimedFunction};
use crate::model::{Completeness, Measured, Report};
use crate::text::{bytes, count, duration, some_of};

const MOST_DOTS: usize = 300;

fn title(function: &TimedFunction) -> String {
    let revision = function.revision.as_ref().map(|commit| format!(" at {commit:.10}"));
    units::name(&format!("{}{}", function.name, revision.unwrap_or_default()))
}

fn finding(function: &TimedFunction) -> Finding {
    let explained = function.explanation.as_ref().and_then(Measured::value);
    let traced = function
        .bottleneck
        .as_ref()
        .filter(|_| explained.is_some())
        .map(|bottleneck| explanation::finding(bottleneck, explained));
    let Some(Finding { label, verdict, headline: largest_part, evidence, advice, .. }) = traced else {
        return own_finding(function);
    };
    let mut own = own_finding(function);
    if own.verdict.is_empty() {
        (own.label, own.verdict) = (label, verdict);
        own.headline = format!("{}; {largest_part}", own.headline);
    } else {
        own.figures.push(("bottleneck there", verdict));
    }
    own.evidence.extend(
        evidence.into_iter().map(|signal| format!("{} (under the tracer).", signal.trim_end_matches('.'))),
    );
    Finding { advice, ..own }
}

/// What the clock alone has to say.
fn own_finding(function: &TimedFunction) -> Finding {
    let mut finding = function.complexity.as_ref().map(complexity::finding).unwrap_or_default();
    if let Some(wall) = function.metrics.value("wall_ns").filter(|_| function.complexity.is_none()) {
        finding.headline = format!("A call takes {}", duration(wall.median));
        finding.figures = [("median", wall.median), ("mean", wall.mean), ("p99 of the iterations", wall.p99)]
            .map(|(label, time_ns)| (label, duration(time_ns)))
            .into();
    }
    if let Some(Benchmark { iterations, interval_ns, calls_per_second, outliers, samples, .. }) =
        &function.benchmark
    {
        finding.figures.push(("calls a second", units::plain(*calls_per_second)));
        finding.figures.extend(
            function.metrics.value("peak_memory_bytes").map(|peak| ("peak memory", bytes(peak.median))),
        );
        let [low, high] = interval_ns.map(duration);
        let outliers: Vec<String> = outliers.iter().map(|outlier| duration(outlier.wall_ns)).collect();
        let mean = format!(
            "The mean is {low} to {high} (95 % interval), from {} in {}",
            count(*iterations, "iteration"),
            count(samples.len() as u64, "process")
        );
        let outliers =
            (!outliers.is_empty()).then(|| format!("Outliers, which count too: {}", some_of(&outliers, 6)));
        finding.evidence.extend(sentences([mean].into_iter().chain(outliers)));
    }
    Finding { subject: title(function), ..finding }
}

fn iterations(benchmark: &Benchmark) -> Card {
    let processes = benchmark.samples.iter().enumerate();
    let times: Vec<(usize, f64)> = processes
        .flat_map(|(process, samples)| samples.wall_ns.iter().map(move |&time_ns| (process, time_ns)))
        .collect();
    let x = Axis::linear([times.len() as f64 + 1.0], units::plain);
    let mut chart = Chart::new(
        "The time of a call in each iteration",
        x,
        Axis::logarithmic(times.iter().map(|time| time.1), duration).at_least(1.1),
    );
    let stride = times.len().div_ceil(MOST_DOTS).max(1);
    for (index, &(process, time_ns)) in times.iter().enumerate().step_by(stride) {
        let tip = format!("iteration {}, in process {}: {}", index + 1, process + 1, duration(time_ns));
        chart.dot((index as f64 + 1.0, time_ns), ["main", "second"][process % 2], tip);
    }
    let thinned = if stride > 1 { format!("; one in {stride} is drawn") } else { String::new() };
    Card::new("Iterations")
        .narrow()
        .note(format!("a call's time in each; the colour changes with the process{thinned}"))
        .with(chart.block())
}

fn input(function: &TimedFunction, benchmark: &Benchmark) -> Card {
    let input = &benchmark.input;
    let facts = [
        ("setup", input.setup.clone()),
        (
            "arguments",
            format!("{}{}", input.args, if input.fresh_args { ", made anew for each call" } else { "" }),
        ),
        ("warm-up", count(input.warmup, "iteration")),
        ("timed calls", whole(function.calls)),
        ("timing loop", format!("{} of each call's time", duration(input.loop_ns))),
    ];
    Card::new("Input").with(Block::facts(facts.into_iter().filter(|(_, fact)| !fact.is_empty())))
}

fn chapter(function: &TimedFunction, unavailable: &mut Unavailable) -> Chapter {
    let (name, mut cards) = (title(function), Vec::new());
    unavailable.add_metrics(&name, &function.metrics);
    if let Some(found) = &function.complexity {
        cards.extend(complexity::cards(found, &name, unavailable));
    } else {
        cards.extend(
            function
                .metrics
                .value("wall_ns")
                .map(|wall| latency::histogram(wall, "iteration", Completeness::Whole)),
        );
        cards.extend(function.benchmark.as_ref().map(iterations));
        cards.push(latency::percentiles(&function.metrics, false, Completeness::Whole));
    }
    let size = if function.complexity.is_some() { " at the largest n" } else { "" };
    if let Some(explained) = function
        .explanation
        .as_ref()
        .and_then(|explained| unavailable.take("the split by cause and line", &name, explained))
    {
        unavailable.take("slow against typical", &name, &explained.slow_vs_typical);
        cards.extend(
            explanation::cards(explained)
                .into_iter()
                .map(|card| card.add_note(&format!("from a separate pass under the tracer{size}"))),
        );
    }
    cards.push(
        latency::other_metrics(&function.metrics, Completeness::Whole).note(format!("for one call{size}")),
    );
    cards.extend(function.benchmark.as_ref().map(|benchmark| input(function, benchmark)));
    Chapter { source: Some(function::source(&function.file, function.line)), ..Chapter::new(&name, cards) }
}

fn overview(functions: &[TimedFunction]) -> Chapter {
    let most_ns = functions
        .iter()
        .filter_map(|function| Some(function.metrics.value("wall_ns")?.median))
        .fold(0.0, f64::max);
    let columns = [
        words("function"),
        numbers("calls"),
        numbers("median"),
        numbers("mean"),
        numbers("p99"),
        numbers("peak memory"),
    ];
    let rows = table::of(&columns, functions, FUNCTIONS_LISTED, |function| {
        let times = function.metrics.value("wall_ns").map_or(["-"; 3].map(Cell::from), |wall| {
            [
                Cell::from(duration(wall.median)).bar(wall.median / most_ns, "main"),
                duration(wall.mean).into(),
                duration(wall.p99).into(),
            ]
        });
        let peak =
            function.metrics.value("peak_memory_bytes").map_or("-".into(), |peak| bytes(peak.median).into());
        [Cell::code(title(function)), whole(function.calls).into()]
            .into_iter()
            .chain(times)
            .chain([peak])
            .collect()
    });
    Chapter::new("Functions", [Card::default().with(rows)])
}

impl Document {
    pub fn of_run(report: &Report, run: &Run) -> Self {
        let mut unavailable = Unavailable::default();
        let mut chapters = vec![
            verdicts::chapter(report.comparisons()),
            verdicts::engines(report.engine_costs(), &mut unavailable),
        ];
        chapters.extend((run.functions.len() > 1).then(|| overview(&run.functions)));
        let subject = || run.functions.first().map(title).unwrap_or_default();
        let overall = verdicts::finding(report.comparisons()).or_else(|| {
            Some(Finding { subject: subject(), ..verdicts::cheapest_engine(report.engine_costs())? })
        });
        for (rank, function) in run.functions.iter().take(FUNCTIONS_DETAILED).enumerate() {
            let is_aside = rank > 0 || overall.is_some();
            chapters.push(Chapter {
                is_folded: is_aside,
                finding: is_aside.then(|| finding(function)),
                ..chapter(function, &mut unavailable)
            });
        }
        chapters.push(devices::chapter(&run.devices, &mut unavailable));
        chapters.push(unavailable.chapter());
        let merged = (!run.merged_from.is_empty())
            .then(|| ("merged from", count(run.merged_from.len() as u64, "run")));
        let ids = [("run", run.run_id.clone())].into_iter().chain(merged);
        chapters.push(Chapter::new("Environment", [context::machine(&run.environment, ids)]));

        let lost = context::losses(run.lost.iter().map(|(cause, number)| (*number, &**cause)));
        let warnings = lost
            .map(|lost| format!("events were lost: {lost}"))
            .into_iter()
            .chain(run.warnings.iter().cloned());
        let finding = overall.or_else(|| run.functions.first().map(finding));
        Self::new(
            report.kind().name(),
            context::setting(&run.started_at, &run.environment),
            finding,
            warnings.collect(),
            chapters,
        )
    }
}
