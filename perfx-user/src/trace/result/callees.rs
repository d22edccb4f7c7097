//! Builds the whole trace's call tree, with its callees, and lists those.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use perfx_common::calls::tree::ROOT;
use perfx_results::model::Node;
use perfx_results::model::callees::{Callee, Callees};

use super::inputs::{FunctionInputs, TraceInputs};
use super::tree::{self, TreeNode};
use crate::trace::ids::FunctionId;
use crate::trace::pipeline::call_logs::NodeStats;

/// The list has this many callees of libraries, and as many of the user's.
const MAX_LISTED: usize = 500;
/// A callee's node is left out if it has less than one part in this many of its root's time. The user's own
/// functions always stay.
const MIN_NODE_DIVISOR: u64 = 2_000;

pub struct CallTree {
    pub roots: Vec<Node>,
    pub callees: Option<Callees>,
    /// The functions that call one which the overhead guard has throttled.
    pub callers_of_throttled: HashSet<FunctionId>,
}

pub fn call_tree(trace: &TraceInputs, functions: &[FunctionInputs]) -> CallTree {
    let aggregates = &trace.collector.aggregates;
    let nodes = aggregates.nodes.iter().chain(&aggregates.callee_nodes).map(|(&key, &stats)| (key, stats));
    let mut roots = tree::build(nodes, &trace.summary.paths, ROOT);
    // What a superseded script or server has called is no part of any request.
    let is_listed = |id| functions.iter().any(|function| function.id == id);
    let has_script = functions.iter().any(FunctionInputs::is_script);
    roots.retain(|root| {
        is_listed(root.function) || has_script && aggregates.callees.get(root.function).is_some()
    });
    let mut roots = tree::without(roots, |id| trace.name_of(id).is_none());
    let throttled = functions.iter().filter(|function| function.was_throttled());
    let callers_of_throttled = tree::leave_out(&mut roots, &throttled.map(|function| function.id).collect());
    CallTree {
        callees: trace.collector.options.has_callees.then(|| list(trace, &roots)),
        roots: Node::merge_siblings(
            roots.iter().map(|root| describe(trace, root, root.stats.wall_ns / MIN_NODE_DIVISOR)).collect(),
        ),
        callers_of_throttled,
    }
}

fn describe(trace: &TraceInputs, node: &TreeNode, min_ns: u64) -> Node {
    let NodeStats { calls, errors, wall_ns, mut self_ns, .. } = node.stats;
    let mut children = Vec::new();
    for child in &node.children {
        if is_worth_showing(trace, child, min_ns) {
            children.push(describe(trace, child, min_ns));
        } else {
            self_ns += total_self_ns(child);
        }
    }
    let function = trace.name_of(node.function).unwrap_or_default().to_owned();
    Node { function, calls, errors, wall_ns, self_ns, children }
}

fn is_worth_showing(trace: &TraceInputs, node: &TreeNode, min_ns: u64) -> bool {
    node.stats.wall_ns >= min_ns
        || trace.collector.aggregates.callees.get(node.function).is_none()
        || trace.is_own(node.function)
        || node.children.iter().any(|child| is_worth_showing(trace, child, min_ns))
}

fn total_self_ns(node: &TreeNode) -> u64 {
    node.stats.self_ns + node.children.iter().map(total_self_ns).sum::<u64>()
}

fn list(trace: &TraceInputs, roots: &[TreeNode]) -> Callees {
    let mut sums: HashMap<FunctionId, NodeStats> = HashMap::new();
    let mut unvisited: Vec<&TreeNode> = roots.iter().collect();
    while let Some(node) = unvisited.pop() {
        sums.entry(node.function).or_default().add(&node.stats);
        unvisited.extend(&node.children);
    }
    let all = &trace.collector.aggregates.callees;
    let mut functions = Vec::new();
    for (id, callee) in all.iter().filter(|(_, callee)| !callee.is_off) {
        let mut stats = sums.remove(&id).unwrap_or_default();
        stats.add(&callee.off_tree);
        if stats.calls > 0 {
            let NodeStats { calls, errors, wall_ns, self_ns, .. } = stats;

            functions.push(Callee {
                name: callee.name.clone(),
                file: callee.file.clone(),
                line: callee.line,
                is_own: trace.is_own(id),
                calls,
                errors,
                wall_ns,
                self_ns,
            });
        }
    }
    functions.sort_by_key(|callee| Reverse(callee.self_ns));
    let mut listed = [0, 0];
    functions.retain(|callee| {
        listed[usize::from(callee.is_own)] += 1;
        listed[usize::from(callee.is_own)] <= MAX_LISTED
    });
    Callees { functions, switched_off: all.iter().filter(|(_, callee)| callee.is_off).count() as u64 }
}
