//! The processes that belong to the trace, but that perfx could not take on, as past its limit on
//! processes. Any of them may call the functions, so their time counts as unseen.

use std::collections::BTreeMap;

use crate::process::Pid;
use crate::sys::clock::monotonic_ns;
use crate::trace::session::coverage::Times;

const MAX_FOLLOWED: usize = 32_768;

#[derive(Default)]
pub struct Unenrolled {
    /// The first and the latest reading of each one's clocks.
    living: BTreeMap<Pid, (Times, Times)>,
    gone: Times,
}

impl Unenrolled {
    pub fn add(&mut self, pid: Pid, since: Times) {
        if self.living.len() < MAX_FOLLOWED {
            let now = Times { wall_ns: monotonic_ns(), cpu_ns: pid.cpu_ns().unwrap_or(0) };
            self.living.entry(pid).or_insert((since, now));
        }
    }

    /// The process has been taken on after all, and its time up to the latest reading stays unseen.
    pub fn remove(&mut self, pid: Pid) {
        if let Some((since, latest)) = self.living.remove(&pid) {
            self.gone += latest - since;
        }
    }

    pub fn refresh(&mut self) {
        for pid in self.living.keys().copied().collect::<Vec<_>>() {
            match pid.cpu_ns() {
                Some(cpu_ns) => {
                    self.living
                        .entry(pid)
                        .and_modify(|(_, latest)| *latest = Times { wall_ns: monotonic_ns(), cpu_ns });
                }
                None => self.remove(pid),
            }
        }
    }

    /// The time of all those processes so far.
    pub fn life(&self) -> Times {
        self.living.values().fold(self.gone, |sum, &(since, latest)| sum + (latest - since))
    }
}
