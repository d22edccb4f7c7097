//! What is kept for each thread, and for each greenlet that is waiting for one.

use bytemuck::{Pod, Zeroable};

use super::{Call, ENDED, Tables, frame_of};
use crate::clock::{Stamp, ThreadClock};
use crate::telemetry::Notes;
use crate::telemetry::marks::reading;

/// A thread drops its spare entry as it exits, without the GIL, just when another may be taking that
/// token; that call is then lost. So threads that come and go keep none.
pub(super) const CALLS_WITHOUT_SPARE: u64 = 1_024;

/// The calls that run inside one another: those of a thread, or of one of its greenlets.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Strand {
    /// Tells it from the thread's others.
    pub id: u64,
    /// When the innermost call's step began.
    pub since_ns: u64,
    /// The outermost call's frame, where a walk of the stack can stop.
    pub outermost: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Thread {
    pub clock: ThreadClock,
    /// Zero in a new process that has not run yet.
    pub process: u64,
    /// The innermost traced call that it is running; zero if none.
    pub current: u64,
    /// The call that has switched to the running greenlet, its own greenlet's child, and waits for
    /// it; zero if none. The outermost calls of that child are made on its behalf.
    pub waiting_call: u64,
    /// For a new process: when it was forked, and by which.
    pub born_ns: u64,
    pub parent_process: u64,
    /// That in which `current` was set.
    pub generation: u64,
    /// The call that ended last. Its entry is kept, since the next call often has the same token,
    /// and adding and removing one are the dearest part of a hit.
    pub spare: u64,
    pub ended_calls: u64,
    pub strand: Strand,
    pub notes: Notes,
}

impl Thread {
    /// Zero outside any call.
    #[inline(always)]
    pub fn since_ns(&self) -> u64 {
        if self.current == 0 { 0 } else { self.strand.since_ns }
    }

    /// The parent of a call that begins now; zero if none.
    #[inline(always)]
    pub(super) fn caller(&self) -> u64 {
        if self.current == 0 { self.waiting_call } else { self.current }
    }

    #[inline(always)]
    pub fn is_in_driver(&self) -> bool {
        self.generation != 0 && self.notes.driver.generation == self.generation
    }

    #[inline(always)]
    pub(super) fn run(&mut self, token: u64, now_ns: u64, is_outermost: bool) {
        (self.current, self.strand.since_ns) = (token, now_ns);
        if is_outermost {
            self.strand.outermost = frame_of(token);
        }
    }

    #[inline(always)]
    pub(super) fn resident_pages(&self) -> u32 {
        self.notes.taken[reading::RESIDENT].min(u32::MAX.into()) as u32
    }

    /// The call at `token` has ended.
    #[inline(always)]
    pub(super) fn retire(&mut self, tables: &impl Tables, token: u64) {
        self.ended_calls += 1;
        if self.ended_calls <= CALLS_WITHOUT_SPARE {
            tables.remove(token);
        } else {
            self.replace_spare(tables, token);
        }
    }

    /// If another thread has used the old entry since, it is that thread's to remove.
    #[inline(always)]
    pub fn replace_spare(&mut self, tables: &impl Tables, token: u64) {
        let old = core::mem::replace(&mut self.spare, token);
        let is_own = |call: &mut Call| call.generation == ENDED && call.thread == self.clock.thread();
        if old != token && tables.with_call(old, is_own) == Some(true) {
            tables.remove(old);
        }
    }
}

/// What a greenlet was doing when its thread left it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Parked {
    pub(super) left: Stamp,
    pub(super) current: u64,
    pub(super) strand: Strand,
    pub(super) generation: u64,
}
