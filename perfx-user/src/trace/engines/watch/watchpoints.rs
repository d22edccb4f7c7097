//! Hardware watchpoints on every thread of a process, present and future.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use perf_event::events::{Breakpoint, Software};
use perf_event::{Builder, Counter};
use perfx_common::watch::REGISTERS;
use perfx_results::error::{Context, Error, Result};

use super::births;
use crate::process::{Pid, Process};
use crate::trace::backend::bpf::privileges;
use crate::trace::backend::bpf::probe_table::{Kind, ProcessProbes, Registered};

const MAX_SCANS: usize = 50;
const MAX_ATTEMPTS: usize = 8;

#[derive(Clone, Copy, Debug)]
pub struct Watched {
    pub address: u64,
    bytes: u64,
    includes_reads: bool,
}

impl Watched {
    /// Writes to the reference count of the object at `address`.
    pub fn count(address: u64) -> Self {
        Self { address, bytes: 4, includes_reads: false }
    }

    pub fn field(base: u64, offset: u32) -> Self {
        Self { address: base.wrapping_add(offset.into()), bytes: 4, includes_reads: true }
    }

    pub fn instruction(address: u64) -> Self {
        Self { address, bytes: 2, includes_reads: true }
    }

    fn builder(self, thread: Pid) -> Builder<'static> {
        let breakpoint = if self.includes_reads { Breakpoint::read_write } else { Breakpoint::write };
        let mut builder = Builder::new(breakpoint(self.address, self.bytes));
        builder.observe_pid(thread.raw()).sample_period(1);
        builder
    }

    /// Opens a disabled watchpoint that runs `program`, and passes to new threads but not to
    /// child processes or to the next program that the process executes.
    pub fn open(self, thread: Pid, program: BorrowedFd) -> io::Result<Counter> {
        let mut event =
            self.builder(thread).inherit(true).inherit_thread(true).remove_on_exec(true).build()?;
        event.set_bpf(program.as_raw_fd())?;
        Ok(event)
    }
}

/// Counts a thread's free debug registers by taking them for a moment, disabled.
pub fn free_registers(thread: Pid) -> io::Result<usize> {
    let mut taken = Vec::new();
    while taken.len() < REGISTERS {
        match Watched::count(0x1000).builder(thread).build() {
            Ok(event) => taken.push(event),
            Err(error) if error.raw_os_error() == Some(libc::ENOSPC) => break,
            Err(error) => return Err(error),
        }
    }
    Ok(taken.len())
}

pub struct Watchpoints {
    per_thread: usize,
    probes: ProcessProbes,
    events: Vec<Registered<Counter>>,
    /// An event on each thread that its children do not inherit. Threads with exactly the same
    /// events swap them at context switches, after which their free registers say nothing.
    anchors: Vec<Counter>,
    seen: BTreeSet<Pid>,
    /// Some thread may have two watchpoints on one address.
    pub doubled: bool,
    /// A thread may have been half born during the scan.
    pub is_in_doubt: bool,
}

impl Watchpoints {
    /// Opens the watchpoints, each with its program, disabled.
    pub fn open(process: &Process, probes: ProcessProbes, watched: &[(Watched, OwnedFd)]) -> Result<Self> {
        let mut attempts = 0;
        loop {
            let mut set = Self {
                per_thread: watched.len(),
                probes,
                events: Vec::new(),
                anchors: Vec::new(),
                seen: process.threads(),
                doubled: false,
                is_in_doubt: false,
            };
            for thread in set.seen.clone() {
                unless_gone(set.add(thread, watched)).map_err(|error| explain(&error))?;
            }
            attempts += 1;
            match set.cover_newborn(process, watched) {
                Ok(()) => return Ok(set),
                // A thread inherited only some, and has no room for a full set: start again.
                Err(error) if error.raw_os_error() == Some(libc::ENOSPC) && attempts < MAX_ATTEMPTS => {}
                Err(error) => return Err(explain(&error)),
            }
        }
    }

    fn add(&mut self, thread: Pid, watched: &[(Watched, OwnedFd)]) -> io::Result<()> {
        self.anchors.push(Builder::new(Software::DUMMY).observe_pid(thread.raw()).build()?);
        for (one, program) in watched {
            self.events.push(self.probes.register(Kind::Watchpoint, one.open(thread, program.as_fd())?)?);
        }
        Ok(())
    }

    /// A thread born during the scan has inherited all, some or none of the watchpoints, and
    /// perhaps one whose program was not yet set. So it gets its own wherever they fit; the
    /// rules ignore the doubled hits.
    fn cover_newborn(&mut self, process: &Process, watched: &[(Watched, OwnedFd)]) -> io::Result<()> {
        for scan in 0..MAX_SCANS {
            self.is_in_doubt |= !births::wait(process);
            let (known, mut all_inherited) = (self.seen.len(), true);
            for (thread, free) in self.newborn(process)? {
                let inherited = REGISTERS - free >= self.per_thread;
                all_inherited &= inherited;
                if !inherited || free >= self.per_thread {
                    // Even with all registers free: its inherited ones may be booked to a thread that
                    // it has swapped events with.
                    self.doubled = true;
                    unless_gone(self.add(thread, watched))?;
                }
            }
            // One of the first may have passed nothing on to a child, and ended before it was checked.
            if all_inherited && (scan > 0 || self.seen.len() == known) {
                return Ok(());
            }
        }
        Err(io::Error::other("threads start faster than they can be reached"))
    }

    /// The threads not seen before, with their free registers.
    fn newborn(&mut self, process: &Process) -> io::Result<Vec<(Pid, usize)>> {
        let mut newborn = Vec::new();
        for thread in process.threads().into_iter().filter(|&thread| self.seen.insert(thread)) {
            newborn.extend(unless_gone(free_registers(thread))?.map(|free| (thread, free)));
        }
        Ok(newborn)
    }

    /// Whether a thread escaped the scan, by being half born at the time. Ask once, later.
    pub fn missed_a_thread(&mut self, process: &Process) -> bool {
        let needed = self.per_thread;
        // A thread that is exiting has no watchpoints either, but then opening one fails.
        self.newborn(process).is_ok_and(|newborn| newborn.iter().any(|(_, free)| REGISTERS - free < needed))
    }

    /// False if a thread that was being born may have kept its parent's old state.
    pub fn enable(&mut self, process: &Process) -> Result<bool> {
        self.switch(true)?;
        let is_certain = births::wait(process);
        self.switch(true).map(|()| is_certain)
    }

    pub fn switch(&mut self, enabled: bool) -> Result<()> {
        let switch = |event: &mut Registered<Counter>| if enabled { event.enable() } else { event.disable() };
        self.events.iter_mut().try_for_each(switch).or_fail("switch a watchpoint")
    }

    /// The kernel's own count of hits, on all threads that there have been.
    pub fn hits(&mut self) -> u64 {
        self.events.iter_mut().filter_map(|event| event.read().ok()).sum()
    }
}

fn unless_gone<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.raw_os_error() == Some(libc::ESRCH) => Ok(None),
        other => other.map(Some),
    }
}

pub fn explain(error: &io::Error) -> Error {
    match error.raw_os_error() {
        Some(libc::ENOSPC) => Error::refusal(
            "too few debug registers are free: a debugger or another perfx holds some",
            "stop the other tool, or trace fewer functions",
        ),
        Some(libc::EMFILE) => Error::refusal(
            "too many open files: each thread takes one, and one more for each watchpoint",
            "raise the limit with `ulimit -n`, or trace fewer functions",
        ),
        _ => privileges::denied(error, "set a watchpoint").unwrap_or_else(|| {
            Error::refusal(
                format!("cannot set a watchpoint: {error}"),
                "perfx needs Linux 5.15 or later, on a machine or hypervisor that offers debug registers",
            )
        }),
    }
}
