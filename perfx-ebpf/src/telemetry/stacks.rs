//! Sends the Python stack of the running thread.

use aya_ebpf::bindings::BPF_RB_NO_WAKEUP;
use aya_ebpf::macros::map;
use aya_ebpf::maps::PerCpuArray;
use perfx_common::calls::{self, TracedThread};
use perfx_common::telemetry::Cause;
use perfx_common::telemetry::marks::{MarkHeader, StackHeader, StackMark, record};
use perfx_common::telemetry::stack::{FrameBuffer, MAX_FRAMES, StackFrame};

use super::marks;
use crate::bpf::entry;
use crate::memory::UserMemory;
use crate::state::processes;
use crate::state::ring::{self, RECORDS};
use crate::task::{SavedRegisters, Task};

/// The buffer for programs that run with interrupts off, of which only one runs on a CPU at a time.
#[map]
static STACK_BUFFER: PerCpuArray<StackBuffer> = PerCpuArray::with_max_entries(1, 0);

/// The memory for one walk, which is too large for a BPF program's stack.
#[repr(C)]
pub struct StackBuffer {
    frame: FrameBuffer,
    mark: StackMark,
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
    if let Some(buffer) = entry(STACK_BUFFER.get_ptr_mut(0)) {
        send_using(buffer, thread, task, heading, now_ns);
    }
}

/// Does what [`send`] does, in a buffer that the caller has exclusive use of.
#[inline(always)]
pub fn send_using(
    StackBuffer { frame, mark }: &mut StackBuffer,
    thread: &mut TracedThread,
    task: &Task,
    Heading { record, cause, subject }: Heading,
    now_ns: u64,
) {
    if !ring::has_room_for_marks() {
        return;
    }
    mark.header = StackHeader {
        header: MarkHeader { since_ns: thread.since_ns(), ..marks::header(thread, record, now_ns) },
        subject,
        run_delay_ns: task.run_delay_ns(),
        cause: cause as u32,
        is_cut: 0,
    };
    let mut depth = 0;
    // At the instruction of a watchpoint hit the called frame is not linked yet. The stack would blame the
    // caller, so no frames are sent.
    if let Some(interpreter) = processes::interpreter(thread.process)
        && SavedRegisters::current().instruction() != thread.telemetry.trapped_at
    {
        mark.header.header.version = interpreter.version;
        let innermost =
            thread.telemetry.thread_state.innermost(&UserMemory, interpreter, task.pthread(), now_ns);
        let outermost = match thread.telemetry.helper_outermost {
            0 if thread.current == 0 => 0,
            0 => thread.call_stack.outermost,
            token => calls::frame_of(token),
        };
        let (walked, is_cut) =
            interpreter.walk_stack(&UserMemory, innermost, outermost, frame, &mut mark.frames);
        depth = walked;
        mark.header.is_cut = is_cut.into();
    }
    let length = size_of::<StackHeader>() + depth.min(MAX_FRAMES) * size_of::<StackFrame>();
    // SAFETY: The mark is at least that long, and has no padding.
    let bytes = unsafe { core::slice::from_raw_parts((&raw const *mark).cast::<u8>(), length) };
    let _ = RECORDS.output::<[u8]>(bytes, BPF_RB_NO_WAKEUP.into());
}
