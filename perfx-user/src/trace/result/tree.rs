//! Builds call trees from the paths that the tracker has recorded.
//!
//! A path is a chain of traced callers. The tracker gives each path an id, and records the path's last function
//! and the id of its parent path.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use perfx_common::calls::tree::{self, MAX_DEPTH, PathNode, ROOT};

use crate::trace::ids::FunctionId;
use crate::trace::pipeline::aggregate::LAST_ON_PATH;
use crate::trace::pipeline::call_logs::{NodeKey, NodeStats};

pub struct TreeNode {
    pub function: FunctionId,
    pub stats: NodeStats,
    /// The children with the most wall time come first.
    pub children: Vec<TreeNode>,
}

/// The children of each path, by the parent's id and then by the child's id. They have no children of their own yet.
type Children = HashMap<u64, HashMap<u64, TreeNode>>;

/// Builds the trees below the path `root`.
pub fn build(
    nodes: impl Iterator<Item = (NodeKey, NodeStats)>,
    paths: &HashMap<u64, PathNode>,
    root: u64,
) -> Vec<TreeNode> {
    let last_step = |id| {
        if id == ROOT {
            return None;
        }
        Some((id, tree::last_step(id, |id| paths.get(&id).copied())?))
    };
    let mut children = Children::new();
    for ((path, function), stats) in nodes {
        let up_to_the_root =
            std::iter::successors(last_step(path), |(_, step)| last_step(step.parent)).take(MAX_DEPTH);
        // A recursive call counts at the node of the outer call of the same function. Its path may end below
        // that node, so the steps below it are skipped.
        let from_its_own_node = up_to_the_root
            .skip_while(|(_, step)| function != LAST_ON_PATH && step.function != u64::from(function.0));
        for (height, (id, step)) in from_its_own_node.enumerate() {
            // Every caller gets a node, even one that is still open and so has no calls of its own yet.
            let siblings = children.entry(step.parent).or_default();
            if height > 0 && siblings.contains_key(&id) {
                break;
            }
            let empty = TreeNode {
                function: FunctionId(step.function as u16),
                stats: NodeStats::default(),
                children: Vec::new(),
            };
            let child = siblings.entry(id).or_insert(empty);
            if height == 0 {
                child.stats.add(&stats);
            }
        }
    }
    nodes_below(root, &mut children)
}

/// Takes the descendants of `parent` out of `children`.
fn nodes_below(parent: u64, children: &mut Children) -> Vec<TreeNode> {
    let siblings = children.remove(&parent).unwrap_or_default().into_iter();
    merged(siblings.map(|(id, node)| TreeNode { children: nodes_below(id, children), ..node }).collect())
}

/// Takes the `throttled` functions out of the tree, and returns their callers.
///
/// Whether a call of such a function lay between two others is known only if it was admitted. So the tree is
/// made as if the function were not traced. Only a root with no callees stays, since it affects no other node.
pub fn leave_out(roots: &mut Vec<TreeNode>, throttled: &HashSet<FunctionId>) -> HashSet<FunctionId> {
    let mut callers = HashSet::new();
    let (alone, others): (Vec<_>, _) = roots.drain(..).partition(|root| root.children.is_empty());
    let (mut kept, _) = remove(others, &|function| throttled.contains(&function), &mut callers);
    kept.extend(alone);
    *roots = merged(kept);
    callers
}

/// Returns the trees as they would be if some functions had not been timed.
pub fn without(roots: Vec<TreeNode>, is_removed: impl Fn(FunctionId) -> bool) -> Vec<TreeNode> {
    merged(remove(roots, &is_removed, &mut HashSet::new()).0)
}

/// Replaces each node that `is_removed` with its children, at every depth. Also returns the self time of the nodes
/// that were removed from the top, unless there were none.
fn remove(
    nodes: Vec<TreeNode>,
    is_removed: &impl Fn(FunctionId) -> bool,
    callers: &mut HashSet<FunctionId>,
) -> (Vec<TreeNode>, Option<u64>) {
    let mut kept = Vec::new();
    let mut removed_ns = None;
    for mut node in nodes {
        let (children, below_ns) = remove(std::mem::take(&mut node.children), is_removed, callers);
        if let Some(below_ns) = below_ns {
            node.stats.self_ns += below_ns;
            callers.insert(node.function);
        }
        if is_removed(node.function) {
            *removed_ns.get_or_insert(0) += node.stats.self_ns;
            kept.extend(children);
        } else {
            kept.push(TreeNode { children: merged(children), ..node });
        }
    }
    (kept, removed_ns)
}

/// Adds up the siblings that have the same function, and then their children.
fn merged(nodes: Vec<TreeNode>) -> Vec<TreeNode> {
    let mut by_function: HashMap<FunctionId, TreeNode> = HashMap::new();
    for node in nodes {
        if let Some(same) = by_function.get_mut(&node.function) {
            same.stats.add(&node.stats);
            same.children = merged(same.children.drain(..).chain(node.children).collect());
        } else {
            by_function.insert(node.function, node);
        }
    }
    let mut nodes: Vec<TreeNode> = by_function.into_values().collect();
    nodes.sort_by_key(|node| (Reverse(node.stats.wall_ns), node.function));
    nodes
}
