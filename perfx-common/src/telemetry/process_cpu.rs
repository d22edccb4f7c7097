//! Keeps the CPU time of a whole process in one word, so that a single read gives it exactly at any
//! instant.
//!
//! The low bits of the word count the threads that are on a CPU. The high bits hold the sum of the times at
//! which threads left a CPU, minus the sum of the times at which they arrived on one. Adding the current
//! time once for each running thread gives the total. A thread changes both parts with one atomic addition.

use bytemuck::{Pod, Zeroable};

/// The number of low bits that count the running threads.
const COUNT_BITS: u32 = 12;

/// Everything that one thread has added to its process's word.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct CpuContribution(u64);

impl CpuContribution {
    #[inline(always)]
    pub fn is_running(self) -> bool {
        self.0 & 1 != 0
    }

    /// Returns a value that differs for each of the thread's stays on a CPU.
    #[inline(always)]
    pub fn key(self) -> u64 {
        self.0
    }

    /// Records that the thread got a CPU, and returns the amount to add to the process's word.
    #[inline(always)]
    pub fn arrive(&mut self, at_ns: u64) -> u64 {
        self.grow(if self.is_running() { 0 } else { 1_u64.wrapping_sub(at_ns << COUNT_BITS) })
    }

    /// Records that the thread left its CPU, and returns the amount to add to the process's word.
    #[inline(always)]
    pub fn leave(&mut self, at_ns: u64) -> u64 {
        self.grow(if self.is_running() { (at_ns << COUNT_BITS).wrapping_sub(1) } else { 0 })
    }

    #[inline(always)]
    fn grow(&mut self, amount: u64) -> u64 {
        self.0 = self.0.wrapping_add(amount);
        amount
    }

    /// Returns the CPU time of all the other threads in the process's `word`. The value wraps around, and
    /// only [`growth`] can interpret it.
    #[inline(always)]
    pub fn others(self, word: u64, now_ns: u64) -> u64 {
        let word = word.wrapping_sub(self.0);
        let running = word & ((1 << COUNT_BITS) - 1);
        (word - running).wrapping_add(running.wrapping_mul(now_ns << COUNT_BITS))
    }
}

/// Returns the nanoseconds between two results of [`CpuContribution::others`].
///
/// If another thread gets a CPU between the reading of the clock and the reading of the word, `later` is
/// too low. A negative difference is therefore taken as zero.
#[inline(always)]
pub fn growth(earlier: u64, later: u64) -> u64 {
    later.wrapping_sub(earlier).cast_signed().max(0).cast_unsigned() >> COUNT_BITS
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_that_are_still_running_count_and_ones_own_does_not() {
        // The word holds only 52 bits of the clock, so this makes it wrap around.
        let start = (1 << 52) - 150;
        let [mut own, mut second, mut third] = [CpuContribution::default(); 3];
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
