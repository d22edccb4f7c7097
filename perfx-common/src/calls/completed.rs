//! What the kernel reports about a completed call.

use bytemuck::{Pod, Zeroable};

/// How a call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Returned,
    Raised,
}

impl Outcome {
    #[inline(always)]
    pub fn of(raised: bool) -> Self {
        if raised { Self::Raised } else { Self::Returned }
    }
}

/// One completed call, as it travels through the ring buffer.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct CallEvent {
    /// This is always [`crate::telemetry::marks::record::CALL`].
    pub record: u32,
    /// The low half of [`super::CallStack::id`], which tells the greenlets of a thread apart.
    pub call_stack: u32,
    /// When the call began, on the monotonic clock.
    pub start_ns: u64,
    pub wall_ns: u64,
    /// The part of the wall time in which no traced call inside this one was in progress.
    pub self_ns: u64,
    pub runqueue_ns: u64,
    pub blocked_ns: u64,
    pub suspended_ns: u64,
    /// The call's node in the call tree. See [`super::tree`].
    pub path: u64,
    /// The key of the process. See [`crate::process::key`].
    pub process: u64,
    /// When the call's last step began, or zero if the call ended while it was suspended.
    pub since_ns: u64,
    /// When the step that encloses the last step began, or zero if there is none.
    pub outer_since_ns: u64,
    /// When the nearest enclosing call that is not a callee began, or zero if there is none.
    pub owner_start_ns: u64,
    /// The number of telemetry marks made during the call. If user space has received fewer, some were
    /// lost.
    pub marks: u32,
    /// The size of the process's resident set when the call ended.
    pub resident_pages: u32,
    pub context_switches: u32,
    /// The number of CPU samples that found the call in a bulk copy.
    pub copy_samples: u32,
    /// The id of the thread that ran the last step, in the process's own pid namespace.
    pub thread: u32,
    pub function: u16,
    /// The bits of [`super::flag`].
    pub flags: u16,
}

impl CallEvent {
    pub fn is_callee(&self) -> bool {
        self.function >= crate::hook::FIRST_CALLEE
    }

    pub fn has(&self, flag: u16) -> bool {
        self.flags & flag != 0
    }

    /// Returns the time on a CPU, which is the part of the wall time that no wait accounts for.
    pub fn cpu_ns(&self) -> u64 {
        self.wall_ns - self.runqueue_ns - self.blocked_ns - self.suspended_ns
    }
}
