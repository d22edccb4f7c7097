//! The records that share the ring buffer with the calls.

use bytemuck::{Pod, Zeroable};

use super::stack::{Frame, MAX_FRAMES};
use super::waits::Wait;

pub const MAX_COUNTERS: usize = 6;
pub const TEST_ID_BYTES: usize = 1_024;

/// The first word of each record.
pub mod record {
    pub const CALL: u32 = 0;
    pub const STEP: u32 = 1;
    /// The stack of a thread that is leaving its CPU. It is no mark: the `WAIT` that follows is.
    pub const LEAVING: u32 = 2;
    pub const WAIT: u32 = 3;
    pub const SAMPLE: u32 = 4;
    pub const USE: u32 = 5;
    pub const COUNTS: u32 = 6;
    /// It is no mark either.
    pub const TEST: u32 = 7;
    /// A `LEAVING` comes just before it, if its line is known.
    pub const DRIVER: u32 = 8;
}

/// Indices into [`UseMark::grown`].
pub mod reading {
    pub const MINOR_FAULTS: usize = 0;
    pub const MAJOR_FAULTS: usize = 1;
    pub const READ: usize = 2;
    pub const WRITTEN: usize = 3;
    pub const STORAGE_READ: usize = 4;
    pub const STORAGE_WRITTEN: usize = 5;
    /// Of the process, in pages. It alone can fall.
    pub const RESIDENT: usize = 6;
    pub const OTHERS_CPU: usize = 7;
    /// These four are of the process.
    pub const GPU_LAUNCHES: usize = 8;
    pub const GPU_COPIES: usize = 9;
    pub const GPU_COPIED_BYTES: usize = 10;
    pub const GPU_WAIT: usize = 11;
    pub const RECEIVED: usize = 12;
    pub const SENT: usize = 13;
    /// One for each generation.
    pub const COLLECTIONS: usize = 14;
}

/// Those that come first are taken from running totals at each hit.
pub const TAKEN_READINGS: usize = reading::RECEIVED;
pub const READINGS: usize = reading::COLLECTIONS + 3;

/// Says whose a mark is: it belongs to each call on the strand whose step began by `since_ns`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Head {
    pub record: u32,
    pub strand: u32,
    pub process: u64,
    pub since_ns: u64,
    pub thread: u32,
    /// That of the process's [`super::Landmarks`]; zero if it has none.
    pub version: u32,
}

/// A step has ended, and the call goes on later.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct StepMark {
    pub head: Head,
    pub call_start_ns: u64,
    pub outer_since_ns: u64,
    pub until_ns: u64,
    /// Where it awaits. The code is zero for a `yield`.
    pub awaiting: Frame,
    pub function: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct StackHead {
    pub head: Head,
    /// For a sample: all the time that the thread has waited for a CPU, and a [`super::Cause`].
    pub run_delay_ns: u64,
    pub cause: u32,
    /// Non-zero if the outermost frames are missing.
    pub is_cut: u32,
}

/// Only as many frames are sent as there are, the innermost first.
#[repr(C)]
pub struct StackMark {
    pub head: StackHead,
    pub frames: [Frame; MAX_FRAMES],
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct WaitMark {
    pub head: Head,
    pub wait: Wait,
    pub blocked_ns: u64,
    pub runqueue_ns: u64,
    pub ended_ns: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct UseMark {
    pub head: Head,
    pub grown: [u64; READINGS],
}

/// As `bpf_perf_event_read_value` writes it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Count {
    pub value: u64,
    pub enabled_ns: u64,
    pub running_ns: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct CountsMark {
    pub head: Head,
    pub grown: [Count; MAX_COUNTERS],
    /// Non-zero if the counters were not read when the thread arrived on this CPU.
    pub is_void: u64,
}

/// The process has begun a test, or ended one if the id is empty.
#[repr(C)]
pub struct TestChange {
    pub head: Head,
    /// It ends at a NUL.
    pub id: [u8; TEST_ID_BYTES],
}
