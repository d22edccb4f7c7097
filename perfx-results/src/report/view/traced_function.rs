//! The section on one traced function.

use super::cells::count_text;
use super::elements::{Card, Fact, Headline, Section, Text, Visibility};
use super::metric_list::MetricList;
use super::unavailable::Unavailable;
use super::{
    bottleneck, calls, environment, explanation, gpu, kept_call, latency, percentiles, processes, regions,
    usage, values,
};
use crate::model::completeness::coverage_percent;
use crate::model::{Completeness, Distribution, FunctionResult, Measured};
use crate::report::{clip, phrases};
use crate::text::{count, nanoseconds};

/// Gives a phrase such as "7.0 % coverage".
pub fn coverage(function: &FunctionResult) -> String {
    format!("{} coverage", coverage_percent(function.work_seen()))
}

pub fn engine_and_coverage(function: &FunctionResult) -> String {
    let censored = if function.censored.is_some() { " (censored)" } else { "" };
    format!("{} engine, {}{censored}", function.engine, coverage(function))
}

fn describe_open_calls(function: &FunctionResult) -> Option<String> {
    let oldest = function.open_calls.iter().max_by_key(|call| call.age_ns)?;
    let open = count(function.open_call_count, "call");
    Some(format!("{open} had not ended, the oldest after {}", calls::age(oldest)))
}

fn main_fact(function: &FunctionResult) -> String {
    if let Some(cause) = function.explanation.value().and_then(phrases::largest_cause) {
        return cause;
    }
    if let Some(wall) = function.metrics.wall_ns.value() {
        return format!(
            "A typical call takes {}",
            function.completeness().percentile(nanoseconds(wall.median))
        );
    }
    describe_open_calls(function).unwrap_or_else(|| "No call was seen".to_owned())
}

fn headline(function: &FunctionResult) -> Headline {
    let seen = function.completeness();
    let mut figures =
        vec![("calls", count_text(function.calls, seen)), ("errors", count_text(function.errors, seen))];
    if let Some(wall) = function.metrics.wall_ns.value() {
        figures.push(("median", seen.percentile(nanoseconds(wall.median)).into()));
        figures.push(("p99", seen.percentile(nanoseconds(wall.p99)).into()));
        figures.push(("longest", seen.total(nanoseconds(wall.max)).into()));
        figures.push(("total", seen.total(nanoseconds(wall.total)).into()));
    }
    if function.open_call_count > 0 {
        figures.push(("still open", Text::number(function.open_call_count)));
    }
    if seen != Completeness::Whole {
        figures.push(("coverage", coverage_percent(function.work_seen()).into()));
    }
    Headline {
        label: bottleneck::LABEL.into(),
        verdict: bottleneck::class(&function.bottleneck).into(),
        subject: clip::name(&function.name).into(),
        text: main_fact(function).into(),
        figures,
    }
}

/// Says how many calls were seen, and how far the figures can be trusted.
fn opening_cards(function: &FunctionResult) -> [Card; 2] {
    let notes = function.notes.iter().map(|note| Fact::new("Note", note)).collect();

    let seen = function.completeness();
    let counts = format!(
        "{}, {}, {} still open; {}",
        seen.total(count(function.calls, "call")),
        seen.total(count(function.errors, "error")),
        function.open_call_count,
        engine_and_coverage(function)
    );
    // The full report has the counts among the headline's figures, and the engine and the coverage beside the
    // section's title.
    let mut facts = vec![Fact::unlabelled(Text::summary_only(counts)).one_line()];
    if let Some(bounds) = phrases::lower_bounds(function) {
        facts.push(Fact::unlabelled(format!("{bounds}.")));
    }
    [Card::evidence(notes).attached(), Card::evidence(facts).attached()]
}

/// Gives the cards that need at least one call to have ended.
fn timing_cards(
    function: &FunctionResult,
    wall: &Distribution,
    metrics: &MetricList,
    trace_duration_ns: u64,
    unavailable: &mut Unavailable,
) -> Vec<Card> {
    let seen = function.completeness();
    // A script runs once and a region may, and one call has no percentiles to speak of.
    let is_one_call = function.calls == 1 && (function.is_script() || function.is_region());
    let of_many_calls = Visibility::detail_unless(!is_one_call);
    let mut cards = vec![percentiles::of_trace(metrics, seen).shown(of_many_calls)];
    metrics.record_missing(&function.name, unavailable);
    cards.extend(explanation::cards(&function.explanation, &function.name, unavailable));
    match &function.explanation {
        _ if function.is_region() => cards.push(regions::call_card(function, metrics)),
        Measured::Value(_) => {
            let mut facts = usage::facts(metrics);
            facts.extend(gpu::facts(metrics));
            cards.push(Card::new(Text::detail("Resources")).with(facts));
        }
        Measured::Unavailable { unavailable: reason } if function.metrics.cpu_ns.value().is_some() => {
            let fact = Fact::new("The explanation is unavailable", Text::summary_only(reason));
            cards.push(Card::untitled(fact).attached());
        }
        // The table of percentiles has already said why there is not even a CPU time.
        Measured::Unavailable { .. } => {}
    }
    cards.extend(values::exceptions_card(function, unavailable));
    cards.extend(values::growth_cards(function, unavailable));
    cards.push(latency::histogram(wall, "call", seen).shown(of_many_calls));
    if let Some(periods) = unavailable.check("latency over time", &function.name, &function.over_time) {
        cards.extend(latency::over_time(periods, trace_duration_ns, seen));
    }
    cards.push(calls::slowest(&function.slowest_calls).shown(of_many_calls));
    // The kept calls of a function with groups are in their sections.
    if function.groups.is_empty() {
        cards.extend(kept_call::cards("call", &function.slowest_calls, None));
    }
    cards
}

/// Mentions the calls that are in no figure, because they were cut by a gap or have not ended.
fn untimed_calls_card(function: &FunctionResult) -> Card {
    let mut facts = Vec::new();
    // If no call has ended, the open calls are the headline already.
    if function.metrics.wall_ns.value().is_some()
        && let Some(open) = describe_open_calls(function)
    {
        facts.push(Fact::unlabelled(Text::detail(open)));
    }
    if let Some(censored) = &function.censored
        && censored.cut_calls > 0
    {
        let cut = count(censored.cut_calls, "call");
        let text = format!("{cut} cut by a gap, the longest after {}", nanoseconds(censored.longest_cut_ns));
        facts.push(Fact::new("Not timed", text).indent(2).one_line());
    }
    Card { is_evidence: !function.is_entry_point(), ..Card::untitled(facts).attached() }
}

/// Makes the section. That of an entry point has no verdict, since its calls do unlike work.
pub fn section(function: &FunctionResult, trace_duration_ns: u64, unavailable: &mut Unavailable) -> Section {
    let seen = function.completeness();
    let metrics = MetricList::of_trace(&function.metrics);
    let explanation = function.explanation.value();
    // For a script, the findings say what is wrong, and the summary gives no other verdict.
    let is_explained = explanation.is_some() || function.is_region();
    let has_verdict = is_explained && function.metrics.wall_ns.value().is_some() && !function.is_script();

    let mut cards = Vec::new();
    if !function.is_entry_point() {
        cards.extend(opening_cards(function));
        let verdict = bottleneck::facts(&function.bottleneck, explanation);
        cards.push(Card::evidence(verdict).shown(Visibility::detail_unless(has_verdict)));
    }
    match &function.metrics.wall_ns {
        Measured::Value(wall) => {
            cards.extend(timing_cards(function, wall, &metrics, trace_duration_ns, unavailable));
        }
        Measured::Unavailable { unavailable: reason } => {
            unavailable.add("every metric", &function.name, reason);
            let fact = Fact::new("Timings are unavailable", Text::summary_only(reason)).one_line();
            cards.push(Card::untitled(fact).attached());
        }
    }
    cards.push(untimed_calls_card(function));
    cards.extend(processes::calls_of_function(function));
    cards.push(calls::by_test(&function.tests, seen));
    if !function.is_entry_point() {
        cards.push(calls::still_open(&function.open_calls));
    }
    cards.push(percentiles::others_of_trace(&metrics, seen));

    let source = environment::source(&function.file, function.line);
    let with_engine = format!("{} · {}", clip::name(&source), clip::label(&engine_and_coverage(function)));
    Section {
        source: Some(Text::abridged(source, with_engine)),
        headline: if function.is_entry_point() { None } else { Some(headline(function)) },
        ..Section::new(&function.name, cards)
    }
}
