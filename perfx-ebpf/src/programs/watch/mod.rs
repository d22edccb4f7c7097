//! The watch engine's programs, one for each rule of [`perfx_common::watch`].

mod decision;
mod exception;
mod tracker;

use aya_ebpf::macros::{map, perf_event};
use aya_ebpf::maps::{HashMap, PerCpuArray};
use aya_ebpf::programs::PerfEventContext;
use perfx_common::arch::{DEBUG_REGISTERS, Registers};
use perfx_common::process::{MAX_PROCESSES, Trap};
use perfx_common::python::ReadMemory;
use perfx_common::watch::refcount::RefcountChange;
use perfx_common::watch::{
    RefcountHistories, WatchSite, WindowStart, coroutines, data_stack, heap_frames, role,
};

use self::decision::Decision;
use self::tracker::KernelWatchTracker;
use crate::bpf::{self, entry};
use crate::memory::UserMemory;
use crate::{arch, hit};

/// The watched addresses, by process and address.
#[map]
static SITES: HashMap<[u64; 2], WatchSite> =
    HashMap::with_max_entries(DEBUG_REGISTERS as u32 * MAX_PROCESSES, 0);
/// The start of each process's current window.
#[map]
static WINDOW_STARTS: HashMap<u64, WindowStart> = HashMap::with_max_entries(MAX_PROCESSES, 0);
/// The latest writes to each process's watched reference counts.
#[map]
static HISTORIES: HashMap<u64, RefcountHistories> = HashMap::with_max_entries(MAX_PROCESSES, 0);
/// Memory for one hit, which is too large for the stack. One for each CPU is enough, because a perf event's
/// program is never preempted or nested.
#[map]
static SCRATCH: PerCpuArray<Scratch> = PerCpuArray::with_max_entries(1, 0);

#[repr(C)]
struct Scratch {
    registers: Registers,
    buffer: data_stack::ReadBuffer,
    decision: Decision,
}

// These constants choose the rule that a program is compiled with.
const DATA_STACK: u8 = 0;
const HEAP_FRAMES: u8 = 1;
const COROUTINES: u8 = 2;

#[perf_event]
fn watch_data_stack(context: PerfEventContext) -> u32 {
    on_hit::<DATA_STACK>(&context)
}

#[perf_event]
fn watch_heap_frames(context: PerfEventContext) -> u32 {
    on_hit::<HEAP_FRAMES>(&context)
}

#[perf_event]
fn watch_coroutines(context: PerfEventContext) -> u32 {
    on_hit::<COROUTINES>(&context)
}

/// Handles a hit with no rule. User space measures the cost of a trap with this program.
#[perf_event]
fn watch_nothing(_: PerfEventContext) -> u32 {
    hit::handle(Trap::Watchpoint, |_, _| Some(()))
}

#[inline(always)]
fn on_hit<const RULE: u8>(context: &PerfEventContext) -> u32 {
    let address = arch::watched_address(context);
    let instruction = arch::instruction_pointer(context);
    let Some(Scratch { registers, buffer, decision }) = entry(SCRATCH.get_ptr_mut(0)) else { return 0 };
    if RULE != DATA_STACK {
        arch::copy_registers(context, registers);
    }
    hit::handle(Trap::Watchpoint, |tracker, window| {
        tracker.thread.telemetry.trapped_at = instruction;
        let process = tracker.thread.process;
        let Some(site) = entry(SITES.get_ptr_mut([process, address])) else { return Some(()) };
        let Some(window_start) = entry(WINDOW_STARTS.get_ptr_mut(process)) else { return Some(()) };
        if window_start.window != window {
            return Some(());
        }
        decision.clear();
        run_rule::<RULE>(
            &mut KernelWatchTracker { calls: tracker, decision, function: site.function },
            site,
            window_start,
            registers,
            buffer,
        )?;
        // Looking `SCRATCH` up again makes the verifier forget which path through the rule led to
        // the decision.
        if RULE != HEAP_FRAMES
            && let Some(token) = entry(SCRATCH.get_ptr_mut(0))?.decision.raising_call()
        {
            exception::send(tracker.thread, site, token);
        }
        entry(SCRATCH.get_ptr_mut(0))?.decision.apply(tracker, site, window_start);
        Some(())
    })
}

/// Works out how the reference count has changed, and runs the rule for this program and site.
#[inline(always)]
fn run_rule<const RULE: u8>(
    tracker: &mut KernelWatchTracker,
    site: &WatchSite,
    window_start: &WindowStart,
    registers: &Registers,
    buffer: &mut data_stack::ReadBuffer,
) -> Option<()> {
    if RULE == HEAP_FRAMES && site.role == role::TRACEBACK {
        return heap_frames::handle_traceback(&UserMemory, tracker, site);
    }
    let register = usize::from(site.register) % DEBUG_REGISTERS;
    let history = &mut entry(HISTORIES.get_ptr_mut(tracker.calls.thread.process))?[register];
    if history.freed_in(window_start.window) {
        return Some(());
    }
    let count = UserMemory.int(site.code, 0)?.cast_unsigned();
    let rose = if site.role == role::REFCOUNT {
        match history.observe(count, bpf::current_task(), window_start, register) {
            RefcountChange::Rose => true,
            RefcountChange::Fell => false,
            RefcountChange::Unchanged => return Some(()),
            // The missed write may have been an end, so no call in flight can be trusted.
            RefcountChange::Jumped => return None,
        }
    } else {
        false
    };
    match RULE {
        DATA_STACK => data_stack::handle_hit(&UserMemory, tracker, site, count, rose, buffer),
        HEAP_FRAMES if rose => heap_frames::handle_rise(&UserMemory, tracker, site, registers),
        HEAP_FRAMES => heap_frames::handle_fall(
            &UserMemory,
            tracker,
            site,
            registers,
            window_start.spare_frames[register],
        ),
        _ if site.role == role::FIRST_STEP => coroutines::handle_first_step(&UserMemory, tracker, site),
        _ => coroutines::handle_reference(&UserMemory, tracker, site, registers, rose),
    }
}
