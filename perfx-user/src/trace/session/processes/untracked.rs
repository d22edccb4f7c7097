//! The processes that belong to the trace but that perfx could not add, for example because its table of
//! processes was full. Any of them may call the functions, so their time counts as unseen.

use std::collections::BTreeMap;

use crate::process::Pid;
use crate::sys::clock::monotonic_ns;
use crate::trace::session::times::Times;

const MAX_PROCESSES: usize = 32_768;

/// The first and the latest reading of one process's clocks.
struct Readings {
    first: Times,
    latest: Times,
}

#[derive(Default)]
pub struct UntrackedProcesses {
    living: BTreeMap<Pid, Readings>,
    /// The total time of those that have exited or have been added after all.
    past: Times,
}

impl UntrackedProcesses {
    pub fn add(&mut self, pid: Pid, since: Times) {
        if self.living.len() < MAX_PROCESSES {
            let latest = Times { wall_ns: monotonic_ns(), cpu_ns: pid.cpu_ns().unwrap_or(0) };
            self.living.entry(pid).or_insert(Readings { first: since, latest });
        }
    }

    /// Stops counting a process. Its time up to the latest reading stays unseen.
    pub fn remove(&mut self, pid: Pid) {
        if let Some(Readings { first, latest }) = self.living.remove(&pid) {
            self.past += latest - first;
        }
    }

    /// Reads the clocks of the living processes, and stops counting those that have exited.
    pub fn refresh(&mut self) {
        self.living.retain(|pid, readings| {
            let Some(cpu_ns) = pid.cpu_ns() else {
                self.past += readings.latest - readings.first;
                return false;
            };
            readings.latest = Times { wall_ns: monotonic_ns(), cpu_ns };
            true
        });
    }

    /// Returns the time of all these processes so far.
    pub fn total_time(&self) -> Times {
        self.living.values().fold(self.past, |sum, readings| sum + (readings.latest - readings.first))
    }
}
