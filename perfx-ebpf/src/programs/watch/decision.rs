//! Holds what a rule has decided about a hit, and then applies it to call accounting.
//!
//! A rule can start or end a call at many places in its code. If each place called the tracker directly,
//! all of call accounting would be inlined, and checked by the verifier, once for each place.

use perfx_common::calls::{self, Outcome, flag};
use perfx_common::process::Loss;
use perfx_common::watch::{WatchSite, WindowStart, traced_caller};

use crate::hit::KernelTracker;
use crate::memory::UserMemory;
use crate::state::losses;

/// At most one call to end, and one to begin after that.
#[repr(C)]
pub struct Decision {
    /// The token of the call to end, or zero.
    ending: u64,
    /// The token of the call to begin, or zero.
    beginning: u64,
    /// When the ending call must have begun, or zero if any call at that token will do.
    started_ns: u64,
    /// Non-zero if the ending call raised an exception.
    has_raised: u16,
    /// Non-zero if the ending call is to be reported, and zero if it is to be dropped.
    is_timed: u16,
    beginning_flags: u16,
}

impl Decision {
    #[inline(always)]
    pub fn clear(&mut self) {
        self.ending = 0;
        self.beginning = 0;
    }

    #[inline(always)]
    pub fn begin(&mut self, token: u64, flags: u16) {
        self.beginning = token;
        self.beginning_flags = flags;
    }

    /// Decides to end a call. It is reported if it has an `outcome`, and dropped if not.
    #[inline(always)]
    pub fn end(&mut self, token: u64, started_ns: u64, outcome: Option<Outcome>) {
        self.ending = token;
        self.started_ns = started_ns;
        self.is_timed = outcome.is_some().into();
        self.has_raised = (outcome == Some(Outcome::Raised)).into();
    }

    /// Returns the token of the call to end, if that has raised an exception.
    #[inline(always)]
    pub fn raising_call(&self) -> Option<u64> {
        (self.ending != 0 && self.has_raised != 0).then_some(self.ending)
    }

    #[inline(always)]
    pub fn apply(&self, tracker: &mut KernelTracker, site: &WatchSite, window_start: &WindowStart) {
        if self.ending != 0 {
            let started_ns = tracker.with_call(self.ending, |call| call.start.at_ns).unwrap_or(0);
            let is_same_call = started_ns != 0 && (self.started_ns == 0 || self.started_ns == started_ns);
            match (is_same_call, self.is_timed != 0) {
                (true, true) => _ = tracker.exit(self.ending, Outcome::of(self.has_raised != 0)),
                (true, false) => _ = tracker.abandon(self.ending),
                (false, true) => losses::count(Loss::UnexpectedState),
                (false, false) => {}
            }
        }

        let call = self.beginning;
        let flags = self.beginning_flags;
        // A temporary reference deep inside a call can look like a start at that call's own frame. So a
        // tentative start never replaces a certain one.
        let is_certain =
            |token| tracker.with_call(token, |open| open.flags & flag::TENTATIVE == 0) == Some(true);
        if call == 0 || flags & flag::TENTATIVE != 0 && is_certain(call) {
            return;
        }
        tracker.abandon(call);
        // The thread may have left its current call without a hit, so the chain of frames decides which
        // call is the parent. A current call that is native stays the parent: it has no frame in that
        // chain, and its exits are always seen.
        let mut parent = tracker.thread.current;
        let is_native = tracker.with_call(parent, |open| open.flags & flag::NATIVE != 0) == Some(true);
        if !is_native && (parent != 0 || window_start.switches_unseen != 0) {
            parent = traced_caller(&UserMemory, site, window_start, calls::frame_of(call)).unwrap_or(0);
        }
        tracker.enter_under(parent, call, flags, site.code);
    }
}
