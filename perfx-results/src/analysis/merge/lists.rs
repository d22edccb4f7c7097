//! The operations on lists that every part of a merge uses.

use std::cmp::Reverse;
use std::hash::Hash;

use indexmap::IndexMap;

/// Groups the items that have the same key, in the order in which the keys first appear. No group is empty.
pub fn group_by<T, K: Hash + Eq>(items: impl IntoIterator<Item = T>, key: impl Fn(&T) -> K) -> Vec<Vec<T>> {
    let mut groups: IndexMap<K, Vec<T>> = IndexMap::new();
    for item in items {
        groups.entry(key(&item)).or_default().push(item);
    }
    groups.into_values().collect()
}

/// Adds up one count of each item. It saturates, since a damaged file can hold any number.
pub fn sum<T>(items: &[T], count: impl Fn(&T) -> u64) -> u64 {
    items.iter().map(count).fold(0, u64::saturating_add)
}

/// Moves one list out of each item, and joins them.
pub fn take_all<T, U>(items: &mut [T], list: impl Fn(&mut T) -> &mut Vec<U>) -> Vec<U> {
    items.iter_mut().flat_map(|item| std::mem::take(list(item))).collect()
}

/// Returns at most `limit` items, with the largest first.
pub fn largest<T>(mut items: Vec<T>, limit: usize, size: impl Fn(&T) -> u64) -> Vec<T> {
    items.sort_by_key(|item| Reverse(size(item)));
    items.truncate(limit);
    items
}
