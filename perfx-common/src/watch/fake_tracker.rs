//! A fake of the kernel's tables, with which tests put the rules into states that a real run rarely reaches.

use std::collections::HashMap;

use super::tracker::{FrameKey, HitState, WatchTracker, WatchedCall, phase};
use crate::calls::Outcome;
use crate::process::Loss;

#[derive(Default)]
pub struct FakeTracker {
    watched_calls: HashMap<FrameKey, WatchedCall>,
    raising: HashMap<u64, u64>,
    in_flight: Vec<u64>,
    pub starts: usize,
    pub calls: Vec<Outcome>,
    pub losses: Vec<Loss>,
}

impl WatchTracker for FakeTracker {
    fn find(&self, key: &FrameKey) -> Option<&WatchedCall> {
        self.watched_calls.get(key)
    }

    fn put(&mut self, key: &FrameKey, phase: u16, state: &HitState) {
        self.starts += usize::from(phase != phase::ENDED);
        if phase == phase::OPEN {
            self.in_flight.push(key.frame);
        }
        self.watched_calls.insert(*key, WatchedCall { state: *state, phase, ..WatchedCall::default() });
    }

    fn end(&mut self, key: &FrameKey, outcome: Option<Outcome>) {
        if let Some(watched) = self.watched_calls.get_mut(key) {
            watched.phase = phase::ENDED;
            self.end_coroutine(key.frame, outcome);
        }
    }

    fn remove(&mut self, key: &FrameKey) {
        self.watched_calls.remove(key);
    }

    fn count_loss(&mut self, cause: Loss) {
        self.losses.push(cause);
    }

    fn uncount_loss(&mut self, cause: Loss) {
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
