//! Sends the records that user space needs to replay a thread's events, under the hook engine.

use aya_ebpf::bindings::BPF_RB_NO_WAKEUP;
use perfx_common::calls::TracedThread;
use perfx_common::clock::OffCpuInterval;
use perfx_common::telemetry::marks::{MarkHeader, NativeHit, SchedulerRecord, record};

use crate::state::ring::RECORDS;
use crate::telemetry::marks;

/// Sends the record that `fill` writes. User space notices by itself if the ring buffer has been full.
#[inline(always)]
fn send<T: Default + 'static>(fill: impl FnOnce(&mut T)) -> Option<()> {
    let mut slot = RECORDS.reserve::<T>(0)?;
    fill(slot.write(T::default()));
    slot.submit(BPF_RB_NO_WAKEUP.into());
    Some(())
}

#[inline(always)]
pub fn send_off_cpu(thread: &TracedThread, now_ns: u64, is_unmarked: bool, is_poll: bool) {
    send(|sent: &mut SchedulerRecord| {
        sent.header = marks::header(thread, record::OFF_CPU, now_ns);
        sent.inconsistencies = thread.clock.read(now_ns).inconsistencies;
        sent.is_unmarked = is_unmarked.into();
        sent.is_poll = is_poll.into();
    });
}

/// Sends an `interval` that has just been added to the thread's clock.
#[inline(always)]
pub fn send_on_cpu(thread: &TracedThread, interval: OffCpuInterval, now_ns: u64) {
    send(|sent: &mut SchedulerRecord| {
        let ended_ns = if interval.ended_ns == 0 { now_ns } else { interval.ended_ns };
        sent.header = marks::header(thread, record::ON_CPU, ended_ns);
        sent.blocked_ns = interval.blocked_ns;
        sent.runqueue_ns = interval.runqueue_ns;
        sent.inconsistencies = thread.clock.read(now_ns).inconsistencies;
    });
}

/// Says that a thread leaves its CPU for an unknown time, because it has no entry in the map of threads.
#[inline(always)]
pub fn send_unknown_interval(process: u64, thread: u32, now_ns: u64) {
    send(|sent: &mut SchedulerRecord| {
        sent.header =
            MarkHeader { record: record::ON_CPU, process, thread, at_ns: now_ns, ..MarkHeader::default() };
        sent.inconsistencies = now_ns as u32 | 1;
    });
}

/// Returns `None` if the ring buffer is full.
#[inline(always)]
pub fn send_native_hit(thread: &TracedThread, now_ns: u64, cookie: u64, stack_pointer: u64) -> Option<()> {
    send(|sent: &mut NativeHit| {
        sent.header = marks::header(thread, record::NATIVE_HIT, now_ns);
        sent.cookie = cookie;
        sent.stack_pointer = stack_pointer;
    })
}
