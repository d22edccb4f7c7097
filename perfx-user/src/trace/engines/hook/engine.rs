//! The hook engine for one process. It loads and removes the helper, arms and disarms it, and finds out which
//! functions the helper is reporting.

use std::collections::HashSet;
use std::fs::File;
use std::mem::offset_of;
use std::os::unix::fs::FileExt;
use std::rc::Rc;
use std::time::Duration;

use bytemuck::Pod;
use perfx_common::hook::{self, CodeRule, NO_FUNCTION, flag, status};
use perfx_common::python::ReadMemory as _;
use perfx_common::ring::Arena;
use perfx_results::error::{Error, Result};
use perfx_results::model::Warning;

use super::helper_image::{HelperCopy, HelperImage, ProbedFile};
use super::injection::{InjectContext, Injection};
use super::mailbox::{self, Mailbox};
use crate::cpython::{Runtime, imports};
use crate::process::{Memory, Process};
use crate::trace::diagnostics::not_probed;
use crate::trace::engines::{DisarmReason, Engine, EngineContext, EngineStatus, Helper, Probed};
use crate::trace::function_set::{ProbeTarget, TargetId};
use crate::trace::ids::{FunctionId, ProcessKey};
use crate::trace::recorder::ArenaOrigin;

const ATTACH_TIMEOUT: Duration = Duration::from_secs(5);
const DETACH_TIMEOUT: Duration = Duration::from_secs(2);
/// If the process is making traced calls, the helper notices within this time that it is to uninstall itself.
/// perfx then needs no injection to make it do so.
const DETACH_GRACE: Duration = Duration::from_millis(20);

/// A function's name. The helper is to ask perfx for rules before any code with this name first runs.
#[derive(PartialEq)]
pub(super) struct AwaitedName {
    pub name: String,
    /// The address of a module's code, at whose end the name is no longer awaited. With `None` the name is
    /// awaited until its selector has matched.
    pub until_end_of: Option<u64>,
}

/// The reply for which a thread of the process is waiting.
pub(super) struct Reply {
    pub serial: u64,
    /// With `None`, the rules of the last response stay in the mailbox.
    pub rules: Option<Vec<CodeRule>>,
}

/// Where the helper's arena comes from.
pub(super) enum ArenaFile {
    HelpersMemfd,
    Anonymous,
    OwnMemfd(File),
}

/// What has been decided about an arena that the helper has yet to map.
pub(super) struct PlannedArena {
    pub file: ArenaFile,
    pub origin: ArenaOrigin,
}

struct Claim {
    _probe: Option<Rc<ProbedFile>>,
}

pub struct HookEngine<'a> {
    pub(super) context: EngineContext<'a>,
    pub(super) image: &'a HelperImage<'a>,
    pub(super) process: Process,
    pub(super) key: ProcessKey,
    pub(super) runtime: Rc<Runtime>,
    /// The process's memory, bound to its present program: after an exec, writes to it go nowhere. A failure
    /// to open it is reported only once the process has probe targets, so that the user is not warned about
    /// processes that lack the functions.
    memory: Result<File>,
    pub(super) mailbox: Option<Mailbox>,
    /// This is set once this perfx has locked the process and found its helper. No other perfx can use that
    /// helper then.
    claim: Option<Claim>,
    /// The copy whose lease the helper uses, or is about to. The Pythons that the process starts load it too.
    pub(super) copy: Option<Rc<HelperCopy>>,
    pub(super) planned_arena: Option<PlannedArena>,
    pub(super) injection: Option<Injection>,
    /// While the helper is acting on a response to `HELLO`, this is how many it had finished before.
    pub(super) finished_hellos: Option<u64>,
    /// Why perfx has turned the helper away. The next poll takes this.
    pub(super) start_failure: Option<Error>,
    pub(super) awaited: Vec<AwaitedName>,
    /// How many of the registry's definitions the helper has been given.
    pub(super) sent_definitions: usize,
    pub(super) reply: Option<Reply>,
    /// The file that the helper is rewriting, to time blocks in it.
    pub(super) rewritten_file: String,
    pub(super) is_armed: bool,
    pub(super) is_detaching: bool,
    /// The process is part of a launched command, but a wrapper has taken the helper off its `PYTHONPATH`.
    lacks_helper_on_path: bool,
}

impl<'a> HookEngine<'a> {
    pub fn new(
        context: EngineContext<'a>,
        image: &'a HelperImage<'a>,
        process: Process,
        key: ProcessKey,
        runtime: Rc<Runtime>,
    ) -> Result<Self> {
        let mut engine = Self {
            memory: mailbox::open_memory(&process),
            lacks_helper_on_path: image.is_off_the_path_of(process.pid),
            context,
            image,
            process,
            key,
            runtime,
            mailbox: None,
            claim: None,
            copy: None,
            planned_arena: None,
            injection: None,
            finished_hellos: None,
            start_failure: None,
            awaited: Vec::new(),
            sent_definitions: 0,
            reply: None,
            rewritten_file: String::new(),
            is_armed: false,
            is_detaching: false,
        };
        engine.find_mailbox();
        // A forked child has its parent's helper, which is already at work.
        if let Some(mailbox) = engine.active_mailbox() {
            let names = mailbox.names().into_iter();
            engine.awaited = names.map(|name| AwaitedName { name, until_end_of: None }).collect();
            engine.claim()?;
        }
        Ok(engine)
    }

    /// Looks for the mailbox, unless a helper is claimed already. A helper that has this trace's lease is
    /// preferred to one that an earlier perfx left behind.
    fn find_mailbox(&mut self) {
        if let (None, Ok(memory)) = (&self.claim, &self.memory) {
            self.mailbox = Mailbox::find(&self.process, memory, |mailbox| {
                mailbox.session_of_lease() == Some(self.session())
            })
            .or_else(|| Mailbox::find(&self.process, memory, |_| true));
        }
    }

    /// Locks the process against any other perfx. If the process has a helper, this also keeps the helper's
    /// lease and uprobe alive.
    pub(super) fn claim(&mut self) -> Result<()> {
        if self.claim.is_some() {
            return Ok(());
        }
        let pid = self.process.pid;
        let taken = || {
            Error::refusal(
                format!("another perfx is tracing process {pid} with the hook engine"),
                "stop it first, or use the watch engine beside it",
            )
        };
        if self.memory.as_ref().is_ok_and(|memory| !mailbox::lock_process(memory)) {
            return Err(taken());
        }
        self.find_mailbox();
        let Some(mailbox) = &self.mailbox else { return Ok(()) };
        match mailbox.lease() {
            Some(lease) if lease.session == self.session() => self.copy = self.image.with_lease(lease.number),
            Some(_) if mailbox.report().is_some_and(|report| report.installed != 0) => return Err(taken()),
            _ => {}
        }
        self.claim = Some(Claim { _probe: self.image.probe(&self.process, &mailbox.library)? });
        Ok(())
    }

    pub(super) fn session(&self) -> u32 {
        self.image.recorder.session
    }

    /// Returns the mailbox of a helper that this perfx has claimed.
    pub(super) fn claimed_mailbox(&self) -> Option<&Mailbox> {
        self.claim.as_ref().and(self.mailbox.as_ref())
    }

    /// Returns the mailbox of a helper that is at work for this trace.
    pub(super) fn active_mailbox(&self) -> Option<&Mailbox> {
        let is_ours = |report: hook::HelperState| report.installed == self.session();
        self.mailbox.as_ref().filter(|mailbox| mailbox.report().is_some_and(is_ours))
    }

    pub(super) fn report(&self) -> Option<hook::HelperState> {
        self.mailbox.as_ref()?.report()
    }

    /// Writes a field of the helper's mailbox, if the process has a helper.
    pub(super) fn write_field<T: Pod>(&self, offset: usize, value: T) {
        if let Some(mailbox) = &self.mailbox {
            mailbox.write(offset, &[value]);
        }
    }

    pub(super) fn warn(&self, warning: Warning) {
        self.context.diagnostics.warn(warning);
    }

    /// Turns the status in a helper's report into an error, unless all is well.
    pub(super) fn check_status(&self, report: &hook::HelperState) -> Result<()> {
        let message =
            report.message.split(|&byte| byte == 0).next().map(String::from_utf8_lossy).unwrap_or_default();
        let (cause, fix) = match report.status {
            status::OK => return Ok(()),
            status::NO_TOOL_ID => (
                format!("other tools hold both spare ids of sys.monitoring, 4 and 3: {message}"),
                "stop one of them, or use the watch engine, which needs no id",
            ),
            status::EVALUATOR_TAKEN => (
                "another tool, such as a debugger or torch.compile, holds the frame evaluator (PEP 523)"
                    .to_owned(),
                "stop it, or use the watch engine, which needs no evaluator",
            ),
            status::NO_ARENA => (
                format!(
                    "the helper could not map the {} MiB of shared memory in which it records",
                    size_of::<Arena>() >> 20
                ),
                "raise the process's limits on address space and open files, or use the watch engine",
            ),
            _ => (format!("the helper failed: {message}"), "use the watch engine"),
        };
        Err(Error::refusal(format!("in process {}, {cause}", self.process.pid), fix))
    }

    /// Returns whether the helper's frame evaluator is still the one in use. From 3.12 the helper needs none.
    fn has_the_evaluator(&self, report: &hook::HelperState) -> bool {
        let Some(offset) = self.runtime.layout.interpreter.evaluator else { return true };
        let Some(main) = self.runtime.main_interpreter() else { return true };
        let found = Memory::new(self.process.pid, 2).word(main.address, offset);
        // During a deep recursion on 3.11 the helper takes its evaluator out itself. The count of changes is
        // odd while the evaluator is out.
        let was_taken_out = || {
            report.evaluator_changes % 2 == 1
                || self.report().is_some_and(|now| now.evaluator_changes != report.evaluator_changes)
        };
        found.is_none_or(|found| found == report.evaluator || found == 0 && was_taken_out())
    }

    /// Returns the top of the main thread's stack and its size limit, on 3.11 only. There the helper may use
    /// a share of that stack, and the limit can change at any time.
    pub(super) fn main_stack(&self) -> Option<[u64; 2]> {
        if self.runtime.version.minor == 11 { self.process.main_stack() } else { None }
    }

    pub(super) fn send_stack_limit(&self) {
        if let Some(main_stack) = self.main_stack() {
            self.write_field(offset_of!(hook::Mailbox, main_stack), main_stack);
        }
    }

    pub(super) fn warn_of_other_tools(&self) {
        // The helper itself is one of the tools that have callbacks, so only a count above one shows another.
        if self.active_mailbox().is_some() && self.runtime.tools_with_callbacks() > Some(1) {
            self.warn(Warning::OtherCallbacks);
        }
    }

    /// Returns the probe targets that the helper's rules stand for.
    fn targets_of(&self, rules: &[CodeRule]) -> HashSet<TargetId> {
        // The rules were read from memory that the target can write, so their function ids are checked.
        let known_functions = self.context.functions.count();
        let mut targets = HashSet::new();
        for rule in rules.iter().filter(|rule| rule.flags & flag::REWRITE == 0) {
            // From 3.12 the helper times a block only once it has found the instructions at its edges.
            let blocks = if self.runtime.version.minor >= 12 && rule.edges == 0 { 0 } else { rule.blocks };
            let blocks = (0..hook::MAX_BLOCKS as u16).filter(|block| blocks >> block & 1 == 1);
            for function in blocks.chain([rule.function]) {
                if function != NO_FUNCTION && usize::from(function) < known_functions {
                    targets.insert(TargetId { code: rule.code, function: FunctionId(function) });
                }
            }
        }
        targets
    }

    fn set_paused(&self, value: u32) {
        if let Some(mailbox) = self.claimed_mailbox() {
            mailbox.write(offset_of!(hook::Mailbox, is_paused), &[value]);
        }
    }

    /// Makes Python enable the events again of each function that the helper has switched off, and that
    /// `is_wanted`. The helper's `throttle.rs` describes how that works.
    pub(super) fn switch_on_where(&self, is_wanted: impl Fn(&CodeRule) -> bool) -> Option<()> {
        let offset = self.runtime.layout.data_stack.as_ref()?.code_monitoring_version?;
        let rules = self.active_mailbox()?.held();
        for rule in rules.iter().filter(|rule| rule.flags & flag::SWITCHED_OFF != 0 && is_wanted(rule)) {
            self.memory.as_ref().ok()?.write_all_at(&[0; 8], rule.code.wrapping_add(offset.into())).ok()?;
        }
        Some(())
    }

    /// Returns whether the helper has managed to start, once it has acted on the response to its `HELLO`.
    fn take_start_outcome(&mut self) -> Option<Result<()>> {
        let before = self.finished_hellos?;
        let report = self.report().filter(|report| report.finished_hellos != before)?;
        self.finished_hellos = None;
        self.injection = None;
        Some(self.start_failure.take().map_or_else(|| self.check_status(&report), Err))
    }

    fn start_injection(&mut self, delay: Duration, timeout: Duration) {
        tracing::debug!("calling the helper in process {}", self.process.pid);
        self.injection = Some(Injection::new(self.mailbox.as_ref().map(Mailbox::entry), delay, timeout));
    }

    fn advance_injection(&mut self) -> Result<()> {
        let Some(injection) = &mut self.injection else { return Ok(()) };
        let Ok(memory) = &self.memory else { return Ok(()) };
        let advanced = injection.advance(&InjectContext {
            image: self.image,
            process: &self.process,
            runtime: &self.runtime,
            memory,
        });
        let Err(error) = advanced else { return Ok(()) };
        self.injection = None;
        if !self.is_detaching {
            return Err(error);
        }
        if self.runtime.is_running() {
            self.warn(Warning::HelperNotRemoved(self.process.pid.into()));
        }
        Ok(())
    }
}

impl Engine for HookEngine<'_> {
    /// Starts the helper, and ignores the given probe targets. The helper then asks for its own, while
    /// it holds the GIL.
    fn set_targets(&mut self, _: &[ProbeTarget]) -> Result<()> {
        self.memory.as_ref().map_err(Error::clone)?;
        self.claim()?;
        // A helper that an earlier perfx delivered has neither a lease nor a file that a new Python could load.
        if self.active_mailbox().is_none()
            && let Some(mailbox) = self.claimed_mailbox()
        {
            let copy = self.image.deliver(self.process.pid)?;
            mailbox.write_path(offset_of!(hook::Mailbox, lease_path), &copy.lease_path());
            self.copy = Some(copy);
        }
        if self.injection.is_none() {
            self.start_injection(Duration::ZERO, ATTACH_TIMEOUT);
        }
        Ok(())
    }

    fn arm(&mut self, _window: u32) -> Result<()> {
        self.is_armed = true;
        self.set_paused(0);
        self.switch_on();
        Ok(())
    }

    fn disarm(&mut self, reason: DisarmReason) -> Result<()> {
        self.is_armed = false;
        self.set_paused(match reason {
            DisarmReason::WindowClosed => 1,
            DisarmReason::Suspending => hook::Mailbox::PERFX_SUSPENDED,
        });
        Ok(())
    }

    fn poll(&mut self) -> Result<bool> {
        self.flush();
        // A process that has lost the helper's folder from its `PYTHONPATH` may need an injection. That waits
        // for the import of `site`, after which the injected thread may safely enter the interpreter.
        if self.lacks_helper_on_path && !self.is_detaching && imports::is_imported(&self.runtime, "site") {
            self.lacks_helper_on_path = false;
            if self.active_mailbox().is_none() {
                self.set_targets(&[])?;
            }
        }
        let has_left = || self.report().is_none_or(|report| report.installed == 0);
        if self.injection.is_some() && (self.process.has_exited() || self.is_detaching && has_left()) {
            self.injection = None;
        }
        self.bind_inherited_ring();
        let has_started = self.take_start_outcome().transpose()?.is_some();
        self.advance_injection()?;
        Ok(has_started)
    }

    fn detach(&mut self) {
        self.is_detaching = true;
        self.injection = None;
        self.finished_hellos = None;
        if let Some(mailbox) = self.claimed_mailbox() {
            // The helper uninstalls itself at its next event, so the functions must have their events again.
            // That is done first, while the helper's rules still keep their code alive.
            self.set_paused(0);
            self.switch_on_where(|_| true);
            mailbox.write(offset_of!(hook::Mailbox, session), &[0_u32]);
            self.start_injection(DETACH_GRACE, DETACH_TIMEOUT);
        }
    }

    fn probed(&self, wanted: &[ProbeTarget]) -> Option<Probed> {
        let Some(mailbox) = self.active_mailbox() else { return Some(Probed::default()) };
        let report = mailbox.report().filter(|report| report.is_busy == 0)?;
        if let Err(error) = self.check_status(&report) {
            self.warn(not_probed(self.process.pid, &error));
        }
        self.send_stack_limit();
        // An earlier attempt has done nothing if the process's ring was not bound yet.
        self.switch_on();
        let rules = mailbox.held();
        let mut reported = HashSet::new();
        if self.has_the_evaluator(&report) {
            self.warn_of_other_tools();
            reported = self.targets_of(&rules);
        } else {
            self.warn(Warning::EvaluatorLost);
        }
        let unreported = wanted.iter().filter(|target| !reported.contains(&target.id()));
        let awaited =
            unreported.filter(|target| self.is_awaited(target, &rules)).map(ProbeTarget::id).collect();
        Some(Probed { reported, awaited })
    }

    fn status(&self) -> EngineStatus {
        EngineStatus { is_busy: self.injection.is_some(), watchpoints: 0 }
    }

    fn helper(&mut self) -> Option<&mut dyn Helper> {
        Some(self)
    }
}
