//! The programs on each CPU's timer.

use aya_ebpf::macros::perf_event;
use aya_ebpf::programs::PerfEventContext;
use perfx_common::calls::Thread;
use perfx_common::copying::is_bulk_copy;
use perfx_common::process::{Loss, Usage};
use perfx_common::python::Memory;
use perfx_common::telemetry::marks::record;
use perfx_common::telemetry::{Cause, waits};

use super::task::{Saved, Task};
use super::{
    LANDMARKS, children, count_mark, has_room, is_in_call, landmarks, look_at_collector, send_stack, switches,
};
use crate::kernel::{self, KernelMemory, UserMemory, register};
use crate::processes::{self, SCOPE};
use crate::{accounting, scheduler};

/// For calls that are only timed.
#[perf_event]
fn sample_copying(context: PerfEventContext) -> u32 {
    if let Some((_, usage)) = traced_process() {
        look_for_a_copy(usage, kernel::context_word::<{ register::RIP }>(&context));
    }
    0
}

#[perf_event]
fn sample_calls(context: PerfEventContext) -> u32 {
    sample_call(kernel::context_word::<{ register::RIP }>(&context));
    0
}

/// For `perfx top`.
#[perf_event]
fn sample_everything(_: PerfEventContext) -> u32 {
    // A new child has an entry, and its process gets one by this.
    let known = processes::thread(kernel::current_task());
    if known.is_some_and(processes::christen) || traced_process().is_some() {
        match switches::enrol().zip(Task::current()).filter(|_| has_room()) {
            Some((thread, task)) => {
                send_stack(thread, &task, record::SAMPLE, Cause::Compute, kernel::now_ns());
            }
            None if has_room() => {}
            None => accounting::lose(Loss::RingBufferFull),
        }
    }
    0
}

#[inline(always)]
fn traced_process() -> Option<(u64, &'static mut Usage)> {
    let (process, _) = processes::identity()?;
    let usage = processes::usage(process)?;
    processes::open_window(process).map(|_| (process, usage))
}

#[inline(always)]
fn is_in_kernel(instruction: u64) -> bool {
    instruction >> 63 == 1
}

#[inline(always)]
fn is_copying(instruction: u64) -> bool {
    let code = if is_in_kernel(instruction) {
        KernelMemory.number(instruction, 3)
    } else {
        UserMemory.number(instruction, 3)
    };
    let [first, second, third, ..] = code.unwrap_or(0).to_le_bytes();
    is_bulk_copy([first, second, third])
}

/// Learns how much of the process's time goes to bulk copies.
#[inline(always)]
fn look_for_a_copy(usage: &mut Usage, instruction: u64) -> Option<()> {
    kernel::add(&mut usage.samples, 1);
    if is_copying(instruction) {
        kernel::add(&mut usage.copy_samples, 1);
        processes::thread(kernel::current_task())?.clock.count_copy_sample();
    }
    Some(())
}

#[inline(always)]
fn sample_call(instruction: u64) -> Option<()> {
    let task = Task::current()?;
    children::count_sample(&task);
    let (process, usage) = traced_process()?;
    let now_ns = kernel::now_ns();
    if SCOPE.get(0)?.samples_copies != 0 {
        look_for_a_copy(usage, instruction);
    }
    let thread = match processes::thread(kernel::current_task()) {
        Some(thread) => thread,
        None if processes::may_know_group() || LANDMARKS.get_ptr(process).is_some() => switches::enrol()?,
        None => return None,
    };
    if thread.process == 0 || thread.notes.is_in_hit != 0 {
        return None;
    }
    scheduler::catch_up(thread, now_ns);
    switches::arrive(thread, usage, now_ns);
    let cause = cause(thread, &task, instruction);
    // Time in a driver is measured whole.
    if is_in_call(thread) && !thread.is_in_driver() {
        count_mark(thread, now_ns);
        send_stack(thread, &task, record::SAMPLE, cause, now_ns);
        kernel::add(&mut usage.telemetry_ns, kernel::now_ns() - now_ns);
    }
    Some(())
}

#[inline(always)]
fn cause(thread: &mut Thread, task: &Task, instruction: u64) -> Cause {
    if landmarks(thread).is_some_and(|landmarks| look_at_collector(thread, task, landmarks)) {
        return Cause::Gc;
    }
    let saved = Saved::current();
    waits::work(saved.call(), saved.flags(), || !is_in_kernel(instruction) && is_copying(instruction))
}
