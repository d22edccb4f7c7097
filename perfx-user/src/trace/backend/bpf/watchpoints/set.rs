//! Puts the same watchpoints on every thread of a process, present and future.
//!
//! A watchpoint belongs to one thread, and a new thread inherits those of its creator. The difficulty is the
//! threads that are created while perfx is going through the list of threads: they may inherit all, some or
//! none of the watchpoints.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use perf_event::events::Software;
use perf_event::{Builder, Counter};
use perfx_common::arch::DEBUG_REGISTERS;
use perfx_results::error::{Context, Result};

use super::pending_clones;
use super::watchpoint::{Watchpoint, explain, free_registers};
use crate::process::{Pid, Process};
use crate::sys::descriptor_table::Registered;
use crate::trace::backend::bpf::probe_table::{ProbeKind, ProcessProbes};

/// How many times one attempt may list the threads again, to find new ones.
const MAX_SCANS: usize = 50;
const MAX_ATTEMPTS: usize = 8;

pub struct Watchpoints {
    /// How many watchpoints each thread needs.
    per_thread: usize,
    probes: ProcessProbes,
    events: Vec<Registered<Counter>>,
    /// Each thread gets a dummy event that its children do not inherit, so that a thread and its child never
    /// have exactly the same events. At a context switch between two such threads the kernel swaps their
    /// events, after which a thread's count of free registers would not show what it has inherited.
    dummy_events: Vec<Counter>,
    seen_threads: BTreeSet<Pid>,
    /// Whether some thread may have two watchpoints on one address.
    pub doubled: bool,
    /// Whether a thread may have been half created during the scan, and so have been missed.
    pub is_in_doubt: bool,
}

/// A thread that was not in the earlier lists.
struct NewThread {
    id: Pid,
    free_registers: usize,
}

impl Watchpoints {
    /// Opens the watchpoints, each with its program, and leaves them disabled.
    pub fn open(process: &Process, probes: ProcessProbes, wanted: &[(Watchpoint, OwnedFd)]) -> Result<Self> {
        let mut attempts = 0;
        loop {
            let mut set = Self {
                per_thread: wanted.len(),
                probes,
                events: Vec::new(),
                dummy_events: Vec::new(),
                seen_threads: process.threads(),
                doubled: false,
                is_in_doubt: false,
            };
            for thread in set.seen_threads.clone() {
                unless_gone(set.add_thread(thread, wanted)).map_err(|error| explain(&error))?;
            }
            attempts += 1;
            match set.cover_new_threads(process, wanted) {
                Ok(()) => {
                    tracing::debug!(
                        pid = %process.pid,
                        threads = set.seen_threads.len(),
                        per_thread = set.per_thread,
                        attempts,
                        "opened watchpoints"
                    );
                    return Ok(set);
                }
                // A thread has inherited only some of the watchpoints, and has no room for a full set. Start
                // again.
                Err(error) if error.raw_os_error() == Some(libc::ENOSPC) && attempts < MAX_ATTEMPTS => {}
                Err(error) => return Err(explain(&error)),
            }
        }
    }

    fn add_thread(&mut self, thread: Pid, wanted: &[(Watchpoint, OwnedFd)]) -> io::Result<()> {
        self.dummy_events.push(Builder::new(Software::DUMMY).observe_pid(thread.raw()).build()?);
        for (watchpoint, program) in wanted {
            let event = watchpoint.open(thread, program.as_fd())?;
            self.events.push(self.probes.register(ProbeKind::Watchpoint, event)?);
        }
        Ok(())
    }

    /// Gives the watchpoints to the threads that were created during the scan.
    ///
    /// Such a thread has inherited all, some or none of the watchpoints, and perhaps one whose program was
    /// not yet attached. So it gets a set of its own wherever that fits. An address may then be watched
    /// twice, and the kernel programs ignore the second hit.
    fn cover_new_threads(&mut self, process: &Process, wanted: &[(Watchpoint, OwnedFd)]) -> io::Result<()> {
        for scan in 0..MAX_SCANS {
            self.is_in_doubt |= !pending_clones::wait_until_created(process);
            let seen_before = self.seen_threads.len();
            let mut have_all_inherited = true;
            for thread in self.find_new_threads(process)? {
                let has_inherited = self.has_full_set(&thread);
                have_all_inherited &= has_inherited;
                if !has_inherited || thread.free_registers >= self.per_thread {
                    // `doubled` is set even if all of the thread's registers seem free. The kernel may count
                    // its inherited watchpoints against another thread, with which it has swapped events.
                    self.doubled = true;
                    unless_gone(self.add_thread(thread.id, wanted))?;
                }
            }
            // A thread that is new in the first scan may have had no watchpoints, created another thread that
            // lacks them too, and ended before it was checked. So a second scan follows if the first found
            // any new thread.
            if have_all_inherited && (scan > 0 || self.seen_threads.len() == seen_before) {
                return Ok(());
            }
        }
        Err(io::Error::other("threads start faster than they can be reached"))
    }

    fn has_full_set(&self, thread: &NewThread) -> bool {
        DEBUG_REGISTERS - thread.free_registers >= self.per_thread
    }

    fn find_new_threads(&mut self, process: &Process) -> io::Result<Vec<NewThread>> {
        let mut found = Vec::new();
        for id in process.threads() {
            if self.seen_threads.insert(id)
                && let Some(free_registers) = unless_gone(free_registers(id))?
            {
                found.push(NewThread { id, free_registers });
            }
        }
        Ok(found)
    }

    /// Returns whether a thread escaped the scan, by being half created at the time. Call this once, a
    /// while after [`Self::open`].
    pub fn missed_a_thread(&mut self, process: &Process) -> bool {
        // A thread that is exiting has no watchpoints either. It does not count as missed: no watchpoint can
        // be opened on it, so `find_new_threads` leaves it out.
        let Ok(threads) = self.find_new_threads(process) else { return false };
        threads.iter().any(|thread| !self.has_full_set(thread))
    }

    /// Enables the watchpoints, also on threads that are being created. Returns false if such a thread may
    /// have copied its creator's watchpoints while they were disabled, and still have them disabled.
    pub fn enable(&mut self, process: &Process) -> Result<bool> {
        self.set_enabled(true)?;
        let is_certain = pending_clones::wait_until_created(process);
        self.set_enabled(true)?;
        Ok(is_certain)
    }

    pub fn set_enabled(&mut self, is_enabled: bool) -> Result<()> {
        for event in &mut self.events {
            let switched = if is_enabled { event.enable() } else { event.disable() };
            switched.or_fail("switch a watchpoint")?;
        }
        Ok(())
    }

    /// Returns the kernel's own count of hits, on all threads, including those that have ended.
    pub fn hits(&mut self) -> u64 {
        self.events.iter_mut().filter_map(|event| event.read().ok()).sum()
    }
}

/// Turns the error for a thread that has exited into `None`.
fn unless_gone<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.raw_os_error() == Some(libc::ESRCH) => Ok(None),
        other => other.map(Some),
    }
}
