//! Where and when a result was measured, and which events were lost meanwhile.

use super::elements::{Card, Fact, Text, Visibility};
use crate::model::{Conditions, Environment};
use crate::text::{bytes, some_of};

const MAX_LOSSES_NAMED: usize = 20;

/// Writes a place in the source as `file:line`. Line 0 stands for native code, which has no line, and gives
/// the file alone.
pub fn source(file: &str, line: u32) -> String {
    if line == 0 { file.to_owned() } else { format!("{file}:{line}") }
}

fn commit(conditions: &Conditions) -> Option<String> {
    let changes = if conditions.git_dirty == Some(true) { " with changes" } else { "" };
    Some(format!("{:.10}{changes}", conditions.git_commit.as_ref()?))
}

/// Gives the few facts that head a report.
pub fn setting(started_at: &str, environment: &Environment, commit_visibility: Visibility) -> Vec<Text> {
    let mut setting = Vec::new();
    if let Some(to_the_second) = started_at.get(..19) {
        setting.push(Text::detail(format!("{} UTC", to_the_second.replace('T', " "))));
    }
    setting.push(format!("Python {}", environment.python).into());
    setting.push(format!("Linux {}", environment.kernel).into());
    setting.push(Text::from(&environment.cpu));
    if let Some(commit) = environment.conditions.as_ref().and_then(commit) {
        setting.push(Text::from(format!("commit {commit}")).shown(commit_visibility));
    }
    setting
}

/// Makes a fact that is left out if its value is not known.
pub fn optional_fact(label: &str, value: Option<impl ToString>) -> Fact {
    Fact::new(label, Text::detail(value.map(|value| value.to_string()).unwrap_or_default()))
}

fn condition_facts(conditions: &Conditions) -> [Fact; 7] {
    let build = if conditions.python_debug_build { ", a debug build" } else { "" };
    let interpreter =
        format!("{} ({}{build})", conditions.python_executable, conditions.python_implementation);
    let thread_settings: Vec<String> =
        conditions.thread_settings.iter().map(|(name, value)| format!("{name}={value}")).collect();
    [
        optional_fact("Usable CPUs", conditions.usable_cpus),
        optional_fact("Governor", conditions.governor.as_ref()),
        optional_fact("Memory", conditions.memory_bytes.map(|memory| bytes(memory as f64))),
        Fact::new("System", &conditions.os),
        Fact::new("Interpreter", interpreter),
        Fact::new("Thread pools", thread_settings.join(" ")),
        optional_fact("Commit", commit(conditions)),
    ]
}

/// Describes the machine, and ends with `more_facts`.
pub fn machine_card(environment: &Environment, more_facts: Vec<Fact>) -> Card {
    let mut facts = vec![
        Fact::new("Python", &environment.python),
        Fact::new("Linux", &environment.kernel),
        Fact::new("CPU", &environment.cpu),
        optional_fact("CPUs", environment.cpus),
        optional_fact("Cores", environment.cores),
    ];
    if let Some(conditions) = &environment.conditions {
        facts.extend(condition_facts(conditions));
    }
    facts.push(Fact::new("perfx", &environment.perfx));
    facts.extend(more_facts);
    Card::detail("Machine").narrow().with(facts)
}

/// Lists the number of lost events for each cause. Gives `None` if nothing was lost.
pub fn losses<'a>(by_cause: impl IntoIterator<Item = (u64, &'a str)>) -> Option<Text> {
    let lost: Vec<(u64, &str)> = by_cause.into_iter().filter(|(number, _)| *number > 0).collect();
    if lost.is_empty() {
        return None;
    }
    Some(Text::with_numbers(|format| {
        let items: Vec<String> =
            lost.iter().map(|&(number, cause)| format!("{} ({cause})", format(number))).collect();
        some_of(&items, MAX_LOSSES_NAMED)
    }))
}

/// Gives the warning about lost events with which the full report opens.
pub fn loss_warning<'a>(by_cause: impl IntoIterator<Item = (u64, &'a str)>) -> Option<Text> {
    Some(losses(by_cause)?.map(|lost| format!("events were lost: {lost}")).shown(Visibility::DETAIL))
}
