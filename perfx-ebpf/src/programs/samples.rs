//! The programs that a timer runs on each CPU, to sample whatever is running there.

use aya_ebpf::macros::perf_event;
use aya_ebpf::programs::PerfEventContext;
use perfx_common::arch::{BULK_COPY_BYTES, is_bulk_copy, is_kernel_address};
use perfx_common::calls::TracedThread;
use perfx_common::process::{Loss, ProcessStats};
use perfx_common::python::ReadMemory;
use perfx_common::telemetry::marks::record;
use perfx_common::telemetry::{Cause, sample_cause};

use crate::memory::{KernelMemory, UserMemory};
use crate::state::{config, losses, processes, ring, threads};
use crate::task::{SavedRegisters, Task};
use crate::telemetry::stacks::Heading;
use crate::telemetry::{children, gc, helper, holders, marks, stacks, switches};
use crate::{arch, bpf, clock};

/// Measures only the time in bulk copies. This is the sampler when telemetry is off.
#[perf_event]
fn sample_copying(context: PerfEventContext) -> u32 {
    if let Some((_, stats)) = traced_process() {
        count_copy_sample(stats, arch::instruction_pointer(&context));
    }
    0
}

/// Only brings the running thread's clock up to date. When calls are only timed and user space replays the
/// events, nothing else would report the end of a wait until the thread next leaves its CPU.
#[perf_event]
fn update_clock(_: PerfEventContext) -> u32 {
    if let Some(thread) = threads::get(bpf::current_task())
        && thread.telemetry.is_in_hit == 0
    {
        clock::catch_up(thread, bpf::now_ns());
    }
    0
}

/// Sends the stack and the cause for each sample that falls in a traced call.
#[perf_event]
fn sample_calls(context: PerfEventContext) -> u32 {
    sample_call(arch::instruction_pointer(&context));
    0
}

/// Sends the stack for every sample of a traced process. This is the sampler of `perfx top`.
#[perf_event]
fn sample_everything(_: PerfEventContext) -> u32 {
    // A forked child is in the map of threads from the fork on, but not yet in the map of processes.
    // `identify` adds it there, so that the child is sampled before user space has found it.
    let known = threads::get(bpf::current_task());
    if known.is_some_and(threads::identify) || traced_process().is_some() {
        let thread = threads::current_unless_exiting();
        if let Some((thread, task)) = thread.zip(Task::current())
            && ring::has_room_for_marks()
        {
            stacks::send(thread, &task, Heading::sample(Cause::Compute), bpf::now_ns());
        } else if !ring::has_room_for_marks() {
            losses::count(Loss::RingBufferFull);
        }
    }
    0
}

/// Returns the key and the totals of the running process, if it is traced and its probes are armed.
#[inline(always)]
fn traced_process() -> Option<(u64, &'static mut ProcessStats)> {
    let (process, _) = processes::identity()?;
    let stats = processes::stats(process)?;
    processes::open_window(process).map(|_| (process, stats))
}

/// Returns whether the instruction at this address is a bulk copy.
#[inline(always)]
fn is_copying(instruction: u64) -> bool {
    let code = if is_kernel_address(instruction) {
        KernelMemory.number(instruction, BULK_COPY_BYTES)
    } else {
        UserMemory.number(instruction, BULK_COPY_BYTES)
    };
    is_bulk_copy(code.unwrap_or(0))
}

/// Counts a sample, and whether it found a bulk copy. Armed watchpoints slow such copies down on some CPUs,
/// so their share of the time is part of perfx's overhead.
#[inline(always)]
fn count_copy_sample(stats: &mut ProcessStats, instruction: u64) -> Option<()> {
    bpf::add(&mut stats.samples, 1);
    if is_copying(instruction) {
        bpf::add(&mut stats.copy_samples, 1);
        threads::get(bpf::current_task())?.clock.count_copy_sample();
    }
    Some(())
}

#[inline(always)]
fn sample_call(instruction: u64) -> Option<()> {
    let task = Task::current()?;
    children::count_sample(&task);
    let (process, stats) = traced_process()?;
    let now_ns = bpf::now_ns();
    if config::get()?.samples_copies != 0 {
        count_copy_sample(stats, instruction);
    }
    let thread = match threads::get(bpf::current_task()) {
        Some(thread) => thread,
        None if threads::may_know_process() || processes::interpreter(process).is_some() => {
            threads::current_unless_exiting()?
        }
        None => return None,
    };
    // The sample is skipped if the thread has no ids yet, or if it interrupts a hit that is changing the
    // thread's state.
    if thread.process == 0 || thread.telemetry.is_in_hit != 0 {
        return None;
    }
    clock::catch_up(thread, now_ns);
    switches::count_as_running(thread, stats, now_ns);
    let cause = cause(thread, &task, instruction);
    helper::read_activity(thread);
    // Time in a GPU driver is measured exactly, so it needs no samples.
    let is_marked = marks::is_in_call(thread) && !thread.is_in_driver();
    let is_holder = holders::holds_wanted_gil(thread, &task, stats, now_ns);
    if is_marked {
        thread.count_mark(now_ns);
    } else if !is_holder {
        return None;
    }
    // The two answers are kept in the buffer, so that the verifier follows the walk only once.
    let heading =
        Heading { subject: u64::from(is_marked) | u64::from(is_holder) << 1, ..Heading::sample(cause) };
    let buffer = stacks::shared_buffer()?;
    let depth = stacks::walk(buffer, thread, &task, heading, now_ns)?;
    let answers = bpf::reread(&buffer.header_mut().subject);
    buffer.header_mut().subject = answers & 1;
    if answers & 2 != 0 {
        buffer.header_mut().header.record = record::GIL_HOLDER;
        buffer.send(depth);
    }
    if answers & 1 != 0 {
        buffer.header_mut().header.record = record::SAMPLE;
        buffer.send(depth);
    }
    processes::count_telemetry_time(stats, now_ns);
    Some(())
}

/// Returns what the running thread was doing when the sample interrupted it.
#[inline(always)]
fn cause(thread: &mut TracedThread, task: &Task, instruction: u64) -> Cause {
    if processes::interpreter(thread.process).is_some_and(|interpreter| gc::update(thread, task, interpreter))
    {
        return Cause::Gc;
    }
    let saved = SavedRegisters::current();
    sample_cause::cause(saved.syscall(), saved.flags(), || {
        !is_kernel_address(instruction) && is_copying(instruction)
    })
}
