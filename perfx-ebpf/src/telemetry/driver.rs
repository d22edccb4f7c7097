//! The program on the entries and the returns of a GPU driver's functions.

use aya_ebpf::macros::{map, uprobe};
use aya_ebpf::maps::PerCpuArray;
use aya_ebpf::programs::ProbeContext;
use perfx_common::calls::Thread;
use perfx_common::native::AFTER_RETURN;
use perfx_common::process::Usage;
use perfx_common::telemetry::Cause;
use perfx_common::telemetry::driver::{Act, DriverMark, LOCATED_NS, flag};
use perfx_common::telemetry::marks::record;

use super::hits::set_in_hit;
use super::task::Task;
use super::{Walk, head, mark, walk_and_send};
use crate::kernel::{self, UserMemory, context_word, entry, register};
use crate::{processes, scheduler};

/// A uprobe's program can be preempted, so its walks need room of their own, and a count of users.
#[map]
static DRIVER_WALK: PerCpuArray<SharedWalk> = PerCpuArray::with_max_entries(1, 0);

#[repr(C)]
struct SharedWalk {
    users: u64,
    walk: Walk,
}

#[uprobe]
fn driver(context: ProbeContext) -> u32 {
    let now_ns = kernel::now_ns();
    let Some(thread) = processes::this_thread() else { return 0 };
    let Some(usage) = processes::usage(thread.process) else { return 0 };
    kernel::add(&mut usage.driver.hits, 1);
    let Some(window) = processes::open_window(thread.process) else { return 0 };
    let (cookie, stack) = (kernel::cookie(&context), context_word::<{ register::RSP }>(&context));
    let generation = u64::from(usage.generation(window));
    set_in_hit(thread, true);
    scheduler::catch_up(thread, now_ns);
    let (visit, clock) = (&mut thread.notes.driver, thread.clock.stamp(now_ns));
    let is_open = visit.generation == generation;
    if cookie & AFTER_RETURN != 0 {
        if is_open && visit.stack == stack.wrapping_sub(8) {
            visit.request.flags |=
                if context_word::<{ register::RAX }>(&context) as u32 == 0 { 0 } else { flag::FAILED };
            visit.blocked_ns = clock.blocked_ns.wrapping_sub(visit.blocked_ns);
            visit.runqueue_ns = clock.runqueue_ns.wrapping_sub(visit.runqueue_ns);
            visit.generation = 0;
            count(thread, usage, now_ns);
            if thread.current != 0 && thread.generation == generation {
                report(thread, usage, now_ns);
            }
        }
    } else if !is_open || stack > visit.stack {
        (visit.generation, visit.stack) = (generation, stack);
        (visit.since_ns, visit.blocked_ns, visit.runqueue_ns) = (now_ns, clock.blocked_ns, clock.runqueue_ns);
        let arguments = [
            context_word::<{ register::RDI }>(&context),
            context_word::<{ register::RSI }>(&context),
            context_word::<{ register::RDX }>(&context),
            context_word::<{ register::RCX }>(&context),
            context_word::<{ register::R8 }>(&context),
        ];
        visit.request.read(cookie, arguments, &UserMemory);
        if visit.request.act == Act::Wait as u16 {
            visit.request.bytes = visit.queued_bytes;
        }
    }
    set_in_hit(thread, false);
    0
}

#[inline(always)]
fn count(thread: &mut Thread, usage: &mut Usage, now_ns: u64) {
    let (visit, totals) = (&mut thread.notes.driver, &mut usage.driver);
    let request = &visit.request;
    if request.act == Act::Wait as u16 {
        kernel::add(&mut totals.wait_ns, now_ns.wrapping_sub(visit.since_ns));
    }
    if request.has(flag::FAILED) {
        return;
    }
    if request.has(flag::BLOCKS) || request.is_launch() {
        visit.queued_bytes = 0;
    } else if request.is_copy() {
        visit.queued_bytes = visit.queued_bytes.wrapping_add(request.bytes);
    }
    if request.is_launch() {
        kernel::add(&mut totals.launches, 1);
    } else if request.is_copy() {
        kernel::add(&mut totals.copies, request.count.into());
        kernel::add(&mut totals.copied_bytes, request.bytes);
    }
}

#[inline(always)]
fn report(thread: &mut Thread, usage: &mut Usage, now_ns: u64) {
    let wall_ns = now_ns.wrapping_sub(thread.notes.driver.since_ns);
    if wall_ns >= LOCATED_NS
        && let Some(SharedWalk { users, walk }) = entry(DRIVER_WALK.get_ptr_mut(0))
        && let Some(task) = Task::current()
    {
        kernel::add(users, 1);
        if kernel::reread(users) == 1 {
            walk_and_send(walk, thread, &task, (record::LEAVING, Cause::Other), now_ns);
        }
        kernel::add(users, u64::MAX);
        kernel::add(&mut usage.telemetry_ns, kernel::now_ns() - now_ns);
    }
    mark(thread, now_ns, |thread, mark: &mut DriverMark| {
        let visit = &thread.notes.driver;
        (mark.head, mark.request) = (head(thread, record::DRIVER), visit.request);
        (mark.start_ns, mark.wall_ns) = (visit.since_ns, wall_ns);
        (mark.blocked_ns, mark.runqueue_ns) = (visit.blocked_ns, visit.runqueue_ns);
    });
}
