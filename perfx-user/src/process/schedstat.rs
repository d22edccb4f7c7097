//! Reads what the scheduler has counted for one thread.

use std::fs;

use super::pid::Pid;

/// The figures in a thread's `schedstat` file. If they stay the same while a thread sleeps, it has not run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Schedstat {
    /// The thread's CPU time. For a running thread, this lags by up to one tick of the scheduler.
    pub cpu_ns: u64,
    /// The time for which the thread has waited for a CPU.
    pub queued_ns: u64,
    /// How many times the thread has been put on a CPU.
    pub time_slices: u64,
}

impl Schedstat {
    pub fn read(process: Pid, thread: Pid) -> Option<Self> {
        let text = fs::read_to_string(process.path(&format!("task/{thread}/schedstat"))).ok()?;
        let mut figures = text.split_whitespace().map(|figure| figure.parse().ok());
        Some(Self { cpu_ns: figures.next()??, queued_ns: figures.next()??, time_slices: figures.next()?? })
    }
}
