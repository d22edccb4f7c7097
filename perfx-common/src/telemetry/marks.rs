//! The telemetry records that share the ring buffer with the completed calls.
//!
//! A *mark* is a record of something that happened on a thread during a traced call, such as a wait or a
//! CPU sample. The kernel counts each thread's marks, and each call says how many were made during it. So
//! user space can tell when a full ring buffer has dropped one.

use bytemuck::{Pod, Zeroable};

use super::stack::{MAX_FRAMES, StackFrame};
use super::waits::WaitInfo;
use crate::hook::TEXT_BYTES;

pub const MAX_COUNTERS: usize = 6;

/// The kinds of record in the ring buffer. Each record begins with one of these numbers.
pub mod record {
    /// The record is a [`crate::calls::CallEvent`].
    pub const CALL: u32 = 0;
    /// The record is a [`super::StepMark`].
    pub const STEP: u32 = 1;
    /// The record is a [`super::StackMark`] with the stack for the [`WAIT`] or [`DRIVER`] that follows. It
    /// is not counted as a mark. If the wait is on a socket, the subject is that socket's number.
    pub const STACK: u32 = 2;
    /// The record is a [`super::WaitMark`].
    pub const WAIT: u32 = 3;
    /// The record is a [`super::StackMark`] from a CPU sample.
    pub const SAMPLE: u32 = 4;
    /// The record is a [`super::ResourceMark`].
    pub const RESOURCES: u32 = 5;
    /// The record is a [`super::CountersMark`].
    pub const COUNTERS: u32 = 6;
    /// The record is a [`super::TestChange`]. It is not counted as a mark.
    pub const TEST: u32 = 7;
    /// The record is a [`crate::telemetry::driver::DriverMark`]. If the Python stack was walked for the
    /// driver call, a [`STACK`] comes just before this record.
    pub const DRIVER: u32 = 8;
    /// The record is a [`super::SchedulerRecord`] for a thread that leaves its CPU. This kind and the next two
    /// are sent only when user space replays the events, and are not counted as marks.
    pub const OFF_CPU: u32 = 9;
    /// The record is a [`super::SchedulerRecord`] for a thread that has a CPU again.
    pub const ON_CPU: u32 = 10;
    /// The record is a [`super::NativeHit`].
    pub const NATIVE_HIT: u32 = 11;
    /// The record is a [`super::TextHeader`] and the text of [`crate::hook::action::VALUE`]. Only the replay sends
    /// this kind and the next three, and none is counted as a mark.
    pub const VALUE: u32 = 12;
    /// The record is a [`super::TextHeader`] and the text of [`crate::hook::action::CALLEE`]. Its id is the one that
    /// the callee has in all processes.
    pub const CALLEE: u32 = 13;
    /// The record is a [`super::TextHeader`], whose detail is the id of a callee that has been switched off.
    pub const CALLEE_OFF: u32 = 14;
    /// The record is a [`super::MarkHeader`] for a thread that has slept in `epoll` until now.
    pub const POLL_ENDED: u32 = 15;
    /// The record is a [`super::StackMark`] from a sampled page fault. It is not counted as a mark.
    pub const PAGE_FAULT: u32 = 16;

    /// The record is a [`crate::watch::exception::ExceptionRecord`]. It is not counted as a mark.
    pub const EXCEPTION: u32 = 20;
    /// The record is a [`super::StackMark`] of the line that begins a round trip. Its subject is the socket's number.
    pub const SEND: u32 = 21;
    /// The record is a [`super::FrameAddresses`] for the [`SEND`] before it.
    pub const SEND_FRAMES: u32 = 22;
    /// The record is a [`crate::telemetry::peer::PeerRecord`] for a receive inside a traced call.
    pub const REPLY: u32 = 23;
    /// This is like [`REPLY`], but the receive is outside any call, as an event loop's is.
    pub const OUTSIDE_REPLY: u32 = 24;
    /// The record is a [`crate::telemetry::peer::PeerRecord`] that names what the next [`WAIT`] is for.
    pub const PEER: u32 = 25;
    /// The record is a [`super::StackMark`] of the thread that ends the next [`WAIT`] by releasing a lock. The header
    /// is that of the waiting thread, and the subject is the other's id.
    pub const RELEASE: u32 = 26;
    /// The record is a [`super::StackMark`] from a CPU sample of a thread that holds the GIL while a traced call waits
    /// for it. The subject is non-zero if the thread is in a traced call itself.
    pub const GIL_HOLDER: u32 = 27;
    /// The record is a [`super::StackMark`] of a query of SQLite. Only the replay sends it.
    pub const QUERY: u32 = 28;

    /// Returns whether a record of this kind counts as a mark, if it is made during a call.
    pub fn is_mark(kind: u32) -> bool {
        matches!(kind, STEP | WAIT | SAMPLE | RESOURCES | COUNTERS | DRIVER | REPLY | QUERY)
    }

    /// Returns whether a record of this kind is matched to calls by its time, so that no replay need order it.
    pub fn is_matched_by_time(kind: u32) -> bool {
        matches!(kind, SEND | SEND_FRAMES | OUTSIDE_REPLY | GIL_HOLDER)
    }

    /// Returns whether a record of this kind is of use even if its thread is in no call. Its `since_ns` is then zero.
    pub fn is_wanted_outside_calls(kind: u32) -> bool {
        kind == PAGE_FAULT
    }
}

/// The indices of [`ResourceMark::growth`]. Each is for the thread alone, unless it says otherwise.
pub mod resource {
    pub const MINOR_FAULTS: usize = 0;
    pub const MAJOR_FAULTS: usize = 1;
    /// Bytes that the forms of `read` returned, whether they came from storage or not.
    pub const READ: usize = 2;
    pub const WRITTEN: usize = 3;
    pub const STORAGE_READ: usize = 4;
    pub const STORAGE_WRITTEN: usize = 5;
    /// The resident pages of the whole process. This is the only resource that can fall.
    pub const RESIDENT: usize = 6;
    /// The CPU time of the process's other threads.
    pub const OTHERS_CPU: usize = 7;
    /// The GPU kernels that the whole process has launched. The next three are for the whole process too.
    pub const GPU_LAUNCHES: usize = 8;
    pub const GPU_COPIES: usize = 9;
    pub const GPU_COPIED_BYTES: usize = 10;
    pub const GPU_WAIT: usize = 11;
    /// Bytes received on sockets.
    pub const RECEIVED: usize = 12;
    pub const SENT: usize = 13;
    /// The first of three counts of garbage collections, one for each GC generation.
    pub const COLLECTIONS: usize = 14;
}

/// A resource whose index is below this number is *polled*: it has a running total, which is read at each
/// hit. The kernel programs count the other resources themselves, as they are used.
pub const POLLED_RESOURCES: usize = resource::RECEIVED;
pub const RESOURCES: usize = resource::COLLECTIONS + 3;

/// The header of every mark. The mark belongs to each call on `call_stack` whose current step began at or
/// before `since_ns`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct MarkHeader {
    pub record: u32,
    /// The low half of [`crate::calls::CallStack::id`].
    pub call_stack: u32,
    pub process: u64,
    /// When the current step of the innermost call began.
    pub since_ns: u64,
    pub thread: u32,
    /// The interpreter's [`super::InterpreterAddresses::version`], if the record has Python frames.
    /// Otherwise it is zero.
    pub version: u32,
    /// When the thing that the mark records happened. The kernel programs know no call when user space
    /// replays the events, so user space finds `call_stack` and `since_ns` from this time.
    pub at_ns: u64,
    /// If this is not zero, it stands for `at_ns`. See [`crate::hook::ThreadActivity::trap_ticks`].
    pub trap_ticks: u64,
}

/// The record for the start or the end of an interval off the CPU.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct SchedulerRecord {
    pub header: MarkHeader,
    /// The parts of the interval that has ended.
    pub blocked_ns: u64,
    pub runqueue_ns: u64,
    /// The thread's [`crate::clock::ClockReading::inconsistencies`].
    pub inconsistencies: u32,
    /// Non-zero if the thread is in a call, and the wait gets no mark because of the overhead guard.
    pub is_unmarked: u16,
    /// Non-zero if the thread goes to sleep in `epoll`, as an event loop does when it has nothing to run.
    pub is_poll: u16,
}

/// The record for a hit on a native function. See [`crate::native::apply`].
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct NativeHit {
    pub header: MarkHeader,
    pub cookie: u64,
    pub stack_pointer: u64,
}

/// The mark for the end of a step, after which the call is suspended.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct StepMark {
    pub header: MarkHeader,
    /// When the call began. Together with `function`, this identifies the call.
    pub call_start_ns: u64,
    /// When the enclosing step began, or zero if there is none.
    pub outer_since_ns: u64,
    pub until_ns: u64,
    /// The place where the call awaits. Its `code` is zero for a `yield`.
    pub awaiting: StackFrame,
    pub function: u64,
}

/// The part of a [`StackMark`] that comes before the frames.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct StackHeader {
    pub header: MarkHeader,
    /// The total time that the thread has waited for a CPU.
    pub run_delay_ns: u64,
    /// A word whose meaning depends on the kind of record.
    pub subject: u64,
    /// For a sample, the number of its [`super::Cause`].
    pub cause: u32,
    /// Non-zero if the stack was too deep or partly unreadable, so that its outermost frames are missing.
    pub is_cut: u32,
}

/// A thread's Python stack, with the innermost frame first. Only the frames that are in use are sent.
#[repr(C)]
pub struct StackMark {
    pub header: StackHeader,
    pub frames: [StackFrame; MAX_FRAMES],
}

/// The low halves of the addresses of a stack's frames. They show which call a send outside any step belongs to.
#[repr(C)]
pub struct FrameAddresses {
    /// The detail is the socket's number.
    pub head: TextHeader,
    pub addresses: [u32; MAX_FRAMES],
}

/// The mark for an interval off the CPU that has ended.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct WaitMark {
    pub header: MarkHeader,
    pub wait: WaitInfo,
    pub blocked_ns: u64,
    pub runqueue_ns: u64,
    pub ended_ns: u64,
}

/// The mark for the resources that were used between two hits.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct ResourceMark {
    pub header: MarkHeader,
    /// The growth of each [`resource`].
    pub growth: [u64; RESOURCES],
    pub resident_pages: u32,
    /// The thread's [`super::ThreadTelemetry::call_flags`].
    pub call_flags: u32,
}

/// A reading of a performance counter, in the layout that `bpf_perf_event_read_value` writes.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct CounterValue {
    pub value: u64,
    pub enabled_ns: u64,
    pub running_ns: u64,
}

/// The mark for what the performance counters counted during part of a thread's stay on a CPU.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct CountersMark {
    pub header: MarkHeader,
    pub growth: [CounterValue; MAX_COUNTERS],
    /// Non-zero if the counters were not read when the thread arrived on this CPU, so that the values
    /// include other tasks' work.
    pub is_invalid: u64,
}

/// The start of a record that passes on one of the helper's events with its text.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct TextHeader {
    pub header: MarkHeader,
    pub detail: u64,
}

/// The record that says that the process has begun or ended a pytest test.
#[repr(C)]
pub struct TestChange {
    pub header: MarkHeader,
    /// The id of the test, which ends at a NUL. It is empty when a test has ended.
    pub id: [u8; TEXT_BYTES],
}
