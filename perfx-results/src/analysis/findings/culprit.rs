//! Finds the one place that took most of some time, and puts it in words.

use std::collections::HashMap;
use std::hash::Hash;

use crate::model::breakdown::{Cause, Entry, Place, Site, activity};
use crate::text::percent;

/// Of time that is spread out, the largest part is named if it has this share.
const MIN_NAMED_SHARE: f64 = 0.2;

/// Returns whether a call that has this cause suffers from other code, and is not slow itself.
pub fn is_contention(cause: Cause) -> bool {
    matches!(cause, Cause::Gil | Cause::Runqueue | Cause::Throttled | Cause::EventLoop)
}

pub fn total_ns(entries: &[Entry]) -> f64 {
    entries.iter().map(|entry| entry.time_ns).sum()
}

/// A cause, and where it took most of its time.
#[derive(Clone)]
pub struct Culprit {
    pub cause: Cause,
    /// The lines that lead to the culprit, which comes last. There are none if the time is spread out.
    pub path: Vec<Place>,
    pub is_own: bool,
    /// The library's function in which the culprit's line spent most of its time.
    pub inside: Option<Place>,
    /// The time of the cause at that place.
    pub time_ns: f64,
    /// If the time is spread over what the path's end calls, the function that has most of it, with its share.
    largest_part: Option<(Place, f64)>,
}

/// Groups the entries by a key. Returns the group with the most time, unless no entry has a key.
fn heaviest<'a, K: Eq + Hash + Ord>(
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

fn function_of(place: &Place) -> (&str, &str) {
    (&place.file, &place.function)
}

/// Returns the place at this depth of the path that leads to a site.
fn step(site: &Site, depth: usize) -> Option<&Place> {
    site.callers.iter().chain([&site.place]).nth(depth)
}

impl Culprit {
    /// Finds the cause with the most time, and then the innermost function that has at least half of that.
    pub fn of(entries: &[Entry]) -> Option<Self> {
        let on_cpu_or_cause =
            |entry: &Entry| Some(if entry.cause.is_sampled() { Cause::Compute } else { entry.cause });
        let entries = heaviest(entries, on_cpu_or_cause)?;
        let cause = heaviest(&entries, |entry| Some(entry.cause))?[0].cause;
        let half_ns = total_ns(&entries) / 2.0;
        let has_half = |group: &Vec<Entry>| total_ns(group) >= half_ns;
        let spread_out = Self {
            cause,
            path: Vec::new(),
            is_own: false,
            inside: None,
            time_ns: total_ns(&entries),
            largest_part: None,
        };

        if let Some(in_function) =
            heaviest(&entries, |entry| Some(function_of(&entry.site?.place))).filter(has_half)
        {
            let at_line = heaviest(&in_function, |entry| Some(&entry.site?.place))?;
            let site = heaviest(&at_line, |entry| Some(&entry.site?.callers))?[0].site?;
            let in_library = heaviest(&at_line, |entry| entry.site?.inside.as_ref().map(function_of))
                .filter(|group| 2.0 * total_ns(group) >= total_ns(&at_line));
            return Some(Self {
                path: site.callers.iter().chain([&site.place]).cloned().collect(),
                is_own: site.is_own,
                inside: in_library.and_then(|group| group[0].site?.inside.clone()),
                // A function's CPU time is spread over its lines, but each of its waits is a matter of its own.
                time_ns: total_ns(if cause.is_sampled() { &in_function } else { &at_line }),
                ..spread_out
            });
        }

        // No function has half of the time itself, so the path goes inwards for as long as one leads to half.
        let mut culprit = spread_out;
        let mut below = entries;
        while let Some(group) =
            heaviest(&below, |entry| step(entry.site?, culprit.path.len()).map(function_of)).filter(has_half)
        {
            let site = heaviest(&group, |entry| step(entry.site?, culprit.path.len()))?[0].site?;
            culprit.path.extend(step(site, culprit.path.len()).cloned());
            culprit.is_own = site.is_own;
            culprit.time_ns = total_ns(&group);
            below = group;
        }
        culprit.largest_part = heaviest(&below, |entry| Some(function_of(&entry.site?.place)))
            .and_then(|group| Some((group[0].site?.place.clone(), total_ns(&group) / culprit.time_ns)))
            .filter(|(place, share)| {
                *share >= MIN_NAMED_SHARE && culprit.path.last().map(function_of) != Some(function_of(place))
            });
        Some(culprit)
    }

    /// Says what was going on and where, as in "waiting on a socket at billing.py:88 in charge".
    pub fn describe(&self) -> String {
        let activity = activity(self.cause);
        let located = match self.path.last() {
            None => activity.to_owned(),
            Some(place) if place.function.starts_with('<') && self.is_own => format!("{activity} at {place}"),
            Some(place) if self.is_own => format!("{activity} at {place} in {}", place.function),
            Some(place) => {
                let file = place.file.rsplit_once("-packages/").map_or(&*place.file, |(_, inside)| inside);
                format!("{activity} in the library function {} ({file}:{})", place.function, place.line)
            }
        };
        match &self.largest_part {
            Some((place, share)) => {
                format!("{located}, most of all in {} ({})", place.function, percent(*share))
            }
            None => located,
        }
    }
}
