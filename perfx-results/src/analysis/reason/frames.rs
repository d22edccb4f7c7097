//! Merges the stacks of both sides into one tree of functions, for the differential flame graph.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use indexmap::IndexMap;

use super::estimate::{Estimator, Weights};
use super::matching::{Matched, Matching};
use super::profile::{Function, Profile};
use crate::model::reason::{FrameChange, MAX_FRAMES};

const ROOT: usize = 0;

/// A node is known by its parent's index and its function. The root has neither.
type Tree = IndexMap<Option<(usize, Matched<usize>)>, Weights>;

/// Finds the node of an outer call of `function`, since a recursion is drawn as one frame. A library's function
/// that the user's code calls again, such as a decorator's wrapper, is no recursion.
fn outer_call(
    tree: &Tree,
    mut node: usize,
    function: Matched<usize>,
    is_own: impl Fn(Matched<usize>) -> bool,
) -> Option<usize> {
    loop {
        let (parent, outer) = (*tree.get_index(node)?.0)?;
        if outer == function {
            return Some(node);
        }
        if is_own(outer) && !is_own(function) {
            return None;
        }
        node = parent;
    }
}

/// Builds the tree. A node's weights include those of its children.
fn merge(profiles: [&Profile; 2], matching: &Matching) -> Tree {
    let mut tree = Tree::from([(None, Weights::default())]);
    let own = profiles.map(|profile| profile.functions.iter().map(Function::is_own).collect::<Vec<_>>());
    let is_own = |function| match function {
        Matched::Removed(function) => own[0][function],
        Matched::Current(function) => own[1][function],
    };
    for (side, profile) in profiles.into_iter().enumerate() {
        let mut node_of: Vec<usize> = Vec::with_capacity(profile.frames.len());
        for frame in &profile.frames {
            let parent = frame.parent.map_or(ROOT, |parent| node_of[parent]);
            let function = matching.function(side, frame.function);
            if let Some(outer) = outer_call(&tree, parent, function, is_own) {
                node_of.push(outer);
                continue;
            }
            let entry = tree.entry(Some((parent, function)));
            node_of.push(entry.index());
            entry.or_default();
        }
        for weight in &profile.weights {
            tree[weight.frame.map_or(ROOT, |frame| node_of[frame])].add(side, weight);
        }
    }
    for index in (0..tree.len()).rev() {
        if let Some((&Some((parent, _)), &weights)) = tree.get_index(index) {
            tree[parent] += weights;
        }
    }
    tree
}

/// Returns the costliest frames, each after its parent.
pub fn frames(profiles: [&Profile; 2], matching: &Matching, estimator: &Estimator) -> Vec<FrameChange> {
    let tree = merge(profiles, matching);
    let mut children = vec![Vec::new(); tree.len()];
    for (index, key) in tree.keys().enumerate() {
        if let Some((parent, function)) = *key {
            children[parent].push((index, function));
        }
    }

    let mut frames = Vec::new();
    let mut candidates = BinaryHeap::from([(0, Reverse(ROOT), None, None)]);
    while frames.len() < MAX_FRAMES
        && let Some((_, Reverse(index), parent, function)) = candidates.pop()
    {
        let describe = |profile: &Profile, function: usize| {
            (profile.dotted_name(function), profile.functions[function].file.clone())
        };
        let (function, file) = match function {
            Some(Matched::Current(function)) => describe(profiles[1], function),
            Some(Matched::Removed(function)) => describe(profiles[0], function),
            None => ("all".to_owned(), String::new()),
        };
        for &(child, function) in &children[index] {
            let [baseline, current] = estimator.cost(&tree[child]);
            // The bits of positive numbers are in the same order as the numbers.
            let size = baseline.max(current).to_bits();
            if baseline + current > 0.0 {
                candidates.push((size, Reverse(child), Some(frames.len() as u32), Some(function)));
            }
        }
        let cost = estimator.cost(&tree[index]);
        let has_changed = estimator.has_changed(&tree[index]);
        frames.push(FrameChange { parent, function, file, cost, has_changed });
    }
    frames
}
