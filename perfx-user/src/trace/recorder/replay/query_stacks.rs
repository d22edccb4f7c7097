//! Remembers the stacks from which one process makes its queries of SQLite.

use foldhash::HashMap;
use perfx_common::ring::QUERY_STACKS;
use perfx_common::telemetry::stack::{MAX_FRAMES, StackFrame};

/// Each slot has a stack's hash and its bytes. The helper has the same slots, and so knows which stacks are here.
#[derive(Default)]
pub struct QueryStacks(HashMap<usize, (u64, Vec<u8>)>);

impl QueryStacks {
    /// Handles [`perfx_common::hook::action::QUERY_STACK`].
    pub fn add(&mut self, detail: u64, frames: &[u8]) {
        let hash = detail >> 1;
        let (known_hash, known) = self.0.entry(hash as usize % QUERY_STACKS).or_default();
        if detail & 1 == 0 {
            *known_hash = hash;
            known.clear();
        }
        if *known_hash == hash && known.len() + frames.len() <= MAX_FRAMES * size_of::<StackFrame>() {
            known.extend(frames);
        }
    }

    /// Returns a stack's frames. There are none if it has been lost.
    pub fn get(&self, hash: u64) -> &[u8] {
        let slot = self.0.get(&(hash as usize % QUERY_STACKS));
        slot.filter(|(known_hash, _)| *known_hash == hash).map_or(&[], |(_, frames)| frames)
    }
}
