//! Keeps the totals of one function's routes, tasks or values, in one row for each pair of the labels `group` and
//! `estimate`.

use std::collections::HashMap;

use super::histogram::Histogram;
use crate::export::sanitize::unique_name;
use crate::trace::pipeline::GroupLabel;

#[derive(Clone, Debug)]
pub struct GroupRow {
    pub label: String,
    pub is_estimate: bool,
    pub wall: Histogram,
    /// The number of failed calls. This is `None` once the outcome of any call has been unknown.
    pub errors: Option<u64>,
}

/// The pipeline bounds the number of keys, of each function and of all together.
#[derive(Clone, Debug, Default)]
pub struct GroupRows {
    pub rows: Vec<GroupRow>,
    /// The index of each key's row, for the exact keys and for the estimated ones.
    row_by_key: [HashMap<String, usize>; 2],
}

impl GroupRows {
    pub fn add(&mut self, group: &GroupLabel, wall_ns: u64) {
        let row = self.row_for(group);
        row.wall.add(wall_ns);
        row.errors = row.errors.zip(group.has_failed).map(|(errors, failed)| errors + u64::from(failed));
    }

    fn row_for(&mut self, &GroupLabel { ref key, is_estimate, .. }: &GroupLabel) -> &mut GroupRow {
        let row_by_key = &mut self.row_by_key[usize::from(is_estimate)];
        if let Some(&index) = row_by_key.get(key) {
            return &mut self.rows[index];
        }
        let index = self.rows.len();
        let is_taken =
            |label: &str| self.rows.iter().any(|row| row.label == label && row.is_estimate == is_estimate);
        let label = unique_name(key, index, is_taken);
        row_by_key.insert(key.clone(), index);
        self.rows.push(GroupRow { label, is_estimate, wall: Histogram::default(), errors: Some(0) });
        &mut self.rows[index]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_rows_have_the_same_labels_and_one_unknown_outcome_ends_the_count_of_errors() {
        let mut groups = GroupRows::default();
        for (key, is_estimate, has_failed) in [
            ("a\n", false, Some(true)),
            ("a\\n", false, Some(true)),
            ("a\n", true, None),
            ("a\n", true, Some(true)),
            ("a\n", false, Some(false)),
        ] {
            groups.add(&GroupLabel { key: key.to_owned(), is_estimate, has_failed, is_nested: false }, 1);
        }
        let rows = groups.rows.iter().map(|row| (&*row.label, row.is_estimate, row.wall.calls, row.errors));
        assert_eq!(
            rows.collect::<Vec<_>>(),
            [("a\\n", false, 2, Some(1)), ("a\\n~1", false, 1, Some(1)), ("a\\n", true, 2, None)]
        );
    }
}
