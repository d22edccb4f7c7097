//! Collects what could not be measured, so that the full report lists each reason once.
//!
//! The console's summary has no such list. It mentions only the most important unavailable figures, each in
//! the place where the figure would have been.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexSet;

use super::elements::{Card, Cell, Column, Limit, Section, Table, Text, Visibility};
use crate::model::Measured;
use crate::report::clip;
use crate::text::some_of;

const REASONS: Limit = Limit::in_full(60);
const MAX_THINGS_NAMED: usize = 40;
const MAX_OWNERS_NAMED: usize = 3;

#[derive(Default)]
pub struct Unavailable {
    by_reason: BTreeMap<String, Missing>,
}

#[derive(Default)]
struct Missing {
    things: IndexSet<String>,
    /// The functions, devices or processes for which those things are unavailable.
    owners: BTreeSet<String>,
}

impl Unavailable {
    /// Records that `owner` lacks `what`. The owner is empty for what belongs to the whole result.
    pub fn add(&mut self, what: &str, owner: &str, reason: &str) {
        let missing = self.by_reason.entry(clip::sentence(reason)).or_default();
        missing.things.insert(clip::label(what));
        if !owner.is_empty() {
            missing.owners.insert(clip::label(owner));
        }
    }

    /// Gives the value, or records why there is none.
    pub fn check<'a, T>(&mut self, what: &str, owner: &str, measured: &'a Measured<T>) -> Option<&'a T> {
        if let Measured::Unavailable { unavailable } = measured {
            self.add(what, owner, unavailable);
        }
        measured.value()
    }

    pub fn into_section(self) -> Section {
        let table = Table::of(self.by_reason, REASONS)
            .column(Column::words("what"), |(_, missing)| missing.cell())
            .column(Column::words("why"), |(reason, _)| Cell::prose(reason));
        Section::new("Unavailable", [Card::untitled(table)]).shown(Visibility::DETAIL)
    }
}

impl Missing {
    fn cell(&self) -> Cell {
        let things: Vec<String> = self.things.iter().cloned().collect();
        let owners: Vec<String> = self.owners.iter().cloned().collect();
        let of_owners = Text::from(some_of(&owners, MAX_OWNERS_NAMED)).map(|owners| format!("of {owners}"));
        Cell::prose(some_of(&things, MAX_THINGS_NAMED)).notes([of_owners])
    }
}
