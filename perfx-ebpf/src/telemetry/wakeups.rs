//! Records who wakes a waiting thread. The waker shows whether a wait for a lock ended by a release or by a
//! timeout, whether the thread was waiting for workers, and who held it up.

use perfx_common::calls::TracedThread;
use perfx_common::telemetry::Cause;
use perfx_common::telemetry::waits::{self, Waker, flag};

use super::{gc, holders, peers};
use crate::bpf;
use crate::memory::UserMemory;
use crate::state::{processes, threads};
use crate::task::{SavedRegisters, Task};

/// Handles the wake-up of the thread `woken`. The running task is the one that wakes it.
#[inline(always)]
pub fn on_wakeup(woken: &mut TracedThread, woken_task: u64) -> Option<()> {
    if woken.telemetry.wait.is_in_call != 0 && Task::at(woken_task)?.is_throttled() {
        woken.telemetry.wait.flags |= flag::THROTTLED;
    }
    let task = Task::current()?;
    let tgid = bpf::current_tgid();
    // The idle task has no saved registers.
    if tgid == 0 {
        return None;
    }
    let syscall = SavedRegisters::current().syscall();
    let woken_tgid = woken.telemetry.tgid;
    let is_lock_wait = woken.telemetry.wait.cause == Cause::Lock as u16;
    if tgid != woken_tgid && waits::can_wake_ancestor(syscall) {
        on_wakeup_by_other_process(woken, &task, is_lock_wait && waits::can_hand_over(syscall));
    }
    if !waits::can_hand_over(syscall) {
        return None;
    }
    woken.telemetry.wait.flags |= if is_lock_wait { flag::HANDED_OVER } else { 0 };

    // The rest applies only to a hand-over within one Python process.
    let interpreter = processes::interpreter(woken.process)?;
    if tgid != woken.telemetry.tgid {
        return None;
    }
    let mut worked_ns = task.runtime_ns();
    let Some(waker) = threads::current_unless_exiting() else {
        if is_lock_wait {
            woken.telemetry.wait.flags |= flag::BY_WORKER;
            woken.telemetry.wait.expected_ns = worked_ns;
        }
        return None;
    };
    // The waker may be handing the GIL on, so its collections must be claimed now.
    gc::update(waker, &task, interpreter);
    if bpf::reread(&woken.telemetry.wait.cause) != Cause::Lock as u16 {
        return None;
    }
    let now_ns = bpf::now_ns();
    worked_ns = worked_ns.wrapping_sub(core::mem::replace(&mut waker.telemetry.handed_over_ns, worked_ns));
    woken.telemetry.wait.expected_ns = worked_ns;
    let indirect = woken.clock.off_cpu_since_ns().map_or(0, |left_ns| indirect_waker_flag(waker, left_ns));
    woken.telemetry.wait.flags |= indirect;
    if indirect == flag::BY_CHILD && holders::is_wanted(woken, now_ns) {
        peers::name_process(woken, waker.telemetry.child, now_ns);
    }
    if waker.telemetry.thread_state.innermost(&UserMemory, interpreter, task.pthread(), now_ns) == 0 {
        woken.telemetry.wait.flags |= flag::BY_WORKER;
    } else if holders::is_wanted(woken, now_ns) {
        holders::send_release(waker, &task, woken, now_ns);
    }
    Some(())
}

/// Notes the running process if it is a descendant of `woken`, and names it if so or if it `releases_lock`.
#[inline(always)]
fn on_wakeup_by_other_process(woken: &mut TracedThread, task: &Task, releases_lock: bool) {
    let is_child = task.ancestors().any(|ancestor| ancestor == woken.telemetry.tgid);
    if !is_child && !releases_lock {
        return;
    }
    let now_ns = bpf::now_ns();
    let waker = Waker { process: processes::identity().map_or(0, |(key, _)| key), command: task.command() };
    if is_child {
        woken.telemetry.wait.flags |= flag::BY_CHILD;
        woken.telemetry.woken_by_child_ns = now_ns;
        woken.telemetry.child = waker;
    }
    if holders::is_wanted(woken, now_ns) {
        peers::name_process(woken, waker, now_ns);
    }
}

/// Returns the flag that says what woke `waker` itself. `left_ns` is the start of the wait that `waker` is
/// now ending. This matters for a process pool, where a thread of the pool reads the workers' results and
/// passes them on.
///
/// A waker that was not seen to leave a CPU before the middle of the wait is taken to have slept since
/// before the trace.
#[inline(always)]
fn indirect_waker_flag(waker: &TracedThread, left_ns: u64) -> u16 {
    let first_left_ns = waker.telemetry.first_left_ns;
    if waker.telemetry.woken_by_child_ns > left_ns {
        flag::BY_CHILD
    } else if first_left_ns == 0 || first_left_ns > left_ns / 2 + bpf::now_ns() / 2 {
        flag::BY_UNSEEN_THREAD
    } else {
        0
    }
}
