//! Handles the events in the lives of the traced processes: births, execs, helpers' requests and exits.

use std::cmp::Reverse;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use perfx_results::error::Result;
use perfx_results::model::Warning;

use super::ProcessManager;
use crate::sys::clock::monotonic_ns;
use crate::trace::backend::{EventKind, HelperRequest, ProcessEvent};
use crate::trace::ids::ProcessKey;
use crate::trace::session::stats::FirstProcess;
use crate::trace::session::tracee::Tracee;

impl ProcessManager<'_> {
    pub fn handle_event(&mut self, event: ProcessEvent) -> Result<()> {
        tracing::trace!("{event:?}");
        let ProcessEvent { process: key, at_ns, kind } = event;
        let is_known = self.tracees.contains_key(&key);
        match kind {
            EventKind::Forked => {
                self.on_fork(key, at_ns);
                Ok(())
            }
            EventKind::Born { parent } => self.on_birth(key, parent, at_ns),
            EventKind::Executed if is_known => self.on_exec(key, at_ns),
            EventKind::Executed => self.add_by_key(key, at_ns, None),
            EventKind::Request(request) => {
                if !is_known {
                    self.add_by_key(key, at_ns, None)?;
                }
                self.on_request(key, request, at_ns)
            }
        }
    }

    fn on_birth(&mut self, key: ProcessKey, parent: ProcessKey, at_ns: u64) -> Result<()> {
        if let Some(known) = self.tracees.get(&key) {
            // The known tracee is either an earlier process with the same pid, or the new process itself,
            // which a scan has found before this event arrived.
            let is_predecessor =
                known.added_ns < at_ns && known.process.has_exited() && self.root != Some(key);
            if !is_predecessor {
                return Ok(());
            }
            self.on_pid_reuse(key)?;
        }
        self.add_by_key(key, at_ns, Some(parent))
    }

    /// Removes the tracee with this key, whose pid has been given to a new process.
    pub(super) fn on_pid_reuse(&mut self, key: ProcessKey) -> Result<()> {
        self.on_exit(key)?;
        self.table().track_again(key);
        Ok(())
    }

    fn on_exec(&mut self, key: ProcessKey, at_ns: u64) -> Result<()> {
        let is_tracing = self.is_tracing();
        let Some(tracee) = self.tracees.get_mut(&key) else { return Ok(()) };
        tracing::debug!("process {} has executed another program", tracee.process.pid);
        let executed = tracee.clocks_at(at_ns);
        if self.ended_ns.is_none() {
            if tracee.may_have_gone_unseen(self.started_ns, Some(at_ns)) {
                self.stats.add_missed_process(tracee.time_in_doubt(at_ns));
            }
            tracee.finalize(&mut self.stats, Some(at_ns))?;
        }
        *tracee = tracee.successor(executed, is_tracing)?;
        Ok(())
    }

    fn on_request(&mut self, key: ProcessKey, request: HelperRequest, at_ns: u64) -> Result<()> {
        let Some(tracee) = self.tracees.get_mut(&key) else { return Ok(()) };
        tracee.handle_request(request, at_ns)?;
        // The helpers of the other processes learn of the new functions before this process gets its reply
        // and runs on, since it may be about to send them a copy of a function that it has just defined.
        self.tracees.values_mut().filter(|other| other.key != key).for_each(Tracee::flush_helper);
        self.tracees.entry(key).and_modify(Tracee::flush_helper);
        Ok(())
    }

    /// Finds a helper that is waiting with a request in its mailbox, where it puts those that it sends before
    /// it has a ring. The newest processes are the likeliest to have one.
    pub fn find_waiting_helper(&mut self) -> Option<ProcessEvent> {
        let mut tracees: Vec<&mut Tracee> = self.tracees.values_mut().collect();
        tracees.sort_by_key(|tracee| Reverse(tracee.added_ns));
        let known = tracees.into_iter().find_map(|tracee| Some((tracee.key, tracee.pending_request()?)));
        let (process, request) = known.or_else(|| self.find_unknown_helper())?;
        Some(ProcessEvent { process, at_ns: monotonic_ns(), kind: EventKind::Request(request) })
    }

    /// Lists the tracees that have exited. Their last events must be handled before [`Self::on_exit`].
    pub fn exited(&self) -> Vec<ProcessKey> {
        self.tracees.values().filter(|tracee| tracee.process.has_exited()).map(|tracee| tracee.key).collect()
    }

    pub fn on_exit(&mut self, key: ProcessKey) -> Result<()> {
        if let Some(mut tracee) = self.tracees.remove(&key)
            && self.ended_ns.is_none()
        {
            let pid = tracee.process.pid;
            if tracee.has_functions() {
                self.first_process.get_or_insert(FirstProcess { pid, executable: None });
            }
            let exit = tracee.record_exit();
            tracing::debug!("process {pid} has exited: {exit:?}");
            if self.root == Some(key) {
                self.root_exit = exit;
            } else if tracee.has_functions() && exit.is_some_and(is_crash) {
                self.context.diagnostics.warn(Warning::ProcessEnded { pid: pid.into(), exit });
            }
            if tracee.may_have_gone_unseen(self.started_ns, None) {
                self.stats.add_missed_process(tracee.time_in_doubt(monotonic_ns()));
            }
            let events = tracee.event_counts();
            tracee.finalize(&mut self.stats, Some(monotonic_ns()))?;
            if let Some(events) = events
                && let Some(parent) = tracee.parent.and_then(|parent| self.tracees.get_mut(&parent))
            {
                parent.add_exited_child(&tracee, &events);
            }
        }
        self.table().untrack(key);
        Ok(())
    }
}

/// Returns whether a process died of a signal that shows a fault. Other signals are no sign of trouble, since
/// a pool ends its workers with them as a matter of course.
fn is_crash(exit: ExitStatus) -> bool {
    let crashes =
        [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGABRT, libc::SIGSYS, libc::SIGTRAP];
    exit.signal().is_some_and(|signal| crashes.contains(&signal))
}
