//! Tells user space with which exception a call is ending.

use aya_ebpf::helpers::generated as helper;
use aya_ebpf::macros::map;
use aya_ebpf::maps::PerCpuArray;
use perfx_common::calls::TracedThread;
use perfx_common::telemetry::marks::{MarkHeader, record};
use perfx_common::telemetry::stack::{FrameBuffer, StackFrame};
use perfx_common::watch::WatchSite;
use perfx_common::watch::exception::{CLASS_NAME_BYTES, ExceptionRecord, PendingException};

use crate::bpf::entry;
use crate::memory::UserMemory;
use crate::state::{processes, ring};

/// Memory for one exception, which is too large for the stack. Only the watch engine's programs use it.
#[map]
static EXCEPTION_SCRATCH: PerCpuArray<Scratch> = PerCpuArray::with_max_entries(1, 0);

#[repr(C)]
struct Scratch {
    record: ExceptionRecord,
    buffer: FrameBuffer,
}

/// Sends the running thread's exception, which is ending the call with this `token`.
#[inline(always)]
pub fn send(thread: &TracedThread, site: &WatchSite, token: u64) -> Option<()> {
    if !ring::has_room_for_marks() {
        return None;
    }
    let Scratch { record, buffer } = entry(EXCEPTION_SCRATCH.get_ptr_mut(0))?;
    let exception = PendingException::read(&UserMemory, site)?;
    record.header = MarkHeader {
        record: record::EXCEPTION,
        process: thread.process,
        thread: thread.clock.thread(),
        ..MarkHeader::default()
    };
    record.token = token;
    record.frame = StackFrame::default();
    // SAFETY: The read writes no more than the field holds. It leaves an empty string if it fails.
    unsafe {
        let name = exception.class_name as *const _;
        helper::bpf_probe_read_user_str(record.class.as_mut_ptr().cast(), CLASS_NAME_BYTES as u32, name);
    }
    if let Some(interpreter) = processes::interpreter(thread.process)
        && let Some(frame) = exception.raised_at(&UserMemory, site)
    {
        record.header.version = interpreter.version;
        record.frame =
            StackFrame { identity: interpreter.identify(&UserMemory, frame.code, true, buffer), ..frame };
    }
    ring::send_start(record, size_of::<ExceptionRecord>());
    Some(())
}
