//! Puts a function's bottleneck into words: its class, the evidence and the advice.

use super::elements::{Fact, Text};
use crate::model::breakdown;
use crate::model::explanation::{Bottleneck, Explanation};
use crate::report::clip;
use crate::text::percent;

pub const LABEL: &str = "Bottleneck";
pub const CONTRAST_LABEL: &str = "Slow against typical";

/// Names the bottleneck's class. An older result that has no class gives "unknown".
pub fn class(bottleneck: &Bottleneck) -> String {
    if bottleneck.class.is_empty() { "unknown".to_owned() } else { clip::label(&bottleneck.class) }
}

/// Names the largest cause of the time, and its line if one line has more than half of that cause.
pub fn headline(explanation: &Explanation) -> Option<String> {
    let largest = explanation.parts.first()?;
    let headline = format!("{} of the time is {}", percent(largest.share), breakdown::words(largest.cause));
    let lists = [&explanation.hot_lines, &explanation.waiting_lines, &explanation.await_lines];
    let mut lines = lists.into_iter().flatten().map(|line| &line.part);
    let main_line = lines.find(|line| line.cause == largest.cause && line.time_ns > largest.time_ns / 2);
    match main_line.and_then(|line| line.place.as_ref()) {
        Some(place) => Some(clip::name(&format!("{headline}, most of it at {place}"))),
        None => Some(headline),
    }
}

pub fn facts(bottleneck: &Bottleneck, explanation: Option<&Explanation>) -> Vec<Fact> {
    // The full report has the class in the section's finding.
    let mut facts = vec![Fact::new(LABEL, Text::summary_only(class(bottleneck)))];
    for signal in &bottleneck.evidence {
        facts.push(Fact::list_item(signal).indent(2));
    }
    if let Some(missing) = &bottleneck.missing {
        let text = format!("to name one bottleneck, perfx needs to see {missing}");
        facts.push(Fact::new("Undecided", text).indent(2));
    }
    for advice in &bottleneck.recommendations {
        facts.push(Fact::advice(format!("{advice}.")).indent(2));
    }
    if let Some(contrast) = explanation.and_then(|explanation| explanation.slow_vs_typical.value()) {
        facts.push(Fact::new(CONTRAST_LABEL, &contrast.summary));
    }
    facts
}
