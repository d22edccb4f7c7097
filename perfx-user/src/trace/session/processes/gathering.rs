//! Adopts the processes of a cgroup. The kernel tells only of the descendants of those that are
//! known, so one that is started from outside, as at a restart, is found by looking.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use perfx_results::error::{Error, Result};
use perfx_results::model::Warning;

use super::Family;
use crate::process::{Group, Pid, Process};
use crate::sys::clock::monotonic_ns;

const POLL: Duration = Duration::from_millis(50);
/// Looking takes at most one part in this many of perfx's time.
const THRIFT: u32 = 50;

pub struct Gathering {
    pub group: Group,
    /// A process that the last listing lacked cannot have been in the group before this.
    listed_ns: u64,
    next_look: Instant,
    /// Those that could not be adopted, and since when they have been in the group.
    pub turned_away: HashMap<Pid, u64>,
    /// Keys in the kernel's table that no member had at the last sweep.
    strangers: HashSet<u64>,
}

impl Family<'_> {
    /// The trace then has no root, and does not end with any process.
    pub fn set_group(&mut self, group: Group) -> Result<()> {
        self.gathering = Some(Gathering {
            group,
            listed_ns: 0,
            next_look: Instant::now(),
            turned_away: HashMap::new(),
            strangers: HashSet::new(),
        });
        let refusal = self.gather(None);
        refusal.filter(|_| self.members.is_empty()).map_or(Ok(()), Err)
    }

    pub(super) fn gather_if_due(&mut self) {
        if self.gathering.as_ref().is_some_and(|gathering| Instant::now() >= gathering.next_look) {
            self.gather(None);
        }
    }

    /// `fork` is a member that has just had a child, and when. Returns why a process was turned away.
    pub(super) fn gather(&mut self, fork: Option<(u64, u64)>) -> Option<Error> {
        let mut gathering = self.gathering.take()?;
        let (started, before_ns) =
            (Instant::now(), std::mem::replace(&mut gathering.listed_ns, monotonic_ns()));
        let known: HashSet<Pid> = self.members.values().map(|member| member.process.pid).collect();
        let (waiting, mut refusal) = (std::mem::take(&mut gathering.turned_away), None);
        for pid in gathering.group.pids().into_iter().filter(|pid| !known.contains(pid)) {
            let Some(parent) = pid.parent_if_separate().filter(|&parent| parent != Pid::own()) else {
                continue;
            };
            let Ok(process) = Process::open(pid) else { continue };
            let parent =
                self.members.values().find(|member| member.process.pid == parent).map(|member| member.key);
            let forked_ns = fork.filter(|&(key, _)| Some(key) == parent).map(|(_, at_ns)| at_ns);
            let since_ns = waiting.get(&pid).copied().or(forked_ns).unwrap_or(before_ns);
            let outcome = match self.rig.kernel.enrol(&process) {
                Err(_) if process.has_exited() => continue,
                // One that was known only by its key has yet to be buried.
                Ok(key) if self.members.contains_key(&key) => {
                    gathering.turned_away.insert(pid, since_ns);
                    continue;
                }
                enrolled => enrolled.and_then(|key| self.adopt(process, key, Some(since_ns), parent)),
            };
            if let Err(error) = outcome {
                gathering.turned_away.insert(pid, since_ns);
                self.note_unenrolled(pid, Some(since_ns));
                let warning = Warning::NotProbed {
                    pid: pid.into(),
                    cause: error.cause.clone(),
                    fix: error.fix.clone(),
                };
                if self.rig.warn(warning.clone()) {
                    self.rig.say(format!("perfx: warning: {warning}"));
                }
                refusal = Some(error);
            }
        }
        gathering.next_look = Instant::now() + POLL.max(started.elapsed() * THRIFT).min(super::SCAN);
        self.gathering = Some(gathering);
        refusal
    }

    /// The kernel enters a `vfork`'s child without a notice, and it stays if its exec fails. Over
    /// weeks those would fill the table, and hold on to their namespaces' places.
    pub(super) fn sweep_strangers(&mut self) {
        let Some(gathering) = &mut self.gathering else { return };
        let kernel = &self.rig.kernel;
        let strangers = kernel.processes.entries(|key| *key != kernel.own && !self.members.contains_key(key));
        let earlier =
            std::mem::replace(&mut gathering.strangers, strangers.into_iter().map(|(key, _)| key).collect());
        for &key in earlier.intersection(&gathering.strangers) {
            kernel.processes.remove(key);
            kernel.landmarks.remove(key);
        }
    }
}
