//! The section on one function that perfx called itself, to benchmark it or to fit its complexity.

use super::elements::{Card, Headline, Section, Text, Visibility};
use super::metric_list::MetricList;
use super::unavailable::Unavailable;
use super::{benchmark, bottleneck, complexity, environment, explanation, gpu, latency, percentiles, work};
use crate::model::Completeness;
use crate::model::explanation::{Bottleneck, Explanation};
use crate::model::run::TimedFunction;
use crate::report::clip;
use crate::report::phrases;
use crate::text::capitalized;

const SEPARATE_PASS: &str = "from a separate pass under the tracer";

/// Names the function, with its commit if it is the baseline of `--against`.
pub fn title(function: &TimedFunction) -> String {
    match &function.revision {
        Some(commit) => format!("{} at {commit:.10}", function.name),
        None => function.name.clone(),
    }
}

/// Gives what the pass under the tracer found, if there was one.
fn traced(function: &TimedFunction) -> Option<(&Bottleneck, &Explanation)> {
    Some((function.bottleneck.as_ref()?, function.explanation.as_ref()?.value()?))
}

fn headline(function: &TimedFunction, metrics: &MetricList) -> Headline {
    let mut headline = match (&function.complexity, &function.work) {
        (Some(estimates), _) => complexity::headline(estimates),
        (None, Some(counted)) => work::headline(counted),
        (None, None) => benchmark::headline(function.benchmark.as_ref(), metrics),
    };
    headline.subject = clip::name(&title(function)).into();
    let Some((verdict, explained)) = traced(function) else { return headline };

    let class = Text::from(bottleneck::class(verdict));
    if function.complexity.is_some() {
        headline.figures.push(("bottleneck there", class));
        return headline;
    }
    headline.label = bottleneck::LABEL.into();
    headline.verdict = class;
    if let Some(largest_cause) = phrases::largest_cause(explained) {
        headline.text = headline.text.map(|text| format!("{text}; {largest_cause}"));
    }
    headline
}

fn timing_cards(function: &TimedFunction, metrics: &MetricList) -> Vec<Card> {
    let mut cards = Vec::new();
    if let Some(wall) = function.metrics.value("wall_ns") {
        cards.push(latency::histogram(wall, "iteration", Completeness::Whole).shown(Visibility::DETAIL));
    }
    let Some(timed) = &function.benchmark else {
        cards.push(percentiles::of_benchmark(metrics).shown(Visibility::DETAIL));
        return cards;
    };
    cards.push(benchmark::sample_size_card(timed, function.calls));
    cards.push(benchmark::iterations_card(timed));
    cards.push(percentiles::of_benchmark(metrics));
    cards.push(benchmark::results_card(timed, metrics));
    cards
}

pub fn section(function: &TimedFunction, unavailable: &mut Unavailable) -> Section {
    let name = title(function);
    let metrics = MetricList::of_benchmark(&function.metrics);
    let section = |cards| Section {
        source: Some(environment::source(&function.file, function.line).into()),
        headline: Some(headline(function, &metrics)),
        ..Section::new(&name, cards)
    };
    if let Some(counted) = &function.work {
        return section(vec![work::card(counted, &metrics)]);
    }
    metrics.record_missing(&name, unavailable);
    let mut cards = match &function.complexity {
        Some(estimates) => complexity::cards(estimates, &name, unavailable),
        None => timing_cards(function, &metrics),
    };

    if let Some((verdict, explained)) = traced(function) {
        let card = Card::evidence(bottleneck::facts(verdict, Some(explained))).note("under the tracer");
        cards.push(Card { title: capitalized(SEPARATE_PASS).into(), ..card });
    }
    let size = if function.complexity.is_some() { " at the largest n" } else { "" };
    if let Some(explained) = &function.explanation {
        for card in explanation::cards(explained, &name, unavailable) {
            cards.push(card.note(format!("{SEPARATE_PASS}{size}")).shown(Visibility::DETAIL));
        }
    }
    cards.push(Card::new(Text::detail("Resources")).attached().with(gpu::facts(&metrics)));
    cards.push(percentiles::others_of_benchmark(&metrics).note(format!("for one call{size}")));
    cards.extend(function.benchmark.as_ref().map(benchmark::input_card));
    section(cards)
}
