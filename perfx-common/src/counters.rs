//! What the kernel programs count besides calls: their own work, and every way to fail.

use bytemuck::{Pod, Zeroable};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    RingBufferFull,
    TableFull,
    StartNotSeen,
    EndNotSeen,
    UnexpectedState,
}

const LOSS_CAUSES: usize = Loss::UnexpectedState as usize + 1;

/// One CPU's counts.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Counters {
    pub hits: u64,
    /// Time spent judging those hits, without the trap itself.
    pub program_ns: u64,
    /// CPU samples that found the subject running.
    pub samples: u64,
    /// Those of them that found it in a bulk copy.
    pub copy_samples: u64,
    /// How often a thread of the subject left a CPU.
    pub context_switches: u64,
    lost: [u64; LOSS_CAUSES],
}

impl Counters {
    #[inline(always)]
    pub fn lose(&mut self, cause: Loss) {
        self.lost[cause as usize] += 1;
    }

    pub fn lost(&self, cause: Loss) -> u64 {
        self.lost[cause as usize]
    }

    pub fn add(&mut self, other: &Self) {
        let totals: &mut [u64] = bytemuck::cast_slice_mut(core::slice::from_mut(self));
        let others: &[u64] = bytemuck::cast_slice(core::slice::from_ref(other));
        for (total, other) in totals.iter_mut().zip(others) {
            *total += other;
        }
    }
}
