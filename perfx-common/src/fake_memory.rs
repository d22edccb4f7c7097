//! A fake of the target's memory, for unit tests.

use std::collections::HashMap;

use crate::python::ReadMemory;

/// A map from addresses to words. An address that was never set reads as zero.
#[derive(Default)]
pub struct FakeMemory(HashMap<u64, u64>);

impl FakeMemory {
    pub fn set(&mut self, stores: &[(u64, u64)]) {
        self.0.extend(stores.iter().copied());
    }
}

impl ReadMemory for FakeMemory {
    fn number(&self, address: u64, bytes: u32) -> Option<u64> {
        Some(self.0.get(&address).unwrap_or(&0) & (u64::MAX >> (64 - 8 * bytes)))
    }

    fn copy<const WORDS: usize>(&self, address: u64, words: &mut [u64; WORDS], bytes: u32) -> bool {
        for (word, offset) in words.iter_mut().zip((0..bytes).step_by(8)) {
            *word = self.word(address, offset).unwrap();
        }
        true
    }
}
