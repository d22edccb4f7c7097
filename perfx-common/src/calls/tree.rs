//! Names each place in the call tree.
//!
//! A path lists each function once, where it was first entered. Recursion therefore adds no
//! depth, and no call is counted inside itself.

use bytemuck::{Pod, Zeroable};

use super::{Tables, flag};

pub const ROOT: u64 = 0;
pub const MAX_DEPTH: usize = 64;
pub const MAX_PATHS: u32 = 8_192;
/// Marks the ids that are in the table. The others are those of the root's children.
const STORED: u64 = 1 << 63;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Path {
    pub parent: u64,
    pub function: u64,
}

/// The last step of the path `id`, which is not the root.
#[inline(always)]
pub fn last_step(id: u64, stored: impl FnOnce(u64) -> Option<Path>) -> Option<Path> {
    if id & STORED == 0 { Some(Path { parent: ROOT, function: id.wrapping_sub(1) }) } else { stored(id) }
}

/// Extends the path `id` by `function`, or returns the flag that says why not.
#[inline(always)]
pub fn descend(tables: &impl Tables, id: &mut u64, function: u16) -> u16 {
    let step = Path { parent: *id, function: function.into() };
    if step.parent == ROOT {
        *id = step.function + 1;
        return 0;
    }
    // A hash needs no counter that all CPUs share.
    let mixed = step.parent.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let longer = (mixed ^ mixed >> 29 ^ step.function).wrapping_mul(0xbf58_476d_1ce4_e5b9) | STORED;
    if tables.path(longer).is_none() {
        let mut above = step.parent;
        for _ in 1..MAX_DEPTH {
            let Some(earlier) = last_step(above, |id| tables.path(id)) else { break };
            if earlier.function == step.function {
                return flag::RECURSIVE;
            }
            above = earlier.parent;
            if above == ROOT {
                break;
            }
        }
        if above != ROOT || !tables.add_path(longer, &step) {
            return flag::OFF_TREE;
        }
    }
    *id = longer;
    0
}
