//! Records why and where a thread leaves its CPU, and sends a mark for the wait when the thread returns.

use perfx_common::calls::TracedThread;
use perfx_common::clock::OffCpuInterval;
use perfx_common::process::ProcessStats;
use perfx_common::telemetry::Cause;
use perfx_common::telemetry::marks::{WaitMark, record};
use perfx_common::telemetry::waits::{self, BlockedThread, WaitInfo, flag};

use super::stacks::Heading;
use super::{children, counters, gc, marks, peers, stacks};
use crate::bpf;
use crate::memory::UserMemory;
use crate::state::processes;
use crate::task::{SavedRegisters, Task};

/// Counts the thread's CPU time towards its process from `at_ns` on, unless it is being counted already.
#[inline(always)]
pub fn count_as_running(thread: &mut TracedThread, stats: &mut ProcessStats, at_ns: u64) {
    if !thread.telemetry.cpu.is_running() {
        bpf::add(&mut stats.cpu, thread.telemetry.cpu.arrive(at_ns));
    }
}

/// Sends the mark for an `interval` off the CPU, which has just been added to the running thread's clock.
#[inline(always)]
pub fn on_return_to_cpu(thread: &mut TracedThread, interval: OffCpuInterval, now_ns: u64) {
    if interval.ended_ns == 0 {
        return;
    }
    // The kernel may have dropped the event for the thread's getting a CPU. Its CPU time is then not being
    // counted yet, so the counting starts here.
    if !thread.telemetry.cpu.is_running()
        && let Some(stats) = processes::stats(thread.process)
    {
        count_as_running(thread, stats, interval.ended_ns);
    }
    if thread.current | thread.telemetry.helper_outermost != 0 && thread.telemetry.wait.is_in_call != 0 {
        let wait = &mut thread.telemetry.wait;
        if wait.child_samples != 0 {
            wait.child_samples = children::samples(thread.telemetry.tgid).saturating_sub(wait.child_samples);
        }
        marks::send(thread, now_ns, |thread, mark: &mut WaitMark| {
            mark.header = marks::header(thread, record::WAIT, interval.ended_ns);
            mark.wait = thread.telemetry.wait;
            mark.blocked_ns = interval.blocked_ns;
            mark.runqueue_ns = interval.runqueue_ns;
            mark.ended_ns = interval.ended_ns;
        });
    }
    thread.telemetry.wait = WaitInfo::default();
}

/// The running thread, as it blocks.
struct BlockingThread<'a> {
    task: &'a Task,
    saved: SavedRegisters,
    gil: core::ops::Range<u64>,
}

impl BlockedThread for BlockingThread<'_> {
    #[inline(always)]
    fn syscall(&self) -> u64 {
        self.saved.syscall()
    }

    #[inline(always)]
    fn argument(&self, index: usize) -> u64 {
        self.saved.argument(index)
    }

    #[inline(always)]
    fn is_in_gil(&self, address: u64) -> bool {
        self.gil.contains(&address)
    }

    #[inline(always)]
    fn mode(&self, descriptor: u32) -> u32 {
        self.task.mode(descriptor)
    }

    #[inline(always)]
    fn is_in_iowait(&self) -> bool {
        self.task.is_in_iowait()
    }

    #[inline(always)]
    fn is_uninterruptible(&self) -> bool {
        self.task.is_uninterruptible()
    }
}

/// Handles the running thread's leaving its CPU. If it is in a traced call, this notes the cause and sends
/// its stack, unless it `skips_wait`.
#[inline(always)]
pub fn on_switch_out(
    thread: &mut TracedThread,
    stats: &mut ProcessStats,
    is_runnable: bool,
    skips_wait: bool,
    now_ns: u64,
) {
    let Some(task) = Task::current() else { return };
    if thread.telemetry.first_left_ns == 0 {
        thread.telemetry.first_left_ns = now_ns;
    }
    let mut gil = 0..0;
    if let Some(interpreter) = processes::interpreter(thread.process) {
        // The thread may be handing the GIL on, so its collections must be claimed now.
        gc::update(thread, &task, interpreter);
        gil = interpreter.gil_start..interpreter.gil_end;
    }
    // If the thread is half-way through a hit, it is not known yet which call it will be in. So the wait is
    // recorded in any case.
    let is_in_hit = thread.telemetry.is_in_hit != 0;
    let is_marked = !skips_wait && (is_in_hit || marks::is_in_call(thread));
    if is_marked && !is_in_hit {
        counters::update(thread, true, now_ns);
    }
    bpf::add(&mut stats.cpu, thread.telemetry.cpu.leave(now_ns));
    if !is_marked {
        return;
    }
    let in_driver = if thread.is_in_driver() { flag::IN_DRIVER } else { 0 };
    thread.telemetry.waited_socket = 0;
    let wait = &mut thread.telemetry.wait;
    wait.is_in_call = 1;
    wait.flags |= in_driver;
    if is_runnable {
        wait.flags |= if task.is_throttled() { flag::PREEMPTED | flag::THROTTLED } else { flag::PREEMPTED };
    } else {
        let blocking = BlockingThread { task: &task, saved: SavedRegisters::current(), gil };
        wait.cause = waits::cause(&blocking, &UserMemory) as u16;
        if bpf::reread(&wait.cause) == Cause::Sleep as u16 {
            wait.expected_ns = waits::requested_sleep_ns(&blocking, &UserMemory, now_ns);
        }
        if bpf::reread(&wait.cause) == Cause::Gil as u16 {
            stats.gil_wanted_ns = now_ns;
        } else {
            wait.child_samples = children::samples(thread.telemetry.tgid);
            name_descriptor(thread, &blocking, now_ns);
        }
    }
    let heading = Heading { subject: bpf::reread(&thread.telemetry.waited_socket), ..Heading::STACK };
    stacks::send(thread, &task, heading, now_ns);
    processes::count_telemetry_time(stats, now_ns);
}

/// Names the peer or the file that the thread is about to wait for.
#[inline(always)]
fn name_descriptor(thread: &mut TracedThread, blocking: &BlockingThread, now_ns: u64) -> Option<()> {
    let cause = bpf::reread(&thread.telemetry.wait.cause);
    if cause != Cause::Network as u16 && cause != Cause::Disk as u16 {
        return None;
    }
    let file = blocking.task.file(waits::sole_descriptor(blocking, &UserMemory)?);
    if cause == Cause::Disk as u16 {
        return peers::name_file(thread, file, now_ns);
    }
    thread.telemetry.waited_socket = peers::name_socket(thread, file, now_ns)?;
    Some(())
}

/// Handles a thread's arrival on a CPU. This runs in the task that had the CPU before.
#[inline(always)]
pub fn on_switch_in(thread: &mut TracedThread, now_ns: u64) {
    if let Some(stats) = processes::stats(thread.process) {
        count_as_running(thread, stats, now_ns);
    }
    if thread.telemetry.wait.is_in_call != 0 {
        counters::update(thread, false, now_ns);
    }
}
