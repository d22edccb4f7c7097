//! Why and where a thread leaves its CPU, and who wakes it.

use perfx_common::calls::Thread;
use perfx_common::clock::Absence;
use perfx_common::process::Usage;
use perfx_common::telemetry::Cause;
use perfx_common::telemetry::marks::{WaitMark, record};
use perfx_common::telemetry::waits::{self, Blocked, Wait, flag};

use super::task::{Saved, Task};
use super::{children, counters, head, is_in_call, landmarks, look_at_collector, mark, send_stack};
use crate::kernel::{self, UserMemory};
use crate::processes;

/// The running thread, if its process is traced. Its CPU time counts even if it makes no call.
#[inline(always)]
pub fn enrol() -> Option<&'static mut Thread> {
    // Its end has been seen, so nothing would remove it.
    if Task::current()?.is_exiting() { None } else { processes::this_thread_or(|| None) }
}

#[inline(always)]
pub fn arrive(thread: &mut Thread, usage: &mut Usage, at_ns: u64) {
    if !thread.notes.cpu.is_running() {
        kernel::add(&mut usage.cpu, thread.notes.cpu.arrive(at_ns));
    }
}

/// The thread's last time off the CPU has just been booked.
#[inline(always)]
pub fn returned(thread: &mut Thread, absence: Absence, now_ns: u64) {
    if absence.ended_ns == 0 {
        return;
    }
    // Its arrival may have been missed.
    if !thread.notes.cpu.is_running()
        && let Some(usage) = processes::usage(thread.process)
    {
        arrive(thread, usage, absence.ended_ns);
    }
    if thread.current != 0 && thread.notes.wait.is_in_call != 0 {
        let wait = &mut thread.notes.wait;
        if wait.child_samples != 0 {
            wait.child_samples = children::samples(thread.notes.group).saturating_sub(wait.child_samples);
        }
        mark(thread, now_ns, |thread, mark: &mut WaitMark| {
            (mark.head, mark.wait) = (head(thread, record::WAIT), thread.notes.wait);
            (mark.blocked_ns, mark.runqueue_ns) = (absence.blocked_ns, absence.runqueue_ns);
            mark.ended_ns = absence.ended_ns;
        });
    }
    thread.notes.wait = Wait::default();
}

struct Leaving<'a> {
    task: &'a Task,
    saved: Saved,
    gil: core::ops::Range<u64>,
}

impl Blocked for Leaving<'_> {
    #[inline(always)]
    fn call(&self) -> u64 {
        self.saved.call()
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

#[inline(always)]
pub fn leave(thread: &mut Thread, usage: &mut Usage, is_runnable: bool, now_ns: u64) {
    let Some(task) = Task::current() else { return };
    if thread.notes.first_left_ns == 0 {
        thread.notes.first_left_ns = now_ns;
    }
    let mut gil = 0..0;
    if let Some(landmarks) = landmarks(thread) {
        look_at_collector(thread, &task, landmarks);
        gil = landmarks.gil_start..landmarks.gil_end;
    }
    // Which call a thread that is half-way through a hit will be in is still open.
    let is_in_hit = thread.notes.is_in_hit != 0;
    let is_marked = is_in_hit || is_in_call(thread);
    if is_marked && !is_in_hit {
        counters::take(thread, true, now_ns);
    }
    kernel::add(&mut usage.cpu, thread.notes.cpu.leave(now_ns));
    if !is_marked {
        return;
    }
    let in_driver = if thread.is_in_driver() { flag::IN_DRIVER } else { 0 };
    let wait = &mut thread.notes.wait;
    (wait.is_in_call, wait.flags) = (1, wait.flags | in_driver);
    if is_runnable {
        wait.flags |= if task.is_throttled() { flag::PREEMPTED | flag::THROTTLED } else { flag::PREEMPTED };
    } else {
        let leaving = Leaving { task: &task, saved: Saved::current(), gil };
        wait.cause = waits::cause(&leaving, &UserMemory) as u16;
        if kernel::reread(&wait.cause) == Cause::Sleep as u16 {
            wait.expected_ns = waits::asked_ns(&leaving, &UserMemory, now_ns);
        }
        if kernel::reread(&wait.cause) != Cause::Gil as u16 {
            wait.child_samples = children::samples(thread.notes.group);
        }
    }
    send_stack(thread, &task, record::LEAVING, Cause::Other, now_ns);
    kernel::add(&mut usage.telemetry_ns, kernel::now_ns() - now_ns);
}

#[inline(always)]
pub fn switch_in(thread: &mut Thread, now_ns: u64) {
    if let Some(usage) = processes::usage(thread.process) {
        arrive(thread, usage, now_ns);
    }
    if thread.notes.wait.is_in_call != 0 {
        counters::take(thread, false, now_ns);
    }
}

#[inline(always)]
pub fn wake(woken: &mut Thread, its_task: u64) -> Option<()> {
    if woken.notes.wait.is_in_call != 0 && Task::at(its_task)?.is_throttled() {
        woken.notes.wait.flags |= flag::THROTTLED;
    }
    let (task, group) = (Task::current()?, kernel::current_group());
    // The idle task has no saved registers.
    if group == 0 {
        return None;
    }
    let call = Saved::current().call();
    let own_group = woken.notes.group;
    if group != own_group && waits::can_answer(call) && task.ancestors().any(|above| above == own_group) {
        woken.notes.wait.flags |= flag::BY_CHILD;
        woken.notes.woken_by_child_ns = kernel::now_ns();
    }
    if !waits::can_hand_over(call) {
        return None;
    }
    let is_asked = woken.notes.wait.cause == Cause::Lock as u16;
    woken.notes.wait.flags |= if is_asked { flag::HANDED_OVER } else { 0 };
    let landmarks = landmarks(woken).filter(|_| group == woken.notes.group)?;
    let (mut runs_python, mut worked_ns) = (false, task.runtime_ns());
    if let Some(waker) = enrol() {
        if is_asked {
            worked_ns =
                worked_ns.wrapping_sub(core::mem::replace(&mut waker.notes.handed_over_ns, worked_ns));
            woken.notes.wait.flags |=
                woken.clock.off_cpu_since_ns().map_or(0, |left_ns| origin(waker, left_ns));
        }
        look_at_collector(waker, &task, landmarks);
        runs_python = !is_asked
            || waker.notes.python.innermost(&UserMemory, landmarks, task.pthread(), kernel::now_ns()) != 0;
    }
    if is_asked {
        woken.notes.wait.flags |= if runs_python { 0 } else { flag::BY_WORKER };
        woken.notes.wait.expected_ns = worked_ns;
    }
    Some(())
}

/// The flag for what set a thread going that ends a wait, which began at `left_ns`. A pool's own thread
/// reads the results of its processes, and passes them on.
#[inline(always)]
fn origin(waker: &Thread, left_ns: u64) -> u16 {
    let first_left_ns = waker.notes.first_left_ns;
    if waker.notes.woken_by_child_ns > left_ns {
        flag::BY_CHILD
    } else if first_left_ns == 0 || first_left_ns > left_ns / 2 + kernel::now_ns() / 2 {
        flag::BY_UNSEEN_THREAD
    } else {
        0
    }
}
