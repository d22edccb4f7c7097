//! One traced process, from its birth or the start of the trace to its exit or its next exec.

mod libraries;
mod looking;

use std::collections::HashMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use perfx_common::process::{Usage, window};

use self::libraries::Listing;
use super::cost::Cost;
use super::coverage::Coverage;
use super::drivers::Drivers;
use super::guard::{self, Guard};
use super::native::Natives;
use super::open_calls::{Noted, Stacks};
use super::rig::Rig;
use super::tally::Tally;
use super::uprobes::Uprobes;
use super::{Aim, Engine, Fate, Probes, monotonic_ns};
use crate::error::{Error, Result};
use crate::model::Warning;
use crate::target::vitals::Vitals;
use crate::target::{Process, Runtime};

struct Python<'a> {
    runtime: Rc<Runtime>,
    probes: Box<dyn Probes + 'a>,
    /// What the probes were last asked to report.
    aims: Vec<Aim>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lineage {
    /// The process that the trace was given.
    Root,
    /// It was forked during the trace, and still runs its parent's program.
    Fork,
    Other,
}

pub struct Member<'a> {
    pub process: Process,
    pub key: u64,
    /// When perfx first saw the program that the process runs.
    pub adopted_ns: u64,
    /// It is followed only so that a helper in it can be told to go.
    pub is_bystander: bool,
    pub lineage: Lineage,
    /// It does none of the program's work: it is a pool's resource tracker, or was a master when the trace began.
    pub is_caretaker: bool,
    /// Why its probes are not as they should be.
    pub failure: Option<Error>,
    rig: &'a Rig<'a>,
    python: Option<Python<'a>>,
    natives: Natives<'a>,
    drivers: Drivers<'a>,
    libraries: Listing,
    coverage: Coverage,
    window: u32,
    guard: Option<Guard>,
    usage: Usage,
    cost: Cost,
    /// When the guard last decided, and the cost by then.
    guarded: (Instant, f64),
    next_look: Instant,
    /// The armed time up to the last look at its libraries.
    libraries_seen_ns: u64,
    ended_unseen: u64,
    /// Since when it is known to run Python, if no helper in it tells of its imports.
    unheard_since_ns: Option<u64>,
    has_landmarks: bool,
    /// Those that tell of pytest's tests. `None` until they have been tried.
    test_probes: Option<Uprobes>,
    /// The first reading in the trace, and the latest.
    vitals: Option<(Vitals, Vitals)>,
}

impl<'a> Member<'a> {
    /// Its gate is open from `since_ns` on, if that is given.
    pub fn new(rig: &'a Rig<'a>, process: Process, key: u64, since_ns: Option<u64>) -> Self {
        let mut coverage = Coverage::default();
        (coverage.since_ns, coverage.opened_ns) = (since_ns.unwrap_or(0), since_ns);
        let is_python =
            |path: &String| path.rsplit('/').next().is_some_and(|name| name.starts_with("python"));
        let command =
            process.executable().filter(is_python).map(|_| process.command_line()).unwrap_or_default();
        Self {
            unheard_since_ns: (!command.is_empty()).then(monotonic_ns),
            is_caretaker: command.contains(".resource_tracker import main"),
            lineage: Lineage::Other,
            natives: Natives::new(rig, process.pid, since_ns.is_some()),
            drivers: Drivers::new(rig, process.pid, key, since_ns.is_some()),
            libraries: Listing::default(),
            process,
            key,
            adopted_ns: monotonic_ns(),
            is_bystander: false,
            failure: None,
            rig,
            python: None,
            coverage,
            window: window::FIRST,
            guard: rig.budget.map(Guard::new),
            usage: Usage::default(),
            cost: Cost::default(),
            guarded: (Instant::now(), 0.0),
            next_look: Instant::now(),
            libraries_seen_ns: 0,
            ended_unseen: 0,
            has_landmarks: false,
            test_probes: None,
            vitals: None,
        }
    }

    /// A forked child has its parent's functions from birth, and only a helper follows it there.
    pub fn inherit(&mut self, parent: &Self) {
        (self.unheard_since_ns, self.lineage) = (parent.unheard_since_ns, Lineage::Fork);
        let functions = parent.coverage.sights.iter().map(|(&function, sight)| (function, sight.is_covered));
        for (function, is_covered) in functions.filter(|_| !self.is_bystander) {
            let stays = self.rig.engine == Engine::Hook && parent.is_armed();
            self.coverage.sights.entry(function).or_default().is_covered = is_covered && stays;
        }
    }

    /// The same process, after it has executed another program at `at_ns`.
    pub fn successor(&self, at_ns: u64, is_running: bool) -> Result<Self> {
        // The kernel has done that too, but a look may have been under way.
        self.rig.kernel.landmarks.remove(self.key);
        let mut next = Self::new(self.rig, self.process.try_clone()?, self.key, None);
        (next.window, next.is_bystander) = (self.window, self.is_bystander);
        next.lineage = if self.lineage == Lineage::Root { Lineage::Root } else { Lineage::Other };
        (next.usage, next.adopted_ns) = (self.rig.kernel.usage(self.key), at_ns);
        if is_running {
            next.arm()?;
            // Nothing is missed until it has one of the functions, and the looks keep count of that.
            (next.coverage.since_ns, next.coverage.opened_ns) = (at_ns, Some(at_ns));
        }
        Ok(next)
    }

    pub fn has_functions(&self) -> bool {
        !self.coverage.sights.is_empty()
    }

    /// Its coverage so far, and how many of its calls have ended unseen.
    pub fn books(&self) -> (&Coverage, u64) {
        (&self.coverage, self.ended_unseen)
    }

    pub fn runtime(&self) -> Option<&Runtime> {
        self.python.as_ref().map(|python| &*python.runtime)
    }

    pub fn is_busy(&self) -> bool {
        self.python.as_ref().is_some_and(|python| python.probes.is_busy())
    }

    fn is_armed(&self) -> bool {
        self.coverage.opened_ns.is_some()
    }

    fn switch(&mut self, window: Option<u32>) -> Result<()> {
        let probed = self.drivers.switch(&self.process, window.is_some());
        self.tell_of_drivers(probed);
        self.python.iter_mut().try_for_each(|python| python.probes.switch(window))?;
        self.natives.switch(window.is_some())
    }

    /// Opens a window, unless one is open. The first one starts the process's part in the trace.
    pub fn arm(&mut self) -> Result<()> {
        if self.is_armed() {
            return Ok(());
        }
        self.look_if_code_is_gone();
        self.meter();
        self.window += 1;
        self.rig.kernel.gates.set(self.key, self.window)?;
        self.switch(Some(self.window))?;
        let now_ns = monotonic_ns();
        if self.coverage.since_ns == 0 {
            (self.coverage.since_ns, self.guarded) = (now_ns, (Instant::now(), self.cost.total_ns));
        }
        self.coverage.opened_ns = Some(now_ns);
        Ok(())
    }

    /// Returns when the window closed, and the calls that were in progress.
    fn close(&mut self, ended_ns: Option<u64>) -> Result<(u64, Noted)> {
        let kernel = &self.rig.kernel;
        kernel.gates.set(self.key, window::CLOSED)?;
        let (closed_ns, was_armed) = (ended_ns.unwrap_or_else(monotonic_ns), self.is_armed());
        self.meter();
        self.coverage.close(closed_ns);
        self.switch(None)?;
        if self.usage.hits.iter().all(|&hits| hits == 0) {
            return Ok((closed_ns, Noted::default()));
        }
        // An exec is a break, but the calls that it ended were real.
        let generation = self.usage.generation(self.window);
        let is_trusted = |call: &perfx_common::calls::Call| {
            was_armed && generation.wrapping_sub(call.generation) <= u32::from(ended_ns.is_some())
        };
        let fate = |frame, call: &_| {
            self.python.as_ref().map_or(Fate::Open, |python| python.probes.fate(frame, call))
        };
        let noted = Noted::take(kernel, (self.process.pid, self.key), is_trusted, closed_ns, fate);
        self.ended_unseen += noted.ended_unseen;
        Ok((closed_ns, noted))
    }

    /// Closes the window, if one is open, and gives up on the calls in progress.
    pub fn pause(&mut self) -> Result<()> {
        if self.is_armed() {
            self.cut()?;
            self.coverage.gaps += 1;
        }
        Ok(())
    }

    /// Pauses, and keeps the process from waiting for perfx.
    pub fn step_away(&mut self) -> Result<()> {
        self.pause()?;
        self.python.iter_mut().for_each(|python| python.probes.step_away());
        Ok(())
    }

    fn cut(&mut self) -> Result<()> {
        for call in self.close(None)?.1.open {
            if let Some(sight) = self.coverage.sights.get_mut(&call.function) {
                sight.cut_calls += 1;
                sight.longest_cut_ns = sight.longest_cut_ns.max(call.age_ns);
            }
        }
        Ok(())
    }

    fn meter(&mut self) {
        let watchpoints =
            self.python.as_ref().filter(|_| self.is_armed()).map_or(0, |python| python.probes.watchpoints());
        let before = std::mem::replace(&mut self.usage, self.rig.kernel.usage(self.key));
        self.cost.add(&Cost::between(&before, &self.usage, &self.rig.prices, watchpoints));
        let driver_hits = self.usage.driver.hits.saturating_sub(before.driver.hits);
        self.cost.total_ns += driver_hits as f64 * self.rig.driver_hit_ns.get();
    }

    /// True if the process is still there to be read.
    pub fn read_vitals(&mut self) -> bool {
        let Some(now) = self.has_functions().then(|| self.process.vitals()).flatten() else { return false };
        self.look_at_drivers();
        self.rig.registry.lock().working.insert(self.process.pid);
        self.vitals = Some((self.vitals.take().map_or_else(|| now.clone(), |(first, _)| first), now));
        true
    }

    /// How soon [`Self::guard`] should run again.
    pub fn patience(&self) -> Duration {
        self.guard.as_ref().map_or(guard::TICK, Guard::tick)
    }

    /// Arms or disarms the probes, as the budget allows. False if it does not.
    pub fn guard(&mut self) -> Result<bool> {
        self.meter();
        let (then, cost_then) = std::mem::replace(&mut self.guarded, (Instant::now(), self.cost.total_ns));
        let (elapsed, cost_ns) = (self.guarded.0 - then, self.cost.total_ns - cost_then);
        let allowed = self.guard.as_mut().is_none_or(|guard| guard.allows(elapsed, cost_ns));
        if allowed { self.arm() } else { self.pause() }.map(|()| allowed)
    }

    /// One process's trouble does not end the trace of the others.
    pub fn fail(&mut self, error: Error) {
        if self.process.has_exited() {
            return;
        }
        let warning =
            Warning::NotProbed { pid: self.process.pid, cause: error.cause.clone(), fix: error.fix.clone() };
        if self.coverage.since_ns != 0 && self.has_functions() && self.rig.warn(warning.clone()) {
            self.rig.say(format!("perfx: warning: {warning}"));
        }
        self.note_refusal(&error);
        self.failure = Some(error);
    }

    /// Closes the books. `ended_ns` is given if the process has exited or executed since.
    pub fn settle(&mut self, tally: &mut Tally, ended_ns: Option<u64>) -> Result<()> {
        let mut stacks = Stacks::default();
        if ended_ns.is_none() {
            self.look_for_the_last_time();
            if let Some(python) = &mut self.python {
                let blocks = self.rig.selection.blocks.len();
                let covered = python.probes.covered().unwrap_or_default().into_iter();
                let codes: HashMap<u64, u16> =
                    covered.filter(|&(_, function)| usize::from(function) >= blocks).collect();
                stacks = Stacks::read(&self.rig.kernel, (&self.process, self.key), &python.runtime, &codes);
            }
        }
        let opened_ns = self.coverage.opened_ns;
        let (closed_ns, mut noted) = self.close(ended_ns)?;
        // After a break or a blind spell, a frame without a note may be younger than the window.
        let saw_all =
            self.usage.breaks == 0 && self.coverage.sights.values().all(|sight| sight.blind_ns == 0);
        let unseen_since_ns = opened_ns.filter(|_| saw_all).unwrap_or(u64::MAX);
        noted.open.extend(stacks.unnoted(&noted, self.process.pid, unseen_since_ns, closed_ns));
        self.coverage.lap(closed_ns, []);
        if self.coverage.since_ns != 0 {
            tally.add(self.process.pid, &self.coverage, closed_ns, &noted.open);
            let is_to_the_end = ended_ns.is_none() && self.read_vitals();
            tally.add_vitals(self.process.pid, self.vitals.take(), is_to_the_end);
        }
        if ended_ns.is_some() {
            self.rig.registry.lock().working.remove(&self.process.pid);
        }
        self.meter();
        tally.cost.add(&self.cost);
        tally.ended_unseen += self.ended_unseen;
        tally.python =
            tally.python.or(self.runtime().filter(|_| self.has_functions()).map(|runtime| runtime.version));
        Ok(())
    }

    /// Whether it may have imported and called the functions after the last look, and then exited, or
    /// executed another program at `exec_ns`. A fork that does that has seldom run any Python. A root
    /// that is older than the trace leaves the functions to its descendants.
    pub fn may_have_gone_unseen(&self, started_ns: Option<u64>, exec_ns: Option<u64>) -> bool {
        let ran_python =
            |since_ns| exec_ns.is_none_or(|exec_ns| since_ns < exec_ns && self.lineage != Lineage::Fork);
        self.unheard_since_ns.is_some_and(ran_python)
            && started_ns
                .is_some_and(|started_ns| started_ns <= self.adopted_ns || self.lineage != Lineage::Root)
            && !self.is_caretaker
            && !self.is_bystander
            && self.rig.selection.needs_python()
            && !self.has_functions()
    }

    /// Begins to remove whatever is in the process. [`Self::tick`] goes on with it.
    pub fn detach(&mut self) {
        self.is_bystander = true;
        self.python.iter_mut().for_each(|python| python.probes.detach());
    }
}
