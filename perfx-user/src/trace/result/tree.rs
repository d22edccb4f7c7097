//! Builds the call tree from the paths that the kernel programs have recorded.
//!
//! A path is a chain of traced callers. A kernel program gives each path an id, and records the path's last
//! function and the id of its parent path.

use std::collections::{HashMap, HashSet};

use perfx_common::calls::tree::{self, MAX_DEPTH, PathNode, ROOT};
use perfx_results::model::Node;

use crate::trace::ids::FunctionId;
use crate::trace::pipeline::FastMap;
use crate::trace::pipeline::aggregate::NodeStats;
use crate::trace::registry::FunctionEntry;

struct Child {
    function: u64,
    stats: NodeStats,
}

/// The children of each path, by the parent's id and then by the child's id.
type Children = HashMap<u64, HashMap<u64, Child>>;

/// Builds the call tree. The key of `stats` is the id of a path together with the id of a function.
pub fn build(
    stats: &FastMap<(u64, FunctionId), NodeStats>,
    paths: &HashMap<u64, PathNode>,
    entries: &[FunctionEntry],
) -> Vec<Node> {
    let last_step = |id| {
        if id == ROOT {
            return None;
        }
        Some((id, tree::last_step(id, |id| paths.get(&id).copied())?))
    };
    let mut children = Children::new();
    for (&(path, function), stats) in stats {
        let up_to_the_root =
            std::iter::successors(last_step(path), |(_, step)| last_step(step.parent)).take(MAX_DEPTH);
        // A recursive call counts at the node of the outer call of the same function. Its path may end below
        // that node, so the steps below it are skipped.
        let from_its_own_node = up_to_the_root.skip_while(|(_, step)| step.function != u64::from(function.0));
        for (height, (id, step)) in from_its_own_node.enumerate() {
            // Every caller gets a node, even one that is still open and so has no calls of its own yet.
            let empty = Child { function: step.function, stats: NodeStats::default() };
            let child = children.entry(step.parent).or_default().entry(id).or_insert(empty);
            if height == 0 {
                child.stats.add(stats);
            }
        }
    }
    nodes_below(ROOT, &mut children, entries)
}

/// Takes the descendants of `parent` out of `children`. The siblings with the most wall time come first.
fn nodes_below(parent: u64, children: &mut Children, entries: &[FunctionEntry]) -> Vec<Node> {
    let mut nodes = Vec::new();
    for (id, child) in children.remove(&parent).unwrap_or_default() {
        let Some(entry) = entries.get(child.function as usize) else { continue };
        let NodeStats { calls, errors, wall_ns, self_ns } = child.stats;
        let children = nodes_below(id, children, entries);
        nodes.push(Node { function: entry.name.clone(), calls, errors, wall_ns, self_ns, children });
    }
    sorted(nodes)
}

/// Takes the `throttled` functions out of the tree, and returns the names of their callers.
///
/// Whether a call of such a function lay between two others is known only if it was admitted. So the tree is
/// made as if the function were not traced. Only a root with no callees stays, since it affects no other node.
pub fn leave_out(roots: &mut Vec<Node>, throttled: &HashSet<&str>) -> HashSet<String> {
    let mut callers = HashSet::new();
    if !throttled.is_empty() {
        let (alone, others): (Vec<_>, _) = roots.drain(..).partition(|root| root.children.is_empty());
        let (mut kept, _) = without(others, throttled, &mut callers);
        kept.extend(alone);
        *roots = merged(kept);
    }
    callers
}

/// Replaces each throttled node with its children, at every depth. Also returns the self time of the nodes
/// that were removed from the top, unless there were none.
fn without(
    nodes: Vec<Node>,
    throttled: &HashSet<&str>,
    callers: &mut HashSet<String>,
) -> (Vec<Node>, Option<u64>) {
    let mut kept = Vec::new();
    let mut removed_ns = None;
    for mut node in nodes {
        let (children, below_ns) = without(std::mem::take(&mut node.children), throttled, callers);
        if let Some(below_ns) = below_ns {
            node.self_ns += below_ns;
            callers.insert(node.function.clone());
        }
        if throttled.contains(node.function.as_str()) {
            *removed_ns.get_or_insert(0) += node.self_ns;
            kept.extend(children);
        } else {
            kept.push(Node { children, ..node });
        }
    }
    (kept, removed_ns)
}

/// Adds up the siblings that have the same function, at every depth.
fn merged(nodes: Vec<Node>) -> Vec<Node> {
    let mut by_name: HashMap<String, Node> = HashMap::new();
    for node in nodes {
        if let Some(same) = by_name.get_mut(&node.function) {
            same.calls += node.calls;
            same.errors += node.errors;
            same.wall_ns += node.wall_ns;
            same.self_ns += node.self_ns;
            same.children.extend(node.children);
        } else {
            by_name.insert(node.function.clone(), node);
        }
    }
    let with_merged_children = |node: Node| Node { children: merged(node.children), ..node };
    sorted(by_name.into_values().map(with_merged_children).collect())
}

fn sorted(mut nodes: Vec<Node>) -> Vec<Node> {
    nodes.sort_by(|left, right| {
        right.wall_ns.cmp(&left.wall_ns).then_with(|| left.function.cmp(&right.function))
    });
    nodes
}
