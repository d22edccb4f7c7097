//! The program on the entries and the returns of a GPU driver's functions.

use aya_ebpf::macros::{map, uprobe};
use aya_ebpf::maps::PerCpuArray;
use aya_ebpf::programs::ProbeContext;
use perfx_common::calls::TracedThread;
use perfx_common::cookie::AFTER_RETURN;
use perfx_common::process::ProcessStats;
use perfx_common::telemetry::driver::{DriverMark, DriverOperation, MIN_STACK_WALK_NS, flag};
use perfx_common::telemetry::marks::record;

use crate::bpf::{self, entry};
use crate::memory::UserMemory;
use crate::state::{config, processes, threads};
use crate::task::Task;
use crate::telemetry::helper;
use crate::telemetry::marks::{self, set_in_hit};
use crate::telemetry::stacks::{self, StackBuffer};
use crate::{arch, clock};

/// The buffer for the stack walks of [`driver`]. A uprobe's program can be preempted, so it cannot share
/// the buffer that the other programs use. If a preempted run is still using this buffer, the walk is
/// skipped.
#[map]
static DRIVER_BUFFER: PerCpuArray<SharedBuffer> = PerCpuArray::with_max_entries(1, 0);

#[repr(C)]
struct SharedBuffer {
    users: u64,
    buffer: StackBuffer,
}

#[uprobe]
fn driver(context: ProbeContext) -> u32 {
    let now_ns = bpf::now_ns();
    let Some(thread) = threads::current() else { return 0 };
    let Some(stats) = processes::stats(thread.process) else { return 0 };
    bpf::add(&mut stats.driver.hits, 1);
    let Some(window) = processes::open_window(thread.process) else { return 0 };
    let cookie = bpf::cookie(&context);
    let stack = arch::stack_pointer(&context);
    let generation = u64::from(stats.generation(window));
    set_in_hit(thread, true);
    clock::catch_up(thread, now_ns);
    if config::replays() {
        // No hit of the helper's has told the thread its generation, by which it knows that it is in a driver.
        thread.enter_generation(stats.generation(window));
    }
    let call = &mut thread.telemetry.driver;
    let clock = thread.clock.read(now_ns);
    let is_open = call.generation == generation;
    if cookie & AFTER_RETURN != 0 {
        if is_open && call.stack == arch::stack_pointer_at_entry(stack) {
            // Every driver function returns zero on success.
            call.request.flags |= if arch::return_value(&context) as u32 == 0 { 0 } else { flag::FAILED };
            call.blocked_ns = clock.blocked_ns.wrapping_sub(call.blocked_ns);
            call.runqueue_ns = clock.runqueue_ns.wrapping_sub(call.runqueue_ns);
            call.generation = 0;
            count(thread, stats, now_ns);
            helper::read_activity(thread);
            if marks::is_in_call(thread) {
                report(thread, stats, now_ns);
            }
        }
    } else if !is_open || stack > call.stack {
        // A call from deeper in the stack is one that the driver makes to itself, and is ignored. A call
        // from higher up means that the open call's return was missed.
        call.generation = generation;
        call.stack = stack;
        call.since_ns = now_ns;
        call.blocked_ns = clock.blocked_ns;
        call.runqueue_ns = clock.runqueue_ns;
        let arguments = [
            arch::argument::<0>(&context),
            arch::argument::<1>(&context),
            arch::argument::<2>(&context),
            arch::argument::<3>(&context),
            arch::argument::<4>(&context),
        ];
        call.request.read(cookie, arguments, &UserMemory);
        if call.request.operation == DriverOperation::Wait as u16 {
            call.request.bytes = call.queued_bytes;
        }
    }
    set_in_hit(thread, false);
    0
}

/// Adds the driver call that has just returned to its process's totals.
#[inline(always)]
fn count(thread: &mut TracedThread, stats: &mut ProcessStats, now_ns: u64) {
    let call = &mut thread.telemetry.driver;
    let totals = &mut stats.driver;
    let request = &call.request;
    if request.operation == DriverOperation::Wait as u16 {
        bpf::add(&mut totals.wait_ns, now_ns.wrapping_sub(call.since_ns));
    }
    if request.has(flag::FAILED) {
        return;
    }
    if request.has(flag::BLOCKS) || request.is_launch() {
        call.queued_bytes = 0;
    } else if request.is_copy() {
        call.queued_bytes = call.queued_bytes.wrapping_add(request.bytes);
    }
    if request.is_launch() {
        bpf::add(&mut totals.launches, 1);
    } else if request.is_copy() {
        bpf::add(&mut totals.copies, request.count.into());
        bpf::add(&mut totals.copied_bytes, request.bytes);
    }
}

/// Sends the mark for the driver call that has just returned. If the call was long enough, the thread's
/// Python stack is sent first.
#[inline(always)]
fn report(thread: &mut TracedThread, stats: &mut ProcessStats, now_ns: u64) {
    let wall_ns = now_ns.wrapping_sub(thread.telemetry.driver.since_ns);
    if wall_ns >= MIN_STACK_WALK_NS
        && let Some(SharedBuffer { users, buffer }) = entry(DRIVER_BUFFER.get_ptr_mut(0))
        && let Some(task) = Task::current()
    {
        bpf::add(users, 1);
        if bpf::reread(users) == 1 {
            stacks::send_using(buffer, thread, &task, stacks::Heading::STACK, now_ns);
        }
        bpf::add(users, u64::MAX);
        processes::count_telemetry_time(stats, now_ns);
    }
    marks::send(thread, now_ns, |thread, mark: &mut DriverMark| {
        let call = &thread.telemetry.driver;
        mark.header = marks::header(thread, record::DRIVER, now_ns);
        mark.request = call.request;
        mark.start_ns = call.since_ns;
        mark.wall_ns = wall_ns;
        mark.blocked_ns = call.blocked_ns;
        mark.runqueue_ns = call.runqueue_ns;
    });
}
