//! Stand-ins for the kernel, to put the rules in states that a real run rarely reaches.

use std::collections::HashMap;

use super::{CallKey, Ledger, Note, Origin, phase};
use crate::calls::Outcome;
use crate::process::Loss;
use crate::python::Memory;

/// Reads zero wherever nothing was stored.
#[derive(Default)]
pub struct FakeMemory(HashMap<u64, u64>);

impl FakeMemory {
    pub fn set(&mut self, stores: &[(u64, u64)]) {
        self.0.extend(stores.iter().copied());
    }
}

impl Memory for FakeMemory {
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

#[derive(Default)]
pub struct FakeLedger {
    notes: HashMap<CallKey, Note>,
    raising: HashMap<u64, u64>,
    in_flight: Vec<u64>,
    pub starts: usize,
    pub calls: Vec<Outcome>,
    pub losses: Vec<Loss>,
}

impl Ledger for FakeLedger {
    fn find(&self, key: &CallKey) -> Option<&Note> {
        self.notes.get(key)
    }

    fn note(&mut self, key: &CallKey, phase: u16, origin: &Origin) {
        self.starts += usize::from(phase != phase::ENDED);
        self.in_flight.extend((phase == phase::OPEN).then_some(key.frame));
        self.notes.insert(*key, Note { origin: *origin, phase, ..Note::default() });
    }

    fn end(&mut self, key: &CallKey, outcome: Option<Outcome>) {
        if let Some(note) = self.notes.get_mut(key) {
            note.phase = phase::ENDED;
            self.end_coroutine(key.frame, outcome);
        }
    }

    fn forget(&mut self, key: &CallKey) {
        self.notes.remove(key);
    }

    fn lose(&mut self, cause: Loss) {
        self.losses.push(cause);
    }

    fn take_back(&mut self, cause: Loss) {
        assert_eq!(self.losses.pop(), Some(cause));
    }

    fn set_raising_callee(&mut self, caller: u64, frame: u64) {
        self.raising.insert(caller, frame);
    }

    fn raising_callee(&self, caller: u64) -> Option<u64> {
        self.raising.get(&caller).copied()
    }

    fn is_in_flight(&self, frame: u64) -> bool {
        self.in_flight.contains(&frame)
    }

    fn begin_coroutine(&mut self, frame: u64) {
        self.in_flight.push(frame);
    }

    fn end_coroutine(&mut self, frame: u64, outcome: Option<Outcome>) {
        self.in_flight.retain(|&other| other != frame);
        self.calls.extend(outcome);
    }
}
