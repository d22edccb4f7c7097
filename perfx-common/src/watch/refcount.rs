//! Follows a code object's reference count from write to write.

use bytemuck::{Pod, Zeroable};

use super::{Opening, REGISTERS};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Rose,
    Fell,
    /// Nothing to judge: a thread with two watchpoints on one address reports each write
    /// twice, and writes after the code was freed belong to another object.
    Unchanged,
    /// A write was missed.
    Jumped,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct History {
    writer: u64,
    count: u32,
    window: u32,
}

impl History {
    /// Whether the count reached zero during `window`.
    #[inline(always)]
    pub fn freed_in(&self, window: u32) -> bool {
        self.window == window && self.count == 0
    }

    /// Takes in a write to the count that `register` watches.
    #[inline(always)]
    pub fn observe(&mut self, count: u32, writer: u64, opening: &Opening, register: usize) -> Change {
        let (window, at_opening) = (opening.window, opening.refcounts[register % REGISTERS]);
        if self.freed_in(window) {
            return Change::Unchanged;
        }
        let first = self.window != window;
        let before = if first { at_opening } else { self.count };
        let change = match count.wrapping_sub(before).cast_signed() {
            1 => Change::Rose,
            -1 => Change::Fell,
            // The count may have moved on since perfx read it.
            _ if first => Change::Unchanged,
            0 if opening.doubled != 0 && writer == self.writer => Change::Unchanged,
            _ => Change::Jumped,
        };
        *self = Self { writer, count, window };
        change
    }
}

#[cfg(test)]
mod tests {
    use super::Change::{Fell, Jumped, Rose, Unchanged};
    use super::*;

    fn changes(doubled: u16, writes: &[(u32, u64)]) -> Vec<Change> {
        let (mut history, opening) =
            (History::default(), Opening { window: 1, doubled, refcounts: [2; 4], ..Opening::default() });
        writes.iter().map(|&(count, writer)| history.observe(count, writer, &opening, 0)).collect()
    }

    #[test]
    fn the_first_write_is_compared_with_the_agents_reading() {
        assert_eq!(changes(0, &[(3, 9), (2, 9)]), [Rose, Fell]);
        assert_eq!(changes(0, &[(2, 9), (1, 9)]), [Unchanged, Fell]);
        assert_eq!(changes(0, &[(5, 9), (4, 9)]), [Unchanged, Fell]);
    }

    #[test]
    fn a_doubled_watchpoint_is_not_a_missed_write() {
        assert_eq!(changes(1, &[(3, 9), (3, 9), (3, 8), (5, 8)]), [Rose, Unchanged, Jumped, Jumped]);
        assert_eq!(changes(0, &[(3, 9), (3, 9)]), [Rose, Jumped]);
    }

    #[test]
    fn writes_after_the_code_is_freed_are_ignored() {
        assert_eq!(changes(0, &[(1, 9), (0, 9), (1, 9), (2, 9)]), [Fell, Fell, Unchanged, Unchanged]);
    }
}
