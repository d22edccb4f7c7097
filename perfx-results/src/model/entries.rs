//! Sums and groups the entries of a breakdown, and finds what most of them waited for.

use std::collections::HashMap;
use std::hash::Hash;

use super::blocker::{Blocker, Holder};
use super::breakdown::{Entry, Place};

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

/// Returns the blocker that has at least half of the entries' time, and that time.
pub fn main_blocker(entries: &[Entry]) -> Option<(Blocker, f64)> {
    if let Some(group) = majority(entries, |entry| entry.blocker?.peer()) {
        return Some((group[0].blocker?.clone(), total_ns(&group)));
    }
    main_holder(entries).map(|(holder, time_ns)| (Blocker::Holder(holder), time_ns))
}

/// Threads that run the same function count as one holder, and so do processes that have the same command.
pub fn main_holder<'a>(entries: &[Entry<'a>]) -> Option<(Holder, f64)> {
    let holder = |entry: &Entry<'a>| entry.blocker?.holder();
    let alike = majority(entries, |entry| {
        holder(entry).map(|holder| (holder.path.last().map(function_of), holder.command.as_deref()))
    })?;
    let at_line = heaviest(&alike, |entry| Some(&holder(entry)?.path))?;
    let of_thread = majority(&alike, |entry| holder(entry)?.thread.as_deref());
    let of_process = heaviest(&alike, |entry| holder(entry)?.pid);
    let main = Holder {
        thread: of_thread.and_then(|group| holder(&group[0])?.thread.clone()),
        pid: of_process.and_then(|group| holder(&group[0])?.pid),
        ..holder(&at_line[0])?.clone()
    };
    Some((main, total_ns(&alike)))
}
