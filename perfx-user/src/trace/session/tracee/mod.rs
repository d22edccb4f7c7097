//! One traced process, from its birth or the start of the trace to its exit or its next exec.

mod libraries;
mod looking;

use std::collections::HashMap;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::rc::Rc;
use std::time::Instant;

use perfx_common::hook::question;
use perfx_common::process::{Usage, window};
use perfx_results::error::{Error, Result};
use perfx_results::model::Warning;

use self::libraries::Listing;
use super::coverage::{Copies, Coverage, Times};
use super::guard::{Closed, Cpus, Interruption, Meter, Verdict};
use super::open_calls::{Noted, Stacks};
use super::stats::{Tally, Unseen};
use crate::cpython::Runtime;
use crate::process::Process;
use crate::process::usage::Vitals;
use crate::sys::clock::monotonic_ns;
use crate::trace::backend::bpf::uprobes::Uprobes;
use crate::trace::engines::{Aim, Engine, Fate, Probes};
use crate::trace::probes::drivers::Drivers;
use crate::trace::probes::native::Natives;
use crate::trace::rig::Rig;

/// An interpreter takes more CPU time than this to start.
const PYTHON_STARTUP_CPU_NS: u64 = 4_000_000;

struct Python<'a> {
    runtime: Rc<Runtime>,
    probes: Box<dyn Probes + 'a>,
    /// What the probes were last asked to report.
    aims: Vec<Aim>,
}

struct ClosedWindow {
    now: Times,
    /// The guard or the watchdog had ended it before `now`.
    was_interrupted: bool,
    noted: Noted,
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
    /// The key of the process that started it, if that is traced.
    pub parent: Option<u64>,
    /// It does none of the program's work: it is a pool's resource tracker, or a master.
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
    meter: Meter,
    /// The kernel's counts as they were when the last window closed.
    usage: Usage,
    /// When the last window closed.
    closed_ns: u64,
    next_look: Instant,
    /// The armed time up to the last look at its libraries.
    libraries_seen: Times,
    ended_unseen: u64,
    /// Since when it is known to run Python, if no helper in it tells of its imports.
    unheard_since_ns: Option<u64>,
    /// Its program's file. `None` if it was gone before perfx looked.
    executable: Option<String>,
    /// Why perfx cannot look for the functions in it, if it runs a Python that is not supported.
    unsupported: Option<Error>,
    /// The CPU time of the threads whose exits the kernel programs were too late to see.
    earlier_threads_cpu_ns: u64,
    has_landmarks: bool,
    /// Those that tell of pytest's tests. `None` until they have been tried.
    test_probes: Option<Uprobes>,
    /// The first reading in the trace, and the latest.
    vitals: Option<(Vitals, Vitals)>,
}

impl<'a> Member<'a> {
    /// Its gate is open from `since` on, if that is given.
    pub fn new(rig: &'a Rig<'a>, process: Process, key: u64, meter: Meter, since: Option<Times>) -> Self {
        let mut coverage = if process.has_exited() { Coverage::default() } else { Coverage::of(process.pid) };
        if let Some(since) = since {
            coverage.open(since);
        }
        let is_python =
            |path: &String| path.rsplit('/').next().is_some_and(|name| name.starts_with("python"));
        let executable = process.executable();
        let command =
            executable.clone().filter(is_python).map(|_| process.command_line()).unwrap_or_default();
        let ended_threads_cpu_ns = process.ended_threads_cpu_ns().unwrap_or(0);
        Self {
            executable,
            unsupported: None,
            earlier_threads_cpu_ns: ended_threads_cpu_ns.saturating_sub(rig.kernel.usage(key).exit.cpu_ns),
            unheard_since_ns: (!command.is_empty()).then(monotonic_ns),
            is_caretaker: command.contains(".resource_tracker import main"),
            lineage: Lineage::Other,
            parent: None,
            natives: Natives::new(rig, process.pid, key, since.is_some()),
            drivers: Drivers::new(rig, process.pid, key, since.is_some()),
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
            meter,
            usage: Usage::default(),
            closed_ns: 0,
            next_look: Instant::now(),
            libraries_seen: Times::default(),
            ended_unseen: 0,
            has_landmarks: false,
            test_probes: None,
            vitals: None,
        }
    }

    /// A forked child has its parent's functions from birth, and only a helper follows it there.
    pub fn inherit(&mut self, parent: &Self) {
        self.unheard_since_ns = parent.unheard_since_ns;
        self.lineage = Lineage::Fork;
        self.executable.clone_from(&parent.executable);
        let functions = parent.coverage.sights.iter().map(|(&function, sight)| (function, sight.is_covered));
        for (function, is_covered) in functions.filter(|_| !self.is_bystander) {
            let stays = self.rig.engine == Engine::Hook && parent.is_armed();
            self.coverage.sights.entry(function).or_default().is_covered = is_covered && stays;
        }
    }

    /// Its clocks at a moment in the past, as far as they can be told now.
    pub fn clocks_at(&self, wall_ns: u64) -> Times {
        let cpu_ns = Times::at(self.process.pid, wall_ns).cpu_ns.max(self.coverage.latest_cpu_ns());
        Times { wall_ns, cpu_ns }
    }

    /// The same process, after it has `executed` another program.
    pub fn successor(&self, executed: Times, is_running: bool) -> Result<Self> {
        // The kernel has done that too, but a look may have been under way.
        self.rig.kernel.landmarks.remove(self.key);
        let mut next = Self::new(self.rig, self.process.try_clone()?, self.key, self.meter.successor(), None);
        (next.window, next.is_bystander) = (self.window, self.is_bystander);
        next.lineage = if self.lineage == Lineage::Root { Lineage::Root } else { Lineage::Other };
        next.adopted_ns = executed.wall_ns;
        if is_running {
            next.coverage.start(executed);
            next.arm()?;
            if next.is_armed() {
                // Nothing is missed until it has one of the functions, and the looks keep count of that.
                next.coverage.open(executed);
            }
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

    /// Opens a window, unless one is open or the guard forbids it. The first attempt starts the
    /// process's part in the trace.
    pub fn arm(&mut self) -> Result<()> {
        if self.is_armed() {
            return Ok(());
        }
        self.look_if_code_is_gone();
        let watchpoints = self.python.as_ref().map_or(0, |python| python.probes.watchpoints());
        if !self.meter.open(self.window + 1, watchpoints)? {
            self.coverage.start(self.coverage.at(monotonic_ns()));
            self.coverage.gaps += 1;
            self.coverage.guard_gaps += 1;
            return Ok(());
        }
        self.window += 1;
        self.switch(Some(self.window))?;
        self.coverage.open(self.coverage.at(monotonic_ns()));
        Ok(())
    }

    /// Closes the window. `ended_ns` is given if the process has exited or executed since it opened.
    fn close(&mut self, ended_ns: Option<u64>) -> Result<ClosedWindow> {
        let Closed { usage, interruption } = self.meter.close()?;
        self.usage = usage;
        let now = self.coverage.at(ended_ns.unwrap_or_else(monotonic_ns));
        let closed = match interruption {
            Some(Interruption::OverBudget(at) | Interruption::Stopped(at)) => at,
            None => now,
        };
        self.coverage.gaps += u64::from(interruption.is_some());
        self.coverage.guard_gaps += u64::from(matches!(interruption, Some(Interruption::OverBudget(_))));
        let was_armed = self.is_armed();
        self.coverage.close(closed);
        self.closed_ns = closed.wall_ns;
        self.switch(None)?;
        let noted = self.take_calls_in_flight(was_armed, ended_ns.is_some());
        Ok(ClosedWindow { now, was_interrupted: interruption.is_some(), noted })
    }

    fn take_calls_in_flight(&mut self, was_armed: bool, has_ended: bool) -> Noted {
        if self.usage.hits.iter().all(|&hits| hits == 0) {
            return Noted::default();
        }
        // An exec is a break, but the calls that it ended were real.
        let generation = self.usage.generation(self.window);
        let is_trusted = |call: &perfx_common::calls::Call| {
            was_armed && generation.wrapping_sub(call.generation) <= u32::from(has_ended)
        };
        let fate = |frame, call: &_| {
            self.python.as_ref().map_or(Fate::Open, |python| python.probes.fate(frame, call))
        };
        let noted =
            Noted::take(&self.rig.kernel, (self.process.pid, self.key), is_trusted, self.closed_ns, fate);
        self.ended_unseen += noted.ended_unseen;
        noted
    }

    /// Closes the window, if one is open, and gives up on the calls in progress.
    pub fn pause(&mut self) -> Result<()> {
        if self.is_armed() {
            self.cut()?;
        }
        Ok(())
    }

    /// Pauses, and keeps the process from waiting for perfx.
    pub fn step_away(&mut self) -> Result<()> {
        self.coverage.gaps += u64::from(self.is_armed());
        self.pause()?;
        self.python.iter_mut().for_each(|python| python.probes.step_away());
        Ok(())
    }

    /// Leaves the time for which the helper steps aside out of the coverage.
    pub fn note_absence(&mut self, told: u64, at_ns: u64) -> Result<()> {
        match told {
            question::STACK_LOW | question::TOOL_ID_LOST => {
                self.coverage.begin_absence(Times::at(self.process.pid, at_ns));
            }
            question::MISSED_EARLIER => self.coverage.begin_absence_from_the_start(),
            question::STACK_RECOVERED => self.coverage.end_absence(self.coverage.at(at_ns)),
            _ => {}
        }
        // The calls in progress will have no end, and would otherwise pass for open ones.
        if told == question::TOOL_ID_LOST && self.is_armed() && !self.process.has_exited() {
            self.cut()?;
            self.arm()?;
        }
        Ok(())
    }

    fn cut(&mut self) -> Result<()> {
        let closed = self.close(None)?;
        self.count_as_cut(&closed.noted);
        Ok(())
    }

    fn count_as_cut(&mut self, noted: &Noted) {
        for call in &noted.open {
            if let Some(sight) = self.coverage.sights.get_mut(&call.function) {
                sight.cut_calls += 1;
                sight.longest_cut_ns = sight.longest_cut_ns.max(call.age_ns);
            }
        }
    }

    /// True if the process is still there to be read.
    pub fn read_vitals(&mut self) -> bool {
        let Some(now) = self.has_functions().then(|| self.process.vitals()).flatten() else { return false };
        self.look_at_drivers();
        self.meter.set_cpus(Cpus {
            affinity: now.affinity.iter().copied().collect(),
            quota: now.quota.map(|quota| quota.cpus),
        });
        self.rig.registry.lock().working.insert(self.process.pid);
        self.vitals = Some((self.vitals.take().map_or_else(|| now.clone(), |(first, _)| first), now));
        true
    }

    /// Closes a window that the guard or the watchdog has ended, or opens one if the guard allows.
    pub fn follow_guard(&mut self) -> Result<()> {
        match self.meter.verdict() {
            Verdict::Leave => Ok(()),
            Verdict::Close => self.cut(),
            Verdict::Arm => self.arm(),
        }
    }

    /// When its last window closed. It is zero if none has.
    pub fn closed_ns(&self) -> u64 {
        self.closed_ns
    }

    /// One process's trouble does not end the trace of the others.
    pub fn fail(&mut self, error: Error) {
        if self.process.has_exited() {
            return;
        }
        let warning = Warning::NotProbed {
            pid: self.process.pid.into(),
            cause: error.cause.clone(),
            fix: error.fix.clone(),
        };
        if self.coverage.since.is_some() && self.has_functions() && self.rig.warn(warning.clone()) {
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
        let ClosedWindow { now, was_interrupted, mut noted } = self.close(ended_ns)?;
        if was_interrupted {
            // Those calls may have ended unseen since. Any that has not is found on its thread's stack.
            self.count_as_cut(&std::mem::take(&mut noted));
        }
        // After a break or a blind spell, a frame without a note may be younger than the window.
        let saw_all = !was_interrupted
            && self.usage.breaks == 0
            && self.coverage.sights.values().all(|sight| sight.blind.wall_ns == 0);
        let unseen_since_ns = opened_ns.filter(|_| saw_all).unwrap_or(u64::MAX);
        noted.open.extend(stacks.unnoted(&noted, self.process.pid, unseen_since_ns, now.wall_ns));
        self.coverage.lap(now.wall_ns, []);
        tally.unseen.add(self.unseen_copies(now));
        if self.coverage.since.is_some() {
            tally.add(self.process.pid, &self.coverage, now, &noted.open);
            let is_to_the_end = ended_ns.is_none() && self.read_vitals();
            tally.add_vitals(self.process.pid, self.vitals.take(), is_to_the_end);
        }
        if ended_ns.is_some() {
            self.rig.registry.lock().working.remove(&self.process.pid);
        }
        tally.cost.add(&self.meter.cost());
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
            && self.coverage.copies == Copies::None
            && !self.is_bystander
            && self.rig.selection.needs_python()
            && !self.has_functions()
    }

    /// The time in which a process without any of the functions may have run them, up to `now_ns`.
    /// That is the time since the last look, or all of it if perfx could not read its interpreter.
    pub fn time_in_doubt(&self, now_ns: u64) -> Times {
        let now = self.coverage.at(now_ns);
        match self.python {
            Some(_) => self.coverage.since_last_lap(now),
            None => self.coverage.life(now),
        }
    }

    pub fn unseen_copies(&self, now: Times) -> Unseen {
        self.coverage.unseen_copies(now, self.meter.cost().hits > 0)
    }

    /// Why perfx cannot look for the functions in this process, if it runs a Python that is not supported.
    pub fn unsupported(&self) -> Option<&Error> {
        self.unsupported.as_ref().filter(|_| self.python.is_none() && self.rig.selection.needs_python())
    }

    /// Takes the last figures of a process that has exited. Returns how it ended, if the kernel has told.
    pub fn note_exit(&mut self) -> Option<ExitStatus> {
        let exit = self.rig.kernel.usage(self.key).exit;
        self.coverage.stop_clock(self.earlier_threads_cpu_ns + exit.cpu_ns);
        let life = self.coverage.life(self.coverage.at(monotonic_ns()));
        if self.executable.is_none() && life.cpu_ns >= PYTHON_STARTUP_CPU_NS {
            self.unheard_since_ns.get_or_insert(self.adopted_ns);
        }
        (exit.is_known != 0).then(|| ExitStatus::from_raw(exit.status.cast_signed()))
    }

    /// Begins to remove whatever is in the process. [`Self::tick`] goes on with it.
    pub fn detach(&mut self) {
        self.is_bystander = true;
        self.python.iter_mut().for_each(|python| python.probes.detach());
    }
}
