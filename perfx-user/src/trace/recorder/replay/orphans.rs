//! Counts the calls in an *orphan*, which is a ring that could not be bound to any process.
//!
//! A child that is born in a new pid namespace, and exits before perfx has found it, leaves such a ring.

use perfx_common::calls::function_of;
use perfx_common::hook::{FIRST_CALLEE, action};
use perfx_common::process::Loss;

use super::lane::RingCopy;
use super::tables::SharedTables;
use crate::trace::recorder::arena::RingHandle;

pub struct Orphan(RingCopy);

impl Orphan {
    pub fn new(ring: RingHandle) -> Self {
        Self(RingCopy::new(ring))
    }

    /// Empties the ring, and counts each call in it as lost.
    pub fn discard_calls(&mut self, shared: &SharedTables) {
        self.0.copy(shared);
        for lane in &mut self.0.lanes {
            while let Some(event) = lane.take() {
                let is_traced_call =
                    event.action() == action::ENTER && function_of(event.subject) < FIRST_CALLEE;
                shared.add_losses(Loss::StartNotSeen, u64::from(is_traced_call));
                for _ in 0..event.argument_count() {
                    lane.take();
                }
            }
        }
    }
}
