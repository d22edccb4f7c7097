//! The CPU time of a whole process, exact at any instant, from one read.
//!
//! One word holds the number of its threads that are running, and above that the sum of their
//! departures less the sum of their arrivals. Each thread changes both with one atomic addition.

use bytemuck::{Pod, Zeroable};

const COUNT_BITS: u32 = 12;

/// One thread's part of the word.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Share(u64);

impl Share {
    #[inline(always)]
    pub fn is_running(self) -> bool {
        self.0 & 1 != 0
    }

    /// Differs for each stay on a CPU.
    #[inline(always)]
    pub fn key(self) -> u64 {
        self.0
    }

    /// Returns what to add to the word.
    #[inline(always)]
    pub fn arrive(&mut self, at_ns: u64) -> u64 {
        self.grow(if self.is_running() { 0 } else { 1_u64.wrapping_sub(at_ns << COUNT_BITS) })
    }

    /// Returns what to add to the word.
    #[inline(always)]
    pub fn leave(&mut self, at_ns: u64) -> u64 {
        self.grow(if self.is_running() { (at_ns << COUNT_BITS).wrapping_sub(1) } else { 0 })
    }

    #[inline(always)]
    fn grow(&mut self, amount: u64) -> u64 {
        self.0 = self.0.wrapping_add(amount);
        amount
    }

    /// The time of all other threads, on a scale that [`growth`] can read.
    #[inline(always)]
    pub fn others(self, word: u64, now_ns: u64) -> u64 {
        let word = word.wrapping_sub(self.0);
        let running = word & ((1 << COUNT_BITS) - 1);
        (word - running).wrapping_add(running.wrapping_mul(now_ns << COUNT_BITS))
    }
}

/// Nanoseconds between two results of [`Share::others`]. A thread that arrives between the reading
/// of the clock and that of the word makes the later one too low, so it may have fallen.
#[inline(always)]
pub fn growth(earlier: u64, later: u64) -> u64 {
    later.wrapping_sub(earlier).cast_signed().max(0).cast_unsigned() >> COUNT_BITS
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_that_are_still_running_count_and_ones_own_does_not() {
        // The word holds only 52 bits of the clock.
        let start = (1 << 52) - 150;
        let (mut own, mut second, mut third) = <(Share, Share, Share)>::default();
        let mut word = own.arrive(start).wrapping_add(second.arrive(start + 50));
        let before = own.others(word, start + 100);
        for change in [
            third.arrive(start + 200),
            third.arrive(start + 210),
            own.leave(start + 220),
            second.leave(start + 300),
            second.leave(start + 310),
            own.arrive(start + 900),
        ] {
            word = word.wrapping_add(change);
        }
        let after = own.others(word, start + 1_000);
        assert_eq!((growth(before, after), growth(after, before)), (200 + 800, 0));
    }
}
