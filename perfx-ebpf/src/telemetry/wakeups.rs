//! Records who wakes a waiting thread. The waker shows whether a wait for a lock ended by a release or by a
//! timeout, and whether the thread was waiting for workers.

use perfx_common::calls::TracedThread;
use perfx_common::telemetry::Cause;
use perfx_common::telemetry::waits::{self, flag};

use super::gc;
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
    if tgid != woken_tgid
        && waits::can_wake_ancestor(syscall)
        && task.ancestors().any(|ancestor| ancestor == woken_tgid)
    {
        woken.telemetry.wait.flags |= flag::BY_CHILD;
        woken.telemetry.woken_by_child_ns = bpf::now_ns();
    }
    if !waits::can_hand_over(syscall) {
        return None;
    }
    let is_lock_wait = woken.telemetry.wait.cause == Cause::Lock as u16;
    woken.telemetry.wait.flags |= if is_lock_wait { flag::HANDED_OVER } else { 0 };

    // The rest applies only to a hand-over within one Python process.
    let interpreter = processes::interpreter(woken.process)?;
    if tgid != woken.telemetry.tgid {
        return None;
    }
    let mut runs_python = false;
    let mut worked_ns = task.runtime_ns();
    if let Some(waker) = threads::current_unless_exiting() {
        if is_lock_wait {
            let previous_ns = core::mem::replace(&mut waker.telemetry.handed_over_ns, worked_ns);
            worked_ns = worked_ns.wrapping_sub(previous_ns);
            woken.telemetry.wait.flags |=
                woken.clock.off_cpu_since_ns().map_or(0, |left_ns| indirect_waker_flag(waker, left_ns));
        }
        // The waker may be handing the GIL on, so its collections must be claimed now.
        gc::update(waker, &task, interpreter);
        runs_python = !is_lock_wait
            || waker.telemetry.thread_state.innermost(
                &UserMemory,
                interpreter,
                task.pthread(),
                bpf::now_ns(),
            ) != 0;
    }
    if is_lock_wait {
        woken.telemetry.wait.flags |= if runs_python { 0 } else { flag::BY_WORKER };
        woken.telemetry.wait.expected_ns = worked_ns;
    }
    Some(())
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
