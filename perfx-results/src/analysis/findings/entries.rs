//! Sums and groups the entries of a breakdown.

use std::collections::HashMap;
use std::hash::Hash;

use crate::model::breakdown::{Entry, Place};

pub fn total_ns(entries: &[Entry]) -> f64 {
    entries.iter().map(|entry| entry.time_ns).sum()
}

/// Groups the entries by a key. Returns the group with the most time, unless no entry has a key.
pub fn heaviest<'a, K: Eq + Hash + Ord>(
    entries: &[Entry<'a>],
    key: impl Fn(&Entry<'a>) -> Option<K>,
) -> Option<Vec<Entry<'a>>> {
    let mut groups: HashMap<K, Vec<Entry>> = HashMap::new();
    for entry in entries {
        if let Some(key) = key(entry) {
            groups.entry(key).or_default().push(entry.clone());
        }
    }
    let order = |left: &(K, Vec<Entry>), right: &(K, Vec<Entry>)| {
        total_ns(&left.1).total_cmp(&total_ns(&right.1)).then_with(|| left.0.cmp(&right.0))
    };
    groups.into_iter().max_by(order).map(|(_, group)| group)
}

/// Returns the heaviest group, if it has at least half of the entries' time.
pub fn majority<'a, K: Eq + Hash + Ord>(
    entries: &[Entry<'a>],
    key: impl Fn(&Entry<'a>) -> Option<K>,
) -> Option<Vec<Entry<'a>>> {
    heaviest(entries, key).filter(|group| total_ns(group) > 0.0 && 2.0 * total_ns(group) >= total_ns(entries))
}

pub fn function_of(place: &Place) -> (&str, &str) {
    (&place.file, &place.function)
}
