//! Puts a function's bottleneck into words: its class, the evidence and the advice.

use super::elements::{Fact, Text};
use crate::model::explanation::{Bottleneck, Explanation};
use crate::report::clip;

pub const LABEL: &str = "Bottleneck";
pub const CONTRAST_LABEL: &str = "Slow against typical";

/// Names the bottleneck's class. An older result that has no class gives "unknown".
pub fn class(bottleneck: &Bottleneck) -> String {
    if bottleneck.class.is_empty() { "unknown".to_owned() } else { clip::label(&bottleneck.class) }
}

pub fn facts(bottleneck: &Bottleneck, explanation: Option<&Explanation>) -> Vec<Fact> {
    // The full report has the class in the section's headline.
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
