//! What is read at each hit, and the bytes that pass through sockets between the hits.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use perfx_common::calls::{self, Call, Thread, flag};
use perfx_common::process::Usage;
use perfx_common::python::Memory;
use perfx_common::telemetry::cpu;
use perfx_common::telemetry::marks::{StepMark, TAKEN_READINGS, UseMark, reading, record};

use super::task::Task;
use super::{claim_collections, counters, head, landmarks, mark, switches};
use crate::kernel::{self, UserMemory};
use crate::processes;

#[inline(always)]
pub fn set_in_hit(thread: &mut Thread, is_in_hit: bool) {
    // SAFETY: a reference is valid. The reader is an interrupt, of which the compiler knows nothing.
    unsafe { (&raw mut thread.notes.is_in_hit).write_volatile(is_in_hit.into()) }
}

/// Marks what the thread has used since its last hit, if it was in a call meanwhile.
#[inline(always)]
pub fn observe(thread: &mut Thread, usage: &mut Usage, now_ns: u64, collections: u64) {
    let Some(task) = Task::current() else { return };
    thread.notes.call_flags = 0;
    if let Some(landmarks) = landmarks(thread) {
        thread.notes.call_flags =
            if landmarks.collector.collecting == 0 { 0 } else { flag::SEES_COLLECTIONS };
        if thread.notes.python.address == 0 {
            thread.notes.python.address = UserMemory.word(landmarks.last_holder, 0).unwrap_or(0);
        }
        if collections != landmarks.collector.all_claimed() {
            claim_collections(thread, &task, landmarks);
        }
    }
    switches::arrive(thread, usage, now_ns);

    let mut now = [0; TAKEN_READINGS];
    [now[reading::MINOR_FAULTS], now[reading::MAJOR_FAULTS]] = task.faults();
    [
        now[reading::READ],
        now[reading::WRITTEN],
        _,
        _,
        now[reading::STORAGE_READ],
        now[reading::STORAGE_WRITTEN],
    ] = task.io();
    if thread.notes.memory == 0 {
        thread.notes.memory = task.memory();
    }
    now[reading::RESIDENT] = task.resident_pages(thread.notes.memory);
    now[reading::OTHERS_CPU] = thread.notes.cpu.others(usage.cpu, now_ns);
    let totals = &usage.driver;
    now[reading::GPU_LAUNCHES..].copy_from_slice(&[
        totals.launches,
        totals.copies,
        totals.copied_bytes,
        totals.wait_ns,
    ]);
    let notes = &thread.notes;
    let changed = now.iter().zip(&notes.taken).fold(0, |changed, (now, then)| changed | now ^ then);
    if thread.current != 0 && notes.counted.iter().fold(changed, |changed, count| changed | count) != 0 {
        mark(thread, now_ns, |thread, mark: &mut UseMark| {
            mark.head = head(thread, record::USE);
            for ((grown, now), then) in mark.grown.iter_mut().zip(&now).zip(&thread.notes.taken) {
                *grown = now.wrapping_sub(*then);
            }
            mark.grown[reading::OTHERS_CPU] =
                cpu::growth(thread.notes.taken[reading::OTHERS_CPU], now[reading::OTHERS_CPU]);
            mark.grown[TAKEN_READINGS..].copy_from_slice(&thread.notes.counted);
        });
    }
    (thread.notes.taken, thread.notes.counted) = (now, Default::default());
    counters::take(thread, thread.current != 0, now_ns);
}

#[inline(always)]
pub fn end_step(thread: &mut Thread, token: u64, call: &Call, until_ns: u64, awaiting: bool) {
    let landmarks = landmarks(thread);
    mark(thread, until_ns, |thread, mark: &mut StepMark| {
        mark.head = head(thread, record::STEP);
        mark.head.since_ns = call.since_ns;
        (mark.call_start_ns, mark.outer_since_ns, mark.until_ns) =
            (call.start.at_ns, call.outer_since_ns, until_ns);
        mark.function = calls::function_of(token).into();
        if let Some(landmarks) = landmarks.filter(|_| awaiting && call.flags & flag::NATIVE == 0) {
            mark.head.version = landmarks.version;
            landmarks.read_frame(&UserMemory, (calls::frame_of(token), 0), &mut [0; 16], &mut mark.awaiting);
        }
    });
}

/// Linux 6.3 and later. The kernel's own counts of bytes leave out `send` and `recv`.
#[raw_tracepoint(tracepoint = "sock_recv_length")]
fn sock_recv_length(context: RawTracePointContext) -> i32 {
    const MSG_PEEK: u64 = 2;
    if context.arg::<u64>(2) & MSG_PEEK == 0 {
        count_bytes::<{ reading::RECEIVED }>(&context);
    }
    0
}

#[raw_tracepoint(tracepoint = "sock_send_length")]
fn sock_send_length(context: RawTracePointContext) -> i32 {
    count_bytes::<{ reading::SENT }>(&context);
    0
}

#[inline(always)]
fn count_bytes<const READING: usize>(context: &RawTracePointContext) {
    if let Some(thread) = processes::thread(kernel::current_task()) {
        let bytes = (context.arg::<u64>(1) as u32).cast_signed().max(0);
        thread.notes.counted[READING - TAKEN_READINGS] += u64::from(bytes.cast_unsigned());
    }
}
