//! Follows the traced processes through fork, exec and exit.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use perfx_common::process::notice;

use crate::call_tables::KernelTables;
use crate::state::{config, notices, processes, threads};
use crate::{bpf, clock};

const CLONE_VM: u64 = 0x100;
const CLONE_THREAD: u64 = 0x1_0000;

/// Runs in the parent of each new thread or process, before the new task has run.
#[raw_tracepoint(tracepoint = "task_newtask")]
fn task_newtask(context: RawTracePointContext) -> i32 {
    let task: u64 = context.arg(0);
    let flags: u64 = context.arg(1);
    // A kernel without type information cannot say that a thread is exiting, so an earlier task at this
    // address may have got an entry at its last context switch.
    if let Some(stale) = threads::get(task) {
        threads::remove(task, stale);
    }
    if flags & CLONE_THREAD != 0 {
        // With telemetry, a new thread is added to the map of threads at once, so that its CPU time counts
        // from its start.
        if config::is_telemetry_on()
            && let Some(parent) = threads::get(bpf::current_task())
            && parent.process != 0
            && let Some(child) = threads::add(task)
        {
            threads::set_ids(child, parent.process, 0);
        }
    } else if let Some(parent) = threads::current()
        && let Some(child) = threads::add(task).or_else(threads::count_full_map)
        // A child that shares its parent's memory is of no interest until it calls `exec`.
        && flags & CLONE_VM == 0
    {
        child.born_ns = bpf::now_ns();
        child.parent_process = parent.process;
        notices::send(notice::FORKED, parent.process, child.born_ns, [0; 4]);
    }
    0
}

#[raw_tracepoint(tracepoint = "sched_process_exec")]
fn sched_process_exec(_: RawTracePointContext) -> i32 {
    let identified = threads::current();
    // A child in a new pid namespace cannot be identified until user space has listed that namespace. Its
    // exec must be announced all the same, so an entry in the map of threads is enough here.
    if let Some(thread) = threads::get(bpf::current_task()) {
        notices::send_to_exec_listeners(thread.process);
    }
    if let Some(thread) = identified {
        // The interpreter, the address space and every call in flight are gone.
        processes::remove_interpreter(thread.process);
        thread.telemetry.mm = 0;
        thread.telemetry.helper_outermost = 0;
        if let Some(stats) = processes::stats(thread.process) {
            bpf::add(&mut stats.missed_hits, 1);
        }
        notices::send(notice::EXECUTED, thread.process, bpf::now_ns(), [0; 4]);
    }
    0
}

/// Runs as each thread exits, and not only the last one of a process.
#[raw_tracepoint(tracepoint = "sched_process_exit")]
fn sched_process_exit(context: RawTracePointContext) -> i32 {
    let task: u64 = context.arg(0);
    if let Some(thread) = threads::get(task) {
        // User space must learn of a forked child even if no program has seen it run until now. Identifying
        // the thread sends that notice.
        if thread.born_ns != 0 {
            threads::identify(thread);
        }
        clock::catch_up(thread, bpf::now_ns());
        thread.replace_spare(&KernelTables { process: thread.process }, 0);
        if let Some(stats) = processes::stats(thread.process) {
            bpf::add(&mut stats.cpu, thread.telemetry.cpu.leave(bpf::now_ns()));
        }
        threads::remove(task, thread);
    }
    0
}
