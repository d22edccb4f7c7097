//! The state of a call between its start and its end.

use bytemuck::{Pod, Zeroable};

use crate::clock::ClockReading;

/// The generation of a call that has ended. No real generation has this number.
pub const ENDED_GENERATION: u32 = 0;

/// A call that has started and not yet ended.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct InFlightCall {
    /// While the call runs, this holds the thread's totals at the call's start. While the call is
    /// suspended, this holds the amounts that the call has spent so far. `at_ns` is always the time of the
    /// start. See [`ClockReading::subtract_from`].
    pub start: ClockReading,
    /// When the call was suspended, or zero while it runs.
    pub suspended_at_ns: u64,
    /// A value by which user space can check that the call is still open: the address of its code object,
    /// or the return address of a native call.
    pub tag: u64,
    /// The token of the traced call that made this one, or zero.
    pub(super) parent: u64,
    /// When the parent began. Tokens are reused, so the token alone could name a later call.
    pub(super) parent_start_ns: u64,
    /// When the nearest enclosing call that is not a callee began, or zero if there is none.
    pub(super) owner_start_ns: u64,
    /// The token of the call that the thread was running before the current step began.
    pub(super) outer: u64,
    /// When the current step began.
    pub since_ns: u64,
    /// When the step of the `outer` call began.
    pub outer_since_ns: u64,
    /// The call's node in the call tree.
    pub(super) path: u64,
    /// The time in which at least one traced child was in progress. The start of each such stretch is
    /// subtracted at once and its end is added later, so the value is incomplete while a child is active.
    pub(super) children_ns: u64,
    pub(super) active_children: u32,
    /// The generation in which the call began, or zero once it has ended.
    pub generation: u32,
    /// The id of the thread that ran the latest step.
    pub thread: u32,
    /// The bits of [`super::flag`].
    pub flags: u16,
    pub(super) padding: u16,
}

impl InFlightCall {
    #[inline(always)]
    pub(super) fn child_began(&mut self, at_ns: u64) {
        if self.active_children == 0 {
            self.children_ns = self.children_ns.wrapping_sub(at_ns);
        }
        self.active_children += 1;
    }

    #[inline(always)]
    pub(super) fn child_ended(&mut self, at_ns: u64) {
        if self.active_children == 1 {
            self.children_ns = self.children_ns.wrapping_add(at_ns);
        }
        self.active_children = self.active_children.saturating_sub(1);
    }

    /// Restarts the timing of a suspended call. `now` is a reading of the thread that resumes the call.
    #[inline(always)]
    pub(super) fn resume(&mut self, now: &ClockReading) {
        let away_ns = now.at_ns.saturating_sub(core::mem::take(&mut self.suspended_at_ns));
        self.start.suspended_ns = self.start.suspended_ns.wrapping_add(away_ns);
        self.start.subtract_from(now);
    }
}
