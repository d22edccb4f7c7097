//! What ends every report: what could not be measured, and the machine.

use std::collections::{BTreeMap, BTreeSet};

use super::table::{self, Cell, words};
use super::{Block, Card, Chapter, units};
use crate::model::run::Figures;
use crate::model::{Environment, Measured};
use crate::report::phrases::commit;
use crate::text::{bytes, some_of};

const MOST_REASONS: usize = 60;

/// By the reason: what is missing, and whose it is.
#[derive(Default)]
pub struct Unavailable(BTreeMap<String, (Vec<String>, BTreeSet<String>)>);

impl Unavailable {
    pub fn add(&mut self, what: &str, owner: &str, reason: &str) {
        let (things, owners) = self.0.entry(units::sentence(reason)).or_default();
        things.push(units::label(what));
        owners.extend((!owner.is_empty()).then(|| units::label(owner)));
    }

    /// Gives the value, or notes why there is none.
    pub fn take<'a, T>(&mut self, what: &str, owner: &str, measured: &'a Measured<T>) -> Option<&'a T> {
        if let Measured::Unavailable { unavailable } = measured {
            self.add(what, owner, unavailable);
        }
        measured.value()
    }

    pub fn add_metrics(&mut self, owner: &str, metrics: &Figures) {
        for (key, metric) in &metrics.0 {
            self.take(&units::words(key), owner, metric);
        }
    }

    pub fn chapter(self) -> Chapter {
        let rows = table::of(
            &[words("what"), words("why")],
            self.0,
            MOST_REASONS,
            |(reason, (mut things, owners))| {
                let mut seen = BTreeSet::new();
                things.retain(|thing| seen.insert(thing.clone()));
                let owners = if owners.is_empty() {
                    String::new()
                } else {
                    format!("of {}", some_of(&Vec::from_iter(owners), 3))
                };
                let things = Cell { text: units::sentence(&some_of(&things, 40)), ..Cell::default() };
                vec![things.note(owners), Cell { text: reason, ..Cell::default() }]
            },
        );
        Chapter::new("Unavailable", [Card::default().with(rows)])
    }
}

/// What stands under the title.
pub fn setting(started_at: &str, environment: &Environment) -> Vec<String> {
    let date = started_at.get(..19).map(|date| format!("{} UTC", date.replace('T', " ")));
    let commit = environment.conditions.as_ref().and_then(commit).map(|commit| format!("commit {commit}"));
    let facts = [date, Some(format!("Python {}", environment.python)), Some(environment.cpu.clone()), commit];
    facts.into_iter().flatten().map(|fact| units::label(&fact)).collect()
}

/// `others` are facts to end with.
pub fn machine(environment: &Environment, others: impl IntoIterator<Item = (&'static str, String)>) -> Card {
    let Environment { perfx, python, kernel, cpu, cpus, cores, conditions } = environment;
    let number = |number: &Option<usize>| number.map(|number| number.to_string());
    let mut facts = vec![
        ("Python", Some(python.clone())),
        ("Linux", Some(kernel.clone())),
        ("CPU", Some(cpu.clone())),
        ("CPUs", number(cpus)),
        ("cores", number(cores)),
    ];
    if let Some(conditions) = conditions {
        let threads: Vec<String> =
            conditions.thread_settings.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let build = if conditions.python_debug_build { ", a debug build" } else { "" };
        facts.extend([
            ("usable CPUs", number(&conditions.usable_cpus)),
            ("governor", conditions.governor.clone()),
            ("memory", conditions.memory_bytes.map(|memory| bytes(memory as f64))),
            ("system", Some(conditions.os.clone())),
            (
                "interpreter",
                Some(format!(
                    "{} ({}{build})",
                    conditions.python_executable, conditions.python_implementation
                )),
            ),
            ("thread pools", Some(threads.join(" "))),
            ("commit", commit(conditions)),
        ]);
    }
    facts.push(("perfx", Some(perfx.clone())));
    let known =
        facts.into_iter().filter_map(|(label, fact)| Some((label, fact.filter(|fact| !fact.is_empty())?)));
    Card::new("Machine").narrow().with(Block::facts(known.chain(others)))
}

pub fn losses<'a>(lost: impl IntoIterator<Item = (u64, &'a str)>) -> Option<String> {
    let lost = lost.into_iter().filter(|(number, _)| *number > 0);
    let lost: Vec<String> =
        lost.map(|(number, cause)| format!("{} ({cause})", units::whole(number))).collect();
    (!lost.is_empty()).then(|| some_of(&lost, 20))
}
