//! Notices forks and execs by reading `/proc`, and measures the processes that are not being sampled.

use std::collections::HashMap;
use std::time::Instant;

use perfx_results::error::Result;

use crate::process::{Pid, Process};
use crate::trace::scope::Scope;

/// Looking for new processes takes at most one part in this many of perfx's time.
const DUTY_CYCLE_DIVISOR: u32 = 40;
/// The kernel's `PF_FORKNOEXEC`, a flag that a process has from its fork until its first exec.
const FORKED_WITHOUT_EXEC: u32 = 0x40;

/// The facts about a process that an exec changes.
#[derive(PartialEq, Eq)]
pub struct Program {
    is_fork: bool,
    code_start: u64,
    code_end: u64,
    stack_start: u64,
}

impl Program {
    pub fn of(pid: Pid) -> Option<Self> {
        let stat = procfs::process::Process::new(pid.raw()).ok()?.stat().ok()?;
        Some(Self {
            is_fork: stat.flags & FORKED_WITHOUT_EXEC != 0,
            code_start: stat.startcode,
            code_end: stat.endcode,
            stack_start: stat.startstack,
        })
    }
}

#[derive(Default)]
pub struct TreeUpdate {
    /// Whether a process has started or ended.
    pub has_changed: bool,
    /// The CPU time that the processes which are not being sampled have used since the last update.
    pub unsampled_cpu_ns: u64,
}

/// Follows all the target's processes, whether or not they run Python.
pub struct ProcessTree {
    /// The CPU time of each process as of the last update.
    cpu_ns: HashMap<Pid, u64>,
    next_update: Instant,
}

impl ProcessTree {
    pub fn new() -> Self {
        Self { cpu_ns: HashMap::new(), next_update: Instant::now() }
    }

    /// Keeps the CPU time since the last update out of the next one.
    pub fn skip_time(&mut self) {
        self.cpu_ns.clear();
    }

    /// Lists the processes again, unless the last time was too recent.
    pub fn update(&mut self, scope: &Scope, is_sampled: impl Fn(Pid) -> bool) -> Result<TreeUpdate> {
        let started = Instant::now();
        let mut update = TreeUpdate::default();
        if started < self.next_update {
            return Ok(update);
        }
        let mut earlier = std::mem::take(&mut self.cpu_ns);
        for Process { pid, .. } in scope.list()? {
            let Some(now_ns) = pid.cpu_ns() else { continue };
            self.cpu_ns.insert(pid, now_ns);
            match earlier.remove(&pid) {
                None => update.has_changed = true,
                Some(_) if is_sampled(pid) => {}
                Some(before_ns) => update.unsampled_cpu_ns += now_ns.saturating_sub(before_ns),
            }
        }
        update.has_changed |= !earlier.is_empty();
        self.next_update = started + started.elapsed() * DUTY_CYCLE_DIVISOR;
        Ok(update)
    }
}
