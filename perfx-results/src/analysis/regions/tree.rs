//! The tree of which region ran inside which.

use std::collections::HashMap;

use perfx_common::calls::tree::MAX_DEPTH;

use crate::model::Node;
use crate::model::instrumented::RegionCall;

const MAX_NODES: usize = 10_000;

/// The place of one call in the tree.
#[derive(Clone, Copy)]
pub struct Position {
    /// The node at which the call counts. For a recursive call, that is the node of the outer call.
    node: usize,
    /// The last node of the chain of callers, below which the call's own callees count.
    path: usize,
    pub is_recursive: bool,
}

#[derive(Default)]
struct TreeNode {
    /// The region's index in the profile.
    region: usize,
    parent: Option<usize>,
    calls: u64,
    errors: u64,
    wall_ns: u64,
    self_ns: u64,
}

/// A node comes after its parent.
#[derive(Default)]
pub struct Tree {
    nodes: Vec<TreeNode>,
    by_parent_and_region: HashMap<(Option<usize>, usize), usize>,
}

impl Tree {
    /// Finds the place of a call of `region` that is made by the call at `caller`. Returns `None` if the tree has
    /// no room for it.
    pub fn enter(&mut self, caller: Option<Position>, region: usize) -> Option<Position> {
        let parent = caller.map(|caller| caller.path);
        let mut depth = 0;
        for node in std::iter::successors(parent, |&node| self.nodes[node].parent) {
            if self.nodes[node].region == region {
                return Some(Position { node, path: parent?, is_recursive: true });
            }
            depth += 1;
        }
        let node = match self.by_parent_and_region.get(&(parent, region)) {
            Some(&node) => node,
            None if depth >= MAX_DEPTH || self.nodes.len() >= MAX_NODES => return None,
            None => {
                self.by_parent_and_region.insert((parent, region), self.nodes.len());
                self.nodes.push(TreeNode { region, parent, ..TreeNode::default() });
                self.nodes.len() - 1
            }
        };
        Some(Position { node, path: node, is_recursive: false })
    }

    pub fn add(&mut self, position: Position, call: &RegionCall) {
        let node = &mut self.nodes[position.node];
        node.calls += 1;
        node.errors += u64::from(call.exception.is_some());
        node.self_ns += call.exclusive_time_ns;
        if !position.is_recursive {
            node.wall_ns += call.inclusive_time_ns;
        }
    }

    /// Returns the roots. Siblings with more wall time come first.
    pub fn roots(&self, name_of: impl Fn(usize) -> String) -> Vec<Node> {
        let mut children: HashMap<Option<usize>, Vec<Node>> = HashMap::new();
        for (index, node) in self.nodes.iter().enumerate().rev() {
            let finished = Node {
                function: name_of(node.region),
                calls: node.calls,
                errors: node.errors,
                wall_ns: node.wall_ns,
                self_ns: node.self_ns,
                children: children.remove(&Some(index)).unwrap_or_default(),
            };
            children.entry(node.parent).or_default().push(finished);
        }
        Node::merge_siblings(children.remove(&None).unwrap_or_default())
    }
}
