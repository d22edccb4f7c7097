//! Follows a code object's reference count from write to write.
//!
//! A watchpoint says only that the count was written. Comparing it with the previous value gives the
//! direction, and shows whether a write was missed.

use bytemuck::{Pod, Zeroable};

use super::site::WindowStart;
use crate::arch::DEBUG_REGISTERS;

/// The [`RefcountHistory`] of each count that is watched in one process, by debug register. The kernel
/// programs need no lock to write them, because a hit happens while the target's thread holds the GIL.
pub type RefcountHistories = [RefcountHistory; DEBUG_REGISTERS];

/// What a write did to the reference count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefcountChange {
    Rose,
    Fell,
    /// The write is to be ignored. A thread with two watchpoints on one address reports each write twice,
    /// and a write after the code was freed belongs to another object.
    Unchanged,
    /// The count did not change by exactly one, so a write was missed.
    Jumped,
}

/// The latest write to one reference count.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct RefcountHistory {
    /// The task that made the write.
    writer: u64,
    count: u32,
    window: u32,
}

impl RefcountHistory {
    /// Returns whether the count reached zero during `window`.
    #[inline(always)]
    pub fn freed_in(&self, window: u32) -> bool {
        self.window == window && self.count == 0
    }

    /// Records that `writer` has written `count` to the reference count that `register` watches, and
    /// returns the change.
    #[inline(always)]
    pub fn observe(
        &mut self,
        count: u32,
        writer: u64,
        window_start: &WindowStart,
        register: usize,
    ) -> RefcountChange {
        let window = window_start.window;
        let initial_count = window_start.refcounts[register % DEBUG_REGISTERS];
        if self.freed_in(window) {
            return RefcountChange::Unchanged;
        }
        let first = self.window != window;
        let before = if first { initial_count } else { self.count };
        let change = match count.wrapping_sub(before).cast_signed() {
            1 => RefcountChange::Rose,
            -1 => RefcountChange::Fell,
            // The count may have changed between user space's reading of it and the first hit.
            _ if first => RefcountChange::Unchanged,
            0 if window_start.doubled != 0 && writer == self.writer => RefcountChange::Unchanged,
            _ => RefcountChange::Jumped,
        };
        *self = Self { writer, count, window };
        change
    }
}

#[cfg(test)]
mod tests {
    use super::RefcountChange::{Fell, Jumped, Rose, Unchanged};
    use super::*;

    fn changes(doubled: u16, writes: &[(u32, u64)]) -> Vec<RefcountChange> {
        let mut history = RefcountHistory::default();
        let window_start = WindowStart { window: 1, doubled, refcounts: [2; 4], ..WindowStart::default() };
        writes.iter().map(|&(count, writer)| history.observe(count, writer, &window_start, 0)).collect()
    }

    #[test]
    fn the_first_write_is_compared_with_the_count_that_user_space_read() {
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
