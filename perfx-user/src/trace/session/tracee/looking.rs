//! Keeps a process's probes on the code that the selectors lead to, as that changes.

use std::collections::HashSet;
use std::rc::Rc;
use std::time::{Duration, Instant};

use perfx_results::error::{Error, ErrorKind, Result};
use perfx_results::model::Warning;

use super::{Lineage, Member, Python};
use crate::cpython::{READS_PER_LOOKUP, Runtime};
use crate::sys::clock::monotonic_ns;
use crate::trace::engines::hook::{self, Hook};
use crate::trace::engines::interpreter_uprobes::Frames;
use crate::trace::engines::watch::Watch;
use crate::trace::engines::{Aim, Engine, Probes, capabilities};
use crate::trace::probes::pytest;

const SOONEST: Duration = Duration::from_millis(10);
/// While a native library is still to come.
const WAITING: Duration = Duration::from_millis(100);
const LATEST: Duration = Duration::from_secs(1);
/// Looking takes at most one part in this many of perfx's time, for each process.
const THRIFT: u32 = 20;

impl<'a> Member<'a> {
    /// Goes on with whatever is due.
    pub fn tick(&mut self) {
        let is_due = match self.python.as_mut().map_or(Ok(false), |python| python.probes.tick()) {
            Ok(is_due) => is_due,
            Err(error) => {
                self.fail(error);
                false
            }
        };
        if is_due || Instant::now() >= self.next_look {
            self.look();
        }
    }

    pub fn look(&mut self) {
        let started = Instant::now();
        if let Err(error) = self.look_at_python(true).and(self.look_at_libraries(false)) {
            self.fail(error);
        }
        self.look_at_drivers();
        self.look_for_compiled_code();
        self.look_for_copiers();
        // A young process is still importing, which only a helper would tell of.
        let has_helper =
            self.python.is_some() && self.rig.engine == Engine::Hook && self.unheard_since_ns.is_none();
        let is_told = has_helper && !self.may_miss_copies();
        let is_settled =
            (self.has_functions() || is_told) && self.coverage.sights.values().all(|sight| sight.is_covered);
        let age = Duration::from_nanos(monotonic_ns().saturating_sub(self.adopted_ns));
        let latest = if self.natives.is_complete() { LATEST } else { WAITING };
        let pause = if is_settled { latest } else { (age / 8).clamp(SOONEST, latest) };
        self.next_look = Instant::now() + pause.max(started.elapsed() * if is_settled { THRIFT } else { 2 });
    }

    pub(super) fn look_for_the_last_time(&mut self) {
        if !self.is_bystander {
            self.look_for_compiled_code();
            // Only the coverage is of use now.
            let _ = self.look_at_python(false).and(self.look_at_libraries(false));
            self.look_for_copiers();
        }
    }

    /// Watchpoints on code that was freed while they were off would fire for other objects.
    pub(super) fn look_if_code_is_gone(&mut self) {
        let Some(python) = self.python.as_ref().filter(|python| python.probes.aims_between_windows()) else {
            return;
        };
        let heap = python.runtime.heap(READS_PER_LOOKUP);
        if !python.aims.iter().all(|aim| aim.copy.is_loaded(&heap)) {
            self.look();
        }
    }

    /// Gives a helper to a process that has none of the functions, so that its forks have it.
    pub fn prepare_for_forks(&mut self) {
        if let Some(python) = self.python.as_mut().filter(|python| python.aims.is_empty()) {
            // Without it each worker gets its own, a little later.
            let _ = python.probes.aim(&[]);
        }
    }

    /// Takes a question from the helper, whose thread waits until [`Self::catch_up`].
    pub fn hear(&mut self, words: [u64; 4]) {
        if let Err(error) = self.find_python() {
            self.note_refusal(&error);
        }
        self.unheard_since_ns.take_if(|_| self.python.is_some());
        if hook::pauses_for_libraries(words)
            && let Err(error) = self.look_at_libraries(true)
        {
            self.fail(error);
        }
        if hook::pauses_for_libraries(words) {
            self.look_at_drivers();
        }
        let Some(python) = &mut self.python else { return hook::decline(&self.process, words) };
        let heard = python.probes.hear(words);
        if heard.are_late {
            self.coverage.lap(monotonic_ns(), heard.functions.iter().copied());
        }
        for function in heard.functions {
            // One that was uncovered stays so until a look has booked that time.
            if !self.coverage.sights.contains_key(&function) {
                self.coverage.cover([function]);
            }
        }
    }

    pub fn catch_up(&mut self) {
        self.python.iter_mut().for_each(|python| python.probes.catch_up());
    }

    pub(super) fn note_refusal(&self, error: &Error) {
        let mut registry = self.rig.registry.lock();
        self.rig.selection.choices().for_each(|choice| registry.note_miss(choice, error.clone()));
    }

    fn find_python(&mut self) -> Result<()> {
        let rig = self.rig;
        let is_needed = rig.engine == Engine::Hook || rig.selection.needs_python() && !self.is_bystander;
        // A native function can be called from Python too.
        let lacks_landmarks =
            !self.has_landmarks && !self.is_bystander && rig.telemetry.reach.explanations.is_ok();
        if !lacks_landmarks && (self.python.is_some() || !is_needed) {
            return Ok(());
        }
        let found =
            Runtime::search(&self.process).or_else(|error| if is_needed { Err(error) } else { Ok(None) });
        let Some(runtime) = found?.map(Rc::new) else { return Ok(()) };
        if rig.follows_tests && !self.is_bystander && self.test_probes.is_none() {
            let followed = pytest::follow(rig, &self.process);
            if let Some(Error { cause, fix, .. }) =
                followed.as_ref().err().filter(|_| !self.process.has_exited()).cloned()
            {
                rig.warn(Warning::NotProbed { pid: self.process.pid.into(), cause, fix });
            }
            self.test_probes = Some(followed.unwrap_or_default());
        }
        if let Some(landmarks) = runtime.landmarks().filter(|_| lacks_landmarks) {
            // A forked child has its parent's already, with the collections that it has claimed since.
            self.has_landmarks = rig.kernel.landmarks.add(self.key, landmarks);
        }
        if self.python.is_some() || !is_needed {
            return Ok(());
        }
        let (process, shared) = (self.process.try_clone()?, Rc::clone(&runtime));
        let mut probes: Box<dyn Probes + 'a> = match rig.engine {
            Engine::Watch => Box::new(Watch::new(rig, process, self.key, shared)),
            Engine::Hook => Box::new(Hook::new(rig, process, shared)?),
            Engine::Usdt | Engine::Uprobe => Box::new(Frames::new(rig, process, self.key, shared)),
        };
        if self.is_bystander {
            probes.detach();
        } else {
            probes.switch(self.is_armed().then_some(self.window))?;
        }
        if self.lineage != Lineage::Fork {
            self.unheard_since_ns.get_or_insert_with(monotonic_ns);
        }
        rig.pythons.update(|count| count + 1);
        self.python = Some(Python { runtime, probes, aims: Vec::new() });
        Ok(())
    }

    fn look_at_python(&mut self, may_aim: bool) -> Result<()> {
        // An interpreter that is starting looks broken, so this counts only if nothing matches.
        if let Err(error) = self.find_python() {
            if Runtime::is_unsupported(&error) {
                self.rig.registry.lock().unsupported = Some(error.clone());
                if !self.is_bystander {
                    self.unsupported = Some(error.clone());
                }
            }
            self.note_refusal(&error.with_kind(ErrorKind::NotLoaded));
        }
        let rig = self.rig;
        let Some(python) = self.python.as_mut().filter(|_| !self.is_bystander) else {
            self.coverage.lap(monotonic_ns(), []);
            return Ok(());
        };
        let runtime = Rc::clone(&python.runtime);
        let (looked_ns, mut matches) = (monotonic_ns(), rig.selection.find(&runtime));
        // A module may be only half imported.
        matches.misses = matches
            .misses
            .into_iter()
            .map(|(choice, miss)| (choice, miss.with_kind(ErrorKind::NotLoaded)))
            .collect();
        let mut aims = rig.aims(&runtime, matches);
        // A name can be gone for a moment, as in a reload, while its code runs on.
        let (found, heap) = (functions(&aims, |_| true), runtime.heap(READS_PER_LOOKUP));
        aims.extend(
            python
                .aims
                .iter()
                .filter(|old| !found.contains(&old.function) && old.copy.is_loaded(&heap))
                .cloned(),
        );
        // An interpreter that is shutting down frees everything, and replaces nothing.
        let Some(covered) = python.probes.covered().filter(|_| runtime.is_running()) else { return Ok(()) };

        let is_covered = |covered: &HashSet<(u64, u16)>, aim: &Aim| covered.contains(&aim.pair());
        let missing = functions(&aims, |aim| !is_covered(&covered, aim) && !python.probes.will_catch(aim));
        let reported: HashSet<u16> = covered.iter().map(|&(_, function)| function).collect();
        let gone = functions(&python.aims, |old| !reported.contains(&old.function));
        self.coverage.lap(looked_ns, missing.union(&gone).copied());
        self.coverage.cover(reported.difference(&missing).copied());
        // A helper that has been asked once for this code would only give the same result again.
        let was_tried = aims == python.aims && (rig.engine == Engine::Hook || self.failure.is_some());
        let has_lost_code = rig.engine != Engine::Hook && !gone.is_empty();
        if !may_aim || was_tried || missing.is_empty() && !has_lost_code {
            return Ok(());
        }

        let reopens = python.probes.aims_between_windows() && self.coverage.opened_ns.is_some();
        python.aims.clone_from(&aims);
        if reopens {
            self.cut()?;
        }
        let Some(python) = &mut self.python else { return Ok(()) };
        let aimed = capabilities::check(rig.engine, &self.process, &runtime, &aims, |function| {
            rig.registry.lock().entries[usize::from(function)].name.clone()
        });
        let aimed = aimed.and_then(|()| python.probes.aim(&aims));
        if aimed.is_err() && rig.engine != Engine::Hook {
            python.probes.aim(&[])?;
        }
        let covered = python.probes.covered().unwrap_or_default();
        if reopens {
            self.arm()?;
        }
        let missing = functions(&aims, |aim| !is_covered(&covered, aim));
        self.coverage.lap(monotonic_ns(), missing.iter().copied());
        self.coverage.cover(functions(&aims, |aim| !missing.contains(&aim.function)));
        self.failure = None;
        aimed
    }

    /// While the process `is_held`, nothing in a new library can have been called.
    fn look_at_libraries(&mut self, is_held: bool) -> Result<()> {
        if self.is_bystander || self.natives.is_complete() {
            return Ok(());
        }
        let (found, outcome) = self.natives.find(&self.process);
        let armed = self.coverage.armed(self.coverage.at(monotonic_ns()));
        let doubt = armed - std::mem::replace(&mut self.libraries_seen, armed);
        for function in found {
            let sight = self.coverage.sights.entry(function).or_default();
            // A helper holds a forked child back until its parent's functions have their uprobes.
            let is_in_time = is_held || sight.is_covered || self.natives.was_found_early(function);
            if !is_in_time && doubt.wall_ns > sight.blind.wall_ns {
                sight.blind = doubt;
            }
            sight.is_covered = outcome.is_ok();
        }
        outcome
    }
}

fn functions(aims: &[Aim], is_wanted: impl Fn(&Aim) -> bool) -> HashSet<u16> {
    aims.iter().filter(|aim| is_wanted(aim)).map(|aim| aim.function).collect()
}
