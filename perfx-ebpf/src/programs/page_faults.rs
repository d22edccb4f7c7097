//! The program on sampled page faults, which sends the stack of a thread that is growing its process.

use aya_ebpf::macros::{map, perf_event};
use aya_ebpf::maps::{LruHashMap, PerCpuArray};
use aya_ebpf::programs::PerfEventContext;
use perfx_common::calls::TracedThread;
use perfx_common::page_faults::GrowthMeter;
use perfx_common::python::ReadMemory;
use perfx_common::telemetry::Cause;
use perfx_common::telemetry::marks::record;

use crate::arch;
use crate::bpf::{self, entry};
use crate::memory::KernelMemory;
use crate::state::{processes, threads};
use crate::task::{Task, kernel_layout};
use crate::telemetry::helper;
use crate::telemetry::stacks::{self, Heading, StackBuffer};

/// The meter of each thread that has faulted, by the key of its process and its id.
#[map]
static GROWTH_METERS: LruHashMap<[u64; 2], GrowthMeter> = LruHashMap::with_max_entries(8_192, 0);
/// The buffer for this program's walks. It runs with interrupts on, so it cannot share that of the scheduler's
/// programs. It is never preempted, and the kernel runs one perf event's program on a CPU at a time.
#[map]
static FAULT_BUFFER: PerCpuArray<StackBuffer> = PerCpuArray::with_max_entries(1, 0);

/// Runs just after a sampled fault has been handled, in whichever process took it.
#[perf_event]
fn sample_page_faults(context: PerfEventContext) -> u32 {
    if threads::may_know_process() {
        // The context has a fault's address where it has a watchpoint's.
        sample(arch::watched_address(&context));
    }
    0
}

#[inline(always)]
fn sample(address: u64) -> Option<()> {
    let now_ns = bpf::now_ns();
    let thread = threads::current_unless_exiting()?;
    let stats = processes::stats(thread.process)?;
    processes::open_window(thread.process)?;
    report_growth(thread, address, now_ns);
    processes::count_telemetry_time(stats, now_ns);
    Some(())
}

#[inline(always)]
fn report_growth(thread: &mut TracedThread, address: u64, now_ns: u64) -> Option<()> {
    let task = Task::current()?;
    let resident_pages = anonymous_pages(&task)?;
    let key = [thread.process, thread.clock.thread().into()];
    let Some(meter) = entry(GROWTH_METERS.get_ptr_mut(key)) else {
        return GROWTH_METERS.insert(key, GrowthMeter::new(resident_pages), 0).ok();
    };
    if !meter.add_sample(address, resident_pages) {
        return None;
    }
    let subject = meter.take_report(resident_pages, now_ns).to_subject();
    helper::read_activity(thread);
    let heading = Heading { record: record::PAGE_FAULT, cause: Cause::Memory, subject };
    stacks::send_using(entry(FAULT_BUFFER.get_ptr_mut(0))?, thread, &task, heading, now_ns);
    Some(())
}

/// Returns the resident anonymous pages of the task's process. That is the second of the kernel's counts, and can
/// be negative for a moment, because each CPU adds its changes in batches.
#[inline(always)]
fn anonymous_pages(task: &Task) -> Option<u64> {
    let layout = kernel_layout()?;
    let pages = KernelMemory.word(task.mm(), layout.resident + layout.resident_stride)?;
    Some(pages.cast_signed().max(0).cast_unsigned())
}
