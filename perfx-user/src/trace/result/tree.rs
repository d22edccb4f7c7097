//! Builds the call tree from the paths that the kernel has named.

use std::collections::HashMap;

use perfx_common::calls::tree::{self, MAX_DEPTH, Path, ROOT};
use perfx_results::model::Node;

use crate::trace::pipeline::aggregate::Sums;
use crate::trace::registry::Entry;

/// `nodes` are by path and function. A recursive call's path goes on past its own function.
pub fn build(nodes: &HashMap<(u64, u16), Sums>, paths: &HashMap<u64, Path>, entries: &[Entry]) -> Vec<Node> {
    let step = |id| (id != ROOT).then(|| Some((id, tree::last_step(id, |id| paths.get(&id).copied())?)))?;
    let mut children: HashMap<u64, HashMap<u64, (u64, Sums)>> = HashMap::new();
    for (&(path, function), sums) in nodes {
        let upwards = std::iter::successors(step(path), |(_, last)| step(last.parent)).take(MAX_DEPTH);
        // A caller that is still open has no calls of its own yet, but has its place.
        for (height, (id, last)) in
            upwards.skip_while(|(_, last)| last.function != u64::from(function)).enumerate()
        {
            let (_, total) = children
                .entry(last.parent)
                .or_default()
                .entry(id)
                .or_insert((last.function, Sums::default()));
            if height == 0 {
                total.add(sums);
            }
        }
    }
    below(ROOT, &mut children, entries)
}

fn below(
    parent: u64,
    children: &mut HashMap<u64, HashMap<u64, (u64, Sums)>>,
    entries: &[Entry],
) -> Vec<Node> {
    let own = children.remove(&parent).unwrap_or_default();
    let describe = |(id, (function, sums)): (u64, (u64, Sums))| {
        let Sums { calls, errors, wall_ns, self_ns } = sums;
        let function = entries.get(function as usize)?.name.clone();
        Some(Node { function, calls, errors, wall_ns, self_ns, children: below(id, children, entries) })
    };
    let mut nodes: Vec<Node> = own.into_iter().filter_map(describe).collect();
    nodes.sort_by(|left, right| {
        right.wall_ns.cmp(&left.wall_ns).then_with(|| left.function.cmp(&right.function))
    });
    nodes
}
