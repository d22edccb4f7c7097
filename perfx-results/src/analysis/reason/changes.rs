//! Adds up both sides by function and by line, and lists what has changed.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::attribution::{Attribution, Line};
use super::estimate::{Estimator, Weights};
use super::matching::{Matched, Matching};
use super::profile::Profile;
use crate::model::reason::{CallChange, FunctionChange, LineChange, MAX_ROWS, place};

const MAX_TEXT_CHARACTERS: usize = 200;

#[derive(Default)]
struct LineTotals {
    weights: Weights,
    /// The part of `weights` that lies inside each library function that the line calls.
    inside: BTreeMap<Matched<usize>, Weights>,
    /// The line's own calls of native functions and of libraries' functions.
    callees: BTreeMap<Matched<usize>, [u64; 2]>,
}

#[derive(Default)]
struct FunctionTotals {
    weights: Weights,
    calls: [u64; 2],
    /// The calls, by the line that answers for them. Those that a library makes of itself are left out.
    callers: BTreeMap<Matched<Line>, [u64; 2]>,
}

impl FunctionTotals {
    fn direct_calls(&self) -> [u64; 2] {
        [0, 1].map(|side| self.callers.values().map(|calls| calls[side]).fold(0, u64::saturating_add))
    }
}

pub struct Changes<'a> {
    profiles: [&'a Profile; 2],
    estimator: &'a Estimator,
    lines: BTreeMap<Matched<Line>, LineTotals>,
    functions: BTreeMap<Matched<usize>, FunctionTotals>,
    has_calls: bool,
}

fn added([baseline, current]: [u64; 2]) -> u64 {
    current.saturating_sub(baseline)
}

/// Returns the entry whose calls have increased most, if any have.
fn most_added<K: Copy>(calls: &BTreeMap<K, [u64; 2]>) -> Option<(K, [u64; 2])> {
    let entries = calls.iter().map(|(&key, &calls)| (key, calls));
    entries.filter(|entry| added(entry.1) > 0).min_by_key(|entry| Reverse(added(entry.1)))
}

impl<'a> Changes<'a> {
    pub fn new(
        profiles: [&'a Profile; 2],
        attributions: &[Vec<Attribution>; 2],
        matching: &Matching,
        estimator: &'a Estimator,
    ) -> Self {
        let has_calls = profiles.iter().all(|profile| profile.calls.is_some());
        let mut changes =
            Self { profiles, estimator, lines: BTreeMap::new(), functions: BTreeMap::new(), has_calls };
        for (side, attributions) in attributions.iter().enumerate() {
            changes.add_weights(side, attributions, matching);
            if has_calls {
                changes.add_calls(side, attributions, matching);
            }
        }
        changes
    }

    fn add_weights(&mut self, side: usize, attributions: &[Attribution], matching: &Matching) {
        for weight in &self.profiles[side].weights {
            let Some(Attribution { line, inside }) = weight.frame.map(|frame| attributions[frame]) else {
                continue;
            };
            let line = matching.line(side, line);
            let totals = self.lines.entry(line).or_default();
            totals.weights.add(side, weight);
            if let Some(library) = inside {
                totals.inside.entry(matching.function(side, library)).or_default().add(side, weight);
            }
            // A line that has moved to another function takes its cost in the baseline along.
            let function = match line {
                Matched::Current(line) => Matched::Current(line.function),
                Matched::Removed(line) => matching.function(side, line.function),
            };
            self.functions.entry(function).or_default().weights.add(side, weight);
        }
    }

    fn add_calls(&mut self, side: usize, attributions: &[Attribution], matching: &Matching) {
        let profile = self.profiles[side];
        for calls in profile.calls.iter().flatten() {
            let add = |totals: &mut [u64; 2]| totals[side] = totals[side].saturating_add(calls.count);
            let callee = matching.function(side, calls.function);
            let totals = self.functions.entry(callee).or_default();
            add(&mut totals.calls);
            let Some(caller) = calls.caller.map(|frame| attributions[frame]) else { continue };
            let line = matching.line(side, caller.line);
            if profile.functions[calls.function].is_own() {
                add(totals.callers.entry(line).or_default());
            } else if caller.inside.is_none() {
                add(totals.callers.entry(line).or_default());
                add(self.lines.entry(line).or_default().callees.entry(callee).or_default());
            }
        }
    }

    /// Returns a function or a line, with the profile that it is of.
    fn locate<T>(&self, matched: Matched<T>) -> (&'a Profile, T) {
        match matched {
            Matched::Removed(item) => (self.profiles[0], item),
            Matched::Current(item) => (self.profiles[1], item),
        }
    }

    fn name(&self, function: Matched<usize>) -> String {
        let (profile, function) = self.locate(function);
        profile.dotted_name(function)
    }

    /// Picks the entries that have changed most, and orders them from the largest increase to the largest saving.
    fn changed<'t, K: Copy, T>(
        &self,
        totals: &'t BTreeMap<K, T>,
        weights: impl Fn(&T) -> &Weights,
    ) -> Vec<(K, &'t T)> {
        let increase = |totals: &T| self.estimator.increase(weights(totals));
        let mut changed: Vec<(K, &T)> = totals.iter().map(|(&key, totals)| (key, totals)).collect();
        changed.retain(|entry| self.estimator.has_changed(weights(entry.1)));
        changed.sort_by(|one, other| increase(other.1).abs().total_cmp(&increase(one.1).abs()));
        changed.truncate(MAX_ROWS);
        changed.sort_by(|one, other| increase(other.1).total_cmp(&increase(one.1)));
        changed
    }

    pub fn functions(&self) -> Vec<FunctionChange> {
        let describe = |(function, totals): (Matched<usize>, &FunctionTotals)| {
            let (profile, function) = self.locate(function);
            FunctionChange {
                function: profile.dotted_name(function),
                file: profile.functions[function].file.clone(),
                line: profile.functions[function].first_line,
                cost: self.estimator.cost(&totals.weights),
                calls: self.has_calls.then_some(totals.calls),
            }
        };
        self.changed(&self.functions, |totals| &totals.weights).into_iter().map(describe).collect()
    }

    /// Returns the library function that has most of a line's increase.
    fn main_library(&self, totals: &LineTotals) -> Option<Matched<usize>> {
        let increase = |weights| self.estimator.increase(weights);
        let largest = totals.inside.iter().max_by(|one, other| increase(one.1).total_cmp(&increase(other.1)));
        let (&library, weights) = largest?;
        let of_line = increase(&totals.weights);
        (of_line > 0.0 && increase(weights) > of_line / 2.0).then_some(library)
    }

    pub fn lines(&self) -> Vec<LineChange> {
        let describe = |(matched, totals): (Matched<Line>, &LineTotals)| {
            let (profile, line) = self.locate(matched);
            let library = self.main_library(totals);
            let callee = match library {
                Some(library) => totals.callees.get(&library).map(|&calls| (library, calls)),
                None => most_added(&totals.callees),
            };
            // Calls that have only moved here from another line are not added.
            let is_added = |&(callee, calls): &(Matched<usize>, [u64; 2])| {
                added(calls) > 0 && added(self.functions[&callee].direct_calls()) > 0
            };
            LineChange {
                function: profile.dotted_name(line.function),
                file: profile.functions[line.function].file.clone(),
                line: line.number,
                text: profile.text(line.function, line.number).chars().take(MAX_TEXT_CHARACTERS).collect(),
                is_removed: matches!(matched, Matched::Removed(_)),
                cost: self.estimator.cost(&totals.weights),
                inside: library.map(|library| self.name(library)),
                callee: callee.filter(is_added).map(|(callee, calls)| CallChange {
                    function: self.name(callee),
                    calls,
                    from: None,
                }),
            }
        };
        self.changed(&self.lines, |totals| &totals.weights).into_iter().map(describe).collect()
    }

    /// Lists the functions that are called more often. What a library calls inside itself is left out, unless
    /// none of the user's lines leads to it.
    pub fn calls(&self) -> Vec<CallChange> {
        let mut changes = Vec::new();
        for (&function, totals) in &self.functions {
            let Some((caller, _)) = most_added(&totals.callers) else { continue };
            let (profile, index) = self.locate(function);
            let callee = &profile.functions[index];
            let calls = if callee.is_own() { totals.calls } else { totals.direct_calls() };
            if added(calls) > 0 && !callee.is_anonymous() {
                let (profile, line) = self.locate(caller);
                let from = place(&profile.functions[line.function].file, line.number);
                changes.push(CallChange { function: self.name(function), calls, from: Some(from) });
            }
        }
        changes.sort_by_key(|change| Reverse(added(change.calls)));
        changes.truncate(MAX_ROWS);
        changes
    }
}
