//! Decides which thread a garbage collection is charged to.
//!
//! The interpreter counts collections, but does not record which thread ran them. However, a thread
//! collects only while it holds the GIL, and the kernel programs read the counts whenever a thread hands
//! the GIL on. So any new collections belong to the GIL's last holder, which *claims* them.

use super::addresses::InterpreterAddresses;
use crate::python::ReadMemory;

impl InterpreterAddresses {
    #[inline(always)]
    fn had_the_gil_last(&self, memory: &impl ReadMemory, pthread: u64) -> bool {
        memory.word(self.last_holder, 0).and_then(|state| memory.word(state, self.thread_pthread))
            == Some(pthread)
    }

    /// Returns whether the thread `pthread` is in the middle of a collection. This must be called after
    /// [`Self::claim_collections`], and whenever a thread hands the GIL on.
    #[inline(always)]
    pub fn is_collecting(&mut self, memory: &impl ReadMemory, pthread: u64) -> bool {
        if self.gc.collecting == 0 || memory.int(self.gc.collecting, 0).unwrap_or(0) == 0 {
            self.gc.began_by = if self.gc.began_by == pthread { 0 } else { self.gc.began_by };
            return false;
        }
        if self.gc.began_by == 0 && self.had_the_gil_last(memory, pthread) {
            self.gc.began_by = pthread;
        }
        self.gc.began_by == pthread
    }

    /// Finds the collections that no thread has been charged with yet. If they belong to the thread
    /// `pthread`, adds them to `own`, which has a count for each GC generation.
    ///
    /// If there is exactly one new collection and a thread was seen to begin it, it belongs to that thread.
    /// Otherwise the new collections belong to the thread that held the GIL last. `pthread` is a closure
    /// because reading the thread's id has a cost, and there is seldom a new collection.
    #[inline(always)]
    pub fn claim_collections(
        &mut self,
        memory: &impl ReadMemory,
        pthread: impl Fn() -> u64,
        own: &mut [u64],
    ) {
        if self.gc.collecting == 0 {
            return;
        }
        let Some(counts) = self.gc.read_counts(memory) else { return };
        let new =
            counts[0].wrapping_add(counts[1]).wrapping_add(counts[2]).wrapping_sub(self.gc.all_claimed());
        let is_own = match (new, self.gc.began_by) {
            (0, _) => false,
            (1, began_by @ 1..) => began_by == pthread(),
            _ => self.had_the_gil_last(memory, pthread()),
        };
        if !is_own {
            return;
        }
        for ((count, claimed), own) in counts.into_iter().zip(&mut self.gc.claimed).zip(own) {
            // A record that is being written can hold a count that is too low.
            let new = count.saturating_sub(*claimed);
            self.gc.began_by = 0;
            *claimed += new;
            *own = own.wrapping_add(new);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fake_memory::FakeMemory;
    use crate::telemetry::gc::GcState;

    #[test]
    fn a_collection_stays_its_own_threads_while_a_finalizer_lets_another_run() {
        let gc = GcState { collecting: 8, ..GcState::default() };
        let mut interpreter = InterpreterAddresses { last_holder: 40, gc, ..InterpreterAddresses::default() };
        let mut memory = FakeMemory::default();
        let found = [(1, 77), (1, 66), (1, 77), (0, 77), (1, 66)].map(|(collecting, pthread)| {
            memory.set(&[(8, collecting), (40, 0x100), (0x100, pthread)]);
            interpreter.is_collecting(&memory, pthread)
        });
        assert_eq!(found, [true, false, true, false, true]);
    }

    #[test]
    fn only_the_last_holder_of_the_gil_is_charged_and_only_once() {
        let gc = GcState { collecting: 8, counts: [16, 24, 32], claimed: [5, 1, 0], ..GcState::default() };
        let mut interpreter = InterpreterAddresses { last_holder: 40, gc, ..InterpreterAddresses::default() };
        let mut memory = FakeMemory::default();
        memory.set(&[(16, 8), (24, 1), (32, 1), (40, 0x100), (0x100, 77)]);
        let claims = [66, 77, 77].map(|pthread| {
            let mut own = [0; 3];
            interpreter.claim_collections(&memory, || pthread, &mut own);
            own
        });
        assert_eq!(claims, [[0; 3], [3, 0, 1], [0; 3]]);
    }
}
