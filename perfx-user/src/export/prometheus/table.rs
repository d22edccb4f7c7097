//! Keeps the totals behind the Prometheus metrics, in one row for each value of the label `function`. The
//! number of rows is bounded.

use std::collections::HashMap;

use perfx_common::calls::flag;
use perfx_results::model::Warning;

use super::groups::GroupRows;
use super::histogram::Histogram;
use crate::export::sanitize::unique_name;
use crate::trace::ids::FunctionId;
use crate::trace::pipeline::aggregate::TimeSplit;
use crate::trace::pipeline::{CompletedCall, GroupLabel};
use crate::trace::registry::Registry;
use crate::trace::session::Status;

/// This many functions have a label of their own. All further ones share [`OVERFLOW_LABEL`].
const MAX_LABELS: usize = 256;
/// The brackets set this apart from a function's name, since no selector can hold them.
const OVERFLOW_LABEL: &str = "(other)";

/// The values of all the series that share one value of the label `function`.
#[derive(Clone, Debug, Default)]
pub struct LabelRow {
    pub label: String,
    pub wall: Histogram,
    pub errors: u64,
    pub groups: GroupRows,
    pub split: TimeSplit,
    pub wall_presence: Presence,
    pub cpu_presence: Presence,
}

impl LabelRow {
    fn add(&mut self, call: &CompletedCall, group: Option<&GroupLabel>) {
        self.wall.add(call.event.wall_ns);
        self.errors += u64::from(call.event.has(flag::RAISED));
        if let Some(group) = group {
            self.groups.add(group, call.event.wall_ns);
        }
        self.split.add_to_total(call);
    }

    /// Returns the share of the CPU time in which calls were counted, since the trace began. If no CPU time
    /// has been used yet, it returns the share of the wall time instead. The share is NaN until the function
    /// has been found in some process.
    pub fn cpu_coverage(&self) -> f64 {
        let presence = if self.cpu_presence.present_ns > 0 { self.cpu_presence } else { self.wall_presence };
        1.0 - presence.unseen_ns as f64 / presence.present_ns as f64
    }
}

/// How long a function has been present in the traced processes, on the wall clock or the CPU clock.
#[derive(Clone, Copy, Debug, Default)]
pub struct Presence {
    pub present_ns: u64,
    /// The part of that time in which its calls were not counted.
    pub unseen_ns: u64,
}

impl Presence {
    fn add(&mut self, present_ns: u64, seen_ns: u64) {
        self.present_ns = self.present_ns.saturating_add(present_ns);
        self.unseen_ns = self.unseen_ns.saturating_add(present_ns.saturating_sub(seen_ns));
    }

    /// Takes the `latest` values, but never lowers a value, since Prometheus treats a counter that falls as
    /// having been reset. The latest values can dip because the session learns of an exec a little late.
    fn raise_to(&mut self, latest: Self) {
        self.present_ns = self.present_ns.max(latest.present_ns);
        self.unseen_ns = self.unseen_ns.max(latest.unseen_ns);
    }
}

#[derive(Default)]
pub struct MetricsTable {
    rows: Vec<LabelRow>,
    row_by_name: HashMap<String, usize>,
    /// The index of each function's row, by the function's id.
    row_by_id: Vec<usize>,
}

impl MetricsTable {
    /// Returns the index of the row for a function's name, and adds the row if it is new.
    pub fn row_for(&mut self, name: &str) -> usize {
        if let Some(&index) = self.row_by_name.get(name) {
            return index;
        }
        let index = self.rows.len().min(MAX_LABELS);
        if index == self.rows.len() {
            let label = if index == MAX_LABELS { OVERFLOW_LABEL.to_owned() } else { self.unique_label(name) };
            self.rows.push(LabelRow { label, ..LabelRow::default() });
        }
        self.row_by_name.insert(name.to_owned(), index);
        index
    }

    /// Returns the label for the next row.
    fn unique_label(&self, name: &str) -> String {
        let is_taken =
            |label: &str| label == OVERFLOW_LABEL || self.rows.iter().any(|row| row.label == label);
        unique_name(name, self.rows.len(), is_taken)
    }

    /// Assigns rows to the functions that the registry has gained.
    fn add_new_functions(&mut self, registry: &Registry) {
        let registry = registry.lock();
        let new_entries = &registry.functions.entries[self.row_by_id.len()..];
        let names: Vec<String> = new_entries.iter().map(|entry| entry.name.clone()).collect();
        drop(registry);
        for name in names {
            let index = self.row_for(&name);
            self.row_by_id.push(index);
        }
    }

    pub fn add_call(&mut self, call: &CompletedCall, group: Option<&GroupLabel>, registry: &Registry) {
        let id = usize::from(call.event.function);
        if id >= self.row_by_id.len() {
            self.add_new_functions(registry);
        }
        self.rows[self.row_by_id[id]].add(call, group);
    }

    /// Brings the rows up to date with the session, and returns a copy of them.
    pub fn snapshot(&mut self, registry: &Registry, status: &Status) -> Vec<LabelRow> {
        self.add_new_functions(registry);
        let mut wall = vec![Presence::default(); self.rows.len()];
        let mut cpu = wall.clone();
        for (id, &index) in self.row_by_id.iter().enumerate() {
            let was_called = self.rows[index].wall.calls > 0;
            let Some(exposure) = status.exposure(FunctionId::from_index(id), was_called) else { continue };
            wall[index].add(exposure.life.wall_ns, exposure.seen.wall_ns);
            cpu[index].add(exposure.life.cpu_ns, exposure.seen.cpu_ns);
        }
        for (index, row) in self.rows.iter_mut().enumerate() {
            row.wall_presence.raise_to(wall[index]);
            row.cpu_presence.raise_to(cpu[index]);
        }
        self.rows.clone()
    }

    /// Returns a warning if some functions have had to share a label.
    pub fn overflow_warning(&mut self, registry: &Registry) -> Option<Warning> {
        self.add_new_functions(registry);
        let functions = self.row_by_id.iter().filter(|&&index| index == MAX_LABELS).count() as u64;
        (functions > 0).then_some(Warning::PrometheusOverflow {
            functions,
            label: OVERFLOW_LABEL,
            max_labels: MAX_LABELS,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn labels_are_distinct_and_bounded_in_number_and_length() {
        let mut table = MetricsTable::default();
        let long = "é".repeat(500);
        let odd = [
            "a\n".into(),
            "a\\n".into(),
            OVERFLOW_LABEL.into(),
            format!("{long}1{long}"),
            format!("{long}2{long}"),
        ];
        let names: Vec<String> =
            odd.into_iter().chain((0..1_000).map(|number| format!("m.f{number}"))).collect();
        let rows: Vec<usize> = names.iter().map(|name| table.row_for(name)).collect();
        assert!(rows.iter().enumerate().all(|(index, &row)| row == index.min(MAX_LABELS)));
        assert_eq!(table.rows.iter().map(|row| &row.label).collect::<HashSet<_>>().len(), MAX_LABELS + 1);
        assert!(table.rows.iter().all(|row| row.label.chars().count() <= 204));
        assert_eq!((table.row_for("a\n"), table.rows[MAX_LABELS].label.as_str()), (0, OVERFLOW_LABEL));
    }
}
