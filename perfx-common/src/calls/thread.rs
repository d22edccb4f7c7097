//! The state of each traced thread, and of each greenlet that a thread has switched away from.

use bytemuck::{Pod, Zeroable};

use super::token::frame_of;
use crate::clock::{ClockReading, ThreadClock};
use crate::telemetry::ThreadTelemetry;
use crate::telemetry::marks::resource;

/// A set of traced calls that are nested in one another: those of a thread, or those of one of its
/// greenlets.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct CallStack {
    /// A number that tells this stack from the others on the same thread.
    pub id: u64,
    /// When the current step of the innermost call began.
    pub since_ns: u64,
    /// The frame of the outermost traced call. A walk of the Python stack can stop there.
    pub outermost: u64,
}

/// Everything that the kernel programs keep for one thread.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct TracedThread {
    pub clock: ThreadClock,
    /// The key of the thread's process. It is zero in a new process that has not run yet.
    pub process: u64,
    /// The token of the innermost traced call that the thread is running, or zero.
    pub current: u64,
    /// The token of the call in the parent greenlet that switched to the running greenlet, or zero. That
    /// call is the parent of the outermost calls in the running greenlet.
    pub waiting_call: u64,
    /// When the process was forked, if this is the first thread of a forked process. Otherwise it is zero.
    pub born_ns: u64,
    /// The key of the process that made that fork.
    pub parent_process: u64,
    /// The generation in which `current` was set.
    pub generation: u64,
    /// The token of the call that ended last, whose table entry is kept for reuse.
    pub spare: u64,
    /// The number of calls that have ended on this thread.
    pub ended_calls: u64,
    pub call_stack: CallStack,
    pub telemetry: ThreadTelemetry,
}

impl TracedThread {
    /// Moves the thread to a generation. If that is a new one, the thread no longer counts as being in any
    /// call.
    #[inline(always)]
    pub fn enter_generation(&mut self, generation: u32) {
        if core::mem::replace(&mut self.generation, generation.into()) != u64::from(generation) {
            self.current = 0;
            self.waiting_call = 0;
        }
    }

    /// Returns when the current step began, or zero outside any traced call.
    #[inline(always)]
    pub fn since_ns(&self) -> u64 {
        if self.current == 0 { 0 } else { self.call_stack.since_ns }
    }

    /// Returns the token of the parent of a call that begins now, or zero if it has none.
    #[inline(always)]
    pub(super) fn caller(&self) -> u64 {
        if self.current == 0 { self.waiting_call } else { self.current }
    }

    /// Counts a mark, whether or not it is then sent.
    #[inline(always)]
    pub fn count_mark(&mut self, now_ns: u64) {
        self.clock.count_mark();
        self.telemetry.last_mark_ns = now_ns;
    }

    /// Returns whether the thread is inside a call into a GPU driver.
    #[inline(always)]
    pub fn is_in_driver(&self) -> bool {
        self.generation != 0 && self.telemetry.driver.generation == self.generation
    }

    /// Makes the call at `token` the thread's current one.
    #[inline(always)]
    pub(super) fn run(&mut self, token: u64, now_ns: u64, is_outermost: bool) {
        self.current = token;
        self.call_stack.since_ns = now_ns;
        if is_outermost {
            self.call_stack.outermost = frame_of(token);
        }
    }

    #[inline(always)]
    pub(super) fn resident_pages(&self) -> u32 {
        self.telemetry.polled[resource::RESIDENT].min(u32::MAX.into()) as u32
    }
}

/// The state of a greenlet at the moment when its thread switched away from it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct ParkedGreenlet {
    pub(super) left: ClockReading,
    pub(super) current: u64,
    pub(super) call_stack: CallStack,
    pub(super) generation: u64,
}
