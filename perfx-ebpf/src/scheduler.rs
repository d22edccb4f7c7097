//! Keeps the threads' clocks.

use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::Array;
use aya_ebpf::programs::RawTracePointContext;
use perfx_common::calls::Thread;
use perfx_common::clock::TaskRecord;
use perfx_common::python::Memory;
use perfx_common::telemetry::KernelLayout;

use crate::kernel::{self, KernelMemory, entry};
use crate::processes;
use crate::telemetry::{self, switches};

#[map]
pub static KERNEL_LAYOUT: Array<KernelLayout> = Array::with_max_entries(1, 0);
/// See [`perfx_common::clock::ThreadClock::book`].
#[map]
static CLOCK_SKEW: Array<u64> = Array::with_max_entries(1, 0);

#[inline(always)]
fn task_record(task: u64) -> TaskRecord {
    let Some(layout) = KERNEL_LAYOUT.get(0).filter(|layout| layout.run_delay != 0) else {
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
fn book(thread: &mut Thread, now_ns: u64, record: TaskRecord) {
    if let Some(skew_ns) = entry(CLOCK_SKEW.get_ptr_mut(0)) {
        let absence = thread.clock.book(now_ns, record, skew_ns);
        if telemetry::is_on() {
            switches::returned(thread, absence, now_ns);
        }
    }
}

/// Brings the running thread's clock up to date.
#[inline(always)]
pub fn catch_up(thread: &mut Thread, now_ns: u64) {
    if thread.clock.needs_booking() {
        book(thread, now_ns, task_record(kernel::current_task()));
    }
}

#[raw_tracepoint(tracepoint = "sched_switch")]
fn sched_switch(context: RawTracePointContext) -> i32 {
    switch::<false>(&context)
}

#[raw_tracepoint(tracepoint = "sched_switch")]
fn explain_sched_switch(context: RawTracePointContext) -> i32 {
    switch::<true>(&context)
}

#[inline(always)]
fn switch<const EXPLAINS: bool>(context: &RawTracePointContext) -> i32 {
    let (preempted, previous, next): (u64, u64, u64) = (context.arg(0), context.arg(1), context.arg(2));
    let mut thread = processes::thread(previous);
    if EXPLAINS && thread.is_none() && processes::may_know_group() {
        thread = switches::enrol();
    }
    if let Some(thread) = thread {
        let (now_ns, record) = (kernel::now_ns(), task_record(previous));
        book(thread, now_ns, record);
        thread.clock.switch_out(now_ns, preempted != 0, record);
        if let Some(usage) = processes::usage(thread.process) {
            kernel::add(&mut usage.context_switches, 1);
            if EXPLAINS {
                switches::leave(thread, usage, thread.clock.is_queued(), now_ns);
            }
        }
    } else if !EXPLAINS
        && let Some(usage) = processes::identity().and_then(|(process, _)| processes::usage(process))
    {
        kernel::add(&mut usage.context_switches, 1);
    }
    if let Some(thread) = processes::thread(next) {
        let now_ns = kernel::now_ns();
        thread.clock.switch_in(now_ns);
        if EXPLAINS {
            switches::switch_in(thread, now_ns);
        }
    }
    0
}

/// Unlike `sched_wakeup`, this always runs in the waker.
#[raw_tracepoint(tracepoint = "sched_waking")]
fn sched_waking(context: RawTracePointContext) -> i32 {
    wake::<false>(context.arg(0))
}

#[raw_tracepoint(tracepoint = "sched_waking")]
fn explain_sched_waking(context: RawTracePointContext) -> i32 {
    wake::<true>(context.arg(0))
}

#[inline(always)]
fn wake<const EXPLAINS: bool>(task: u64) -> i32 {
    if let Some(thread) = processes::thread(task) {
        thread.clock.wake(kernel::now_ns());
        if EXPLAINS {
            switches::wake(thread, task);
        }
    }
    0
}
