//! The watch engine: hardware watchpoints on the reference counts of code objects.
//!
//! It works in windows. Nothing noted in one window is trusted in the next, so no duration
//! spans a time when a hit could have been missed.

mod calibration;
mod cost;
mod in_flight;
pub mod plan;
pub mod watchpoints;

use std::collections::{BTreeSet, HashMap};
use std::os::fd::{AsFd, OwnedFd};

use perfx_common::counters::Counters;
use perfx_common::watch::{CallKey, Gate, Memory as _, Note, Site, State, generation, role};

pub use self::calibration::Calibration;
pub use self::cost::Cost;
use self::cost::Meter;
pub use self::in_flight::InFlight;
use self::plan::Plan;
use self::watchpoints::Watchpoints;
use super::kernel::{self, Cell, Kernel, Plain, Table};
use super::monotonic_ns;
use crate::error::{Context, Result};
use crate::target::{Function, Memory, Process, Runtime, Selector, resolve, stacks};

/// What happened to one function, besides its calls.
#[derive(Clone, Debug, Default)]
pub struct History {
    /// Armed time during which its name may have led to code that was not watched.
    pub blind_ns: u64,
    pub was_replaced: bool,
    /// Calls that were in progress when a window closed, and the oldest one's age.
    pub cut_calls: u64,
    pub longest_cut_ns: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Windows {
    pub first_opened_ns: u64,
    pub armed_ns: u64,
    pub longest_ns: u64,
    pub gaps: u64,
    pub ended_unseen: u64,
    /// Hits that ran no program, and threads that had no watchpoint.
    pub unhandled_hits: u64,
    pub missed_thread: bool,
}

pub struct Summary {
    pub duration_ns: u64,
    pub windows: Windows,
    pub histories: Vec<History>,
    pub open_calls: Vec<InFlight>,
    pub counters: Counters,
    pub calibration: Calibration,
    pub cost: Cost,
}

pub struct Watch<'a> {
    process: &'a Process,
    runtime: &'a Runtime,
    selectors: &'a [Selector],
    functions: Vec<Function>,
    plan: Plan,
    watchpoints: Option<Watchpoints>,
    /// The scan for threads has not been verified yet.
    fresh_watchpoints: bool,
    kernel: Kernel,
    program: OwnedFd,
    meter: Meter,
    sites: Table<u64, Site>,
    notes: Table<CallKey, Note>,
    state: Cell<State>,
    gate_map: Cell<Gate>,
    gate: Gate,
    opened_ns: u64,
    /// The armed time up to the last check-up.
    checked_ns: u64,
    kernel_hits: u64,
    windows: Windows,
    histories: Vec<History>,
}

impl<'a> Watch<'a> {
    /// Prepares everything, and arms nothing.
    pub fn attach(
        mut kernel: Kernel,
        (process, runtime): (&'a Process, &'a Runtime),
        selectors: &'a [Selector],
        functions: Vec<Function>,
    ) -> Result<Self> {
        let program = kernel.perf_program(plan::program(&runtime.layout))?;
        let calibration = Calibration::measure(&kernel, program.as_fd())?;
        kernel.follow_scheduler(process.subject()?)?;
        let mut watch = Self {
            process,
            runtime,
            selectors,
            histories: vec![History::default(); functions.len()],
            plan: Plan::new(),
            watchpoints: None,
            fresh_watchpoints: false,
            program,
            meter: Meter::new(&mut kernel, calibration)?,
            sites: kernel.table("SITES")?,
            notes: kernel.table("NOTES")?,
            state: kernel.cell("STATE")?,
            gate_map: kernel.cell("GATE")?,
            gate: Gate::default(),
            kernel,
            functions,
            opened_ns: 0,
            checked_ns: 0,
            kernel_hits: 0,
            windows: Windows::default(),
        };
        watch.place(plan::make(runtime, &watch.functions)?)?;
        Ok(watch)
    }

    fn place(&mut self, plan: Plan) -> Result<()> {
        self.release();
        for (watched, _) in std::mem::replace(&mut self.plan, plan) {
            self.sites.remove(&Plain(watched.address)).or_fail("write an eBPF map")?;
        }
        for (watched, site) in &self.plan {
            self.sites.insert(Plain(watched.address), Plain(*site), 0).or_fail("write an eBPF map")?;
        }
        let watched: Vec<_> = self.plan.iter().map(|(watched, _)| *watched).collect();
        self.watchpoints = Some(Watchpoints::open(self.process, &watched, self.program.as_fd())?);
        self.fresh_watchpoints = true;
        Ok(())
    }

    fn release(&mut self) {
        self.kernel_hits += self.watchpoints.take().map_or(0, |mut watchpoints| watchpoints.hits());
    }

    fn is_armed(&self) -> bool {
        self.gate.open != 0
    }

    fn armed_ns(&self) -> u64 {
        self.windows.armed_ns + if self.is_armed() { monotonic_ns() - self.opened_ns } else { 0 }
    }

    fn switch(&mut self, on: bool) -> Result<()> {
        self.watchpoints.iter_mut().try_for_each(|watchpoints| watchpoints.set_enabled(on))?;
        self.meter.set_sampling(on)
    }

    fn refcount_sites(&self) -> impl Iterator<Item = &Site> {
        self.plan.iter().map(|(_, site)| site).filter(|site| site.role == role::REFCOUNT)
    }

    /// Opens a window, unless one is open.
    pub fn arm(&mut self) -> Result<()> {
        if self.is_armed() {
            return Ok(());
        }
        if self
            .functions
            .iter()
            .any(|function| resolve::still_loaded(self.runtime, function).len() < function.copies.len())
        {
            self.check_up()?;
        }
        self.cost_ns()?;
        self.switch(true)?;
        // Only now does every write reach the program, so only now is a count worth reading.
        let (memory, mut gate) = (Memory::new(self.process.pid, u64::MAX), self.gate);
        gate.window += 1;
        gate.doubled = self.watchpoints.as_ref().is_some_and(|watchpoints| watchpoints.doubled).into();
        self.gate_map.set(gate)?;
        for site in self.refcount_sites() {
            gate.refcounts[usize::from(site.register)] =
                memory.int(site.code, 0).unwrap_or(0).cast_unsigned();
        }
        // A map's value is not written atomically, so the flag goes in alone.
        self.gate_map.set(gate)?;
        gate.open = 1;
        self.gate_map.set(gate)?;
        (self.gate, self.opened_ns) = (gate, monotonic_ns());
        if gate.window == 1 {
            self.windows.first_opened_ns = self.opened_ns;
        }
        Ok(())
    }

    /// Closes the window, if one is open, and gives up on the calls in progress.
    pub fn pause(&mut self) -> Result<()> {
        if !self.is_armed() {
            return Ok(());
        }
        let closed_ns = self.close()?;
        self.windows.gaps += 1;
        for call in self.noted_calls(&self.current_notes()?, closed_ns) {
            let history = &mut self.histories[call.function];
            history.cut_calls += 1;
            history.longest_cut_ns = history.longest_cut_ns.max(call.age_ns);
        }
        Ok(())
    }

    fn close(&mut self) -> Result<u64> {
        self.cost_ns()?;
        self.gate.open = 0;
        self.gate_map.set(self.gate)?;
        let closed_ns = monotonic_ns();
        self.switch(false)?;
        self.windows.armed_ns += closed_ns - self.opened_ns;
        self.windows.longest_ns = self.windows.longest_ns.max(closed_ns - self.opened_ns);
        Ok(closed_ns)
    }

    fn current_notes(&self) -> Result<HashMap<CallKey, Note>> {
        let generation = generation(&self.gate, &self.state.get()?);
        Ok(kernel::entries(&self.notes).filter(|(_, note)| note.generation == generation).collect())
    }

    fn noted_calls(&mut self, notes: &HashMap<CallKey, Note>, closed_ns: u64) -> Vec<InFlight> {
        let (calls, ended_unseen) = in_flight::noted(self.runtime, notes, closed_ns);
        self.windows.ended_unseen += ended_unseen;
        calls
    }

    /// What the probes have cost the target so far.
    pub fn cost_ns(&mut self) -> Result<f64> {
        Ok(self.cost()?.total_ns())
    }

    fn cost(&mut self) -> Result<Cost> {
        let armed = if self.is_armed() { self.plan.len() } else { 0 };
        Ok(self.meter.update(self.kernel.counters()?, armed))
    }

    fn freed_functions(&self) -> Result<Vec<usize>> {
        let state = self.state.get()?;
        let is_freed = |site: &&Site| {
            self.is_armed() && state.refcounts[usize::from(site.register)].freed_in(self.gate.window)
        };
        Ok(self.refcount_sites().filter(is_freed).map(|site| site.function.into()).collect())
    }

    pub fn has_lost_code(&self) -> Result<bool> {
        Ok(!self.freed_functions()?.is_empty())
    }

    /// Follows each selector to its present code. If anything has changed, the window closes
    /// and the watchpoints move.
    pub fn check_up(&mut self) -> Result<()> {
        let missed_thread = std::mem::take(&mut self.fresh_watchpoints)
            && self.watchpoints.as_mut().is_some_and(|watchpoints| watchpoints.missed_a_thread(self.process));
        self.windows.missed_thread |= missed_thread;
        if !(self.follow_selectors()? || missed_thread) {
            return Ok(());
        }
        self.pause()?;
        // New code may be unfit to watch; then its function stays blind, which is reported.
        let plan = plan::make(self.runtime, &self.functions).unwrap_or_default();
        if self.place(plan).is_err() {
            self.place(Plan::new())?;
        }
        Ok(())
    }

    /// Whether any function's code has changed.
    fn follow_selectors(&mut self) -> Result<bool> {
        let (freed, armed_ns) = (self.freed_functions()?, self.armed_ns());
        let unchecked_ns = armed_ns - std::mem::replace(&mut self.checked_ns, armed_ns);
        let present: Vec<_> = (self.selectors.iter().zip(&self.functions))
            .map(|(selector, function)| match resolve::function(self.runtime, selector) {
                Ok(found) if found.copies.iter().all(|copy| plan::obstacle(&copy.code).is_none()) => {
                    found.copies
                }
                _ => resolve::still_loaded(self.runtime, function),
            })
            .collect();
        // An interpreter that is shutting down frees everything, and replaces nothing.
        let is_running = self.runtime.is_running();
        let mut any_changed = false;
        for (index, copies) in present.into_iter().enumerate() {
            let changed = freed.contains(&index) || copies != self.functions[index].copies;
            let unwatched = !self.refcount_sites().any(|site| usize::from(site.function) == index);
            if is_running && (changed || unwatched) {
                self.histories[index].was_replaced = true;
                self.histories[index].blind_ns += unchecked_ns;
                self.functions[index].copies = copies;
                any_changed |= changed;
            }
        }
        Ok(any_changed)
    }

    /// Removes the watchpoints. After an exec, nothing that was noted is left in the process.
    pub fn finish(mut self, after_exec: bool) -> Result<Summary> {
        let codes: Vec<u64> = self.refcount_sites().map(|site| site.code).collect();
        // Before the window closes, so that a frame without a note is older than the window.
        let frames =
            if after_exec { Vec::new() } else { stacks::frames_of(self.process, self.runtime, &codes) };
        // A clock that missed an arrival shows a running thread as off the CPU.
        let asleep = if frames.is_empty() { BTreeSet::new() } else { self.process.sleeping_threads() };
        let clocks: Vec<_> = self.kernel.clocks().filter(|clock| asleep.contains(&clock.thread())).collect();
        let (notes, unseen_since_ns, closed_ns) = if self.is_armed() {
            let closed_ns = self.close()?;
            (self.current_notes()?, self.opened_ns, closed_ns)
        } else {
            (HashMap::new(), u64::MAX, monotonic_ns())
        };
        let mut open_calls = self.noted_calls(&notes, closed_ns);
        // After a break, a frame without a note may be younger than the window.
        let unseen_since_ns = if self.state.get()?.breaks == 0 { unseen_since_ns } else { u64::MAX };
        open_calls.extend(in_flight::unnoted(
            &frames,
            &notes,
            &self.plan,
            clocks.into_iter(),
            (unseen_since_ns, closed_ns),
        ));
        if !after_exec {
            self.follow_selectors()?;
        }
        self.release();
        let cost = self.cost()?;
        self.windows.unhandled_hits = self.kernel_hits.saturating_sub(cost.hits);
        Ok(Summary {
            duration_ns: closed_ns - self.windows.first_opened_ns,
            counters: self.kernel.counters()?,
            calibration: self.meter.calibration,
            windows: self.windows,
            histories: self.histories,
            open_calls,
            cost,
        })
    }
}
