//! Lets a thread reuse its last call's entry in the table of calls in flight.
//!
//! Adding and removing an entry are the most expensive part of a hit, and a thread's next call often has
//! the same token as its last. So the entry of an ended call stays in the table as the thread's *spare*,
//! and is overwritten in place.

use super::in_flight::{ENDED_GENERATION, InFlightCall};
use super::tables::CallTables;
use super::thread::TracedThread;

/// The number of calls that a thread must end before it keeps a spare entry.
///
/// A thread removes its spare as it exits, without holding the GIL. If another thread starts a call with
/// that token at the same moment, that call is lost. So short-lived threads keep no spare.
pub(super) const CALLS_WITHOUT_SPARE: u64 = 1_024;

impl TracedThread {
    /// Removes the entry of the call at `token`, which has ended, or keeps it as the spare.
    #[inline(always)]
    pub(super) fn retire(&mut self, tables: &impl CallTables, token: u64) {
        self.ended_calls += 1;
        if self.ended_calls <= CALLS_WITHOUT_SPARE {
            tables.remove(token);
        } else {
            self.replace_spare(tables, token);
        }
    }

    /// Makes the entry at `token` the spare, and removes the previous spare. If another thread has reused
    /// the previous spare in the meantime, the entry is left for that thread to remove.
    #[inline(always)]
    pub fn replace_spare(&mut self, tables: &impl CallTables, token: u64) {
        let old = core::mem::replace(&mut self.spare, token);
        let is_own = |call: &mut InFlightCall| {
            call.generation == ENDED_GENERATION && call.thread == self.clock.thread()
        };
        if old != token && tables.with_call(old, is_own) == Some(true) {
            tables.remove(old);
        }
    }
}
