//! Gives each callee one id for all processes. A helper numbers its callees in the order in which it meets them.

use std::hash::BuildHasher;

use foldhash::HashMap;
use perfx_common::hook::{FIRST_CALLEE, MAX_CALLEES};

/// The id of every callee that a helper has not introduced, or for which there is no room. No result shows it.
const UNKNOWN: u16 = FIRST_CALLEE;

#[derive(Default)]
pub struct SharedCalleeIds {
    /// The ids by a hash of the callee's module, name, file and line.
    by_source: HashMap<u64, u16>,
}

impl SharedCalleeIds {
    /// Returns the id of the callee with this text and line, and whether it is new.
    pub fn intern(&mut self, text: &[u8], line: u64) -> (u16, bool) {
        let hash = self.by_source.hasher().hash_one((text, line));
        if let Some(&id) = self.by_source.get(&hash) {
            return (id, false);
        }
        if self.by_source.len() + 1 >= MAX_CALLEES {
            return (UNKNOWN, false);
        }
        let id = UNKNOWN + 1 + self.by_source.len() as u16;
        self.by_source.insert(hash, id);
        (id, true)
    }
}

/// The shared id of each of one helper's callees.
#[derive(Default)]
pub struct ProcessCalleeIds(Vec<u16>);

impl ProcessCalleeIds {
    /// Returns `None` if `own` cannot be a callee's id.
    pub fn set(&mut self, own: u16, shared: u16) -> Option<()> {
        let index = usize::from(own.checked_sub(FIRST_CALLEE)?);
        if index >= self.0.len() && index < MAX_CALLEES {
            self.0.resize(index + 1, UNKNOWN);
        }
        *self.0.get_mut(index)? = shared;
        Some(())
    }

    #[inline]
    pub fn get(&self, own: u16) -> u16 {
        self.0.get(usize::from(own.wrapping_sub(FIRST_CALLEE))).copied().unwrap_or(UNKNOWN)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_helpers_that_meet_the_same_callees_in_another_order_agree_on_their_ids() {
        let mut shared = SharedCalleeIds::default();
        let mut ids = |texts: [&[u8]; 2]| {
            let mut process = ProcessCalleeIds::default();
            for (own, text) in (FIRST_CALLEE..).zip(texts) {
                process.set(own, shared.intern(text, 1).0).unwrap();
            }
            [0, 1, 2].map(|index| process.get(FIRST_CALLEE + index) - UNKNOWN)
        };
        assert_eq!([ids([b"a", b"b"]), ids([b"b", b"a"])], [[1, 2, 0], [2, 1, 0]]);
        assert_eq!([0, u16::MAX].map(|own| ProcessCalleeIds::default().set(own, UNKNOWN)), [None; 2]);
    }
}
