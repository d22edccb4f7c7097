//! What to do about each cause.

use crate::model::breakdown::{Breakdown, Cause, words};
use crate::text::percent;

/// A line that has less of its cause's time is not worth naming.
const NOTABLE: f64 = 0.2;

pub fn advice(cause: Cause, time: &Breakdown, is_in_lock_step: bool) -> String {
    let remedy = match cause {
        Cause::Compute => {
            "Do less work there: a better algorithm, a cache, or a library that runs the loop natively"
        }
        Cause::Workers => "The work is in other threads or processes: give them less of it, or more CPUs",
        Cause::Gc => {
            "Make fewer long-lived containers, call gc.freeze() after start-up, or raise gc.set_threshold(); do not call gc.collect() in the call"
        }
        Cause::Memory => {
            "Reuse large buffers and arrays, so that their pages are not mapped and zeroed anew for each call"
        }
        Cause::IoWork => "Make fewer and larger system calls, and move less data: buffer, batch or cache",
        Cause::Runqueue => {
            "It is ready and has no CPU: run fewer busy threads and processes there, widen its affinity, or add CPUs"
        }
        Cause::Throttled => {
            "Raise the CPU limit of its container or cgroup, or run fewer busy threads under that limit"
        }
        Cause::Gil => {
            "Other threads are running Python: move their work to processes, or to native code that releases the GIL. `perfx top` shows what they run"
        }
        Cause::Lock => {
            "Hold the lock for less time, and never across I/O, or split it. If it is a queue or a condition, speed up the thread that feeds it"
        }
        Cause::Network => {
            "The peer or the path to it is slow: make fewer round trips, overlap them, or cache the answers"
        }
        Cause::Disk => "Flush less often, batch small reads and writes, or move them out of the call",
        Cause::OtherIo => {
            "Look at what is at the other end. If this is an event loop, trace its coroutines with --engine hook"
        }
        Cause::Sleep => "Shorten the sleep, or wait for the event that it stands in for",
        Cause::Suspended => {
            "Trace what it awaits. If that is quick, look for steps that block the event loop"
        }
        Cause::GpuWait if is_in_lock_step => {
            "Wait for the GPU less often: keep values there, and take .item(), .cpu() and printing out of the loop"
        }
        Cause::GpuWait => {
            "The GPU's work sets the pace, and that line only waits for it: use lower precision or fused kernels, or a smaller model. The framework's profiler shows which kernels"
        }
        Cause::GpuCopy => {
            "Keep the data on the device, copy fewer and larger pieces, and overlap copies with kernels by pinned memory and asynchronous copies"
        }
        Cause::GpuLaunch => "If the GPU is idle, launch fewer and larger kernels: batch, fuse or use a graph",
        Cause::GpuAllocation => {
            "Reuse device buffers or use a caching allocator, and do not empty its cache in the call"
        }
        Cause::Compile | Cause::CompileWait => {
            "Compile once: make the compiled function outside the call, and keep its shapes, types and Python arguments the same from call to call"
        }
        Cause::Other => "Look at what that system call waits for",
    };
    let located_ns = time.by_place(cause).values().sum::<f64>().max(1.0);
    let share_of = |time_ns: f64| time_ns / located_ns;
    let known = if located_ns < 0.95 * time.time_ns(&[cause]) { " whose line is known" } else { "" };
    // Where a thread is stopped for these is chance.
    let is_local = !matches!(cause, Cause::Runqueue | Cause::Throttled);
    match time.main_place(cause).filter(|&(_, time_ns)| is_local && share_of(time_ns) >= NOTABLE) {
        Some((place, time_ns)) => {
            format!(
                "{place}, in {}, has {} of the {}{known}. {remedy}",
                place.function,
                percent(share_of(time_ns)),
                words(cause)
            )
        }
        None => remedy.to_owned(),
    }
}
