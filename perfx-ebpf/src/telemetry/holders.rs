//! Sends the stack of a thread that holds what a traced call waits for: the GIL, or a lock.

use perfx_common::calls::TracedThread;
use perfx_common::process::ProcessStats;
use perfx_common::python::ReadMemory;
use perfx_common::telemetry::Cause;
use perfx_common::telemetry::marks::{MarkHeader, record};

use super::stacks::{self, Heading};
use super::{helper, marks};
use crate::memory::UserMemory;
use crate::state::processes;
use crate::task::Task;

/// The holder is named only for a wait of at least this length.
const MIN_WAIT_NS: u64 = 1_000_000;
/// A wait for the GIL times out and begins again every 5 ms, unless the program has changed its switch interval.
const MAX_GIL_WAIT_NS: u64 = 10_000_000;

/// Returns whether the running thread holds the GIL while a traced call may be waiting for it.
#[inline(always)]
pub fn holds_wanted_gil(thread: &TracedThread, task: &Task, stats: &ProcessStats, now_ns: u64) -> bool {
    let holds_gil = || {
        let interpreter = processes::interpreter(thread.process)?;
        let holder = UserMemory.word(interpreter.last_holder, 0)?;
        Some(UserMemory.word(holder, interpreter.thread_pthread)? == task.pthread())
    };
    now_ns.wrapping_sub(stats.gil_wanted_ns) < MAX_GIL_WAIT_NS && holds_gil() == Some(true)
}

/// Returns whether `woken` is in a traced call, and has waited long enough for its holder to be named.
#[inline(always)]
pub fn is_wanted(woken: &TracedThread, now_ns: u64) -> bool {
    woken.telemetry.wait.is_in_call != 0
        && woken.clock.off_cpu_since_ns().is_some_and(|left_ns| now_ns.wrapping_sub(left_ns) >= MIN_WAIT_NS)
}

/// Sends the stack of the running thread, which releases the lock that `woken` waits for.
#[inline(always)]
pub fn send_release(waker: &mut TracedThread, task: &Task, woken: &TracedThread, now_ns: u64) -> Option<()> {
    helper::read_activity(waker);
    let buffer = stacks::shared_buffer()?;
    let heading =
        Heading { record: record::RELEASE, cause: Cause::Lock, subject: waker.clock.thread().into() };
    let depth = stacks::walk(buffer, waker, task, heading, now_ns)?;
    let header = &mut buffer.header_mut().header;
    *header = MarkHeader { version: header.version, ..marks::header(woken, record::RELEASE, now_ns) };
    buffer.send(depth);
    processes::count_telemetry_time(processes::stats(waker.process)?, now_ns);
    Some(())
}
