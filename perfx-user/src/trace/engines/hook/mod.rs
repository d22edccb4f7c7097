//! The hook engine: a helper in the process runs a probe point for each selected call.

mod answers;
mod execs;
mod folder;
mod helper_image;
mod injection;
mod mailbox;
mod pep768;
mod ptrace;
mod seccomp;
mod startup;
mod trampoline;

use std::collections::HashSet;
use std::fs::File;
use std::mem::offset_of;
use std::rc::Rc;
use std::time::Duration;

use perfx_common::hook::{self, NO_FUNCTION, flag, question, status};
use perfx_common::python::Memory as _;
use perfx_results::error::{Error, Result};
use perfx_results::model::Warning;

pub use self::helper_image::Supplies;
use self::injection::Knock;
use self::mailbox::Mailbox;
use super::{Aim, Heard, Probes};
use crate::cpython::Runtime;
use crate::process::{Memory, Process};
use crate::trace::rig::Rig;

const ATTACH_PATIENCE: Duration = Duration::from_secs(5);
const DETACH_PATIENCE: Duration = Duration::from_secs(2);
/// A helper that is being called removes itself at once, with no knock.
const DETACH_GRACE: Duration = Duration::from_millis(20);

/// Whether the thread that asks this may just have loaded a library, and has not called it yet.
pub fn pauses_for_libraries([asked, ..]: [u64; 4]) -> bool {
    matches!(asked, question::HELLO | question::FORKED | question::ENDED)
}

/// Lets a helper go on without perfx, in a Python that perfx does not know.
pub fn decline(process: &Process, [asked, serial, ..]: [u64; 4]) {
    let mailbox =
        mailbox::open_memory(process).ok().and_then(|memory| Mailbox::find(process, &memory, |_| true));
    if let Some(mailbox) = mailbox.filter(|_| asked < question::READY) {
        mailbox.answer(serial, &[]);
    }
}

pub struct Hook<'a> {
    rig: &'a Rig<'a>,
    process: Process,
    runtime: Rc<Runtime>,
    /// Bound to the present program: after an exec, writes to it go nowhere. An error waits for
    /// the first aim, so that it is told of the processes that have the functions.
    memory: Result<File>,
    mailbox: Option<Mailbox>,
    /// No other perfx can use the helper while this is set.
    claim: Option<Rc<helper_image::Listener>>,
    /// The copy of the helper for the Pythons that the process starts.
    for_children: Option<Rc<helper_image::Listener>>,
    knock: Option<Knock>,
    /// What the helper has made of the last `HELLO`, until the next tick.
    outcome: Option<Result<()>>,
    /// Names of code to ask about, each until some module's code ends.
    names: Vec<(String, u64)>,
    /// How many functions' places the helper has been given.
    told_places: usize,
    /// The answer for which a thread is waiting, with its serial number.
    reply: Option<(u64, Vec<hook::Rule>)>,
    /// The file that the helper is rewriting.
    rewriting: String,
    is_armed: bool,
    is_leaving: bool,
    /// It is in a launched command, but a wrapper has taken the helper off its path.
    is_stranded: bool,
}

impl<'a> Hook<'a> {
    pub fn new(rig: &'a Rig<'a>, process: Process, runtime: Rc<Runtime>) -> Result<Self> {
        let mut hook = Self {
            memory: mailbox::open_memory(&process),
            is_stranded: rig.supplies.is_off_the_path_of(process.pid),
            rig,
            process,
            runtime,
            mailbox: None,
            claim: None,
            for_children: None,
            knock: None,
            outcome: None,
            names: Vec::new(),
            told_places: 0,
            reply: None,
            rewriting: String::new(),
            is_armed: false,
            is_leaving: false,
        };
        hook.find_helper();
        // A forked child has its parent's helper, already at work.
        if let Some(mailbox) = hook.installed() {
            hook.names = mailbox.names().into_iter().map(|name| (name, 0)).collect();
            hook.claim()?;
        }
        Ok(hook)
    }

    fn find_helper(&mut self) {
        if let (None, Ok(memory)) = (&self.claim, &self.memory) {
            let find = |only_ours: bool| {
                Mailbox::find(&self.process, memory, |file| {
                    !only_ours || self.rig.supplies.listener_on(file).is_some()
                })
            };
            self.mailbox = find(true).or_else(|| find(false));
        }
    }

    /// Takes charge of the process, and of the helper in it if there is one.
    fn claim(&mut self) -> Result<()> {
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
        self.find_helper();
        let Some(mailbox) = &self.mailbox else { return Ok(()) };
        if !mailbox.lock(pid) {
            return Err(taken());
        }
        self.claim = Some(self.rig.supplies.listen(&self.rig.kernel, &mailbox.library)?);
        Ok(())
    }

    /// The mailbox of a helper that is at work for this trace.
    fn installed(&self) -> Option<&Mailbox> {
        self.mailbox.as_ref().filter(|mailbox| {
            mailbox.report().is_some_and(|report| report.installed == self.rig.supplies.session)
        })
    }

    fn trouble(&self, report: &hook::Report) -> Result<()> {
        let message =
            report.message.split(|&byte| byte == 0).next().map(String::from_utf8_lossy).unwrap_or_default();
        let (cause, fix) = match report.status {
            status::FINE => return Ok(()),
            status::NO_TOOL_ID => (
                format!("other tools hold both spare ids of sys.monitoring, 4 and 3: {message}"),
                "stop one of them, or use the watch engine, which needs no id",
            ),
            status::EVALUATOR_TAKEN => (
                "another tool, such as a debugger or torch.compile, holds the frame evaluator (PEP 523)"
                    .to_owned(),
                "stop it, or use the watch engine, which needs no evaluator",
            ),
            _ => (format!("the helper failed: {message}"), "use the watch engine"),
        };
        Err(Error::refusal(format!("in process {}, {cause}", self.process.pid), fix))
    }

    /// Before 3.12, whether the helper's frame evaluator is still the one in use.
    fn has_the_evaluator(&self, report: &hook::Report) -> bool {
        let (Some(offset), Some(main)) =
            (self.runtime.layout.interpreter.evaluator, self.runtime.main_interpreter())
        else {
            return true;
        };
        let found = Memory::new(self.process.pid, 2).word(main.address, offset);
        // During a deep recursion on 3.11 the helper takes it out itself.
        let was_taken_out = || {
            let now = self.mailbox.as_ref().and_then(Mailbox::report);
            report.evaluator_changes % 2 == 1
                || now.is_some_and(|now| now.evaluator_changes != report.evaluator_changes)
        };
        found.is_none_or(|found| found == report.evaluator || found == 0 && was_taken_out())
    }

    /// On 3.11 the helper uses a share of the main thread's stack, whose limit can change at any time.
    fn tell_stack_limit(&self) {
        if self.runtime.version.minor == 11
            && let Some(mailbox) = &self.mailbox
            && let Some(main_stack) = self.process.main_stack()
        {
            mailbox.write(offset_of!(hook::Mailbox, main_stack), &main_stack);
        }
    }

    fn look_for_other_tools(&self) {
        // The helper is one of them.
        if self.installed().is_some() && self.runtime.tools_with_callbacks() > Some(1) {
            self.rig.warn(Warning::OtherCallbacks);
        }
    }

    fn start_knocking(&mut self, delay: Duration, patience: Duration) {
        self.knock = Some(Knock::new(self.mailbox.as_ref().map(Mailbox::entry), delay, patience));
    }
}

impl Probes for Hook<'_> {
    fn covered(&mut self) -> Option<HashSet<(u64, u16)>> {
        let Some(mailbox) = self.installed() else { return Some(HashSet::new()) };
        let report = mailbox.report().filter(|report| report.is_busy == 0)?;
        if let Err(error) = self.trouble(&report) {
            self.rig.warn(Warning::NotProbed {
                pid: self.process.pid.into(),
                cause: error.cause,
                fix: error.fix,
            });
        }
        self.tell_stack_limit();
        if !self.has_the_evaluator(&report) {
            self.rig.warn(Warning::EvaluatorLost);
            return Some(HashSet::new());
        }
        self.look_for_other_tools();
        let rules = mailbox.held().into_iter().filter(|rule| rule.flags & flag::REWRITE == 0);
        let needs_edges = self.runtime.version.minor >= 12;
        let pairs = rules.flat_map(|mut rule| {
            rule.blocks = if needs_edges && rule.edges == 0 { 0 } else { rule.blocks };
            let blocks = (0..hook::MAX_BLOCKS as u16).filter(move |block| rule.blocks >> block & 1 == 1);
            blocks.chain([rule.function]).map(move |function| (rule.code, function))
        });
        // The helper's memory is the target's, so its numbers are not trusted.
        let known = self.rig.registry.lock().entries.len();
        Some(
            pairs.filter(|&(_, function)| function != NO_FUNCTION && usize::from(function) < known).collect(),
        )
    }

    fn catch_up(&mut self) {
        let Some(mailbox) = self.mailbox.as_ref().filter(|_| self.claim.is_some()) else { return };
        let registry = self.rig.registry.lock();
        if !self.is_leaving && self.told_places < registry.places.len() {
            mailbox.add_places(self.rig.supplies.session, &registry.places, self.told_places);
            self.told_places = registry.places.len();
        }
        if let Some((serial, rules)) = self.reply.take() {
            mailbox.answer(serial, &rules);
        }
    }

    fn sees_copies(&self) -> bool {
        self.installed().is_some() || self.is_busy()
    }

    fn will_catch(&self, aim: &Aim) -> bool {
        self.installed().is_some_and(|mailbox| self.is_awaited(aim, &mailbox.held()))
    }

    fn aim(&mut self, _: &[Aim]) -> Result<()> {
        self.memory.as_ref().map_err(Error::clone)?;
        self.claim()?;
        // A helper that an earlier perfx delivered has no file that a new Python could load. If there
        // is no place for one, the children are attached to later, and the coverage shows it.
        if self.claim.is_some() && self.for_children.is_none() && self.rig.follows_children {
            self.for_children = self.rig.supplies.deliver(&self.rig.kernel, self.process.pid).ok();
        }
        if self.knock.is_none() {
            self.start_knocking(Duration::ZERO, ATTACH_PATIENCE);
        }
        Ok(())
    }

    fn switch(&mut self, window: Option<u32>) -> Result<()> {
        self.is_armed = window.is_some();
        if let Some(mailbox) = self.mailbox.as_ref().filter(|_| self.claim.is_some()) {
            mailbox.write(offset_of!(hook::Mailbox, is_paused), &[u32::from(!self.is_armed)]);
        }
        Ok(())
    }

    fn step_away(&mut self) {
        if let Some(mailbox) = self.mailbox.as_ref().filter(|_| self.claim.is_some()) {
            mailbox.write(offset_of!(hook::Mailbox, is_paused), &[hook::Mailbox::AWAY]);
        }
    }

    fn tick(&mut self) -> Result<bool> {
        self.catch_up();
        // From the import of `site` on, another thread may enter the interpreter.
        if self.is_stranded && !self.is_leaving && crate::cpython::resolve::is_imported(&self.runtime, "site")
        {
            self.is_stranded = false;
            if self.installed().is_none() {
                self.aim(&[])?;
            }
        }
        let is_out =
            || self.mailbox.as_ref().and_then(Mailbox::report).is_none_or(|report| report.installed == 0);
        if self.knock.is_some() && (self.process.has_exited() || self.is_leaving && is_out()) {
            self.knock = None;
        }
        let Ok(memory) = &self.memory else { return Ok(false) };
        let door = injection::Door { rig: self.rig, process: &self.process, runtime: &self.runtime, memory };
        if let Some(Err(error)) = self.knock.as_mut().map(|knock| knock.advance(&door)) {
            self.knock = None;
            if !self.is_leaving {
                return Err(error);
            }
            if self.runtime.is_running() {
                self.rig.warn(Warning::HelperLingers(self.process.pid.into()));
            }
        }
        self.outcome.take().map_or(Ok(false), |outcome| outcome.map(|()| true))
    }

    fn is_busy(&self) -> bool {
        self.knock.is_some() || self.outcome.is_some()
    }

    fn hear(&mut self, [asked, serial, first, second]: [u64; 4]) -> Heard {
        // The question is for another perfx.
        if self.claim().is_err() {
            return Heard::default();
        }
        match asked {
            question::READY if !self.is_leaving => {
                self.knock = None;
                self.outcome =
                    self.mailbox.as_ref().and_then(Mailbox::report).map(|report| self.trouble(&report));
            }
            question::BLOCK => return self.note_verdict(first, second),
            question::STACK_LOW | question::MISSED_EARLIER => _ = self.rig.warn(Warning::StackLow),
            question::STACK_LIMIT => {
                self.tell_stack_limit();
                self.reply = Some((serial, Vec::new()));
            }
            question::TOOL_ID_LOST => {
                self.rig.warn(Warning::NotProbed {
                    pid: self.process.pid.into(),
                    cause: "the program took both spare tool ids of sys.monitoring, 4 and 3, so the helper \
                            had to step aside, and later calls are not counted"
                        .to_owned(),
                    fix: "use the watch engine, which needs no id".to_owned(),
                });
            }
            question::COPY if first < self.rig.registry.lock().entries.len() as u64 => {
                return Heard { functions: vec![first as u16], are_late: false };
            }
            ..question::READY => return self.answer(asked, serial, (first, second)),
            _ => {}
        }
        Heard::default()
    }

    fn detach(&mut self) {
        (self.is_leaving, self.knock, self.outcome) = (true, None, None);
        if let Some(mailbox) = self.mailbox.as_ref().filter(|_| self.claim.is_some()) {
            mailbox.write(offset_of!(hook::Mailbox, session), &[0_u32]);
            self.start_knocking(DETACH_GRACE, DETACH_PATIENCE);
        }
    }
}
