//! Tells from `/proc` whether a thread is asleep, is running, or waits for a CPU.
//!
//! The kernel gives the last two the same state. But the stack of a waiting thread shows where it slept or
//! was preempted, and that place must not be charged CPU time. The counts of context switches tell them apart.

use std::fs;

use crate::process::Pid;
pub use crate::process::Schedstat;

/// The time at which the scheduler last accounted for a thread's use of a CPU, on that CPU's own clock.
#[derive(Clone, Copy)]
pub struct LastRun {
    ms: f64,
}

impl LastRun {
    /// Returns `None` on a kernel that has no `sched` files.
    pub fn read(process: Pid, thread: Pid) -> Option<Self> {
        let bytes = fs::read(process.path(&format!("task/{thread}/sched"))).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        let line = text.lines().skip(1).find(|line| line.starts_with("se.exec_start"))?;
        Some(Self { ms: line.rsplit(':').next()?.trim().parse().ok()? })
    }

    /// Returns whether this thread left its CPU at the moment when the `other` thread got it.
    pub fn was_displaced_by(self, other: Self) -> bool {
        const MAX_SWITCH_MS: f64 = 0.05;
        (self.ms - other.ms).abs() < MAX_SWITCH_MS
    }
}

/// What a thread's `status` file says about its scheduling.
#[derive(Clone, Copy, Default)]
pub struct Status {
    pub is_runnable: bool,
    /// How many times the thread has left a CPU in order to sleep.
    pub sleeps: u64,
    /// How many times the thread has been taken off a CPU while it could still run.
    preemptions: u64,
}

impl Status {
    pub fn read(process: Pid, thread: Pid) -> Option<Self> {
        let bytes = fs::read(process.path(&format!("task/{thread}/status"))).ok()?;
        // The file holds the thread's name, which need not be UTF-8.
        let text = String::from_utf8_lossy(&bytes);
        let value = |name| text.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
        let last_value = |name| text.lines().rev().find_map(|line| line.strip_prefix(name)).map(str::trim);
        Some(Self {
            is_runnable: value("State:")?.starts_with('R'),
            sleeps: last_value("voluntary_ctxt_switches:")?.parse().ok()?,
            preemptions: last_value("nonvoluntary_ctxt_switches:")?.parse().ok()?,
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Activity {
    Asleep,
    /// The thread has woken, and has not run since.
    Woken,
    /// The thread was taken off a CPU in the middle of its work.
    Preempted,
    #[default]
    Running,
}

/// Follows the context switches of one thread.
#[derive(Default)]
pub struct ActivityTracker {
    status: Status,
    activity: Activity,
    /// The thread's time slices less its context switches, when it was last seen asleep. That is zero unless
    /// the kernel has missed a count. While the thread is on a CPU, the difference is one higher.
    surplus_off_cpu: i64,
}

impl ActivityTracker {
    /// Returns what the thread is doing. `time_slices` must be read after `status`.
    pub fn update(&mut self, status: Status, time_slices: u64) -> Activity {
        let surplus = time_slices.wrapping_sub(status.sleeps + status.preemptions).cast_signed();
        let has_slept = status.sleeps != self.status.sleeps
            || matches!(self.activity, Activity::Asleep | Activity::Woken);
        let was_preempted = status.preemptions != self.status.preemptions;
        self.activity = if !status.is_runnable {
            // A thread that wakes between the two readings has a surplus, which must not be kept.
            self.surplus_off_cpu = surplus.min(0);
            Activity::Asleep
        } else if surplus > self.surplus_off_cpu {
            Activity::Running
        } else if has_slept && !was_preempted {
            Activity::Woken
        } else {
            Activity::Preempted
        };
        self.status = status;
        self.activity
    }
}

#[cfg(test)]
mod tests {
    use super::Activity::{Asleep, Preempted, Running, Woken};
    use super::*;

    #[test]
    fn a_thread_that_waits_for_a_cpu_is_not_running() {
        let mut tracker = ActivityTracker::default();
        let mut see = |is_runnable, sleeps, preemptions, time_slices| {
            tracker.update(Status { is_runnable, sleeps, preemptions }, time_slices)
        };
        assert_eq!(see(false, 5, 2, 7), Asleep);
        assert_eq!(see(true, 5, 2, 7), Woken);
        assert_eq!(see(true, 5, 2, 7), Woken);
        assert_eq!(see(true, 5, 2, 8), Running);
        assert_eq!(see(true, 5, 3, 8), Preempted);
        assert_eq!(see(true, 5, 3, 8), Preempted);
        assert_eq!(see(true, 7, 3, 10), Woken);
        assert_eq!(see(false, 20, 3, 21), Asleep, "the kernel has missed two time slices");
        assert_eq!(see(true, 20, 3, 22), Running);
    }
}
