//! Gives each node of the call tree an id.
//!
//! A node is a path of functions from the root. A path lists each function once, at the place where it was
//! first entered. Recursion therefore adds no depth, and no call is counted inside itself.

use bytemuck::{Pod, Zeroable};

use super::flag;

pub const ROOT: u64 = 0;
pub const MAX_DEPTH: usize = 64;
pub const MAX_PATHS: u32 = 8_192;
/// This bit is set in the ids of nodes that are in the table. The root's children need no entry: the id of
/// each is its function id plus one.
const STORED: u64 = 1 << 63;

/// A node of the call tree: the path `parent`, extended by `function`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct PathNode {
    pub parent: u64,
    pub function: u64,
}

/// The table of nodes, which all traced processes share.
pub trait PathTable {
    fn path(&self, id: u64) -> Option<PathNode>;
    /// Adds a node. Returns false if the table is full.
    fn add_path(&self, id: u64, path: &PathNode) -> bool;
}

/// Returns the node with this `id`, which must not be the root. `stored` looks an id up in the table.
#[inline(always)]
pub fn last_step(id: u64, stored: impl FnOnce(u64) -> Option<PathNode>) -> Option<PathNode> {
    if id & STORED == 0 { Some(PathNode { parent: ROOT, function: id.wrapping_sub(1) }) } else { stored(id) }
}

/// Replaces `id` with the id of its child for `function`, and returns zero. If the function is already on
/// the path or the tree has no room, leaves `id` alone and returns [`flag::RECURSIVE`] or
/// [`flag::OFF_TREE`], respectively.
#[inline(always)]
pub fn descend(tables: &impl PathTable, id: &mut u64, function: u16) -> u16 {
    let node = PathNode { parent: *id, function: function.into() };
    if node.parent == ROOT {
        *id = node.function + 1;
        return 0;
    }
    // The id is a hash, because numbering the nodes would need a counter that all CPUs share.
    let mixed = node.parent.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let child_id = (mixed ^ mixed >> 29 ^ node.function).wrapping_mul(0xbf58_476d_1ce4_e5b9) | STORED;
    if tables.path(child_id).is_none() {
        // The node is new, unless the function is already on the path.
        let mut ancestor = node.parent;
        for _ in 1..MAX_DEPTH {
            let Some(earlier) = last_step(ancestor, |id| tables.path(id)) else { break };
            if earlier.function == node.function {
                return flag::RECURSIVE;
            }
            ancestor = earlier.parent;
            if ancestor == ROOT {
                break;
            }
        }
        if ancestor != ROOT || !tables.add_path(child_id, &node) {
            return flag::OFF_TREE;
        }
    }
    *id = child_id;
    0
}
