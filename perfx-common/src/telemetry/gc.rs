//! Reads the garbage collector's own statistics, which needs neither a symbol nor a trap.

use bytemuck::{Pod, Zeroable};

use crate::python::ReadMemory;

/// Where an interpreter's garbage collector keeps its statistics, and which collections have been charged
/// to a thread.
///
/// Every field is zero for a free-threaded build, which does not say which thread collects.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct GcState {
    /// The address of the flag that is set during a collection.
    pub collecting: u64,
    /// The address of each GC generation's count of collections. From 3.15 each GC generation has a ring of
    /// records, and this is the address of the count in the ring's first record.
    pub counts: [u64; 3],
    /// From 3.15, the address of the index of the newest record in each ring.
    pub indices: [u64; 3],
    /// The size of such a record, or zero before 3.15.
    pub record_size: u64,
    /// The number of collections in each GC generation that have been charged to some thread.
    pub claimed: [u64; 3],
    /// The `pthread_self()` of the thread that began the collection in progress, or zero. That thread need
    /// not hold the GIL, because a finalizer can let other threads run.
    pub began_by: u64,
}

impl GcState {
    #[inline(always)]
    pub fn all_claimed(&self) -> u64 {
        self.claimed[0].wrapping_add(self.claimed[1]).wrapping_add(self.claimed[2])
    }

    /// Reads each GC generation's count of collections. Returns `None` if memory is unreadable.
    #[inline(always)]
    pub fn read_counts(&self, memory: &impl ReadMemory) -> Option<[u64; 3]> {
        // Each read of the target's memory is a tenth of the whole cost of telemetry, so counts that lie
        // close together are read at once.
        if self.record_size == 0 && self.counts[2].wrapping_sub(self.counts[0]) == 48 {
            let mut words = [0; 7];
            if !memory.copy(self.counts[0], &mut words, u32::MAX) {
                return None;
            }
            return Some([words[0], words[3], words[6]]);
        }
        let count = |generation: usize| {
            let index = if self.record_size == 0 { 0 } else { memory.byte(self.indices[generation], 0)? };
            memory.word(self.counts[generation].wrapping_add(self.record_size.wrapping_mul(index.into())), 0)
        };
        Some([count(0)?, count(1)?, count(2)?])
    }
}
