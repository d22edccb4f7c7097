//! Sends the Python stack of the running thread.

use aya_ebpf::macros::map;
use aya_ebpf::maps::PerCpuArray;
use perfx_common::calls::{self, TracedThread};
use perfx_common::telemetry::Cause;
use perfx_common::telemetry::marks::{
    FrameAddresses, MarkHeader, StackHeader, StackMark, TextHeader, record,
};
use perfx_common::telemetry::stack::{FrameBuffer, MAX_FRAMES, StackFrame};

use super::marks;
use crate::bpf::entry;
use crate::memory::UserMemory;
use crate::state::processes;
use crate::state::ring;
use crate::task::{SavedRegisters, Task};

/// The buffer for programs that run with interrupts off, of which only one runs on a CPU at a time.
#[map]
static STACK_BUFFER: PerCpuArray<StackBuffer> = PerCpuArray::with_max_entries(1, 0);

/// The memory for one walk, which is too large for a BPF program's stack.
#[repr(C)]
pub struct StackBuffer {
    frame: FrameBuffer,
    mark: StackMark,
    addresses: FrameAddresses,
}

/// What a record with a stack is about.
#[derive(Clone, Copy)]
pub struct Heading {
    pub record: u32,
    pub cause: Cause,
    pub subject: u64,
}

impl Heading {
    /// The heading of the stack for a wait or a driver call.
    pub const STACK: Self = Self { record: record::STACK, cause: Cause::Other, subject: 0 };

    #[inline(always)]
    pub fn sample(cause: Cause) -> Self {
        Self { record: record::SAMPLE, cause, subject: 0 }
    }
}

/// Sends the running thread's Python frames, of which there may be none. Interrupts must be off.
#[inline(always)]
pub fn send(thread: &mut TracedThread, task: &Task, heading: Heading, now_ns: u64) {
    if let Some(buffer) = shared_buffer() {
        send_using(buffer, thread, task, heading, now_ns);
    }
}

/// Does what [`send`] does, in a buffer that the caller has exclusive use of.
#[inline(always)]
pub fn send_using(
    buffer: &mut StackBuffer,
    thread: &mut TracedThread,
    task: &Task,
    heading: Heading,
    now_ns: u64,
) {
    if let Some(depth) = walk(buffer, thread, task, heading, now_ns) {
        buffer.send(depth);
    }
}

/// Returns the buffer for programs that run with interrupts off.
#[inline(always)]
pub fn shared_buffer() -> Option<&'static mut StackBuffer> {
    entry(STACK_BUFFER.get_ptr_mut(0))
}

/// Fills the buffer with the running thread's Python frames, and returns their number. Returns `None` if the ring
/// buffer has no room for them.
#[inline(always)]
pub fn walk(
    buffer: &mut StackBuffer,
    thread: &mut TracedThread,
    task: &Task,
    heading: Heading,
    now_ns: u64,
) -> Option<usize> {
    buffer.begin(thread, task, heading, now_ns)?;
    let StackBuffer { frame, mark, addresses } = buffer;
    // At the instruction of a watchpoint hit the called frame is not linked yet. The stack would blame the
    // caller, so no frames are sent.
    let Some(interpreter) = processes::interpreter(thread.process) else { return Some(0) };
    if SavedRegisters::current().instruction() == thread.telemetry.trapped_at {
        return Some(0);
    }
    mark.header.header.version = interpreter.version;
    let innermost = thread.telemetry.thread_state.innermost(&UserMemory, interpreter, task.pthread(), now_ns);
    let outermost = match thread.telemetry.helper_outermost {
        0 if thread.current == 0 => 0,
        0 => thread.call_stack.outermost,
        token => calls::frame_of(token),
    };
    let on_frame = |depth: usize, address| {
        if heading.record == record::SEND {
            addresses.addresses[depth % MAX_FRAMES] = address as u32;
        }
    };
    let (depth, is_cut) =
        interpreter.walk_stack(&UserMemory, innermost, outermost, frame, &mut mark.frames, on_frame);
    mark.header.is_cut = is_cut.into();
    Some(depth)
}

impl StackBuffer {
    /// Writes the header of a stack that has no frames yet. Returns `None` if the ring buffer has no room.
    #[inline(always)]
    pub fn begin(&mut self, thread: &TracedThread, task: &Task, heading: Heading, now_ns: u64) -> Option<()> {
        if !ring::has_room_for_marks() {
            return None;
        }
        self.mark.header = StackHeader {
            header: MarkHeader {
                since_ns: thread.since_ns(),
                ..marks::header(thread, heading.record, now_ns)
            },
            subject: heading.subject,
            run_delay_ns: task.run_delay_ns(),
            cause: heading.cause as u32,
            is_cut: 0,
        };
        Some(())
    }

    /// Returns the header of the stack that was walked last, so that it can be sent under another.
    #[inline(always)]
    pub fn header_mut(&mut self) -> &mut StackHeader {
        &mut self.mark.header
    }

    #[inline(always)]
    pub fn send(&self, depth: usize) {
        ring::send_start(
            &self.mark,
            size_of::<StackHeader>() + depth.min(MAX_FRAMES) * size_of::<StackFrame>(),
        );
    }

    /// Sends the addresses of the frames that were walked for a send.
    #[inline(always)]
    pub fn send_addresses(&mut self, depth: usize) {
        let StackHeader { header, subject, .. } = self.mark.header;
        self.addresses.head =
            TextHeader { header: MarkHeader { record: record::SEND_FRAMES, ..header }, detail: subject };
        ring::send_start(&self.addresses, size_of::<TextHeader>() + depth.min(MAX_FRAMES) * size_of::<u32>());
    }
}
