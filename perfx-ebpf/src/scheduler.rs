//! Keeps the threads' clocks.

use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::Array;
use aya_ebpf::programs::RawTracePointContext;
use perfx_common::clock::{TaskLayout, TaskRecord, ThreadClock};
use perfx_common::python::Memory;

use crate::kernel::{self, KernelMemory, entry};
use crate::processes;

#[map]
static TASK_LAYOUT: Array<TaskLayout> = Array::with_max_entries(1, 0);
/// See [`ThreadClock::book`].
#[map]
static CLOCK_SKEW: Array<u64> = Array::with_max_entries(1, 0);

#[inline(always)]
fn task_record(task: u64) -> TaskRecord {
    let Some(layout) = TASK_LAYOUT.get(0).filter(|layout| layout.run_delay != 0) else {
        return TaskRecord::default();
    };
    // A task that the kernel has just handed over is always readable.
    TaskRecord {
        is_known: true,
        is_runnable: KernelMemory.int(task, layout.state).unwrap_or(1) == 0,
        run_delay_ns: KernelMemory.word(task, layout.run_delay).unwrap_or(0),
        last_arrival_ns: KernelMemory.word(task, layout.last_arrival).unwrap_or(0),
    }
}

#[inline(always)]
fn book(clock: &mut ThreadClock, now_ns: u64, record: TaskRecord) {
    if let Some(skew_ns) = entry(CLOCK_SKEW.get_ptr_mut(0)) {
        clock.book(now_ns, record, skew_ns);
    }
}

/// Brings the running thread's clock up to date.
#[inline(always)]
pub fn catch_up(clock: &mut ThreadClock, now_ns: u64) {
    if clock.needs_booking() {
        book(clock, now_ns, task_record(kernel::current_task()));
    }
}

#[raw_tracepoint(tracepoint = "sched_switch")]
fn sched_switch(context: RawTracePointContext) -> i32 {
    let (preempted, previous, next): (u64, u64, u64) = (context.arg(0), context.arg(1), context.arg(2));
    let process = if let Some(thread) = processes::thread(previous) {
        let (now_ns, record) = (kernel::now_ns(), task_record(previous));
        book(&mut thread.clock, now_ns, record);
        thread.clock.switch_out(now_ns, preempted != 0, record);
        thread.process
    } else {
        processes::identity().map_or(0, |(process, _)| process)
    };
    if let Some(usage) = processes::usage(process) {
        kernel::add(&mut usage.context_switches, 1);
    }
    if let Some(thread) = processes::thread(next) {
        thread.clock.switch_in(kernel::now_ns());
    }
    0
}

#[raw_tracepoint(tracepoint = "sched_wakeup")]
fn sched_wakeup(context: RawTracePointContext) -> i32 {
    if let Some(thread) = processes::thread(context.arg(0)) {
        thread.clock.wake(kernel::now_ns());
    }
    0
}
