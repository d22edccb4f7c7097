//! Reads the garbage collector's own records, which takes neither a symbol nor a trap.

use bytemuck::{Pod, Zeroable};

use super::Landmarks;
use crate::python::Memory;

/// All zero in a free-threaded build, which does not say which thread collects.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Collector {
    pub collecting: u64,
    /// Where each generation's count of collections is.
    pub counts: [u64; 3],
    /// From 3.15 that is in a ring of records, and these hold the index of the newest.
    pub indices: [u64; 3],
    pub record_size: u64,
    /// The counts that some thread has been charged with.
    pub claimed: [u64; 3],
    /// The thread that began the collection in progress. A finalizer can let others run meanwhile.
    pub began_by: u64,
}

impl Collector {
    #[inline(always)]
    pub fn all_claimed(&self) -> u64 {
        self.claimed[0].wrapping_add(self.claimed[1]).wrapping_add(self.claimed[2])
    }

    /// `None` if memory is unreadable. Each read costs a tenth of all telemetry, so one must do
    /// where the counts are close together.
    #[inline(always)]
    pub fn read_counts(&self, memory: &impl Memory) -> Option<[u64; 3]> {
        if self.record_size == 0 && self.counts[2].wrapping_sub(self.counts[0]) == 48 {
            let mut words = [0; 7];
            return memory
                .copy(self.counts[0], &mut words, u32::MAX)
                .then_some([words[0], words[3], words[6]]);
        }
        let count = |generation: usize| {
            let index = if self.record_size == 0 { 0 } else { memory.byte(self.indices[generation], 0)? };
            memory.word(self.counts[generation].wrapping_add(self.record_size.wrapping_mul(index.into())), 0)
        };
        Some([count(0)?, count(1)?, count(2)?])
    }
}

impl Landmarks {
    #[inline(always)]
    fn had_the_gil_last(&self, memory: &impl Memory, pthread: u64) -> bool {
        memory.word(self.last_holder, 0).and_then(|state| memory.word(state, self.thread_pthread))
            == Some(pthread)
    }

    /// Follows [`Self::claim_collections`], and must be asked whenever a thread hands the GIL on.
    #[inline(always)]
    pub fn is_collecting(&mut self, memory: &impl Memory, pthread: u64) -> bool {
        if self.collector.collecting == 0 || memory.int(self.collector.collecting, 0).unwrap_or(0) == 0 {
            self.collector.began_by =
                if self.collector.began_by == pthread { 0 } else { self.collector.began_by };
            return false;
        }
        if self.collector.began_by == 0 && self.had_the_gil_last(memory, pthread) {
            self.collector.began_by = pthread;
        }
        self.collector.began_by == pthread
    }

    /// Adds the new collections to `own`, if the thread at `pthread` was seen to begin the only one,
    /// or else had the GIL last. A thread is asked whenever it hands the GIL on, so they are its own.
    #[inline(always)]
    pub fn claim_collections(&mut self, memory: &impl Memory, pthread: impl Fn() -> u64, own: &mut [u64]) {
        if self.collector.collecting == 0 {
            return;
        }
        let Some(counts) = self.collector.read_counts(memory) else { return };
        let new = counts[0]
            .wrapping_add(counts[1])
            .wrapping_add(counts[2])
            .wrapping_sub(self.collector.all_claimed());
        let is_own = match (new, self.collector.began_by) {
            (0, _) => false,
            (1, began_by @ 1..) => began_by == pthread(),
            _ => self.had_the_gil_last(memory, pthread()),
        };
        if !is_own {
            return;
        }
        for ((count, claimed), own) in counts.into_iter().zip(&mut self.collector.claimed).zip(own) {
            // A record that is being written can be behind.
            let new = count.saturating_sub(*claimed);
            self.collector.began_by = 0;
            (*claimed, *own) = (*claimed + new, own.wrapping_add(new));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::watch::fake::FakeMemory;

    #[test]
    fn a_collection_stays_its_own_threads_while_a_finalizer_lets_another_run() {
        let collector = Collector { collecting: 8, ..Collector::default() };
        let (mut landmarks, mut memory) =
            (Landmarks { last_holder: 40, collector, ..Landmarks::default() }, FakeMemory::default());
        let found = [(1, 77), (1, 66), (1, 77), (0, 77), (1, 66)].map(|(collecting, pthread)| {
            memory.set(&[(8, collecting), (40, 0x100), (0x100, pthread)]);
            landmarks.is_collecting(&memory, pthread)
        });
        assert_eq!(found, [true, false, true, false, true]);
    }

    #[test]
    fn only_the_last_holder_of_the_gil_is_charged_and_only_once() {
        let collector =
            Collector { collecting: 8, counts: [16, 24, 32], claimed: [5, 1, 0], ..Collector::default() };
        let mut landmarks = Landmarks { last_holder: 40, collector, ..Landmarks::default() };
        let mut memory = FakeMemory::default();
        memory.set(&[(16, 8), (24, 1), (32, 1), (40, 0x100), (0x100, 77)]);
        let claims = [66, 77, 77].map(|pthread| {
            let mut own = [0; 3];
            landmarks.claim_collections(&memory, || pthread, &mut own);
            own
        });
        assert_eq!(claims, [[0; 3], [3, 0, 1], [0; 3]]);
    }
}
