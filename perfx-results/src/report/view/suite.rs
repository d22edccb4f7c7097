//! The main section on a run of many benchmarks, which has a row for each in place of a section.

use std::collections::HashSet;

use indexmap::IndexMap;

use super::elements::{Card, Cell, Column, Fact, Headline, Limit, Section, Table, Text, Visibility};
use super::{bottleneck, timed_function, verdicts, work};
use crate::model::comparison::{Comparison, Verdict};
use crate::model::run::{Run, TimedFunction};
use crate::model::unmeasured::{Status, Unmeasured};
use crate::model::{Report, ReportKind};
use crate::report::{clip, comparison};
use crate::text::{bytes, count, duration, with_commas};

const ROWS: Limit = Limit::in_full(1_000);
/// How many regressions, and how many failures, the headline spells out.
const MAX_IN_EVIDENCE: usize = 4;
const MAX_SIMILAR_WARNINGS: usize = 3;

/// Returns whether a result is better shown as a table of benchmarks than function by function.
pub fn is_suite(report: &Report, run: &Run) -> bool {
    if !matches!(report.kind(), ReportKind::Benchmark | ReportKind::Comparison) {
        return false;
    }
    let comparisons = report.comparisons();
    let mut names: HashSet<&str> = run.functions.iter().map(|function| function.name.as_str()).collect();
    // The function that `--vs` names is a baseline, and not another benchmark.
    for baseline in comparisons.iter().filter_map(|row| row.against.as_deref()) {
        names.remove(baseline);
    }
    names.extend(run.unmeasured.iter().map(|one| one.function.as_str()));
    // A comparison of two files has no functions, and only a suite's benchmarks have `::` in their names.
    names.extend(comparisons.iter().map(|row| row.function.as_str()).filter(|name| name.contains("::")));
    let has_no_figures = run.functions.is_empty() && !run.unmeasured.is_empty();
    names.len() > 1 || has_no_figures || run.unmeasured.iter().any(Unmeasured::has_failed)
}

/// Counts the benchmarks by what became of them, worst first. Each counts once, under its worst outcome.
fn outcomes(run: &Run, comparisons: &[Comparison]) -> Vec<(&'static str, u64)> {
    let mut order = vec![Verdict::Regressed.name(), Status::Failed.name(), Status::Changed.name()];
    order.extend([Verdict::Inconclusive, Verdict::Improved, Verdict::Unchanged].map(Verdict::name));
    order.extend([
        Status::OnlyCurrent.name(),
        Status::OnlyBaseline.name(),
        "measured",
        Status::Skipped.name(),
    ]);

    let mut all: Vec<(&str, &str)> = Vec::new();
    all.extend(comparisons.iter().map(|row| (row.function.as_str(), row.verdict.name())));
    all.extend(run.unmeasured.iter().map(|one| (one.function.as_str(), one.status.name())));
    if comparisons.is_empty() && run.functions.iter().all(|function| function.revision.is_none()) {
        all.extend(run.functions.iter().map(|function| (function.name.as_str(), "measured")));
    }
    let mut counted = HashSet::new();
    let mut numbers = Vec::new();
    for outcome in order {
        let number = all.iter().filter(|(name, one)| *one == outcome && counted.insert(*name)).count();
        if number > 0 {
            numbers.push((outcome, number as u64));
        }
    }
    numbers
}

/// Gives a sentence such as "20 benchmarks against main: 1 regressed, 19 unchanged".
fn summary_sentence(outcomes: &[(&str, u64)], comparisons: &[Comparison]) -> String {
    let total = count(outcomes.iter().map(|(_, number)| number).sum(), "benchmark");
    let against = match comparisons.iter().find_map(|row| row.against.as_ref()) {
        Some(baseline) => format!(" against {}", clip::label(baseline)),
        None => String::new(),
    };
    let parts: Vec<String> = outcomes.iter().map(|(outcome, number)| format!("{number} {outcome}")).collect();
    format!("{total}{against}: {}", parts.join(", "))
}

fn evidence_card(run: &Run, comparisons: &[Comparison]) -> Card {
    let regressions =
        verdicts::suite_rows(comparisons).into_iter().filter(|row| row.verdict == Verdict::Regressed);
    let mut sentences: Vec<String> = regressions.take(MAX_IN_EVIDENCE).map(comparison::sentence).collect();
    for failure in run.unmeasured.iter().filter(|one| one.has_failed()).take(MAX_IN_EVIDENCE) {
        sentences.push(format!("The benchmark {} failed: {}", failure.function, failure.explanation()));
    }
    Card::evidence(sentences.into_iter().map(Fact::list_item).collect()).shown(Visibility::DETAIL)
}

fn median_of(function: &TimedFunction, metric: &str) -> Option<f64> {
    function.metrics.value(metric).map(|values| values.median)
}

/// Returns whether the function is one of asv's benchmarks of the process's peak memory.
fn is_of_peak_memory(function: &TimedFunction) -> bool {
    function.input().is_some_and(|input| input.is_peak_memory)
}

fn figures_card(functions: &[TimedFunction]) -> Card {
    let time =
        |function: &TimedFunction| median_of(function, "wall_ns").filter(|_| !is_of_peak_memory(function));
    let interval = |function: &TimedFunction| {
        time(function)?;
        let timed = function.benchmark.as_ref().filter(|timed| timed.samples.len() > 1)?;
        let [low, high] = timed.interval_ns.map(duration);
        Some(format!("{low} to {high}"))
    };
    let mean_title = Text::abridged("mean (95 % interval)", "95 % interval of the mean");
    let table = Table::of(functions, ROWS)
        .column(Column::name("benchmark"), |function| Cell::code(timed_function::title(function)))
        .sparse_column(Column::figure("median"), |function| time(function).map(duration))
        .sparse_column(Column::words(mean_title).after("  ").width(20), |function| interval(function))
        .sparse_column(Column::figure("warm"), |function| median_of(function, "warm_wall_ns").map(duration))
        .sparse_column(Column::figure("cold"), |function| median_of(function, "cold_wall_ns").map(duration))
        .sparse_column(Column::figure("instructions").width(13), |function| {
            median_of(function, "work").map(|median| with_commas(median.round() as u64))
        })
        .sparse_column(Column::figure(Text::abridged("memory", "peak memory of a call")), |function| {
            median_of(function, "peak_memory_bytes").map(bytes)
        })
        .sparse_column(Column::figure(Text::abridged("resident", "peak resident memory")), |function| {
            if is_of_peak_memory(function) { median_of(function, "peak_rss_bytes").map(bytes) } else { None }
        })
        .sparse_column(Column::words("bottleneck").after("  ").width(12), |function| {
            function.explanation.as_ref()?.value()?;
            function.bottleneck.as_ref().map(bottleneck::class)
        });
    Card::untitled(table)
}

/// Gives the run's warnings. One that many benchmarks have earned is shown once, so as not to bury the rest.
pub fn warnings(run: &Run) -> Vec<Text> {
    let mut by_code: IndexMap<&str, Vec<&str>> = IndexMap::new();
    for (code, text) in run.warnings.entries() {
        by_code.entry(code).or_default().push(text);
    }
    let mut shown = Vec::new();
    for texts in by_code.into_values() {
        if texts.len() > MAX_SIMILAR_WARNINGS {
            let more = texts.len() - 1;
            shown.push(format!("{}. --format json has {more} more warnings like this one", texts[0]).into());
        } else {
            shown.extend(texts.into_iter().map(Text::from));
        }
    }
    shown
}

pub fn section(run: &Run, comparisons: &[Comparison]) -> Section {
    let outcomes = outcomes(run, comparisons);
    let sentence = summary_sentence(&outcomes, comparisons);
    let worst = outcomes.first().map_or("", |(outcome, _)| outcome);
    let has_verdict = !comparisons.is_empty() || worst == Status::Failed.name();

    let mut cards = vec![evidence_card(run, comparisons)];
    if comparisons.is_empty() {
        cards.push(figures_card(&run.functions));
    } else {
        cards.extend(verdicts::suite_cards(comparisons));
        cards.push(
            Card { title: "All figures".into(), is_folded: true, ..figures_card(&run.functions) }
                .shown(Visibility::DETAIL),
        );
    }
    cards.push(Card::untitled(Fact::unlabelled(format!("{sentence}."))).shown(Visibility::SUMMARY_ONLY));
    let is_counted = run.functions.iter().any(|function| function.metrics.value("work").is_some());
    if is_counted || comparisons.iter().any(|row| row.metric.ends_with("work")) {
        cards.push(Card::evidence(vec![work::limits()]).attached());
    }
    let headline = Headline {
        label: "Verdict".into(),
        verdict: if has_verdict { worst.into() } else { Text::default() },
        text: sentence.into(),
        ..Headline::default()
    };
    Section { headline: Some(headline), is_main: true, ..Section::new(Text::detail("Benchmarks"), cards) }
}
