//! The advice that a report gives for each cause of a bottleneck.

use super::signals::Signals;
use crate::model::breakdown::{Cause, Place, words};
use crate::text::{duration, percent};

/// A line with less than this share of its cause's time is not worth naming.
const NOTABLE_SHARE: f64 = 0.2;
/// If a call waits on sockets this many times or more, the advice is about the number of waits and not their
/// length.
const MANY_WAITS: u64 = 5;

/// Says what to do about a cause, and names the line that has most of its time if one stands out. `has_class`
/// is false for time that counts for no class of bottleneck, such as a wait for idle workers.
pub fn advice(cause: Cause, has_class: bool, signals: &Signals) -> String {
    let remedy = remedy(cause, has_class, signals);
    // A thread can lose its CPU at any line, so naming the line would not help.
    if matches!(cause, Cause::Runqueue | Cause::Throttled) {
        return remedy;
    }
    let time = &signals.time;
    let Some((place, time_ns)) = time.main_place(cause) else { return remedy };
    let located_ns = time.by_place(cause).values().sum::<f64>().max(1.0);
    let share = time_ns / located_ns;
    if share < NOTABLE_SHARE {
        return remedy;
    }
    let qualifier = if located_ns < 0.95 * time.time_ns(&[cause]) { " whose line is known" } else { "" };
    format!(
        "{place}, in {}, has {} of the {}{qualifier}. {remedy}",
        place.function,
        percent(share),
        words(cause)
    )
}

fn network_remedy(Signals { time, .. }: &Signals) -> String {
    let waits = time.count(&[Cause::Network]);
    let mean = duration(time.time_ns(&[Cause::Network]) / waits.max(1) as f64);
    match waits / time.calls.max(1) {
        each @ MANY_WAITS.. => format!(
            "It waits on a socket {each} times in a call, for {mean} on average: make fewer round trips, overlap them, or move less data"
        ),
        _ => format!(
            "A wait on a socket lasts {mean} on average: look at what the peer does meanwhile and at the path to it, or cache the answer"
        ),
    }
}

fn sleep_remedy(Signals { time, .. }: &Signals) -> String {
    let sleeps = time.entries.iter().filter(|entry| entry.cause == Cause::Sleep);
    let longest = sleeps.max_by(|left, right| left.time_ns.total_cmp(&right.time_ns));
    match longest.and_then(|entry| entry.site?.inside.as_ref()) {
        Some(place @ Place { function, .. }) => format!(
            "The sleep is a library's, in {function} at {place}: look at what it polls for, or why it retries or holds back"
        ),
        None => "Shorten the sleep, or wait for the event that it stands in for".to_owned(),
    }
}

fn remedy(cause: Cause, has_class: bool, signals: &Signals) -> String {
    let time = &signals.time;
    let text = match cause {
        Cause::Compute => {
            "Do less work there: a better algorithm, a cache, or a library that runs the loop natively"
        }
        Cause::Workers if !has_class => {
            "The workers used little CPU time, so they were waiting too, perhaps for a CPU: look at the machine's load, and at what they run"
        }
        Cause::Workers if signals.are_workers_processes() => {
            "The work is in worker processes: give them less of it, or use more of them and more CPUs. `perfx top` shows what they run"
        }
        Cause::Workers => "The work is in other threads: give them less of it, or more CPUs",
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
        Cause::Lock if 2.0 * (signals.handed_over_ns as f64) < time.time_ns(&[cause]) => {
            "Most of these waits ended by a time-out or a signal, and not by a hand-over: look at what should have ended them, or shorten the time-out"
        }
        Cause::Lock => {
            "Hold the lock for less time, and never across I/O, or split it. If it is a queue or a condition, speed up the thread that feeds it"
        }
        Cause::Network => return network_remedy(signals),
        Cause::Disk if 2 * signals.major_faults > time.count(&[cause]) => {
            "These are page faults on memory that is in a file or swapped out: give the process more memory, or read the data ahead"
        }
        Cause::Disk if signals.written_to_storage == 0 => {
            "The calls wrote no data: batch or cache the reads and other file operations, or move them out of the call"
        }
        Cause::Disk => "Flush less often, batch small reads and writes, or move them out of the call",
        Cause::OtherIo => {
            "Look at what is at the other end. If this is an event loop, trace its coroutines instead, under the hook engine"
        }
        Cause::Sleep => return sleep_remedy(signals),
        Cause::Suspended => {
            "Trace what it awaits. If that is quick, look for steps that block the event loop"
        }
        Cause::EventLoop => {
            "Move blocking and CPU-heavy work off the event loop, or run more worker processes"
        }
        Cause::GpuWait if signals.is_in_lock_step() => {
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
        Cause::Other
            if signals.counted_waits.is_some()
                && 2.0 * signals.other_threads_cpu_ns as f64 >= time.time_ns(&[cause]) =>
        {
            "Other threads computed meanwhile, so it may wait for their results or for the GIL. Run it inside `with perfx.trace(...)` to see which line waits"
        }
        Cause::Other if signals.counted_waits.is_some() => {
            "Faster code will not help: wait less often, or overlap the waits. Run it inside `with perfx.trace(...)` to see which line waits, and for what"
        }
        Cause::Other => "Look at what that system call waits for",
    };
    text.to_owned()
}
