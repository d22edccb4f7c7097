//! Manages the traced processes as they come and go: one process and its descendants, or those of a cgroup.

mod cgroup_scanner;
mod discovery;
mod events;
mod status;
mod untracked;

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use perfx_results::error::{Error, Result};
use perfx_results::model::{Ending, Warning};

use self::cgroup_scanner::CgroupScanner;
use self::untracked::UntrackedProcesses;
use super::context::SessionContext;
use super::guard::Guard;
use super::stats::{FirstProcess, SessionStats, SessionSummary};
use super::tracee::{CopyRisk, Origin, Tracee};
use crate::process::{CpuLoad, Pid};
use crate::sys::clock::monotonic_ns;
use crate::trace::backend::ProcessTable;
use crate::trace::diagnostics::not_probed;
use crate::trace::ids::ProcessKey;
use crate::trace::privileges;
use crate::trace::recorder::Recorder;

/// A scan at this interval finds the processes whose events were lost.
const SCAN_INTERVAL: Duration = Duration::from_secs(2);
/// A process's use of CPU and memory cannot be read once it has exited, so it is read this often.
const USAGE_INTERVAL: Duration = Duration::from_millis(50);
/// Reading the use of CPU and memory takes at most one part in this many of perfx's time.
const MAX_USAGE_DUTY_CYCLE: u32 = 100;

pub struct ProcessManager<'a> {
    context: SessionContext<'a>,
    guard: &'a Guard,
    copy_risk: &'a CopyRisk,
    tracees: BTreeMap<ProcessKey, Tracee<'a>>,
    untracked: UntrackedProcesses,
    /// The machine's processes from before the trace. They are listed only if the backend reports no forks.
    earlier_pids: Option<BTreeSet<Pid>>,
    root: Option<ProcessKey>,
    root_exit: Option<ExitStatus>,
    cgroup: Option<CgroupScanner>,
    first_process: Option<FirstProcess>,
    stats: SessionStats,
    started_ns: Option<u64>,
    ended_ns: Option<u64>,
    last_scan_ns: u64,
    next_usage_reading: Instant,
    has_announced_gaps: bool,
    /// The machine's load at the start and at the end.
    load: [CpuLoad; 2],
}

impl<'a> ProcessManager<'a> {
    pub fn new(context: SessionContext<'a>, guard: &'a Guard, copy_risk: &'a CopyRisk) -> Self {
        Self {
            context,
            guard,
            copy_risk,
            tracees: BTreeMap::new(),
            untracked: UntrackedProcesses::default(),
            earlier_pids: (!context.backend.processes().reports_forks()).then(Pid::all),
            root: None,
            root_exit: None,
            cgroup: None,
            first_process: None,
            stats: SessionStats::default(),
            started_ns: None,
            ended_ns: None,
            last_scan_ns: monotonic_ns(),
            next_usage_reading: Instant::now(),
            has_announced_gaps: false,
            load: Default::default(),
        }
    }

    fn table(&self) -> &'a dyn ProcessTable {
        self.context.backend.processes()
    }

    fn is_tracing(&self) -> bool {
        self.started_ns.is_some() && self.ended_ns.is_none()
    }

    fn with_functions(&self) -> impl Iterator<Item = &Tracee<'a>> {
        self.tracees.values().filter(|tracee| tracee.has_functions())
    }

    /// Returns whether there is still something to trace. A cgroup is there to be traced even while it is
    /// empty.
    pub fn has_target(&self) -> bool {
        self.cgroup.is_some() || self.root.is_some_and(|root| self.tracees.contains_key(&root))
    }

    /// Returns whether some engine is in the middle of attaching or detaching.
    pub fn is_busy(&self) -> bool {
        self.tracees.values().any(|tracee| tracee.engine_status().is_busy)
    }

    /// Begins to set the probes of the processes that exist, before the trace starts.
    pub fn prepare(&mut self) {
        self.tracees.values_mut().for_each(Tracee::refresh_probes);
        let workers: Vec<Pid> = self.with_functions().map(|tracee| tracee.process.pid).collect();
        let forks_need_helpers =
            self.context.capabilities().has_helper && self.context.config.follows_children;
        for tracee in self.tracees.values_mut().filter(|tracee| !tracee.has_functions()) {
            if tracee.process.children().iter().any(|child| workers.contains(child)) {
                tracee.is_supervisor = true;
                if forks_need_helpers {
                    tracee.prepare_for_forks();
                }
            }
        }
    }

    /// Returns the error of a process that has the functions and cannot be probed.
    pub fn first_failure(&self) -> Option<Error> {
        self.with_functions().find_map(|tracee| tracee.failure.clone())
    }

    /// Starts the trace, and arms the probes of every process.
    pub fn start(&mut self) -> Result<()> {
        self.load[0] = CpuLoad::now();
        self.started_ns = Some(monotonic_ns());
        self.tracees.values_mut().try_for_each(Tracee::open_window)?;
        self.read_usage();
        Ok(())
    }

    /// Does whatever periodic work is due.
    pub fn tick(&mut self) {
        if privileges::check_open_files().is_err() {
            self.context.diagnostics.warn(Warning::OpenFilesLimit);
        }
        if Duration::from_nanos(monotonic_ns() - self.last_scan_ns) >= SCAN_INTERVAL {
            self.rescan();
        }
        self.scan_cgroup_if_due();
        if self.is_tracing() {
            if Instant::now() >= self.next_usage_reading {
                self.read_usage();
            }
            self.follow_guard();
        }
        for tracee in self.tracees.values_mut() {
            tracee.tick();
            if self.first_process.is_none() && tracee.has_functions() {
                let executable = tracee.process.executable();
                self.first_process = Some(FirstProcess { pid: tracee.process.pid, executable });
            }
        }
        self.mark_supervisors();
    }

    /// Releases what exited processes have left behind, and adds the processes whose events were lost.
    fn rescan(&mut self) {
        self.context.engines.prune();
        if let Some(scanner) = &mut self.cgroup {
            scanner.remove_stray_keys(self.context.backend.processes(), |key| self.tracees.contains_key(key));
        }
        self.untracked.refresh();
        let previous_ns = std::mem::replace(&mut self.last_scan_ns, monotonic_ns());
        self.scan_all(previous_ns);
    }

    fn read_usage(&mut self) {
        let started = Instant::now();
        let mut has_read_any = false;
        for tracee in self.tracees.values_mut() {
            has_read_any |= tracee.read_usage();
        }
        if has_read_any {
            self.next_usage_reading =
                Instant::now() + USAGE_INTERVAL.max(started.elapsed() * MAX_USAGE_DUTY_CYCLE);
        }
    }

    /// Marks each process that lacks the functions as a supervisor, if a worker that it has forked has them.
    fn mark_supervisors(&mut self) {
        let workers = self.with_functions().filter(|tracee| tracee.origin == Origin::Fork);
        for parent in workers.filter_map(|worker| worker.parent).collect::<Vec<_>>() {
            self.tracees.entry(parent).and_modify(|parent| parent.is_supervisor |= !parent.has_functions());
        }
    }

    /// Closes or opens each process's window, as the guard says. The budget may not last for all processes,
    /// so those that have been disarmed for longest are armed first.
    fn follow_guard(&mut self) {
        self.guard.update_costs(self.context);
        let mut tracees: Vec<&mut Tracee> = self.tracees.values_mut().collect();
        tracees.sort_by_key(|tracee| tracee.closed_ns);
        for tracee in tracees {
            if let Err(error) = tracee.follow_guard() {
                tracee.fail(error);
            }
            if self.has_announced_gaps {
                continue;
            }
            let consequence = if tracee.coverage.guard_gaps > 0 {
                "they are armed only part of the time"
            } else if tracee.is_throttled() {
                "the hottest functions are traced only part of the time"
            } else {
                continue;
            };
            self.has_announced_gaps = true;
            self.context
                .diagnostics
                .say(format!("perfx: the probes cost more than --max-overhead allows, so {consequence}"));
        }
    }

    /// Disarms every probe before perfx is stopped. The next tick arms them again.
    pub fn suspend(&mut self) -> Result<()> {
        self.tracees.values_mut().try_for_each(Tracee::suspend)
    }

    /// Ends the trace, and begins to remove the probes. Later calls of [`Self::tick`] complete the removal.
    pub fn finish(&mut self) -> Result<()> {
        let diagnostics = self.context.diagnostics;
        let still_running: Vec<String> =
            self.with_functions().map(|tracee| tracee.process.pid.to_string()).collect();
        if !self.has_target() && !still_running.is_empty() {
            diagnostics.warn(Warning::LeftRunning(still_running));
        }
        let unused_excludes = self.context.config.selection.unused_excludes();
        if !unused_excludes.is_empty() {
            diagnostics.warn(Warning::UnusedExcludes(unused_excludes));
        }
        let finalized =
            self.tracees.values_mut().try_for_each(|tracee| tracee.finalize(&mut self.stats, None));
        for tracee in self.tracees.values() {
            if let Some(error) = tracee.unsupported() {
                diagnostics.warn(not_probed(tracee.process.pid, error));
                self.stats.unseen.unprobed += tracee.time_in_doubt(monotonic_ns());
            }
        }
        if let Some(recorder) = self.context.recorder {
            recorder.rings.stop_binding();
        }
        self.untracked.refresh();
        self.stats.unseen.unprobed += self.untracked.total_time();
        self.ended_ns = Some(monotonic_ns());
        self.load[1] = CpuLoad::now();
        self.tracees.values_mut().for_each(Tracee::detach);
        finalized
    }

    pub fn into_summary(self, ending: Ending) -> Result<SessionSummary> {
        // An engine adds its watchpoints' hits to the total when it is dropped.
        drop(self.tracees);
        let SessionContext { backend, recorder, engines, diagnostics, .. } = self.context;
        let started_ns = self.started_ns.unwrap_or(0);
        Ok(SessionSummary {
            ending,
            first_process: self.first_process,
            root_exit: self.root_exit,
            started_ns,
            duration_ns: self.ended_ns.unwrap_or(0).saturating_sub(started_ns),
            unhandled_hits: engines.watchpoint_hits().saturating_sub(self.stats.cost.watchpoint_hits),
            stats: self.stats,
            costs: backend.costs(),
            recorder_costs: recorder.map(Recorder::costs),
            load: self.load,
            lost: backend.calls().losses()?,
            paths: backend.calls().paths(),
            warnings: diagnostics.take_warnings(),
        })
    }
}
