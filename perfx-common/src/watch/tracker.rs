//! What the watch engine's rules remember between hits, and the interface through which they start and end
//! calls.

use bytemuck::{Pod, Zeroable};

use crate::calls::Outcome;
use crate::process::Loss;

/// Identifies a call by the address of its frame. A rule sets `caller` or `code` to zero if it does not
/// need them.
///
/// Frame addresses are reused, which keeps the table small however many threads come and go.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct FrameKey {
    pub frame: u64,
    pub caller: u64,
    pub code: u64,
}

/// The values of [`WatchedCall::phase`].
pub mod phase {
    /// No call is known at this key.
    pub const NONE: u16 = 0;
    /// The call has started.
    pub const OPEN: u16 = 1;
    /// The hit may have been only a temporary reference to the code. If a later hit ends the call, the call
    /// was real. Until then it is not reported as an open call.
    pub const TENTATIVE: u16 = 2;
    /// The call has ended. The entry stays so that further hits from the same end are ignored.
    pub const ENDED: u16 = 3;
}

/// The state of the running thread at a hit. A rule compares the state at a call's start with the state at
/// a later hit. The rule for heap frames uses every field but `refcount`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct HitState {
    /// The address of the code object that was hit.
    pub(super) code: u64,
    pub(super) bytecode: u64,
    /// The frame that the thread was running. At a start, that is the caller of the new frame.
    pub(super) caller: u64,
    pub(super) caller_instruction: i32,
    pub(super) recursion_depth: i32,
    /// The number of nested deallocations that were in progress.
    pub(super) trash_nesting: i32,
    /// The code's reference count, by which the rule for the data stack recognises the binding of
    /// arguments.
    pub(super) refcount: u32,
}

/// What is known about the latest call at a [`FrameKey`].
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct WatchedCall {
    pub started_ns: u64,
    /// The state when the call started.
    pub state: HitState,
    pub generation: u32,
    pub function: u16,
    pub phase: u16,
}

/// Stores the rules' [`WatchedCall`]s, and passes their starts and ends on to call accounting.
pub trait WatchTracker {
    /// Returns the entry at `key`, unless it is from an earlier generation.
    fn find(&self, key: &FrameKey) -> Option<&WatchedCall>;
    /// Replaces the entry at `key`. Unless `phase` is [`phase::ENDED`], a call starts now. A call that was
    /// still open at `key` is dropped.
    fn put(&mut self, key: &FrameKey, phase: u16, state: &HitState);
    /// Ends the call at `key`. The call is reported if it has an `outcome`, and dropped if not.
    fn end(&mut self, key: &FrameKey, outcome: Option<Outcome>);
    fn remove(&mut self, key: &FrameKey);
    fn count_loss(&mut self, cause: Loss);
    /// Undoes [`Self::count_loss`], for something that turns out not to have been a call.
    fn uncount_loss(&mut self, cause: Loss);
    /// Remembers that an exception passed through `frame`, which `caller` called.
    fn set_raising_callee(&mut self, caller: u64, frame: u64);
    fn raising_callee(&self, caller: u64) -> Option<u64>;
    /// Returns whether call accounting has an open call of this function at `frame`.
    fn is_in_flight(&self, frame: u64) -> bool;
    /// Starts a coroutine's call. It gets no [`WatchedCall`], because more coroutines can be in flight than
    /// that table holds.
    fn begin_coroutine(&mut self, frame: u64);
    fn end_coroutine(&mut self, frame: u64, outcome: Option<Outcome>);

    #[inline(always)]
    fn phase(&self, key: &FrameKey) -> u16 {
        self.find(key).map_or(phase::NONE, |watched| watched.phase)
    }

    /// Counts an end whose start was not seen. The loss is counted once, however many hits the end causes.
    #[inline(always)]
    fn end_without_start(&mut self, key: &FrameKey) {
        self.count_loss(Loss::StartNotSeen);
        self.put(key, phase::ENDED, &HitState::default());
    }
}
