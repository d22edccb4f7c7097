//! The headline and the cards on a function whose work was counted.

use super::elements::{Card, Fact, Headline, Text};
use super::metric_list::MetricList;
use crate::model::work::Work;
use crate::report::units;
use crate::text::{plural_ending, with_commas};

/// Says what no count can see. Every report of counts needs this.
pub fn limits() -> Fact {
    Fact::new("Not counted", "work inside native code, waiting, and child processes. The count is not a time")
}

fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", with_commas(number), plural_ending(number, noun))
}

pub fn headline(work: &Work) -> Headline {
    Headline {
        text: format!("A call executes {}", counted(work.instructions, "bytecode instruction")).into(),
        figures: vec![
            ("instructions", Text::number(work.instructions)),
            ("Python calls", Text::number(work.python_calls)),
            ("native calls", Text::number(work.native_calls)),
        ],
        ..Headline::default()
    }
}

pub fn card(work: &Work, metrics: &MetricList) -> Card {
    let counts = format!(
        "{}, {}, {}",
        counted(work.instructions, "instruction"),
        counted(work.python_calls, "Python call"),
        counted(work.native_calls, "native call")
    );
    let mut facts = vec![Fact::new("Work", Text::summary_only(counts))];
    for (key, values) in metrics.measured().filter(|(key, _)| key.ends_with("work")) {
        let [least, most] = [values.min, values.max].map(units::unitless);
        let name = units::metric_name(key);
        if values.min < values.max {
            facts.push(Fact::new(
                "Varies",
                format!("the {name} of a call was from {least} to {most} instructions"),
            ));
        } else if key != "work" {
            facts.push(Fact::unlabelled(format!("The {name} of a call is {least} instructions")));
        }
    }
    facts.push(limits());
    Card::evidence(facts).attached()
}
