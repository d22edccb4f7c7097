//! Reads a thread's use of resources at each hit, and sends the growth since its previous hit.

use perfx_common::calls::{TracedThread, flag};
use perfx_common::process::ProcessStats;
use perfx_common::python::ReadMemory;
use perfx_common::telemetry::marks::{POLLED_RESOURCES, ResourceMark, record, resource};
use perfx_common::telemetry::process_cpu;

use super::{counters, gc, marks, switches};
use crate::memory::UserMemory;
use crate::state::{config, processes};
use crate::task::Task;

/// Sends a mark with what the thread has used since its last hit, if it was in a traced call meanwhile.
/// `collections` is the number of garbage collections so far, or `u64::MAX` if the engine does not know it.
#[inline(always)]
pub fn on_hit(thread: &mut TracedThread, stats: &mut ProcessStats, now_ns: u64, collections: u64) {
    let Some(task) = Task::current() else { return };
    thread.telemetry.call_flags = 0;
    if let Some(interpreter) = processes::interpreter(thread.process) {
        thread.telemetry.call_flags = if interpreter.gc.collecting == 0 { 0 } else { flag::SEES_COLLECTIONS };
        // A thread nearly always holds the GIL at a hit, so the GIL's holder is a good guess at its thread
        // state. Caching the guess saves a search later.
        if thread.telemetry.thread_state.address == 0 {
            thread.telemetry.thread_state.address = UserMemory.word(interpreter.last_holder, 0).unwrap_or(0);
        }
        if collections != interpreter.gc.all_claimed() {
            gc::claim_collections(thread, &task, interpreter);
        }
    }
    switches::count_as_running(thread, stats, now_ns);

    let now = poll(thread, &task, stats, now_ns);
    let telemetry = &thread.telemetry;
    // Combining the differences with `|` gives the verifier one branch to follow, and not one for each
    // resource.
    let changed = now.iter().zip(&telemetry.polled).fold(0, |changed, (now, then)| changed | now ^ then);
    // When user space replays the events, only these marks tell it the size of the resident set.
    let is_wanted = thread.current != 0 || config::replays();
    if is_wanted && telemetry.counted.iter().fold(changed, |changed, count| changed | count) != 0 {
        marks::send(thread, now_ns, |thread, mark: &mut ResourceMark| {
            mark.header = marks::usage_header(thread, record::RESOURCES, now_ns);
            mark.resident_pages = now[resource::RESIDENT].min(u32::MAX.into()) as u32;
            mark.call_flags = thread.telemetry.call_flags.into();
            for ((growth, now), then) in mark.growth.iter_mut().zip(&now).zip(&thread.telemetry.polled) {
                *growth = now.wrapping_sub(*then);
            }
            mark.growth[resource::OTHERS_CPU] =
                process_cpu::growth(thread.telemetry.polled[resource::OTHERS_CPU], now[resource::OTHERS_CPU]);
            mark.growth[POLLED_RESOURCES..].copy_from_slice(&thread.telemetry.counted);
        });
    }
    thread.telemetry.polled = now;
    thread.telemetry.counted = Default::default();
    counters::update(thread, thread.current | thread.telemetry.helper_outermost != 0, now_ns);
}

/// Reads the running total of each polled resource.
#[inline(always)]
fn poll(
    thread: &mut TracedThread,
    task: &Task,
    stats: &ProcessStats,
    now_ns: u64,
) -> [u64; POLLED_RESOURCES] {
    let mut now = [0; POLLED_RESOURCES];
    [now[resource::MINOR_FAULTS], now[resource::MAJOR_FAULTS]] = task.faults();
    let [read, written, _, _, storage_read, storage_written] = task.io();
    now[resource::READ] = read;
    now[resource::WRITTEN] = written;
    now[resource::STORAGE_READ] = storage_read;
    now[resource::STORAGE_WRITTEN] = storage_written;
    if thread.telemetry.mm == 0 {
        thread.telemetry.mm = task.mm();
    }
    now[resource::RESIDENT] = task.resident_pages(thread.telemetry.mm);
    now[resource::OTHERS_CPU] = thread.telemetry.cpu.others(stats.cpu, now_ns);
    now[resource::GPU_LAUNCHES] = stats.driver.launches;
    now[resource::GPU_COPIES] = stats.driver.copies;
    now[resource::GPU_COPIED_BYTES] = stats.driver.copied_bytes;
    now[resource::GPU_WAIT] = stats.driver.wait_ns;
    now
}
