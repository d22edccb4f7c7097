//! The accounting core, shared by all engines: thread clocks kept by scheduler events, and
//! finished calls sent to the agent.

use aya_ebpf::bindings::BPF_RB_NO_WAKEUP;
use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::{Array, HashMap, PerCpuArray, RingBuf};
use aya_ebpf::programs::RawTracePointContext;
use perfx_common::Subject;
use perfx_common::clock::{CallEvent, Outcome, Stamp, TaskLayout, TaskRecord, ThreadClock};
use perfx_common::counters::{Counters, Loss};
use perfx_common::watch::Memory;

use crate::kernel::{self, KernelMemory, entry};

#[map]
static SUBJECT: Array<Subject> = Array::with_max_entries(1, 0);
#[map]
static TASK_LAYOUT: Array<TaskLayout> = Array::with_max_entries(1, 0);
/// See [`ThreadClock::book`].
#[map]
static CLOCK_SKEW: Array<u64> = Array::with_max_entries(1, 0);
#[map]
static COUNTERS: PerCpuArray<Counters> = PerCpuArray::with_max_entries(1, 0);
/// By task address. A thread gets its clock with its first hit.
#[map]
static CLOCKS: HashMap<u64, ThreadClock> = HashMap::with_max_entries(16_384, 0);
/// Holds 75,000 calls: more than half a second at the highest rate that traps allow.
#[map]
static CALLS: RingBuf = RingBuf::with_byte_size(4 << 20, 0);

#[inline(always)]
pub fn counters() -> Option<&'static mut Counters> {
    entry(COUNTERS.get_ptr_mut(0))
}

#[inline(always)]
pub fn lose(cause: Loss) {
    if let Some(counters) = counters() {
        counters.lose(cause);
    }
}

#[inline(always)]
pub fn subject_thread() -> Option<u32> {
    kernel::thread_of(SUBJECT.get(0)?)
}

#[inline(always)]
pub fn clock(task: u64) -> Option<&'static mut ThreadClock> {
    entry(CLOCKS.get_ptr_mut(task))
}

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

/// Reads the running thread's clock, starting it if need be. `None` if the table is full.
#[inline(always)]
pub fn stamp(now_ns: u64) -> Option<Stamp> {
    let task = kernel::current_task();
    if let Some(clock) = clock(task) {
        if clock.needs_booking() {
            book(clock, now_ns, task_record(task));
        }
        return Some(clock.stamp(now_ns));
    }
    let clock = ThreadClock::new(subject_thread()?);
    CLOCKS.insert(task, clock, 0).ok()?;
    Some(clock.stamp(now_ns))
}

/// Reports a finished call.
#[inline(always)]
pub fn record(function: u16, start: &Stamp, end: &Stamp, outcome: Outcome) {
    let Some(call) = CallEvent::between(start, end, function, outcome) else {
        return lose(Loss::UnexpectedState);
    };
    // The agent polls: waking it would cost the target an interrupt per call.
    if CALLS.output::<CallEvent>(&call, BPF_RB_NO_WAKEUP.into()).is_err() {
        lose(Loss::RingBufferFull);
    }
}

#[raw_tracepoint(tracepoint = "sched_switch")]
fn sched_switch(context: RawTracePointContext) -> i32 {
    let (preempted, previous, next): (u64, u64, u64) = (context.arg(0), context.arg(1), context.arg(2));
    if let Some(clock) = clock(previous) {
        let (now_ns, record) = (kernel::now_ns(), task_record(previous));
        book(clock, now_ns, record);
        clock.switch_out(now_ns, preempted != 0, record);
    }
    if let Some(clock) = clock(next) {
        clock.switch_in(kernel::now_ns());
    }
    if subject_thread().is_some()
        && let Some(counters) = counters()
    {
        counters.context_switches += 1;
    }
    0
}

#[raw_tracepoint(tracepoint = "sched_wakeup")]
fn sched_wakeup(context: RawTracePointContext) -> i32 {
    if let Some(clock) = clock(context.arg(0)) {
        clock.wake(kernel::now_ns());
    }
    0
}

#[raw_tracepoint(tracepoint = "sched_process_exit")]
fn sched_process_exit(context: RawTracePointContext) -> i32 {
    let task: u64 = context.arg(0);
    // Fails for the many tasks that never had a clock.
    let _ = CLOCKS.remove(task);
    0
}
