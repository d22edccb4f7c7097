//! Describes the processes of a trace that is still running.

use std::collections::HashMap;

use perfx_common::process::Loss;
use perfx_results::error::Result;
use perfx_results::text::count;

use super::ProcessManager;
use crate::sys::clock::monotonic_ns;
use crate::trace::recorder::Recorder;
use crate::trace::session::status::Status;
use crate::trace::session::tracee::Tracee;

impl ProcessManager<'_> {
    /// Returns a phrase such as "2 functions in process 7 and 4 of its descendants (Python 3.12.1)".
    pub fn describe(&self) -> String {
        let workers = self.with_functions().filter(|tracee| Some(tracee.key) != self.root).count();
        let root = self.root.and_then(|root| self.tracees.get(&root));
        let root = root.map_or_else(String::new, |root| root.process.pid.to_string());
        let place = match (&self.cgroup, workers) {
            (Some(scanner), 0) => {
                return format!("{}, where no process has the functions yet,", scanner.group);
            }
            (Some(scanner), 1) => format!("1 process of {}", scanner.group),
            (Some(scanner), _) => format!("{workers} processes of {}", scanner.group),
            (None, 0) => format!("process {root}"),
            (None, _) => format!("process {root} and {workers} of its descendants"),
        };
        let runtime = self.with_functions().find_map(Tracee::runtime);
        let version = runtime.map_or_else(String::new, |runtime| format!(" (Python {})", runtime.version));
        format!("{} in {place}{version}", count(self.context.functions.count() as u64, "function"))
    }

    /// Adds the living processes' figures to those of the processes that have been finalized.
    pub fn status(&self) -> Result<Status> {
        let now_ns = monotonic_ns();
        let finalized = &self.stats.functions;
        let mut exposures: HashMap<_, _> =
            finalized.iter().map(|(&id, function)| (id, function.exposure)).collect();
        let mut cut_calls: u64 = finalized.values().map(|function| function.cut_calls).sum();
        let mut ended_unseen = self.stats.ended_unseen;
        let mut unseen = self.stats.unseen;
        unseen.unprobed += self.untracked.total_time();
        for tracee in self.tracees.values() {
            let coverage = &tracee.coverage;
            let now = coverage.at(now_ns);
            ended_unseen += tracee.ended_unseen;
            unseen.add(tracee.unseen_copies(now));
            if tracee.unsupported().is_some() {
                unseen.unprobed += tracee.time_in_doubt(now_ns);
            }
            for (&id, function) in &coverage.functions {
                exposures.entry(id).or_default().add(coverage.exposure(function, now));
                cut_calls += function.cut_calls;
            }
        }
        let mut losses = self.context.backend.calls().losses()?;
        if let Some(replayed) = self.context.recorder.map(Recorder::totals) {
            replayed.add_losses_to(&mut losses);
            cut_calls += replayed.unended.values().map(|counts| counts.cut_calls).sum::<u64>();
        }
        let lost = |cause: Loss| losses[cause as usize];
        let rejected = self.cgroup.as_ref().map_or(0, |scanner| scanner.rejected.len());
        let failed = self.tracees.values().filter(|tracee| tracee.failure.is_some()).count();
        Ok(Status {
            exposures,
            unseen,
            lost: vec![
                ("ring_buffer_full", lost(Loss::RingBufferFull)),
                ("table_full", lost(Loss::TableFull)),
                ("start_not_seen", lost(Loss::StartNotSeen)),
                ("end_not_seen", lost(Loss::EndNotSeen) + ended_unseen),
                ("cut_by_gap", cut_calls),
                ("unexpected_state", lost(Loss::UnexpectedState)),
            ],
            processes: self.with_functions().count() as u64,
            unprobed_processes: (rejected + failed) as u64,
            missed_processes: self.stats.missed_processes,
        })
    }
}
