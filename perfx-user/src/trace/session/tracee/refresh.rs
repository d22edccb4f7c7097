//! Keeps a process's probes on the code that the selectors lead to, as that changes.

use std::collections::HashSet;
use std::rc::Rc;
use std::time::{Duration, Instant};

use perfx_results::error::{ErrorKind, Result};

use super::{Origin, Python, Tracee};
use crate::cpython::{READS_PER_LOOKUP, Runtime};
use crate::sys::clock::monotonic_ns;
use crate::trace::diagnostics::not_probed;
use crate::trace::engines::{DisarmReason, Probed};
use crate::trace::function_set::{FunctionSet, ProbeTarget, functions_of};
use crate::trace::ids::FunctionId;
use crate::trace::probes::pytest;

const MIN_INTERVAL: Duration = Duration::from_millis(10);
const MAX_INTERVAL: Duration = Duration::from_secs(1);
/// This replaces `MAX_INTERVAL` while a native function's library is still to be loaded.
const MAX_INTERVAL_FOR_LIBRARIES: Duration = Duration::from_millis(100);
/// Once a process's probes are in place, refreshing them takes at most one part in this many of perfx's time.
const DUTY_CYCLE_DIVISOR: u32 = 20;

impl Tracee<'_> {
    /// Lets the engine go on with its work, and refreshes the probes if that is due.
    pub fn tick(&mut self) {
        let polled = self.python.as_mut().map_or(Ok(false), |python| python.engine.poll());
        let is_requested = polled.unwrap_or_else(|error| {
            self.fail(error);
            false
        });
        if is_requested || Instant::now() >= self.next_refresh {
            self.refresh_probes();
        }
    }

    pub fn refresh_probes(&mut self) {
        let started = Instant::now();
        let python = self.find_stale_targets().map_or(Ok(()), |targets| self.set_targets(&targets));
        let natives = self.find_native_functions(false);
        if let Err(error) = python.and(natives) {
            self.fail(error);
        }
        self.refresh_drivers();
        self.check_for_compiled_code();
        self.check_for_copies();
        self.next_refresh = Instant::now() + self.refresh_interval(started.elapsed());
    }

    /// Brings the coverage up to date at the end of the trace, when new probes would be of no use.
    pub(super) fn refresh_coverage(&mut self) {
        if self.is_ignored {
            return;
        }
        self.check_for_compiled_code();
        self.find_stale_targets();
        let _ = self.find_native_functions(false);
        self.check_for_copies();
    }

    /// Refreshes the probes if any watched code object has been freed while they were disarmed. Its
    /// watchpoint would otherwise fire for whatever object has reused the memory.
    pub(super) fn refresh_if_code_is_freed(&mut self) {
        if self.context.capabilities().uses_watchpoints
            && let Some(python) = &self.python
        {
            let heap = python.runtime.heap(READS_PER_LOOKUP);
            if !python.targets.iter().all(|target| target.copy.is_loaded(&heap)) {
                self.refresh_probes();
            }
        }
    }

    /// Returns the time until the next refresh. A young process is still importing, so it is refreshed often
    /// unless a helper reports its imports.
    fn refresh_interval(&mut self, last_took: Duration) -> Duration {
        let has_helper = self.helper().is_some() && self.unreported_since_ns.is_none();
        let is_kept_informed = has_helper && !self.may_miss_copies();
        let is_complete = (self.has_functions() || is_kept_informed)
            && self.coverage.functions.values().all(|function| function.is_covered);
        let longest = if self.natives.is_waiting() { MAX_INTERVAL_FOR_LIBRARIES } else { MAX_INTERVAL };
        if is_complete {
            return longest.max(last_took * DUTY_CYCLE_DIVISOR);
        }
        let age = Duration::from_nanos(monotonic_ns().saturating_sub(self.added_ns));
        (age / 8).clamp(MIN_INTERVAL, longest).max(last_took * 2)
    }

    /// Gives a helper to a process that has none of the functions, so that its forks have it from birth.
    pub fn prepare_for_forks(&mut self) {
        if let Some(python) = self.python.as_mut().filter(|python| python.targets.is_empty()) {
            // If this fails, each worker gets its own helper a little later.
            let _ = python.engine.set_targets(&[]);
        }
    }

    /// Looks for the interpreter, if the engine or the explanations still need it.
    pub(super) fn find_python(&mut self) -> Result<()> {
        let context = self.context;
        // With a helper, even an ignored process needs an engine, which tells an inherited helper to
        // uninstall itself.
        let is_probed =
            context.capabilities().has_helper || context.config.selection.needs_python() && !self.is_ignored;
        let needs_engine = is_probed && self.python.is_none();
        // The addresses are needed even if only native functions are traced, since their explanations show
        // their Python callers too.
        let needs_addresses = !self.has_interpreter_addresses
            && !self.is_ignored
            && context.backend.availability().explanations.is_ok();
        if !needs_engine && !needs_addresses {
            return Ok(());
        }
        let runtime = match Runtime::search(&self.process) {
            Ok(Some(runtime)) => runtime,
            Err(error) if is_probed => return Err(error),
            Ok(None) | Err(_) => return Ok(()),
        };
        if context.config.splits_by_test
            && !context.capabilities().has_helper
            && !self.is_ignored
            && self.test_probes.is_none()
        {
            self.follow_tests();
        }
        if needs_addresses && let Some(addresses) = runtime.addresses() {
            // A forked child already has a copy of its parent's entry in the backend's table of interpreters.
            // That entry also counts the garbage collections that have been charged to threads, so it must
            // not be overwritten, and `add_interpreter` leaves it as it is.
            self.has_interpreter_addresses =
                context.backend.processes().add_interpreter(self.key, &addresses);
        }
        if needs_engine { self.attach_engine(Rc::new(runtime)) } else { Ok(()) }
    }

    fn follow_tests(&mut self) {
        let mut uprobes = self.context.backend.uprobes(self.process.pid, None);
        if let Err(error) = pytest::add_uprobes(&mut *uprobes, &self.process) {
            uprobes.clear();
            if !self.process.has_exited() {
                self.context.diagnostics.warn(not_probed(self.process.pid, &error));
            }
        }
        self.test_probes = Some(uprobes);
    }

    fn attach_engine(&mut self, runtime: Rc<Runtime>) -> Result<()> {
        tracing::debug!("process {} runs Python {}", self.process.pid, runtime.version);
        let mut engine =
            self.context.engines.attach(self.process.try_clone()?, self.key, Rc::clone(&runtime))?;
        if self.is_ignored {
            engine.detach();
        } else if self.is_armed() {
            engine.arm(self.window)?;
        } else {
            engine.disarm(DisarmReason::WindowClosed)?;
        }
        if self.origin != Origin::Fork {
            self.unreported_since_ns.get_or_insert_with(monotonic_ns);
        }
        self.copy_risk.pythons.update(|count| count + 1);
        if self.context.capabilities().has_helper && self.copy_risk.pythons.get() > 1 {
            self.context.functions.expect_several_helpers();
        }
        self.python = Some(Python { runtime, engine, targets: Vec::new() });
        Ok(())
    }

    /// Compares the probes with the code that the selectors lead to now, and accounts for the time since the
    /// last comparison. Returns the new probe targets if the engine should be given them.
    fn find_stale_targets(&mut self) -> Option<Vec<ProbeTarget>> {
        if let Err(error) = self.find_python() {
            if error.kind == ErrorKind::UnsupportedInterpreter {
                self.context.functions.registry.lock().functions.unsupported = Some(error.clone());
                if !self.is_ignored {
                    self.unsupported = Some(error.clone());
                }
            }
            // An interpreter that is still starting looks broken. So the error is recorded as `NotLoaded`,
            // which is shown only if there is no other.
            self.context.functions.record_miss_of_all(&error.with_kind(ErrorKind::NotLoaded));
        }
        let searched_ns = monotonic_ns();
        let (Some(python), false) = (&self.python, self.is_ignored) else {
            self.coverage.checkpoint(searched_ns, []);
            return None;
        };
        let targets = current_targets(self.context.functions, python);
        let Probed { reported, awaited } = python.engine.probed(&targets)?;
        // An interpreter that is shutting down frees all its code, which must not count as replaced or
        // unprobed.
        if !python.runtime.is_running() {
            return None;
        }

        let is_missing =
            |target: &&ProbeTarget| !reported.contains(&target.id()) && !awaited.contains(&target.id());
        let missing = functions_of(targets.iter().filter(is_missing));
        let reported: HashSet<FunctionId> = reported.iter().map(|target| target.function).collect();
        let lost = functions_of(python.targets.iter().filter(|old| !reported.contains(&old.function)));
        self.coverage.checkpoint(searched_ns, missing.union(&lost).copied());
        self.coverage.cover(reported.difference(&missing).copied());

        let has_helper = self.context.capabilities().has_helper;
        // A helper that has been asked once for this code would only give the same result again.
        let was_tried = targets == python.targets && (has_helper || self.failure.is_some());
        // A helper drops freed code by itself. Any other engine must be told to.
        let is_stale = !missing.is_empty() || !lost.is_empty() && !has_helper;
        (is_stale && !was_tried).then_some(targets)
    }

    fn set_targets(&mut self, targets: &[ProbeTarget]) -> Result<()> {
        tracing::debug!("probing {} code objects in process {}", targets.len(), self.process.pid);
        let context = self.context;
        let needs_new_window = context.capabilities().uses_watchpoints && self.is_armed();
        if let Some(python) = &mut self.python {
            python.targets = targets.to_vec();
        }
        if needs_new_window {
            self.cut_window()?;
        }
        let Some(python) = &mut self.python else { return Ok(()) };
        let checked = context
            .config
            .engine
            .check_targets(&self.process, &python.runtime, targets, |id| context.functions.name(id));
        let outcome = checked.and_then(|()| python.engine.set_targets(targets));
        if outcome.is_err() && !context.capabilities().has_helper {
            python.engine.set_targets(&[])?;
        }
        let reported = python.engine.probed(&[]).unwrap_or_default().reported;
        if needs_new_window {
            self.open_window()?;
        }
        let missing = functions_of(targets.iter().filter(|target| !reported.contains(&target.id())));
        self.coverage.checkpoint(monotonic_ns(), missing.iter().copied());
        self.coverage.cover(functions_of(targets).difference(&missing).copied());
        self.failure = None;
        outcome
    }
}

/// Follows the selectors in one interpreter, and returns the code that should be probed there.
fn current_targets(functions: &FunctionSet, python: &Python) -> Vec<ProbeTarget> {
    let mut matches = functions.selection.find(&python.runtime);
    // A module may be only half imported, so a selector that fails now may still match later.
    for (_, miss) in &mut matches.misses {
        miss.kind = ErrorKind::NotLoaded;
    }
    let mut targets = functions.add_matches(&python.runtime, matches);
    // A name can be gone for a moment, as in a reload, while its code runs on. So an old target is kept while
    // its code is loaded and the name leads to no other.
    let found = functions_of(&targets);
    let heap = python.runtime.heap(READS_PER_LOOKUP);
    let unnamed =
        python.targets.iter().filter(|old| !found.contains(&old.function) && old.copy.is_loaded(&heap));
    targets.extend(unnamed.cloned());
    targets
}
