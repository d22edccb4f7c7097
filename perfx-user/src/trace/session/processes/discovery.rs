//! Finds the processes that belong to the trace: by the backend's events, by their parents and by their
//! cgroup.

use std::collections::HashSet;
use std::time::Instant;

use perfx_results::error::{Error, Result};

use super::ProcessManager;
use super::cgroup_scanner::CgroupScanner;
use crate::process::{Cgroup, Pid, Process};
use crate::sys::clock::monotonic_ns;
use crate::trace::backend::HelperRequest;
use crate::trace::diagnostics::not_probed;
use crate::trace::ids::ProcessKey;
use crate::trace::session::times::Times;
use crate::trace::session::tracee::{Origin, Tracee};

/// A fork by a tracee.
#[derive(Clone, Copy)]
struct Fork {
    parent: ProcessKey,
    at_ns: u64,
}

impl ProcessManager<'_> {
    /// Traces this process and its descendants. The trace ends when this process does.
    pub fn set_root(&mut self, process: Process) -> Result<()> {
        let key = if process.has_exited() {
            ProcessKey::in_own_namespace(process.pid)
        } else {
            self.track(&process)?
        };
        self.root = Some(key);
        self.add_process(process, key, self.started_ns, None)?;
        self.add_descendants(key, self.started_ns);
        Ok(())
    }

    /// Traces the processes of a cgroup. The trace then has no root, and does not end with any process.
    pub fn set_group(&mut self, group: Cgroup) -> Result<()> {
        self.copy_risk.is_cgroup.set(true);
        self.cgroup = Some(CgroupScanner::new(group));
        match self.scan_cgroup(None) {
            Some(refusal) if self.tracees.is_empty() => Err(refusal),
            _ => Ok(()),
        }
    }

    /// Adds a process to the backend's table. One that is gone by then is taken to have been in perfx's pid
    /// namespace.
    fn track(&self, process: &Process) -> Result<ProcessKey> {
        match self.table().track(process) {
            Err(_) if process.has_exited() => Ok(ProcessKey::in_own_namespace(process.pid)),
            tracked => tracked,
        }
    }

    fn add_process(
        &mut self,
        process: Process,
        key: ProcessKey,
        born_ns: Option<u64>,
        parent: Option<ProcessKey>,
    ) -> Result<()> {
        let pid = process.pid;
        tracing::debug!("adding process {pid}");
        let armed_since_ns = if self.is_tracing() { born_ns.max(self.started_ns) } else { None };
        let meter = self.guard.meter(pid, key, armed_since_ns.is_some())?;
        self.context.functions.registry.add_pid(key, pid);
        self.untracked.remove(pid);
        let armed_since = armed_since_ns.map(|since_ns| Times::at(pid, since_ns));
        let mut tracee = Tracee::new(self.context, self.copy_risk, process, key, meter, armed_since)?;
        let is_root = self.root == Some(key);
        tracee.origin = if is_root { Origin::Root } else { Origin::Other };
        tracee.parent = parent;
        tracee.is_ignored = self.ended_ns.is_some() || !self.context.config.follows_children && !is_root;
        if self.is_tracing()
            && let Some(parent) = parent.and_then(|parent| self.tracees.get(&parent))
        {
            tracee.inherit(parent);
        }
        self.tracees.insert(key, tracee);
        Ok(())
    }

    /// Adds the process that an event has named, which perfx knows only by its key.
    pub(super) fn add_by_key(
        &mut self,
        key: ProcessKey,
        born_ns: u64,
        parent: Option<ProcessKey>,
    ) -> Result<()> {
        // The key of a process in another pid namespace does not contain perfx's pid for it.
        if !key.is_in_own_namespace() {
            self.scan_all(born_ns);
        }
        // If the backend has no entry, the process has exited and has been counted already.
        if self.tracees.contains_key(&key) || self.table().usage(key).is_none() {
            return Ok(());
        }
        let pid = key.inner_pid();
        let opened = if key.is_in_own_namespace() { Process::open(pid).ok() } else { None };
        self.add_process(opened.unwrap_or(Process::gone(pid)), key, Some(born_ns), parent)
    }

    /// Adds every process that is not known yet. None of them is older than `born_ns`.
    pub(super) fn scan_all(&mut self, born_ns: u64) {
        if self.cgroup.is_some() {
            self.scan_cgroup(None);
            return;
        }
        for key in self.tracees.keys().copied().collect::<Vec<_>>() {
            self.add_descendants(key, Some(born_ns));
        }
    }

    pub(super) fn on_fork(&mut self, parent: ProcessKey, at_ns: u64) {
        if self.cgroup.is_some() {
            self.scan_cgroup(Some(Fork { parent, at_ns }));
        } else {
            self.add_descendants(parent, Some(at_ns));
        }
    }

    /// Adds the descendants of a tracee that are not known yet. None of them is older than `born_ns`.
    fn add_descendants(&mut self, ancestor: ProcessKey, born_ns: Option<u64>) {
        // Even a child that is not traced inherits a helper, which must be told to leave.
        if !self.context.config.follows_children && !self.context.capabilities().has_helper {
            return;
        }
        let mut parents = vec![ancestor];
        while let Some(parent) = parents.pop() {
            // The pid of a tracee that has exited may be another process's by now.
            let Some(living) = self.tracees.get(&parent).filter(|tracee| !tracee.process.has_exited()) else {
                continue;
            };
            for pid in living.process.children() {
                match self.add_child(pid, parent, born_ns) {
                    Ok(added) => parents.extend(added),
                    Err(error) => {
                        self.count_as_untracked(pid, born_ns);
                        self.context.diagnostics.warn(not_probed(pid, &error));
                    }
                }
            }
        }
    }

    /// Returns the child's key if it is new.
    fn add_child(
        &mut self,
        pid: Pid,
        parent: ProcessKey,
        born_ns: Option<u64>,
    ) -> Result<Option<ProcessKey>> {
        if self.tracees.values().any(|tracee| tracee.process.pid == pid && !tracee.process.has_exited()) {
            return Ok(None);
        }
        let Ok(process) = Process::open(pid) else { return Ok(None) };
        let key = self.track(&process)?;
        if self.tracees.contains_key(&key) {
            // The key is taken. If the child has exited by now, it may be the very tracee that has the key,
            // and not a later process that has reused the pid.
            if process.has_exited() || self.root == Some(key) {
                return Ok(None);
            }
            self.on_pid_reuse(key)?;
        }
        self.add_process(process, key, born_ns, Some(parent))?;
        Ok(Some(key))
    }

    /// Adds a process that no event has announced and whose helper is waiting, and returns the request. Such a
    /// process need not have a parent in the trace any more, so every new process of the machine is looked at.
    pub(super) fn find_unknown_helper(&mut self) -> Option<(ProcessKey, HelperRequest)> {
        let earlier = self.earlier_pids.as_mut()?;
        let all = Pid::all();
        earlier.retain(|pid| all.contains(pid));
        let known: HashSet<Pid> = self.tracees.values().map(|tracee| tracee.process.pid).collect();
        let (process, request) =
            all.difference(earlier).filter(|pid| !known.contains(pid)).find_map(|&pid| {
                let process = Process::open(pid).ok()?;
                let request = self.context.engines.pending_request(&process)?;
                Some((process, request))
            })?;
        let key = self.track(&process).ok().filter(|key| !self.tracees.contains_key(key));
        let Some(key) = key else {
            self.context.engines.decline(&process, request);
            return None;
        };
        self.add_process(process, key, Some(monotonic_ns()), None).ok()?;
        Some((key, request))
    }

    pub(super) fn scan_cgroup_if_due(&mut self) {
        if self.cgroup.as_ref().is_some_and(CgroupScanner::is_due) {
            self.scan_cgroup(None);
        }
    }

    /// Adds the cgroup's new processes. If any could not be added, the last such error is returned.
    fn scan_cgroup(&mut self, fork: Option<Fork>) -> Option<Error> {
        let started = Instant::now();
        let mut scanner = self.cgroup.take()?;
        let listing = scanner.list();
        let known: HashSet<Pid> = self.tracees.values().map(|tracee| tracee.process.pid).collect();
        let mut refusal = None;
        for pid in listing.pids.into_iter().filter(|pid| !known.contains(pid)) {
            let Some(parent) = pid.parent_if_separate().filter(|&parent| parent != Pid::own()) else {
                continue;
            };
            let Ok(process) = Process::open(pid) else { continue };
            let parent =
                self.tracees.values().find(|tracee| tracee.process.pid == parent).map(|tracee| tracee.key);
            let forked_ns = fork.filter(|fork| Some(fork.parent) == parent).map(|fork| fork.at_ns);
            let joined_ns =
                listing.previously_rejected.get(&pid).copied().or(forked_ns).unwrap_or(listing.previous_ns);
            let added = match self.table().track(&process) {
                Err(_) if process.has_exited() => continue,
                // The key still belongs to an earlier tracee that has yet to be removed, so the next scan
                // tries this process again.
                Ok(key) if self.tracees.contains_key(&key) => {
                    scanner.rejected.insert(pid, joined_ns);
                    continue;
                }
                tracked => tracked.and_then(|key| self.add_process(process, key, Some(joined_ns), parent)),
            };
            if let Err(error) = added {
                scanner.rejected.insert(pid, joined_ns);
                self.count_as_untracked(pid, Some(joined_ns));
                self.context.diagnostics.warn_now(not_probed(pid, &error));
                refusal = Some(error);
            }
        }
        scanner.schedule(started.elapsed());
        self.cgroup = Some(scanner);
        refusal
    }

    fn count_as_untracked(&mut self, pid: Pid, born_ns: Option<u64>) {
        if self.context.config.follows_children && self.ended_ns.is_none() {
            let since_ns =
                self.started_ns.map_or_else(monotonic_ns, |started_ns| born_ns.unwrap_or(0).max(started_ns));
            self.untracked.add(pid, Times::at(pid, since_ns));
        }
    }
}
