//! The programs on the scheduler's tracepoints, which feed the threads' clocks.
//!
//! Each comes in two versions. The one whose name begins with `explain_` also collects telemetry, and loads
//! only on a kernel with type information (BTF).

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;

use perfx_common::arch::syscall;
use perfx_common::calls::TracedThread;

use crate::state::{config, processes, threads};
use crate::task::SavedRegisters;
use crate::telemetry::{helper, switches, wakeups};
use crate::{bpf, clock, replay};

#[raw_tracepoint(tracepoint = "sched_switch")]
fn sched_switch(context: RawTracePointContext) -> i32 {
    switch::<false>(&context)
}

#[raw_tracepoint(tracepoint = "sched_switch")]
fn explain_sched_switch(context: RawTracePointContext) -> i32 {
    switch::<true>(&context)
}

/// Handles a context switch. This runs in the task that is leaving the CPU.
#[inline(always)]
fn switch<const EXPLAINS: bool>(context: &RawTracePointContext) -> i32 {
    let preempted: u64 = context.arg(0);
    let previous: u64 = context.arg(1);
    let next: u64 = context.arg(2);
    let replays = config::replays();
    let mut thread = threads::get(previous);
    if replays {
        thread = identified_thread(thread);
    } else if EXPLAINS && thread.is_none() && threads::may_know_process() {
        thread = threads::current_unless_exiting();
    }
    if let Some(thread) = thread {
        switch_out::<EXPLAINS>(thread, previous, preempted != 0, replays);
    } else if !EXPLAINS
        && !replays
        && let Some(stats) = processes::identity().and_then(|(process, _)| processes::stats(process))
    {
        // The thread has no entry, but the overhead guard needs every switch of a traced process.
        bpf::add(&mut stats.context_switches, 1);
    }
    if let Some(thread) = threads::get(next) {
        let now_ns = bpf::now_ns();
        thread.clock.switch_in(now_ns);
        if EXPLAINS {
            switches::on_switch_in(thread, now_ns);
        }
    }
    0
}

/// Returns the running thread with its ids, if its process is traced. `known` is its entry, if it has one.
/// When user space replays the events, there may be no hit that would add the entry or the ids.
#[inline(always)]
fn identified_thread(known: Option<&'static mut TracedThread>) -> Option<&'static mut TracedThread> {
    if let Some(thread) = known {
        return threads::identify(thread).then_some(thread);
    }
    let (process, id) = processes::identity()?;
    processes::stats(process)?;
    let thread = threads::current_unless_exiting();
    if thread.is_none() {
        replay::send_unknown_interval(process, id, bpf::now_ns());
    }
    thread
}

#[inline(always)]
fn switch_out<const EXPLAINS: bool>(thread: &mut TracedThread, task: u64, is_preempted: bool, replays: bool) {
    let now_ns = bpf::now_ns();
    let sched = clock::read_sched_info(task);
    clock::account_off_cpu(thread, now_ns, sched);
    thread.clock.switch_out(now_ns, is_preempted, sched);
    let mut skips_wait = false;
    if replays {
        if EXPLAINS {
            helper::read_activity(thread);
            skips_wait = thread.telemetry.helper_outermost != 0 && helper::skips_waits(thread);
        }
        let is_poll = EXPLAINS
            && !thread.clock.is_queued()
            && syscall::is_epoll_wait(SavedRegisters::current().syscall());
        replay::send_off_cpu(thread, now_ns, skips_wait, is_poll);
    }
    if let Some(stats) = processes::stats(thread.process) {
        bpf::add(&mut stats.context_switches, 1);
        if EXPLAINS {
            switches::on_switch_out(thread, stats, thread.clock.is_queued(), skips_wait, now_ns);
        }
    }
}

/// Handles a wake-up. Unlike `sched_wakeup`, this tracepoint always runs in the task that does the waking.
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
    if let Some(thread) = threads::get(task) {
        thread.clock.wake(bpf::now_ns());
        if EXPLAINS {
            wakeups::on_wakeup(thread, task);
        }
    }
    0
}
